"""The best possible rule beside the model's predictors, with its least favourable prior."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sdtframe.errors import SdtError, suggest
from sdtframe.optimal.beside import BEST_POSSIBLE
from sdtframe.plot import selection
from sdtframe.plot.canvas import COLOURS, FONT_SIZE, finish, line_styles, panels, plain
from sdtframe.plot.selection import At

_MOST_CURVES, _MOST_MAPS = 6, 4  # of predictors, the best first
_MOST_MARKED = 40  # samples
_MOST_DOTS = 3000
_LARGEST_DISC = 13.0  # points across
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
    *prior_labels, keys = _weights(grid[-1], optimum)
    which = "prior" if solution.criterion.startswith("bayes") else "least favourable prior"
    left_out = [label for label in dict.fromkeys([*optimum.predictors, *rivals]) if label not in shown]
    notes = [
        f"The best possible rule under {solution.criterion}, and the {which}.",
        f"It is drawn at {selection.design_title(design)}, the first of {len(others) + 1} designs."
        * bool(others),
        f"Not drawn: {', '.join(left_out)}." * bool(left_out),
        "The solver's bounds did not close." * (not optimum.closed),
    ]
    titles = [*map(plain, maps or [selection.design_title(design)]), which]
    finish(figure, "", "", titles, legend | keys, notes)
    for axes, (x, y) in zip(grid, [*labels, prior_labels], strict=True):
        axes.set_xlabel(plain(x), fontsize=FONT_SIZE)
        axes.set_ylabel(plain(y), fontsize=FONT_SIZE)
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
    bar = figure.colorbar(mesh, ax=grid[-1], shrink=0.9)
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


def _weights(axes: Axes, optimum: Any) -> tuple[str, str, dict[str, Artist]]:
    """The prior and the multipliers, over the one or two state variables that vary most: both labels, and a key."""
    parts = {"prior": optimum.prior} | {own.label: own.multipliers for own in optimum.constraints.values()}
    states = np.vstack([part.to_numpy()[:, :-1] for part in parts.values()])
    variety = np.array([len(np.unique(column.round(12))) for column in states.T])
    chosen = np.sort(np.argsort(-variety, kind="stable")[: np.clip((variety > 1).sum(), 1, 2)])
    names = [str(name) for name in optimum.prior.columns[chosen]]
    key: dict[str, Artist] = {}
    for colour, (label, part) in zip(COLOURS[::-1] * len(parts), parts.items(), strict=False):
        margin = (
            part.groupby(names)[part.columns[-1]].sum().reset_index().to_numpy().T
            if names
            else np.zeros((2, 0))
        )
        if len(names) == 2:
            areas = _LARGEST_DISC**2 * margin[2] / margin[2].max(initial=1e-300)
            axes.scatter(margin[0], margin[1], areas, color=colour, alpha=0.65, linewidths=0)
        else:
            axes.vlines(margin[0], 0, margin[1], color=colour, linewidth=1)
            axes.plot(margin[0], margin[1], "o", color=colour, markersize=3)
        key[label if label == "prior" else f"{label.partition(' where ')[0]}: multipliers"] = Line2D(
            [], [], ls="", marker="o", color=colour
        )
    axes.margins(0.08)
    if len(names) < 2:
        axes.set_ylim(bottom=0)
    x, y = [*names, "weight", "weight"][:2]
    return x, y, key if len(key) > 1 else {}
