"""Compiled searches for a threshold: cross-validation of lasso and pretest, and the pretest's SURE."""

from __future__ import annotations

import math

import numpy as np

from sdtframe import compiled

from .checks import Array

ENTRIES_PER_BUCKET = 8
NODES_PER_BANDWIDTH = 8
BINS_PER_NODE = 4
KERNEL_REACH = 6 * NODES_PER_BANDWIDTH * BINS_PER_NODE
PRETEST_STEPS = 500


@compiled(nogil=True, error_model="numpy")
def _soft_minimum(count: float, gap: float, gain: float, low: float, high: float) -> tuple[float, float]:
    """The least value of gain − 2·gap·λ + count·λ² on [low, high], and where it is."""
    lam = min(max(gap / count, low), high) if count > 0 else low
    return gain + lam * (count * lam - 2 * gap), lam


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nnan", "nsz"})
def _leave_one_out(entries: Array, k: int, size: Array, held: Array) -> float:
    """Fill in |mean of a unit's other entries|, and the entry itself times that mean's sign."""
    count, share = np.uint64(k), 1 / (k - 1)
    for start in range(np.uint64(0), np.uint64(len(entries)), count):
        total = 0.0
        for j in range(count):
            total += entries[start + j]
        for j in range(count):
            size[start + j] = total
    # One flat loop compiles to vector instructions, and so does a maximum of whole numbers.
    for at in range(len(entries)):
        rest = (size[at] - entries[at]) * share
        size[at], held[at] = abs(rest), entries[at] * math.copysign(1.0, rest)
    bits, top = size.view(np.int64), 0
    for at in range(len(bits)):
        top = max(top, bits[at])
    return np.int64(top).view(np.float64)


@compiled(nogil=True, error_model="numpy", fastmath={"contract"})
def _fill_buckets(size: Array, held: Array, width: float, soft: bool, home: np.ndarray, sums: Array) -> None:
    per_width, flat = 1 / width, sums.reshape(-1)
    for at in range(len(size)):
        home[at] = np.int32(size[at] * per_width)
    flat[:] = 0.0
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for at in range(len(size)):
        t, u, place = size[at], held[at], np.uint64(home[at]) * four
        gain = t * (t - 2 * u)
        flat[place + two] += gain
        if soft:
            flat[place] += 1.0
            flat[place + one] += t - u
            flat[place + three] += (u + abs(u)) * width
        else:
            flat[place + three] += 0.5 * (abs(gain) - gain)


@compiled(nogil=True, error_model="numpy")
def _sort_bucket(at: int, before: np.ndarray, size: Array, ordered: np.ndarray) -> int:
    """Puts a bucket's entries in `ordered` by size, and counts them. Few are sorted fastest by insertion."""
    count = 0
    while at >= 0:
        place = count
        while count < 64 and place > 0 and size[ordered[place - 1]] > size[at]:
            ordered[place] = ordered[place - 1]
            place -= 1
        ordered[place], at, count = at, before[at], count + 1
    if count > 64:
        ordered[:count] = ordered[:count][np.argsort(size[ordered[:count]], kind="mergesort")]
    return count


@compiled(nogil=True, error_model="numpy")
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
    size, held, home = np.empty(entries), np.empty(entries), np.empty(entries, np.uint32)
    latest, before = np.empty(buckets, np.int64), np.empty(entries, np.int64)  # a linked list for each bucket
    ordered = np.empty(entries, np.int64)
    sums = np.empty((buckets + 1, 4))  # count, Σ(t − u), Σ(t² − 2ut), how far the error can dip
    bound = np.empty(buckets)
    thresholds = np.zeros(samples)
    for sample in range(samples):
        width = _leave_one_out(panels[sample].reshape(-1), k, size, held) * (1 + 1e-9) / buckets
        if not 1e-300 < width < 1e300:
            continue
        _fill_buckets(size, held, width, soft, home, sums)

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

        latest[:] = -1
        for at in range(entries):
            if bound[home[at]] <= attained:
                before[at], latest[home[at]] = latest[home[at]], at

        best, best_lam = np.inf, 0.0
        for b in range(buckets - 1, -1, -1):
            if bound[b] > attained:
                continue
            count, gap, gain = sums[b + 1, 0], sums[b + 1, 1], sums[b + 1, 2]
            high, kept = (b + 1) * width, _sort_bucket(latest[b], before, size, ordered)
            while True:
                inside = kept > 0
                low = size[ordered[kept - 1]] if inside else b * width
                error, lam = _soft_minimum(count, gap, gain, low, high) if soft else (gain, low)
                if error <= best and (soft or (inside and low < high)):
                    best, best_lam = error, lam
                if not inside:
                    break
                kept -= 1
                u = held[ordered[kept]]
                count, gap, gain, high = count + 1, gap + low - u, gain + low * (low - 2 * u), low
        thresholds[sample] = best_lam if best < sums[0, 2] else 0.0
    return thresholds


@compiled(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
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


@compiled(nogil=True, error_model="numpy")
def _jump_penalty(density: Array, nodes_per_unit: float, lam: float) -> float:
    """2λ(f(λ) + f(−λ)), by cubic interpolation between the nodes."""
    node = int(lam * nodes_per_unit)
    s = lam * nodes_per_unit - node
    outer = s * (s - 1) * ((s + 1) * density[node + 3] - (s - 2) * density[node]) / 3
    inner = (s + 1) * (s - 2) * ((s - 1) * density[node + 1] - s * density[node + 2])
    return lam * (outer + inner)


@compiled(nogil=True, error_model="numpy")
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
