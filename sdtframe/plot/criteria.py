"""A verdict: the criterion against a design such as the sample size, or predictor by predictor."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from sdtframe.cube.cuts import checked_verdict
from sdtframe.cube.eligibility import constraints_of
from sdtframe.errors import SdtError, suggest
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import COLOURS, finish, panels, plain
from sdtframe.plot.regret import BAND, draw_band, start_at_zero
from sdtframe.plot.selection import At, Design, Names

if TYPE_CHECKING:
    import xarray as xr

_BOUND: dict[str, Any] = {"color": "#999999", "linewidth": 3.5, "zorder": 1, "solid_capstyle": "round"}
_CROSS: dict[str, Any] = {"marker": "x", "color": "black", "markersize": 9, "linestyle": "", "zorder": 4}


def criterion(
    verdict: xr.Dataset,
    x: str | None = None,
    *,
    at: At = None,
    predictors: Names = None,
    bound: Any = None,
    log: bool = False,
) -> Figure:
    """The criterion against the design `x`, by default the numeric one with most values; else one dot a predictor.

    `bound` is a Solution for the same model and criterion, whose lower bound is drawn as the best possible.
    """
    verdict = checked_verdict(verdict)
    designs = selection.allowed_designs(verdict["value"].notnull().any("predictor"), at)
    counts = {name: len({design[name] for design in designs}) for name in designs[0]}
    if x is not None and x not in counts:
        raise SdtError(
            f"there is no design '{x}'. {suggest(x, counts, '' if counts else 'The model has none.')}"
        )
    numeric = [name for name, count in counts.items() if count > 1 and verdict[name].dtype.kind in "iuf"]
    x = x or max(numeric, key=counts.__getitem__, default=None)
    labels, too_many = selection.chosen_predictors(
        verdict["value"].dropna("predictor", how="all"), predictors
    )
    lower = None if bound is None else _lower(bound, verdict)
    groups = _groups(designs, x)
    others, left_out = selection.spaced([other for other, _ in groups], 6, at)
    groups = [group for group in groups if group[0] in others]
    styles = selection.styles_of(verdict, labels)
    legend: dict[str, Any] = {}
    figure, grid = panels(len(groups), share_y=True)
    for axes, (_, own) in zip(grid, groups, strict=True):
        if x is None:
            _dots(axes, verdict.sel(own[0]).sel(predictor=labels))
            if lower is not None:
                axes.axvline(float(lower.sel(own[0])), **_BOUND)
        else:
            _curves(axes, verdict, own, x, {label: styles[label] for label in labels}, lower)
    if log:
        grid[0].set(**{"yscale" if x else "xscale": "log"})
        axis = grid[0].yaxis if x else grid[0].xaxis
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    elif x:
        grid[0].dataLim.update_from_data_y(
            [end for axes in grid for end in axes.dataLim.intervaly], ignore=False
        )
        if "regret" in verdict.attrs["title"]:
            start_at_zero(grid[0])
    if x:
        legend = {selection.legend_label(verdict, label): Line2D([], [], **styles[label]) for label in labels}
    else:
        figure.set_figheight(0.5 + (len(groups) + 2) // 3 * (0.5 + 0.22 * len(labels)))
    if lower is not None:
        legend["best possible"] = Line2D([], [], **_BOUND)
    drawn = verdict.sel(predictor=labels)
    if any(_ineligible(drawn.sel(design)).any() for _, own in groups for design in own):
        legend["not eligible"] = Line2D([], [], **_CROSS)
    notes = [
        (BAND if x else "Bars are ± 2 standard errors.") * bool((drawn["se"] > 0).any()),
        "A filled dot is the best, or tied for it." * (x is None and len(labels) > 1),
        "Infinite values are left out." * bool(np.isinf(drawn["value"]).any()),
        "Some values hold only for the states in the cube." * (not drawn["searched"].all()),
        *(left_out, too_many),
    ]
    titles, title = [selection.design_title(other) for other, _ in groups], plain(verdict.attrs["title"])
    if rival := re.search(r"""against\s*=\s*["']([^"']+)""", verdict.attrs["criterion"]):
        title += f" against {plain(rival[1])}"
    return finish(figure, plain(x) if x else title, title if x else "", titles, legend, notes)


def _ineligible(verdict: xr.Dataset) -> Array:
    """By predictor, at one design."""
    if not constraints_of(verdict):
        return np.zeros(verdict.sizes["predictor"], bool)
    return (verdict["eligibility"].values == "violated") & np.isfinite(verdict["value"].values)


def _groups(designs: list[Design], x: str | None) -> list[tuple[Design, list[Design]]]:
    """A panel's own designs, under those that it holds fixed. Designs that follow from `x` share a panel."""
    if x is not None and len({design[x] for design in designs}) == len(designs) > 1:
        return [({k: v for k, v in designs[0].items() if all(d[k] == v for d in designs)}, designs)]
    groups: dict[tuple[Any, ...], list[Design]] = {}
    for design in designs:
        groups.setdefault(tuple((k, v) for k, v in design.items() if k != x), []).append(design)
    return [(dict(fixed), own) for fixed, own in groups.items()]


def is_bound_for(solution: Any, verdict: xr.Dataset) -> bool:
    """Whether both are under one criterion, however it was typed."""
    if not hasattr(solution, "optima"):
        raise SdtError("bound must be the result of sdtframe.solve")
    labels = (solution.criterion, verdict.attrs["criterion"])
    return len({tuple(re.findall(r"\w+", re.sub(r"prior\s*=", "", label))) for label in labels}) == 1


def _lower(solution: Any, verdict: xr.Dataset) -> xr.DataArray:
    if not is_bound_for(solution, verdict):
        raise SdtError(
            f"the bound is for {solution.criterion}, and the verdict for {verdict.attrs['criterion']}"
        )
    designs = {dim: verdict[dim].values for dim in verdict["value"].dims if dim != "predictor"}
    if set(designs) != set(solution.lower.dims):
        raise SdtError("the bound and the verdict have different designs")
    return solution.lower.reindex(designs)


def _curves(
    axes: Axes,
    verdict: xr.Dataset,
    designs: list[Design],
    x: str,
    styles: dict[str, dict[str, Any]],
    lower: xr.DataArray | None,
) -> None:
    named = isinstance(designs[0][x], str)
    designs = designs if named else sorted(designs, key=lambda design: design[x])
    places = np.array([plain(design[x]) if named else design[x] for design in designs])
    ordered = verdict[["value", "se"]].sel(predictor=list(styles))
    value, se = (
        np.array([ordered[name].sel(design).values for design in designs]) for name in ("value", "se")
    )
    for k, (label, style) in enumerate(styles.items()):
        spacing = max(1, len(places) // 8)
        axes.plot(places, value[:, k], **style, markevery=(k % spacing, spacing), label=plain(label))
        draw_band(axes, places, value[:, k], se[:, k], style["color"])
    crossed = np.array([_ineligible(verdict.sel(design).sel(predictor=list(styles))) for design in designs])
    if crossed.any():
        axes.plot(places[np.nonzero(crossed)[0]], value[crossed], **_CROSS)
    if lower is not None:
        axes.plot(places, [float(lower.sel(design)) for design in designs], **_BOUND, label="best possible")
    if named:
        return
    every = np.unique(verdict[x].values)
    is_log = every[0] > 0 and every[-1] >= 10 * every[0] and np.median(every) < 0.35 * every[-1]
    if is_log:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:,.10g}")
    spread = np.log(every) if is_log else every
    if len(every) <= 7 and (np.diff(spread) > 0.12 * np.ptp(spread)).all():
        axes.set_xticks(every, [f"{place:,.8g}" for place in every])
    elif not is_log and every.dtype.kind in "iu":
        axes.locator_params("x", integer=True)


def _dots(axes: Axes, verdict: xr.Dataset) -> None:
    labels = verdict["predictor"].values.tolist()
    for row, (value, se, best) in enumerate(
        zip(*(verdict[k].values for k in ("value", "se", "best")), strict=True)
    ):
        if np.isfinite(value):
            fill = COLOURS[0] if best else "white"
            axes.errorbar(
                value, row, xerr=2 * se if se > 0 else None, fmt="o", color=COLOURS[0], mfc=fill, ms=5
            )
    if (crossed := _ineligible(verdict)).any():
        axes.plot(verdict["value"].values[crossed], np.flatnonzero(crossed), **_CROSS)
    axes.set_yticks(range(len(labels)), [plain(selection.legend_label(verdict, label)) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="y", color="#E6E6E6", linewidth=0.6)
    axes.set_axisbelow(True)
