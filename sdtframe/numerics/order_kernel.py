"""Two neighbouring order statistics of each of many samples, found by counting.

Counting the rows up to a trial value has no branches, so it runs at the speed of memory. Simulated samples are
alike, so the last one's answer is a good first trial, and interpolation needs about three more. The trials decide
only how soon the answer is found.

Floats are compared as integers that are in the same order, since only those let the compiler work on several at once.
"""

from __future__ import annotations

import numpy as np

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.kernels import compiled

_LEAST, _MOST = -(2**63), 2**63 - 1
_GUESSES = 10  # then bisection, which ends within 64 steps whatever the values


@compiled()
def _in_order(bits: int) -> int:
    """From the bits of a float to its key, and back."""
    return bits ^ ((bits >> 63) & _MOST)


@compiled()
def _number(key: int) -> float:
    return np.int64(_in_order(key)).view(np.float64)


@compiled()
def _split(keys: Array, trial: int) -> tuple[int, int, int]:
    """How many keys are at most `trial`, the largest of them, and the smallest of the others."""
    count, under, over = 0, _LEAST, _MOST
    for row in range(len(keys)):
        key = keys[row]
        count += key <= trial
        under = max(under, key if key <= trial else _LEAST)
        over = min(over, _MOST if key <= trial else key)
    return count, under, over


@compiled(nogil=True, error_model="numpy")
def neighbours(bits: Array, rank: int, found: Array) -> None:
    """Fills `found`, 2 × sample, with the values of this rank and the next. `bits` views floats, sample × row."""
    rows = bits.shape[1]
    keys, trial, spacing = np.empty(rows, np.int64), _in_order(bits[0, 0]), 0.0
    for sample in range(len(bits)):
        for row in range(rows):
            keys[row] = _in_order(bits[sample, row])
        low, high, before, through, step = _LEAST, _MOST, 0, rows, 0  # the answer's range, and its ranks
        while True:
            count, under, over = _split(keys, trial)
            if count > rank:
                low, high, through = under if count == rank + 1 else low, under, count
            else:
                low, high, before = over, over if count == rank else high, count
            if low == high:
                break
            step += 1
            if before > 0 and through < rows:
                share = (rank - before + 0.5) / (through - before)
                guess = _number(low) + (_number(high) - _number(low)) * share
            else:
                guess = _number(trial) + spacing * (rank - count + 0.5) * step
            trial = _in_order(np.float64(guess).view(np.int64))
            trial = min(max(trial if step < _GUESSES else (low >> 1) + (high >> 1), low), high - 1)
        if count != rank + 1:
            count, under, over = _split(keys, low)
        found[0, sample], found[1, sample] = _number(low), _number(over if count == rank + 1 else low)
        gap = found[1, sample] - found[0, sample]
        if gap < np.inf:
            spacing += (gap - spacing) / 8
        trial = low
