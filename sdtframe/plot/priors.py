"""The least favourable prior of a solution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import COLOURS, FONT_SIZE, finish, panels, plain
from sdtframe.plot.selection import At
from sdtframe.plot.surfaces import chosen_axes

_LARGEST_DISC = 13.0  # points across
# Shares of an axis. States this close are one point of the picture, and a light one joins a heavy one from further.
_SAME_PLACE, _BESIDE = 1 / 1000, 1 / 60
_FAINTEST = 2e-3  # of the heaviest point
_MOST_STEMS, _MOST_LABELS = 120, 8

Extent = Mapping[str, tuple[float, float]]


def prior(solution: Any, x: str | None = None, y: str | None = None, *, at: At = None) -> Figure:
    """The weights along the state variable `x`, or as discs over `x` and `y`, summed over the rest."""
    if not hasattr(solution, "optima"):
        raise SdtError("expected the result of sdtframe.solve")
    designs, left_out = selection.spaced(selection.allowed_designs(solution.lower.notnull(), at), 6, at)
    optima = [solution.at(**design) for design in designs]
    extent = covering([own.extent for own in optima])
    ends = {name: np.array(extent[name]) for name in by_spread([own.support for own in optima], extent)}
    names = chosen_axes(ends, [x] if x and not y else [x, y], 1 + bool(y))
    figure, grid = panels(len(designs), share_y=len(names) == 2, square=len(names) == 2)
    for axes, optimum in zip(grid, optima, strict=True):
        draw_weights(axes, optimum.support, {name: extent[name] for name in names}, COLOURS[0])
    notes = [
        f"The {title(solution)}.",
        *unseen([own.support for own in optima], extent, names),
        "The solver's bounds did not close." * (not all(own.closed for own in optima)),
        left_out,
    ]
    titles = [selection.design_title(design) for design in designs]
    return finish(figure, plain(names[0]), plain([*names, "weight"][1]), titles, None, notes)


def title(solution: Any) -> str:
    return "prior" if solution.criterion.startswith("bayes") else "least favourable prior"


def covering(extents: Sequence[Extent]) -> Extent:
    return {name: (min(e[name][0] for e in extents), max(e[name][1] for e in extents)) for name in extents[0]}


def _spreads(supports: Sequence[Mapping[str, Array]], extent: Extent) -> dict[str, tuple[float, float]]:
    """Each state variable's mean, and its standard deviation as a share of its extent."""
    weights = np.concatenate([list(own.values())[-1] for own in supports])
    spreads = {}
    for name, (low, high) in extent.items():
        mean = np.average(values := np.concatenate([own[name] for own in supports]), weights=weights)
        spreads[name] = mean, np.average((values - mean) ** 2, weights=weights) ** 0.5 / (high - low or 1)
    return spreads


def by_spread(supports: Sequence[Mapping[str, Array]], extent: Extent) -> list[str]:
    """The state variables in the model's order, but with those last in which the prior has one value."""
    spreads = _spreads(supports, extent)
    return sorted(extent, key=lambda name: (spreads[name][1] < _BESIDE, extent[name][0] == extent[name][1]))


def unseen(supports: Sequence[Mapping[str, Array]], extent: Extent, drawn: Sequence[str]) -> list[str]:
    """For a caption: what became of the state variables that are not drawn."""
    others = {name: own for name, own in _spreads(supports, extent).items() if name not in drawn}
    fixed = {name: float(f"{mean:.3g}") for name, (mean, spread) in others.items() if spread < _SAME_PLACE}
    return [
        "It is summed over the other state variables." * (len(fixed) < len(others)),
        f"Its weight is at {selection.design_title(fixed)}." * (0 < len(fixed) <= 3),
    ]


def _points(support: Mapping[str, Array], extent: Extent) -> tuple[Array, Array]:
    """What the eye can tell apart: point × axis, and the weights."""
    weights = list(support.values())[-1]
    order = np.argsort(-weights, kind="stable")
    places, weights = np.column_stack([support[name] for name in extent])[order], weights[order]
    scaled, group = places / [high - low or 1 for low, high in extent.values()], np.full(len(weights), -1)
    for row in range(len(weights)):
        if group[row] < 0:
            same = np.abs(scaled - scaled[row]).max(1) <= _SAME_PLACE
            beside = (np.abs(scaled - scaled[row]).max(1) <= _BESIDE) & (len(weights) <= _MOST_STEMS)
            group[(group < 0) & (same | beside & (weights < 0.9 * weights[row]))] = row
    totals = np.bincount(group, weights)
    shown = np.flatnonzero(totals > _FAINTEST * totals.max(initial=0))
    centres = np.column_stack([np.bincount(group, weights * own)[shown] / totals[shown] for own in places.T])
    order = np.argsort(centres[:, 0], kind="stable")
    return centres[order], totals[shown][order]


def draw_weights(axes: Axes, support: Mapping[str, Array], extent: Extent, colour: str) -> None:
    """As stems along one state variable, or discs over two. The last column of `support` holds the weights."""
    places, weights = _points(support, extent)
    if len(extent) == 2:
        areas = _LARGEST_DISC**2 * weights / weights.max(initial=1e-300)
        axes.scatter(places[:, 0], places[:, 1], areas, color=colour, alpha=0.65, linewidths=0, clip_on=False)
        labelled = weights >= 0.05 * weights.max(initial=0)
        for place, weight in zip(places[labelled], weights[labelled], strict=True):
            above = place[1] < np.dot(list(extent.values())[1], [0.15, 0.85])
            text: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": FONT_SIZE - 2}
            if labelled.sum() <= _MOST_LABELS:
                axes.annotate(
                    f"{weight:.2g}", place, (0, 12 if above else -12), textcoords="offset points", **text
                )
    elif len(weights) > _MOST_STEMS:
        axes.fill_between(places[:, 0], weights, color=colour, alpha=0.4, linewidth=0)
    else:
        axes.vlines(places[:, 0], 0, weights, color=colour, linewidth=1)
        axes.plot(places[:, 0], weights, "o", color=colour, markersize=3)
    for limit, (low, high) in zip(("xlim", "ylim"), extent.values(), strict=False):
        margin = 0.06 * (high - low or abs(low) or 1)
        axes.set(**{limit: (low - margin, high + margin)})
    if len(extent) < 2:
        axes.set_ylim(0, 1.08 * max(weights.max(initial=0), axes.dataLim.y1))
