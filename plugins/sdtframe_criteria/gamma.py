"""Γ-minimax: the worst average over a set of priors (Berger, 1985, section 4.7.6)."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe
from sdtframe import Criterion, Objective

from .classical import blend

if TYPE_CHECKING:
    import xarray as xr


def _objectives(
    measure: Any, priors: Any = None, events: Any = None, lower: Any = 0, upper: Any = 1
) -> list[Objective]:
    if events is None:
        if np.any(lower) or np.any(np.not_equal(upper, 1)):
            raise sdtframe.SdtError("lower and upper are probabilities of events: give events = […] too")
        return [Objective("mean", measure, prior=name) for name in _names(priors, ["each"])]
    if priors is not None:
        raise sdtframe.SdtError("give either priors or events, not both")
    _bounds(lower, upper, getattr(events, "size", 1))
    return [Objective("max", measure, within=events)]


def _names(priors: Any, otherwise: list[str]) -> list[str]:
    names = otherwise if priors is None else [priors] if isinstance(priors, str) else list(priors)
    if not names or not all(isinstance(name, str) for name in names):
        raise sdtframe.SdtError(
            'priors are named, as in priors = ["low"] after the line: prior low: p ~ beta(1, 4)'
        )
    return names


def _bounds(lower: Any, upper: Any, events: int) -> tuple[Any, Any]:
    if {np.shape(lower), np.shape(upper)} - {(), (events,)}:
        raise sdtframe.SdtError(f"lower and upper need one probability for each of the {events} events")
    lower, upper = np.broadcast_to(lower, events), np.broadcast_to(upper, events)
    if not np.all((lower >= 0) & (lower <= upper) & (upper <= 1)):
        raise sdtframe.SdtError("probabilities need 0 <= lower <= upper <= 1")
    return lower, upper


def _over_priors(cube: xr.Dataset, measure: Any, priors: Any) -> xr.Dataset:
    import xarray as xr

    names = _names(priors, json.loads(cube.attrs.get("priors", '["default"]')))
    each = xr.concat([sdtframe.average(cube, measure, prior=name) for name in names], "prior")
    at = each["value"].fillna(-np.inf).argmax("prior")
    return each.isel(prior=at).assign(prior=(at.dims, np.array(names)[at.values]))


def _over_events(cube: xr.Dataset, measure: Any, events: xr.DataArray, lower: Any, upper: Any) -> xr.Dataset:
    """The events cut the states into cells. The worst prior sits on the worst state of each, with masses
    that a linear program picks."""
    import xarray as xr
    from scipy.optimize import linprog

    if not isinstance(events, xr.DataArray):
        raise sdtframe.SdtError(
            "events are conditions on the state, so this criterion must stand in the model"
        )
    cells = np.unique(events.values, axis=0)
    if not np.isin(cells, (0, 1)).all():
        raise sdtframe.SdtError("each event must be a condition, such as p < 0.2")
    lower, upper = _bounds(lower, upper, cells.shape[1])
    parts = xr.concat([sdtframe.worst(cube, measure, within=events, cell=cell) for cell in cells], "cell")
    values = parts["value"].values.reshape(len(cells), -1)
    masses = np.ones(values.shape)
    for index, value in enumerate(values.T):
        if np.isnan(value).all():
            continue
        finite = np.abs(value[np.isfinite(value)]).max(initial=0) or 1.0
        plan = linprog(
            -np.nan_to_num(value / finite, posinf=1e6),
            np.vstack([cells.T, -cells.T]),
            np.concatenate([upper, -lower]),
            np.ones((1, len(cells))),
            [1],
            [(0, 0 if np.isnan(own) else 1) for own in value],
        )
        if not plan.success:
            raise sdtframe.SdtError("no prior on the feasible states gives the events those probabilities")
        masses[:, index] = plan.x
    result = blend(parts, parts["value"].copy(data=masses.reshape(parts["value"].shape)), "cell")
    # Other masses could do better on the upper bounds, but by no more than the widest gap.
    widest = (
        (parts["value_upper"] - parts["value"]).where(parts["value"].notnull(), 0).fillna(np.inf).max("cell")
    )
    return result.assign(value_upper=result["value"] + widest)


def _criterion(name: str, measure: str, title: str) -> Criterion:
    def reduce(
        cube: xr.Dataset, priors: Any = None, events: Any = None, lower: Any = 0, upper: Any = 1
    ) -> xr.Dataset:
        return (
            _over_priors(cube, measure, priors)
            if events is None
            else _over_events(cube, measure, events, lower, upper)
        )

    reduce.__doc__ = f"The largest Bayes {measure} over named priors, or over all that give events lower to upper probabilities."
    return Criterion(
        reduce, name, needs=lambda **arguments: _objectives(measure, **arguments), title=title, bounded=True
    )


CRITERIA = [
    _criterion("gamma_minimax", "risk", "maximum Bayes risk"),
    _criterion("gamma_minimax_regret", "regret", "maximum Bayes regret"),
]
