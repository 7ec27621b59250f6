"""The best possible rule beside the model's predictors, with its least favourable prior."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sdtframe.errors import SdtError, suggest
from sdtframe.optimal.beside import BEST_POSSIBLE
from sdtframe.plot import priors, selection
from sdtframe.plot.canvas import COLOURS, FONT_SIZE, finish, line_styles, panels, plain
from sdtframe.plot.selection import At

_MOST_CURVES, _MOST_MAPS = 6, 4  # of predictors, the best first
_MOST_MARKED = 40  # samples
_MOST_DOTS = 3000
_BEST: dict[str, Any] = {"color": "#000000", "linewidth": 2.2, "marker": "o", "markersize": 4, "zorder": 1.5}


def rule(solution: Any, *, at: At = None, action: str | None = None) -> Figure:
    """At one design: the first, or that of `at`. Under choose it shows the probability of `action`, or the last.

    A sample of one number gives curves, and one of two a map for each rule. With more, each predictor's answers
    are set against the best rule's.
    """
    if not hasattr(solution, "optima"):
        raise SdtError("expected the result of sdtframe.solve")
    design, *others = selection.allowed_designs(solution.lower.notnull(), at)
    optimum, table, actions = solution.at(**design), solution.answers(**design), solution.rule.actions
    if action is not None and action not in actions:
        raise SdtError(f"there is no action '{action}'. {suggest(action, actions)}".strip())
    seen, answers = table["sample"], table.drop(columns="sample", level=0)
    quantity = f"P({action or actions[-1]})" if actions else str(answers.columns[0][1])
    answers = answers.xs(quantity, axis=1, level=1)
    names = _free_columns(seen)
    standing = {label: (not own.eligible, own.value) for label, own in optimum.predictors.items()}
    rivals = sorted(answers.columns[1:], key=lambda label: standing.get(label, (False, 0)))
    shown = rivals[: _MOST_MAPS if len(names) == 2 else _MOST_CURVES]
    maps = [BEST_POSSIBLE, *shown] if len(names) == 2 else []
    figure, grid = panels(max(1, len(maps)) + 1, share_x=False, square=bool(maps))
    legend: dict[str, Artist] = {}
    if maps:
        _maps(figure, grid[:-1], seen[names], answers[maps], quantity)
    elif len(names) == 1:
        legend = _curves(grid[0], seen[names[0]], answers[[BEST_POSSIBLE, *shown]])
    else:
        legend = _dots(grid[0], answers, shown)
    labels = [tuple(names)] * len(maps) or [
        (names[0] if len(names) == 1 else f"{quantity}, {BEST_POSSIBLE}", quantity)
    ]
    drawn, keys = _weights(grid[-1], optimum)
    which = priors.title(solution)
    left_out = [label for label in dict.fromkeys([*optimum.predictors, *rivals]) if label not in shown]
    notes = [
        f"The best possible rule under {solution.criterion}, and the {which}.",
        *priors.unseen([optimum.support], optimum.extent, drawn),
        f"It is drawn at {selection.design_title(design)}, the first of {len(others) + 1} designs."
        * bool(others),
        f"Not drawn: {', '.join(left_out)}." * bool(left_out),
        "The solver's bounds did not close." * (not optimum.closed),
    ]
    titles = [*map(plain, maps or [selection.design_title(design) or "rules"]), which]
    finish(figure, "", "", titles, legend | keys, notes)
    for axes, (x, y) in zip(grid, [*labels, (*drawn, "weight")[:2]], strict=True):
        axes.set_xlabel(plain(x), fontsize=FONT_SIZE)
        axes.set_ylabel(plain(y), fontsize=FONT_SIZE)
        for axis, name in ((axes.xaxis, x), (axes.yaxis, y)) if axes is not grid[-1] else ():
            if name in seen and (seen[name].dropna() % 1 == 0).all():
                axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    return figure


def _free_columns(seen: Any) -> list[str]:
    """Those that vary, less any that the later ones fix, as the count of ones fixes that of zeros."""
    names = [str(name) for name in seen if seen[name].nunique(dropna=False) > 1]
    for name in list(names):
        rest = [other for other in names if other != name]
        if rest and not seen.duplicated(rest).any():
            names = rest
    return names


def _curves(axes: Axes, x: Any, answers: Any) -> dict[str, Artist]:
    order, styles = np.argsort(x.to_numpy()), {BEST_POSSIBLE: _BEST} | line_styles(list(answers.columns[1:]))
    marks: dict[str, Any] = {} if len(x) <= _MOST_MARKED else {"marker": ""}
    return {
        label: axes.plot(x.to_numpy()[order], answers[label].to_numpy()[order], **styles[label] | marks)[0]
        for label in answers
    }


def _maps(figure: Figure, grid: list[Axes], seen: Any, answers: Any, quantity: str) -> None:
    (x, across), (y, up) = (np.unique(seen[name], return_inverse=True) for name in seen)
    for axes, label in zip(grid, answers, strict=True):
        surface = np.full((len(y), len(x)), np.nan)
        surface[up, across] = answers[label]
        ends = {"vmin": answers.min(axis=None), "vmax": answers.max(axis=None)}
        mesh = axes.pcolormesh(x, y, surface, cmap="cividis", shading="nearest", rasterized=True, **ends)
    bar = figure.colorbar(mesh, ax=figure.axes, location="bottom", shrink=0.35, aspect=30, pad=0.03)
    figure.set_figheight(figure.get_figheight() + 0.5)
    bar.ax.tick_params(labelsize=FONT_SIZE - 1)
    bar.set_label(plain(quantity), fontsize=FONT_SIZE)


def _dots(axes: Axes, answers: Any, shown: list[str]) -> dict[str, Artist]:
    some = answers.iloc[:: 1 + len(answers) // _MOST_DOTS]
    ends = [some[BEST_POSSIBLE].min(), some[BEST_POSSIBLE].max()]
    line: dict[str, Any] = _BEST | {"marker": ""}
    legend: dict[str, Artist] = {BEST_POSSIBLE: axes.plot(ends, ends, **line)[0]}
    for label, style in line_styles(shown).items():
        dots: dict[str, Any] = style | {"linestyle": "", "markersize": 2, "alpha": 0.6, "rasterized": True}
        (legend[label],) = axes.plot(some[BEST_POSSIBLE], some[label], **dots)
    return legend


def _weights(axes: Axes, optimum: Any) -> tuple[list[str], dict[str, Artist]]:
    """The prior and the multipliers, over the two state variables that vary most. Gives their names, and a key."""
    parts = {"prior": optimum.support} | {
        f"{own.label.partition(' where ')[0]}: multipliers": dict(
            zip(optimum.support, own.support.values(), strict=True)
        )
        for own in optimum.constraints.values()
    }
    first, *others = priors.by_spread(list(parts.values()), optimum.extent)
    chosen = [first, *[name for name in others if np.ptp(optimum.extent[name])][:1]]
    extent, key = {name: ends for name, ends in optimum.extent.items() if name in chosen}, {}
    for colour, (label, part) in zip(
        itertools.cycle(("#000000", *COLOURS[1:-1])), parts.items(), strict=False
    ):
        priors.draw_weights(axes, part, extent, colour)
        key[label] = Line2D([], [], ls="", marker="o", color=colour)
    return list(extent), dict(key) if len(key) > 1 else {}
