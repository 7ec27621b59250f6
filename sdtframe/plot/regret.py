"""Regret, risk or a report across states: curves along one state variable, and heat maps over two."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sdtframe.cube.cuts import checked_cube
from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import FONT_SIZE, REFERENCE, finish, panels, plain
from sdtframe.plot.quantity import quantity_of
from sdtframe.plot.selection import At, Names
from sdtframe.plot.surfaces import Surfaces

if TYPE_CHECKING:
    import xarray as xr

BAND = "Bands are ± 2 standard errors."
_FEW_POINTS, _JAGGED = 12, 2000
_FLATTEST = 5  # the factor by which a common scale may flatten a panel
_STAR: dict[str, Any] = {"marker": "*", "markersize": 11, "color": "white", "mec": "black", "linestyle": ""}


def along(
    cube: xr.Dataset,
    x: str | None = None,
    *,
    measure: str | None = None,
    against: str | None = None,
    lowest: bool | None = None,
    at: At = None,
    predictors: Names = None,
    refine: bool = True,
    plugins: Iterable[Any] = (),
) -> Figure:
    """Each predictor's regret along the state variable `x`, maximised over the rest; a panel for each design.

    `measure` may be "risk" or a report, and `against` a rival to subtract; by default they are as in the model's first
    criterion. With `lowest`, it is minimised over the rest, as is by default a measure that is bounded only from below.
    """
    quantity = quantity_of(checked_cube(cube), measure, against, lowest)
    surfaces, marked = Surfaces(cube, [x], 1, quantity, refine, plugins), quantity.has_worst_state(cube)
    designs, left_out = selection.spaced(surfaces.designs(at), 6, at)
    labels, too_many = selection.chosen_predictors(surfaces.worst["value"], predictors)
    styles, found = selection.styles_of(surfaces.cube, labels), surfaces.at(designs, labels, sharp=True)
    figure, grid = panels(len(designs))
    for axes, design, surface in zip(grid, designs, found, strict=True):
        (places,), (states, peaks) = surface.axes, surfaces.worst_states(design, labels)
        for k, label in enumerate(labels):
            style, value, se = styles[label], surface.value[:, k], surface.se[:, k]
            dots: dict[str, Any] = {"markersize": 2.5} if len(places) <= _FEW_POINTS else {"marker": ""}
            curve = surface.curves.get(k, (places, value))
            thinner: dict[str, Any] = {"linewidth": 1.0} if len(curve[0]) > _JAGGED else {}
            axes.plot(*curve, **style | dots | thinner, label=plain(label))
            draw_band(axes, places, value, se, style["color"])
            peak: dict[str, Any] = style | {"linestyle": "", "markersize": 6.5, "mec": "white", "mew": 0.6}
            if marked:
                every = np.append(states[k, surfaces.columns[0]], curve[0]), np.append(peaks[k], curve[1])
                axes.plot(*_extreme(*every, quantity.sign), **peak, zorder=3)
        for constraint in quantity.constraints(cube):
            axes.axhline(
                surfaces.cube["summary_bound"].sel(design).sel(constraint=constraint["name"]).item(),
                **REFERENCE,
            )
        if quantity.measure == "regret":
            start_at_zero(axes)
    limits = np.array([axes.get_ylim() for axes in grid])
    # On scales of their own, a large sample's regret would look as high as a small one's.
    if one_scale := np.ptp(limits) <= _FLATTEST * np.ptp(limits, axis=1).min():
        for axes in grid:
            axes.set_ylim(limits.min(), limits.max())
    notes = [
        "The panels have different scales." * (not one_scale),
        f"A {'large ' * (len(places) <= _FEW_POINTS)}marker is the worst state." * marked,
        "A grey line is the bound of a constraint." * bool(quantity.constraints(cube)),
        BAND * any((surface.se > 0).any() for surface in found),
        "Infinite values are left out." * any(np.isinf(surface.value).any() for surface in found),
        *(surfaces.note, left_out, too_many),
    ]
    legend = {
        selection.legend_label(surfaces.cube, label): Line2D([], [], **styles[label]) for label in labels
    }
    titles = [selection.design_title(design) for design in designs]
    return finish(figure, plain(surfaces.names[0]), surfaces.title, titles, legend, notes)


def _extreme(places: Array, values: Array, sign: int) -> tuple[float, float]:
    """The first point, which is the run's worst state, unless the curve goes beyond it: a noisy one may."""
    signed = np.where(np.isfinite(values), sign * values, -np.inf)
    at = signed.argmax() if signed.max() > sign * values[0] + 1e-12 * abs(values[0]) else 0
    return places[at], values[at]


