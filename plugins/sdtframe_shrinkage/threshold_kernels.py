"""Compiled searches for a threshold: cross-validation of lasso and pretest, and the pretest's SURE."""

from __future__ import annotations

import math

import numpy as np
from numba import njit

from .checks import Array

ENTRIES_PER_BUCKET = 16
NODES_PER_BANDWIDTH = 8
BINS_PER_NODE = 4
KERNEL_REACH = 6 * NODES_PER_BANDWIDTH * BINS_PER_NODE
PRETEST_STEPS = 500


@njit(cache=True, nogil=True, error_model="numpy")
def _soft_minimum(count: float, gap: float, gain: float, low: float, high: float) -> tuple[float, float]:
    """The least value of gain − 2·gap·λ + count·λ² on [low, high], and where it is."""
    lam = min(max(gap / count, low), high) if count > 0 else low
    return gain + lam * (count * lam - 2 * gap), lam


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nnan", "nsz"})
def _leave_one_out(panel: Array, size: Array, held: Array) -> float:
    """Fill in |mean of a unit's other entries|, and the entry itself times that mean's sign."""
    n, k = panel.shape
    share = 1 / (k - 1)
    largest = 0.0
    for i in range(n):
        total = 0.0
        for j in range(k):
            total += panel[i, j]
        for j in range(k):
            rest = (total - panel[i, j]) * share
            at = np.uint64(i * k + j)
            size[at] = abs(rest)
            held[at] = panel[i, j] * math.copysign(1.0, rest)
            largest = max(largest, abs(rest))
    return largest


@njit(cache=True, nogil=True, error_model="numpy")
def cross_validated_thresholds(panels: Array, soft: bool) -> Array:
    """For each panel, the smallest λ ≥ 0 that minimises the leave-one-out error, exactly.

    With t and u from `_leave_one_out`, the error is a constant plus a sum over the entries with t > λ:
    of t² − 2ut for the pretest, and of t² − 2ut − 2(t − u)λ + λ² for the lasso. A histogram of t gives
    the error at every bucket's edge and a lower bound inside it, so only the few buckets that may hold
    the minimum are sorted.
    """
    samples, n, k = panels.shape
    entries = n * k
    buckets = entries // ENTRIES_PER_BUCKET + 1
    size, held = np.empty(entries), np.empty(entries)
    kept_size, kept_held = np.empty(entries), np.empty(entries)
    sums = np.empty((buckets + 1, 4))  # count, Σ(t − u), Σ(t² − 2ut), how far the error can dip
    bound = np.empty(buckets)
    thresholds = np.zeros(samples)
    for sample in range(samples):
        width = _leave_one_out(panels[sample], size, held) * (1 + 1e-9) / buckets
        if not 1e-300 < width < 1e300:
            continue
        per_width = 1 / width
        sums[:] = 0.0
        for at in range(entries):
            t, u = size[at], held[at]
            home = np.uint32(t * per_width)
            gain = t * (t - 2 * u)
            sums[home, 0] += 1.0
            sums[home, 1] += t - u
            sums[home, 2] += gain
            sums[home, 3] += (u + abs(u)) * width if soft else 0.5 * (abs(gain) - gain)

        attained = 0.0
        for b in range(buckets - 1, -1, -1):
            low = b * width
            above = sums[b + 1, 2]
            if soft:
                above = _soft_minimum(sums[b + 1, 0], sums[b + 1, 1], above, low, low + width)[0]
            bound[b] = above - sums[b, 3]
            for column in range(3):
                sums[b, column] += sums[b + 1, column]
            edge = sums[b, 2] + (low * (sums[b, 0] * low - 2 * sums[b, 1]) if soft else 0.0)
            attained = min(attained, edge)
        attained += 1e-9 * abs(attained)

        kept = 0
        for at in range(entries):
            if bound[np.uint32(size[at] * per_width)] <= attained:
                kept_size[kept], kept_held[kept] = size[at], held[at]
                kept += 1
        order = np.argsort(kept_size[:kept])

        best, best_lam = np.inf, 0.0
        for b in range(buckets - 1, -1, -1):
            if bound[b] > attained:
                continue
            count, gap, gain = sums[b + 1, 0], sums[b + 1, 1], sums[b + 1, 2]
            high = (b + 1) * width
            while True:
                inside = kept > 0 and int(kept_size[order[kept - 1]] * per_width) == b
                low = kept_size[order[kept - 1]] if inside else b * width
                error, lam = _soft_minimum(count, gap, gain, low, high) if soft else (gain, low)
                if error <= best and (soft or (inside and low < high)):
                    best, best_lam = error, lam
                if not inside:
                    break
                kept -= 1
                u = kept_held[order[kept]]
                count, gap, gain, high = count + 1, gap + low - u, gain + low * (low - 2 * u), low
        thresholds[sample] = best_lam if best < sums[0, 2] else 0.0
    return thresholds


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _folded_density(sizes: Array, bandwidth: float, limit: float) -> Array:
    """f(λ) + f(−λ) at λ = (−1, 0, 1, …)·bandwidth/8, by linear binning, to about five digits."""
    per_bandwidth = NODES_PER_BANDWIDTH * BINS_PER_NODE
    nodes = int(limit / bandwidth * NODES_PER_BANDWIDTH) + 5
    origin = KERNEL_REACH + BINS_PER_NODE
    bins = np.zeros(nodes * BINS_PER_NODE + 2 * KERNEL_REACH + 2)
    for size in sizes:
        for position in (
            origin + size / bandwidth * per_bandwidth,
            origin - size / bandwidth * per_bandwidth,
        ):
            if 0 <= position < len(bins) - 1:
                left = int(position)
                bins[left] += left + 1 - position
                bins[left + 1] += position - left
    variance = per_bandwidth**2 - 1 / 6  # binning itself adds a variance of 1/6
    kernel = np.empty(2 * KERNEL_REACH + 1)
    for j in range(KERNEL_REACH + 1):
        kernel[KERNEL_REACH + j] = kernel[KERNEL_REACH - j] = math.exp(-0.5 * j * j / variance)
    scale = per_bandwidth / (math.sqrt(2 * math.pi * variance) * bandwidth * len(sizes))
    density = np.empty(nodes)
    for node in range(nodes):
        window = bins[node * BINS_PER_NODE :]
        total = 0.0
        for j in range(len(kernel)):
            total += kernel[j] * window[j]
        density[node] = total * scale
    return density


