"""Compiled local averages on a batch of samples: Gaussian kernels and nearest neighbours."""

import numpy as np

from sdtframe import compiled

_compiled = compiled(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
# Squared distances within this fraction of one another are tied.
_TIE = 1e-12


@_compiled
def _squared_distances(columns: np.ndarray, point: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0
    for j in range(len(point)):
        column, at = columns[j], point[j]
        for i in range(len(out)):
            out[i] += (column[i] - at) * (column[i] - at)


@_compiled
def kernel_means(
    columns: np.ndarray, y: np.ndarray, count: np.ndarray, new: np.ndarray, out: np.ndarray
) -> None:
    """Nadaraya–Watson means with weights exp(−½·distance²) over each sample's first `count` rows."""
    buffer = np.empty(y.shape[1])
    for sample in range(len(y)):
        distance = buffer[: count[sample]]
        for member in range(new.shape[1]):
            _squared_distances(columns[sample], new[sample, member], distance)
            # Weights are relative to the nearest row's, so that far from the data they are not all zero.
            nearest = distance[0]
            for d in distance:
                nearest = min(nearest, d)
            total = weights = 0.0
            for i in range(len(distance)):
                if distance[i] - nearest < 90:
                    weight = np.exp(0.5 * (nearest - distance[i]))
                    total += weight * y[sample, i]
                    weights += weight
            out[sample, member] = total / weights


@_compiled
def _count_within(distance: np.ndarray, radius: float) -> int:
    count = 0
    for i in range(len(distance)):
        count += distance[i] <= radius
    return count


@_compiled
def _kth_smallest(distance: np.ndarray, k: int) -> float:
    """By bisection on the value. Its passes have no branches and vectorise, and so beat a heap or a partition."""
    bits = distance.view(np.int64)  # ordered as the distances are, and quicker to compare
    top = 0
    for i in range(len(bits)):
        top = max(top, bits[i])
    low, high, below = -1.0, np.int64(top).view(np.float64), 0
    middle = high * k / len(distance)
    for _ in range(16):
        if below == k - 1:
            break
        count = _count_within(distance, middle)
        low, high, below = (middle, high, count) if count < k else (low, middle, below)
        middle = 0.5 * (max(low, 0.0) + high)
    while below < k:
        floor, least = np.float64(low).view(np.int64), top
        for i in range(len(bits)):
            least = min(least, bits[i] if bits[i] > floor else top)
        low = np.int64(least).view(np.float64)
        below = k if below == k - 1 else _count_within(distance, low)
    return low


@_compiled
def _mean_of_nearest(distance: np.ndarray, y: np.ndarray, k: int) -> float:
    radius = _kth_smallest(distance, k)
    low, high = radius * (1 - _TIE), radius * (1 + _TIE)
    inner = inner_sum = within = within_sum = 0.0
    for i in range(len(distance)):
        outcome = y[i]
        inner += 1.0 if distance[i] < low else 0.0
        inner_sum += outcome if distance[i] < low else 0.0
        within += 1.0 if distance[i] <= high else 0.0
        within_sum += outcome if distance[i] <= high else 0.0
    return (inner_sum + (k - inner) * (within_sum - inner_sum) / (within - inner)) / k


@_compiled
def _mean_on_a_line(x: np.ndarray, y: np.ndarray, at: float, k: int, buffer: np.ndarray) -> float:
    """With x in order, the nearest rows are a run, found by bisection and widened over any ties."""
    start, span = 0, len(x) - k
    while span:
        half = span // 2
        rightward = at - x[start + half] > x[start + half + k] - at
        start += rightward * (half + 1)
        span = span - half - 1 if rightward else half
    stop = start + k
    reach = max(abs(at - x[start]), abs(x[stop - 1] - at)) * (1 + _TIE)
    while start and abs(at - x[start - 1]) <= reach:
        start -= 1
    while stop < len(x) and abs(x[stop] - at) <= reach:
        stop += 1
    outcomes = y[start:stop]
    if len(outcomes) == k:
        total = 0.0
        for i in range(k):
            total += outcomes[i]
        return total / k
    for i in range(stop - start):
        buffer[i] = (x[start + i] - at) ** 2
    return _mean_of_nearest(buffer[: stop - start], outcomes, k)


@_compiled
def neighbour_means(
    columns: np.ndarray, y: np.ndarray, count: np.ndarray, new: np.ndarray, k: int, out: np.ndarray
) -> None:
    """Means of the k nearest of each sample's first `count` rows. Tied rows share the last places.

    A single column must be in order.
    """
    buffer = np.empty(y.shape[1])
    for sample in range(len(y)):
        rows = count[sample]
        distance, x, outcomes, places = buffer[:rows], columns[sample, 0, :rows], y[sample], min(k, rows)
        for member in range(new.shape[1]):
            if columns.shape[1] == 1:
                out[sample, member] = _mean_on_a_line(x, outcomes, new[sample, member, 0], places, buffer)
            else:
                _squared_distances(columns[sample], new[sample, member], distance)
                out[sample, member] = _mean_of_nearest(distance, outcomes, places)
