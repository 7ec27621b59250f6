"""A measure over one or two state variables, at its worst over the rest."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.summaries import cells, worst
from sdtframe.errors import SdtError, suggest
from sdtframe.model.focus import can_measure
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import plain
from sdtframe.plot.envelope import Envelope
from sdtframe.plot.quantity import Quantity
from sdtframe.plot.selection import At, Design
from sdtframe.plugin.registry import Registry
from sdtframe.study.revisit import tuned_problem
from sdtframe.study.verdict import rebuilt_model

if TYPE_CHECKING:
    import xarray as xr

_SECONDS = 12.0  # of estimated work on one figure
_MOST_LINES, _BINS = 300, 13
_COARSE = "Drawn from the cube's states alone, so peaks between them do not show."


@dataclass
class Surface:
    """`value` and `se` run over each of `axes`, then predictors. NaN is where there is no state."""

    axes: list[Array]
    value: Array
    se: Array
    tolerance: float = 1e-8  # the relative difference that counts as a tie
    # Of some predictors, with their jumps.
    curves: dict[int, tuple[Array, Array]] = field(default_factory=dict)


def state_columns(cube: xr.Dataset) -> dict[str, Array]:
    """By name, with `s[0]`, `s[1]`, … for a vector, in the order of the model's own matrix of states."""
    columns: dict[str, Array] = {}
    for name in json.loads(cube.attrs.get("state_variables", "[]")):
        values = cube[name].transpose("state", ...).values
        columns |= (
            {f"{name}[{k}]": own for k, own in enumerate(values.T)} if values.ndim > 1 else {name: values}
        )
    return columns


def varying(columns: dict[str, Array]) -> list[str]:
    """Those with the most distinct values come first; a search's few extra states do not count."""
    names = [name for name, values in columns.items() if np.ptp(values) > 0]
    return sorted(names, key=lambda name: len(np.unique(columns[name])) < 5)


def chosen_axes(columns: dict[str, Array], asked: Sequence[str | None], least: int) -> list[str]:
    """Fills in the state variables that were not named."""
    for name in filter(None, asked):
        if name not in columns:
            raise SdtError(f"there is no state variable '{name}'. {suggest(name, columns)}")
    spare = iter(name for name in varying(columns) if name not in asked)
    names = [found for name in asked if (found := name or next(spare, None))]
    if len(set(names)) < max(least, len(names)):
        wanted = "a state variable that varies" if len(asked) == 1 else "two different state variables"
        raise SdtError(f"this figure needs {wanted}. The model has: {', '.join(varying(columns)) or 'none'}.")
    return names


class Surfaces:
    """With `refine`, the cube's model is evaluated again on a finer grid, if that is quick enough."""

    def __init__(
        self,
        cube: xr.Dataset,
        asked: Sequence[str | None],
        least: int,
        quantity: Quantity,
        refine: bool,
        plugins: Iterable[Any],
    ) -> None:
        self.cube, self.quantity = checked_cube(cube), quantity
        found = worst(self.cube, quantity.measure, against=quantity.against, lowest=quantity.lowest)
        self.model = rebuilt_model(cube, Registry(plugins)) if refine else None
        columns = state_columns(cube)
        self.names = chosen_axes(columns, asked, least)
        self.rest = [name for name in varying(columns) if name not in self.names]
        self.points = np.column_stack(list(columns.values()))
        self.columns = [list(columns).index(name) for name in self.names]
        self.worst = found.assign_coords(self.cube["predictor"].coords)
        self.note = ""

    @property
    def title(self) -> str:
        rest = ", ".join(
            dict.fromkeys(name if len(self.rest) <= 3 else name.split("[")[0] for name in self.rest)
        )
        over = f", {'minimised' if self.quantity.lowest else 'maximised'} over {plain(rest) if len(rest) <= 40 else 'the rest'}"
        return plain(self.quantity.name) + over * bool(rest)

    def designs(self, at: At) -> list[Design]:
        return selection.allowed_designs(self.worst["value"].notnull().any("predictor"), at)

    def worst_states(self, design: Design, labels: list[str]) -> tuple[Array, Array]:
        """For each predictor, the state in which it does worst, and its value there."""
        found = self.worst.sel(design).sel(predictor=labels)
        rows = (self.cube["state"].values == found["state"].values[:, None]).argmax(1)
        return self.points[rows], found["value"].values

    def at(self, designs: list[Design], labels: list[str], sharp: bool = False) -> list[Surface]:
        """With `sharp`, a curve also gets the points that its jumps need."""
        surfaces, sign = [], self.quantity.sign
        for design in designs:
            own = self.cube.sel(design)
            surface, states = self._from_cells(own, labels)
            finer = None
            if self.model is not None and can_measure(self.model.first, self.quantity.measure):
                envelope = Envelope(
                    tuned_problem(self.model, own, design), own, labels, self.columns, self.quantity
                )
                peaks = self.worst_states(design, labels)[0]
                finer = envelope.trace(
                    surface.axes, self.points[states], peaks, _SECONDS / len(designs), sharp
                )
            if finer is None and self._has_gaps():
                self.note = _COARSE
            surface = surface if finer is None else Surface(*finer)
            surface.value = sign * surface.value
            surface.curves = {k: (places, sign * value) for k, (places, value) in surface.curves.items()}
            surfaces.append(surface)
        return surfaces

    def _has_gaps(self) -> bool:
        return self.model is None or any(unknown.values is None for unknown in self.model.first.unknowns)

    def _from_cells(self, own: xr.Dataset, labels: list[str]) -> tuple[Surface, Array]:
        """Signed so that higher is worse. Also the row of the state that attains each value."""
        chosen, quantity = list(map(own["predictor"].values.tolist().index, labels)), self.quantity
        value, se = (
            table.transpose("state", "predictor").values[:, chosen]
            for table in cells(own, quantity.measure, quantity.against)
        )
        value = quantity.sign * value
        usable = ~np.isnan(value).all(1)
        gridded = usable & (own["origin"].values != "search")
        gridded = gridded if gridded.any() else usable
        axes, places = [], []
        for column in self.points[:, self.columns].T:
            lines = np.unique(column[gridded])
            # On a grid, states share their values. Scattered ones are put in bins.
            if len(lines) > _MOST_LINES or (self.rest and len(lines) > max(_BINS, gridded.sum() / 3)):
                lines = np.linspace(column[usable].min(), column[usable].max(), _BINS)
            else:
                usable = usable & np.isin(column, lines)
            axes.append(lines)
            places.append(np.searchsorted((lines[1:] + lines[:-1]) / 2, column))
        shape, rows = tuple(map(len, axes)), np.flatnonzero(usable)
        cell = np.asarray(np.ravel_multi_index(places, shape))
        states = np.full((np.prod(shape), value.shape[1]), -1)
        for k in range(value.shape[1]):
            falling = rows[np.argsort(-value[rows, k], kind="stable")]
            reached, first = np.unique(cell[falling], return_index=True)
            states[reached, k] = falling[first]
        value, se = (
            np.where(states >= 0, np.take_along_axis(table, states, 0), np.nan).reshape(*shape, -1)
            for table in (value, se)
        )
        return Surface(axes, value, se), states.reshape(*shape, -1)