def heatmap(
    cube: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    measure: str | None = None,
    against: str | None = None,
    lowest: bool | None = None,
    at: At = None,
    predictors: Names = None,
    refine: bool = True,
    plugins: Iterable[Any] = (),
) -> Figure:
    """Regret over the state variables `x` and `y`, maximised over the rest; a panel for each predictor and design.

    `measure`, `against` and `lowest` are as for `along`.
    """
    quantity = quantity_of(checked_cube(cube), measure, against, lowest)
    surfaces, marked = Surfaces(cube, [x, y], 2, quantity, refine, plugins), quantity.has_worst_state(cube)
    labels, too_many = selection.chosen_predictors(surfaces.worst["value"], predictors)
    designs, left_out = selection.spaced(surfaces.designs(at), {1: 6, 2: 3, 3: 3}.get(len(labels), 1), at)
    if len(designs) > 1 and len(labels) > 4:
        raise SdtError("heat maps of several designs have room for four predictors. Name fewer of either.")
    found = surfaces.at(designs, labels)
    columns = len(labels) if len(designs) > 1 and len(labels) > 1 else None
    figure, grid = panels(len(designs) * len(labels), share_y=True, square=True, columns=columns)
    titles, place = [], len(designs) > 1 or len(labels) <= 3
    # Regret falls with the sample size, so each design has a scale of its own.
    for row, (design, surface) in enumerate(zip(designs, found, strict=True)):
        own, (states, peaks) = grid[row * len(labels) :][: len(labels)], surfaces.worst_states(design, labels)
        values = np.append(surface.value, peaks)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        scale = Normalize(min(low, 0) if quantity.measure == "regret" else low, high or 1e-300)
        for k, (axes, label) in enumerate(zip(own, labels, strict=True)):
            shown = surface.value[..., k].clip(max=high)  # what is infinite takes the top colour
            mesh = draw_cells(axes, surface.axes, shown, cmap="viridis", norm=scale)
            if marked:
                axes.plot(*states[k, surfaces.columns], **_STAR, clip_on=False, zorder=5)
            name = plain(selection.legend_label(surfaces.cube, label))
            titles.append(f"{name}\n{selection.design_title(design) * place}")
        bar = figure.colorbar(
            mesh, ax=own, aspect=20 + len(own), extend="max" if np.isinf(values).any() else "neither"
        )
        bar.ax.tick_params(labelsize=FONT_SIZE - 1)
        if len(labels) > 1 or len(designs) == 1:
            bar.set_label(plain(quantity.name), fontsize=FONT_SIZE)
    notes = [
        f"Colour is {surfaces.title}"
        + f", at {selection.design_title(designs[0])}" * (not place and bool(designs[0]))
        + ".",
        "A star is the worst state." * marked,
        "White holds no state." * any(np.isnan(surface.value).any() for surface in found),
        *(surfaces.note, left_out, too_many),
    ]
    return finish(figure, plain(surfaces.names[0]), plain(surfaces.names[1]), titles, notes=notes)


def draw_band(axes: Axes, places: Array, value: Array, se: Array, colour: Any) -> None:
    if (se > 0).any():
        with np.errstate(invalid="ignore"):
            axes.fill_between(places, value - 2 * se, value + 2 * se, color=colour, alpha=0.2, linewidth=0)


def start_at_zero(axes: Axes) -> None:
    low, high = axes.dataLim.intervaly
    if low >= -1e-9 * high and 0 < high < np.inf:
        axes.set_ylim(-0.015 * high, 1.06 * high)


def draw_cells(axes: Axes, lines: list[Array], values: Array, **options: Any) -> Any:
    """A cell around each crossing of `lines`. A few lines are values of a finite set, and each gets its tick."""
    edges = []
    for axis, own in zip((axes.xaxis, axes.yaxis), lines, strict=True):
        margin = 0 if len(own) > 8 else np.diff(own).min() / 2 if len(own) > 1 else 0.5
        edges.append(np.concatenate([own[:1] - margin, (own[1:] + own[:-1]) / 2, own[-1:] + margin]))
        if margin:
            axis.set_ticks(own, [f"{value:.4g}" for value in own])
    return axes.pcolormesh(edges[0], edges[1], values.T, rasterized=True, **options)
