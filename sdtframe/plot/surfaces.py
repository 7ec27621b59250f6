"""A measure over one or two state variables, maximised over the rest."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.summaries import Measure, worst
from sdtframe.errors import SdtError, suggest
from sdtframe.numerics.arrays import Array
from sdtframe.plot import selection
from sdtframe.plot.canvas import plain
from sdtframe.plot.envelope import Envelope
from sdtframe.plot.selection import At, Design
from sdtframe.plugin.registry import Registry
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
        measure: Measure,
        refine: bool,
        plugins: Iterable[Any],
    ) -> None:
        self.cube, self.measure = checked_cube(cube), measure
        if measure not in ("regret", "risk"):
            raise SdtError(f'the measure is "regret" or "risk", not {measure!r}')
        self.model = rebuilt_model(cube, Registry(plugins)) if refine else None
        columns = state_columns(cube)
        self.names = chosen_axes(columns, asked, least)
        self.rest = [name for name in varying(columns) if name not in self.names]
        self.points = np.column_stack(list(columns.values()))
        self.columns = [list(columns).index(name) for name in self.names]
        self.worst = worst(self.cube, measure).assign_coords(self.cube["predictor"].coords)
        self.note = ""

    @property
    def title(self) -> str:
        rest = ", ".join(
            dict.fromkeys(name if len(self.rest) <= 3 else name.split("[")[0] for name in self.rest)
        )
        return self.measure + f", maximised over {plain(rest) if len(rest) <= 40 else 'the rest'}" * bool(
            rest
        )

    def designs(self, at: At) -> list[Design]:
        return selection.allowed_designs(self.worst["value"].notnull().any("predictor"), at)

    def worst_states(self, design: Design, labels: list[str]) -> tuple[Array, Array]:
        """For each predictor, the state in which it does worst, and its value there."""
        found = self.worst.sel(design).sel(predictor=labels)
        rows = (self.cube["state"].values == found["state"].values[:, None]).argmax(1)
        return self.points[rows], found["value"].values

    def at(self, designs: list[Design], labels: list[str]) -> list[Surface]:
        surfaces = []
        for design in designs:
            own = self.cube.sel(design).sel(predictor=labels)
            surface, states = self._from_cells(own)
            finer = None
            if self.model is not None:
                envelope = Envelope(self.model, own, design, self.columns, self.measure)
                peaks = self.worst_states(design, labels)[0]
                finer = envelope.trace(surface.axes, self.points[states], peaks, _SECONDS / len(designs))
            if finer is None and self._has_gaps():
                self.note = _COARSE
            surfaces.append(surface if finer is None else Surface(*finer))
        return surfaces

    def _has_gaps(self) -> bool:
        return self.model is None or any(unknown.values is None for unknown in self.model.first.unknowns)

    def _from_cells(self, own: xr.Dataset) -> tuple[Surface, Array]:
        """Also the row of the state that attains each value."""
        value, se = (
            own[name].transpose("state", "predictor").values for name in (self.measure, f"{self.measure}_se")
        )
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
            cells, first = np.unique(cell[falling], return_index=True)
            states[cells, k] = falling[first]
        value, se = (
            np.where(states >= 0, np.take_along_axis(table, states, 0), np.nan).reshape(*shape, -1)
            for table in (value, se)
        )
        return Surface(axes, value, se), states.reshape(*shape, -1)
