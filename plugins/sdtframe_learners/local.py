"""Compiled local averages on a batch of samples: Gaussian kernels and nearest neighbours."""

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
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
def neighbour_means(
    columns: np.ndarray, y: np.ndarray, count: np.ndarray, new: np.ndarray, k: int, out: np.ndarray
) -> None:
    """Means of the k nearest of each sample's first `count` rows. Tied rows share the last places."""
    buffer = np.empty(y.shape[1])
    heap = np.empty(k + 1)
    for sample in range(len(y)):
        distance = buffer[: count[sample]]
        places = min(k, len(distance))
        for member in range(new.shape[1]):
            _squared_distances(columns[sample], new[sample, member], distance)
            for place in range(places):
                heap[place] = np.inf
            heap[places] = -1
            for d in distance:
                if d < heap[0]:
                    parent, child = 0, 1
                    while child < places:
                        child += heap[child + 1] > heap[child]
                        if heap[child] <= d:
                            break
                        heap[parent] = heap[child]
                        parent, child = child, 2 * child + 1
                    heap[parent] = d
            low, high = heap[0] * (1 - _TIE), heap[0] * (1 + _TIE)
            outcomes = y[sample]
            inner = inner_sum = within = within_sum = 0.0
            for i in range(len(distance)):
                inner += distance[i] < low
                inner_sum += (distance[i] < low) * outcomes[i]
                within += distance[i] <= high
                within_sum += (distance[i] <= high) * outcomes[i]
            tied_mean = (within_sum - inner_sum) / (within - inner)
            out[sample, member] = (inner_sum + (places - inner) * tied_mean) / places
