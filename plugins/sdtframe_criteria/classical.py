"""Worst cases, averages and their blends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe
from sdtframe import Criterion, Objective

if TYPE_CHECKING:
    import xarray as xr


def checked_measure(measure: Any) -> Any:
    if measure not in ("risk", "regret"):
        raise sdtframe.SdtError('the measure must be "risk" or "regret"')
    return measure


def _share(value: Any, name: str) -> float:
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise sdtframe.SdtError(f"{name} must be a number from 0 to 1")
    return float(value)


def blend(parts: xr.Dataset, weights: xr.DataArray, dim: str) -> xr.Dataset:
    """A weighted sum of summaries along `dim`, with their errors paired. Its state is that of the heaviest."""
    counted = weights > 0
    value, se, noise, lower, upper = (
        (parts[name].where(counted, 0) * weights).sum(dim, skipna=False)
        for name in ("value", "se", "noise", "value_lower", "value_upper")
    )
    groups = noise.sizes["replicate"]
    paired = np.sqrt((noise**2).sum("replicate") / (groups * (groups - 1)))
    flags = {name: parts[name].all(dim) for name in ("searched", "certified")}
    state = parts["state"].isel({dim: (weights + 0 * parts["state"]).argmax(dim)})
    return (
        value.to_dataset(name="value")
        .assign(se=se.where(paired == 0, paired), noise=noise, state=state)
        .assign(flags)
        .assign(value_lower=lower, value_upper=upper, weakness=parts["weakness"].max(dim))
    )


def minimax_regret(cube: xr.Dataset, against: str | None = None, where: Any = None) -> xr.Dataset:
    """The largest regret over states (Savage, 1951). `against` is "best" or the label of a rival."""
    return sdtframe.worst(cube, "regret", against=against, where=where)


def minimax(cube: xr.Dataset, measure: str = "risk", where: Any = None) -> xr.Dataset:
    """The largest risk, or report, over the states that meet `where` (Wald, 1950)."""
    return sdtframe.worst(cube, measure, where=where)


def bayes(cube: xr.Dataset, prior: str | None = None, measure: str = "risk", where: Any = None) -> xr.Dataset:
    """Risk, or a report, averaged over the prior given `where`."""
    return sdtframe.average(cube, measure, prior=prior, where=where)


def bayes_regret(cube: xr.Dataset, prior: str | None = None, against: str | None = None) -> xr.Dataset:
    """Regret, averaged over the prior."""
    return sdtframe.average(cube, "regret", prior=prior, against=against)


def hurwicz(cube: xr.Dataset, pessimism: float = 0.5, measure: Any = "risk", where: Any = None) -> xr.Dataset:
    """pessimism × the largest risk + (1 − pessimism) × the smallest (Hurwicz, 1951)."""
    import xarray as xr

    ends = xr.concat(
        [sdtframe.worst(cube, measure, lowest=lowest, where=where) for lowest in (False, True)], "end"
    )
    result = blend(ends, xr.DataArray([pessimism, 1 - pessimism], dims="end"), "end")
    leading = ends.isel(end=int(pessimism == 0))
    return result.assign({name: leading[name] for name in ("state", "method") if name in leading})


def _hurwicz_needs(pessimism: float = 0.5, measure: Any = "risk", where: Any = None) -> list[Objective]:
    _share(pessimism, "pessimism")
    return [Objective("max", measure, where=where), Objective("min", measure, where=where)]


def quantile_loss(cube: xr.Dataset, level: float = 0.5, measure: Any = "risk") -> xr.Dataset:
    """The largest, over states, of a quantile of the loss across samples (Manski and Tetenov, 2014)."""
    return sdtframe.worst(cube, measure, level=level)


def _quantile_needs(level: float = 0.5, measure: Any = "risk") -> list[Objective]:
    if _share(level, "the level") in (0, 1):
        raise sdtframe.SdtError("the level must be strictly between 0 and 1")
    return [Objective("max", checked_measure(measure), level=level)]


def _criterion(function: Any, needs: Any, title: str, worst_case: bool = False) -> Criterion:
    return Criterion(function, needs=needs, title=title, bounded=True, worst_case=worst_case)


CRITERIA = [
    _criterion(
        minimax_regret,
        lambda against=None, where=None: [Objective("max", "regret", against=against, where=where)],
        "maximum regret",
        worst_case=True,
    ),
    _criterion(
        minimax,
        lambda measure="risk", where=None: [Objective("max", measure, where=where)],
        "maximum risk",
        worst_case=True,
    ),
    _criterion(
        bayes,
        lambda prior=None, measure="risk", where=None: [Objective("mean", measure, prior=prior, where=where)],
        "Bayes risk",
    ),
    _criterion(
        bayes_regret,
        lambda prior=None, against=None: [Objective("mean", "regret", prior=prior, against=against)],
        "Bayes regret",
    ),
    _criterion(hurwicz, _hurwicz_needs, "Hurwicz value"),
    _criterion(quantile_loss, _quantile_needs, "maximum quantile", worst_case=True),
]
