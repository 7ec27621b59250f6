"""Where to cut the continuous numbers of a sample.

A rule that sees only the bin is a rule, so bins never make the upper bound false. What they hide from the Bayes
rule is estimated from the cost of exchanging neighbours' acts. That cost is 24 times what is hidden where the act
is smooth, 8 or more where it switches, and 4 or more where the posterior jumps, so a quarter of it is taken.
The estimate says where to cut. No bound rests on it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sdtframe.experiment.binned import Tiling
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.acts import BayesAct, Response, neighbours
from sdtframe.optimal.matrix import RiskMatrix
from sdtframe.optimal.samples import Decisions, SampleSpace

# Normal scores: every state has an edge between the quantiles at any two that follow each other.
# Beyond 7, a difference of two probabilities near 1 is noise.
_SCORES = np.linspace(-7, 7, 29)
_ENDS, _SLIVER = np.array([-7.0, -5.2, 5.2, 7]), 1e-6
_HIDDEN_SHARE = 0.25


def uncut(samples: SampleSpace) -> Tiling:
    """With one bin for each continuous number."""
    return Tiling(samples.factors, samples.lines, [np.array([0.0, 1.0])] * len(samples.lines), whole=True)


def first_edges(samples: SampleSpace, points: Array) -> list[Array]:
    if not samples.lines:
        return []
    whole = uncut(samples)
    edges = []
    for line in samples.lines:
        quantiles = whole.quantiles(line, points, _SCORES)
        # A sliver on each side of a jump shows the act at the very end of the bin beside it.
        beside = _SLIVER * np.diff(quantiles, axis=0).max() * np.array([[-1], [0], [1]])
        edges.append(_resolving(np.unique(samples.jumps(line) + beside), quantiles))
    for line, own in zip(samples.lines, edges, strict=True):
        if len(own) < 6:
            raise line.draw.span.error("this draw takes only one value", "Write it with '='.")
    return edges


def resolving(decisions: Decisions, points: Array) -> list[Array]:
    """The edges, with more wherever a bin holds much of the probability in one of the states."""
    tiling = decisions.tiling
    pairs = zip(tiling.lines, tiling.edges, strict=True)
    return [_resolving(edges[1:-1], tiling.quantiles(line, points, _SCORES)) for line, edges in pairs]


def with_ends(decisions: Decisions, points: Array) -> list[Array]:
    """The edges, and wherever the number's range ends abruptly in one of the states, a sliver just inside."""
    tiling, edges = decisions.tiling, []
    for line, own in zip(tiling.lines, tiling.edges, strict=True):
        low, high = tiling.quantiles(line, points, _ENDS).reshape(2, 2, -1)
        cuts = [ends[:, ends[1] - ends[0] < _SLIVER * (high[1] - low[0])].ravel() for ends in (low, high)]
        edges.append(np.unique(np.concatenate([own, *cuts])))
    return edges


def _resolving(cuts: Array, quantiles: Array) -> Array:
    """`cuts`, and the fewest more that put one into each step of `quantiles`; with an outer edge on each side."""
    low, high = quantiles[:-1].ravel(), quantiles[1:].ravel()
    slack = 1e-6 * (high - low)  # so that states on a lattice share their edges, whatever the rounding
    lacking = np.searchsorted(cuts, low - slack) == np.searchsorted(cuts, high + slack, "right")
    lacking &= np.isfinite(slack) & (high - low > 1e-13 * np.abs(high))
    order = np.argsort((low + slack)[lacking])
    low, ends = (low + slack)[lacking][order], np.minimum.accumulate(high[lacking][order][::-1])[::-1]
    added, at = [], 0
    while at < len(low):
        added.append(ends[at])
        at = int(np.searchsorted(low, ends[at] + (ends[at] - low[at]) * 3e-6, "right"))
    cuts = np.union1d(cuts, added)
    return (
        cuts if len(cuts) < 2 else np.concatenate([[2 * cuts[0] - cuts[1]], cuts, [2 * cuts[-1] - cuts[-2]]])
    )


def hidden_by_bins(act: BayesAct, matrix: RiskMatrix, weights: Array, response: Response) -> list[Array]:
    """For each continuous number and each of its bins, an estimate of what that adds to the Bayes value."""
    decisions, hidden = matrix.decisions, []
    for axis, edges in enumerate(decisions.edges):
        others = neighbours(decisions, response, axis)
        shape = (2, int(np.prod(decisions.index.shape[:axis])), len(edges) - 1, -1)
        before, after = act.extra_cost(matrix, weights, response, others).reshape(shape).sum((1, 3))
        # The two bins of a pair share its cost: either may hold the switch.
        pairs = _HIDDEN_SHARE * (after[:-1] + before[1:]) / 2
        hidden.append(np.append(pairs, 0) + np.append(0, pairs))
    return hidden


def refined(edges: Sequence[Array], hidden: Sequence[Array], target: float, most: int) -> list[Array]:
    """With each bin cut into up to `most`, so that about `target` stays hidden.

    k equal parts hide 1/k² as much, so the fewest bins are needed with k in proportion to the cube root.
    """
    roots = [np.cbrt(np.maximum(own, 0)) for own in hidden]
    scale = np.sqrt(sum(own.sum() for own in roots) / target)
    parts = (np.clip(np.ceil(scale * root - 0.2), 1, most).astype(int) for root in roots)
    return list(map(_divided, edges, parts))


def affordable(samples: SampleSpace, edges: Sequence[Array], most_cases: float) -> bool:
    return math.exp(samples.log_cases) * math.prod(map(len, edges)) <= most_cases


def halved(edges: Sequence[Array]) -> list[Array]:
    return [_divided(own, np.full(len(own) - 1, 2)) for own in edges]


def _divided(edges: Array, parts: Array) -> Array:
    """With each bin cut into so many equal parts."""
    within = np.arange(parts.sum()) - np.repeat(parts.cumsum() - parts, parts)
    starts = edges[:-1].repeat(parts) + within * (np.diff(edges) / parts).repeat(parts)
    return np.unique(np.append(starts, edges[-1]))