@njit(cache=True, nogil=True, error_model="numpy")
def _jump_penalty(density: Array, nodes_per_unit: float, lam: float) -> float:
    """2λ(f(λ) + f(−λ)), by cubic interpolation between the nodes."""
    node = int(lam * nodes_per_unit)
    s = lam * nodes_per_unit - node
    outer = s * (s - 1) * ((s + 1) * density[node + 3] - (s - 2) * density[node]) / 3
    inner = (s + 1) * (s - 2) * ((s - 1) * density[node + 1] - s * density[node + 2])
    return lam * (outer + inner)


@njit(cache=True, nogil=True, error_model="numpy")
def pretest_sure_thresholds(sorted_sizes: Array, bandwidths: Array, limit: float) -> Array:
    """The λ in [0, limit] with the least SURE, among both sides of every |z| and an even grid."""
    samples, n = sorted_sizes.shape
    thresholds = np.zeros(samples)
    for sample in range(samples):
        sizes = sorted_sizes[sample]
        density = _folded_density(sizes, bandwidths[sample], limit)
        nodes_per_unit = NODES_PER_BANDWIDTH / bandwidths[sample]
        best, zeroed, i, step = np.inf, 0.0, 0, 0
        while step <= PRETEST_STEPS:
            lam = limit * step / PRETEST_STEPS
            if i < n and sizes[i] <= lam:
                lam = sizes[i]
            else:
                step += 1
            penalty = n * _jump_penalty(density, nodes_per_unit, lam)
            if lam > 0 and zeroed + penalty < best:
                best = zeroed + penalty
                thresholds[sample] = lam * (1 - 1e-12) if i < n and sizes[i] == lam else lam
            while i < n and sizes[i] == lam:
                zeroed += lam * lam - 2
                i += 1
            if zeroed + penalty < best:
                best, thresholds[sample] = zeroed + penalty, lam
    return thresholds
