"""Which predictor has the lowest regret in which states."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.summaries import competitors
from sdtframe.errors import SdtError
from sdtframe.graph.variables import shown
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import COLOURS, FONT_SIZE, finish, panels, plain
from sdtframe.plot.quantity import Quantity, quantity_of
from sdtframe.plot.regret import draw_cells
from sdtframe.plot.selection import At, Names
from sdtframe.plot.surfaces import Surface, Surfaces

if TYPE_CHECKING:
    import xarray as xr

_TIE, _TIE_COLOUR = -1, "#DDDDDD"
_MOST_STRIPS = 12


def winners(
    cube: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    against: str | None = None,
    at: At = None,
    predictors: Names = None,
    refine: bool = True,
    plugins: Iterable[Any] = (),
) -> Figure:
    """Where each predictor's regret, maximised over the other state variables, is the lowest. No oracle wins.

    With `x` alone, or one state variable in the model, each design is a strip; otherwise a map.
    """
    quantity = Quantity(against=against or quantity_of(checked_cube(cube), None, None, None).against)
    surfaces = Surfaces(cube, [x] if x and not y else [x, y], 1 + bool(y), quantity, refine, plugins)
    rivals = competitors(surfaces.cube)
    named = selection.chosen_predictors(
        surfaces.worst["value"], predictors, surfaces.cube.sizes["predictor"]
    )[0]
    if not (labels := [label for label in named if label in rivals]):
        raise SdtError("an oracle never wins: name a predictor")
    is_map = len(surfaces.names) == 2
    designs, left_out = selection.spaced(surfaces.designs(at), 6 if is_map else _MOST_STRIPS, at)
    found = surfaces.at(designs, labels)
    tables = [leaders(surface) for surface in found]
    present = np.unique(np.concatenate([table[~np.isnan(table)] for table in tables])).astype(int).tolist()
    winning = [labels[k] for k in present if k != _TIE]
    colours = [_TIE_COLOUR] * (_TIE in present) + _fills(selection.styles_of(surfaces.cube, winning), winning)
    numbers = ["" if k == _TIE else str(1 + winning.index(labels[k])) for k in present]
    figure, grid = panels(len(designs) if is_map else 1, share_y=True, square=True)
    for place, (surface, table) in enumerate(zip(found, tables, strict=True)):
        codes = np.where(np.isnan(table), np.nan, np.searchsorted(present, table))
        if is_map:
            _paint(grid[place], surface.axes, codes, colours, numbers)
        else:
            _paint(grid[0], [*surface.axes, np.array([place])], codes[:, None], colours, numbers)
            grid[0].axhline(place - 0.5, color="white", linewidth=2 * (place > 0))
    titles, side = [selection.design_title(design) for design in designs], surfaces.names[-1]
    if not is_map:
        ticks = [plain(", ".join(map(shown, design.values()))) for design in designs]
        grid[0].set_yticks(range(len(designs)), ticks)
        grid[0].set_ylim(-0.5, len(designs) - 0.5)
        grid[0].tick_params(left=bool(designs[0]))
        figure.set_size_inches(6, 0.9 + 0.4 * len(designs))
        titles, side = [], ", ".join(designs[0])
    legend = {
        "tie" if k == _TIE else f"{number}  {selection.legend_label(surfaces.cube, labels[k])}": Patch(
            color=colour
        )
        for k, colour, number in sorted(
            zip(present, colours, numbers, strict=True), key=lambda own: own[0] == _TIE
        )
    }
    notes = [
        f"The predictor with the lowest {surfaces.title}.",
        "A tie is a lead of under 2 standard errors."
        * (_TIE in present)
        * any((surface.se > 0).any() for surface in found),
        f"{len(labels) - len(winning)} of {len(labels)} win nowhere outright." * (len(winning) < len(labels)),
        "White holds no state." * any(np.isnan(table).any() for table in tables),
        *(surfaces.note, left_out),
    ]
    return finish(figure, plain(surfaces.names[0]), plain(side), titles, legend, notes)


def leaders(surface: Surface) -> Array:
    """By cell: the position of the winner, −1 for a tie, or NaN."""
    value = np.where(np.isnan(surface.value), np.inf, surface.value)
    first = value.argmin(-1, keepdims=True)
    lowest, error = (np.take_along_axis(table, first, -1) for table in (value, surface.se))
    rounding = 1e-10 * np.abs(value[np.isfinite(value)]).max(initial=0)
    close = value <= lowest + surface.tolerance * np.abs(lowest) + rounding + 2 * np.hypot(surface.se, error)
    missing = np.isnan(surface.value)
    failed = missing.reshape(-1, missing.shape[-1]).all(0)
    return np.where(
        (missing & ~failed).any(-1) | failed.all(), np.nan, np.where(close.sum(-1) > 1, _TIE, first[..., 0])
    )


def _fills(styles: dict[str, dict[str, Any]], labels: list[str]) -> list[Any]:
    """The colours of their lines if those differ plainly, and otherwise the palette with its tints and shades."""
    own = [styles[label]["color"] for label in labels]
    if len(set(own) & set(COLOURS)) == len(own):
        return own
    hues = np.array([to_rgb(colour) for colour in COLOURS[:-1]])
    return list(itertools.islice(itertools.cycle([*hues, *(0.55 + 0.45 * hues), *(0.55 * hues)]), len(own)))


def _paint(axes: Axes, lines: list[Array], codes: Array, colours: list[Any], numbers: list[str]) -> None:
    """Regions also carry their number, so that colour is never needed to read them."""
    from scipy import ndimage

    draw_cells(axes, lines, codes, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5)
    is_strip = codes.shape[1] == 1
    for code, (colour, number) in enumerate(zip(colours, numbers, strict=True)):
        regions, count = ndimage.label(codes == code)
        if not number or not count:
            continue
        steps = (1 / codes.shape[0], 1 / codes.shape[1])
        depth = ndimage.distance_transform_edt(np.pad(regions > 0, 1), steps)[1:-1, 1:-1]
        ink = "white" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.55 else "black"
        for i, j in ndimage.maximum_position(depth, regions, range(1, count + 1)):
            if depth[i, j] >= (0.014 if is_strip else 0.04) or depth[i, j] == depth.max() >= 0.024:
                inside = [
                    np.clip(own[k], *np.interp([0.03, 0.97], [0, 1], own[[0, -1]]))
                    for own, k in zip(lines, (i, j), strict=True)
                ]
                axes.text(
                    inside[0], inside[1], number, color=ink, ha="center", va="center", fontsize=FONT_SIZE - 1
                )
