"""Runs a criterion on a cube, and names the winners."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sdtframe.cube.cuts import by_predictor, of_predictors
from sdtframe.cube.eligibility import constraint_fields, constraints_of
from sdtframe.cube.lazy import at_rows, computed_here
from sdtframe.cube.summaries import competitors, reports_of
from sdtframe.errors import SdtError, describe, suggest
from sdtframe.model.fallback import RATE
from sdtframe.model.problem import CriterionUse
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import EVIDENCE, closed
from sdtframe.plugin.offers import Criterion
from sdtframe.plugin.registry import Registry
from sdtframe.risk.engine import REPLICATES

if TYPE_CHECKING:
    import xarray as xr

EXACT_TIE = 1e-8  # relative; a search is not more accurate than this
_TIE_ERRORS = 2.04  # the 97.5% point of t, for REPLICATES groups


def criterion_use(
    registry: Registry, criterion: str | Criterion, arguments: Mapping[str, Any]
) -> CriterionUse:
    if not isinstance(criterion, Criterion):
        if not isinstance(criterion, str) or criterion not in registry.criteria:
            advice = suggest(str(criterion), registry.criteria)
            raise SdtError(
                f"unknown criterion '{criterion}'. {advice} If it comes from a plugin file, pass that too."
            )
        criterion = registry.criteria[criterion]
    try:
        criterion.signature().bind(**arguments)
    except TypeError as error:
        raise SdtError(
            f"{criterion.name}: {error}. The form is: {criterion.name}{criterion.signature()}"
        ) from None
    typed = ", ".join(f"{key} = {json.dumps(value, default=str)}" for key, value in arguments.items())
    return CriterionUse(criterion, dict(arguments), f"{criterion.name}({typed})" if typed else criterion.name)


def title_of(use: CriterionUse) -> str:
    """What the value is, as a heading: with a `measure`, "maximum patients" for "maximum risk"."""
    title, measure = use.offer.title, use.arguments.get("measure")
    return (
        title.removesuffix("risk") + measure
        if isinstance(measure, str) and title.endswith(" risk")
        else title
    )


def apply_criterion(cube: xr.Dataset, criterion: Criterion, arguments: Mapping[str, Any]) -> xr.Dataset:
    """The criterion's own result, as a Dataset with at least `value` and `searched`."""
    import xarray as xr

    cube = by_predictor(cube)
    given = {
        key: cube[value["variable"]] if isinstance(value, dict) else value for key, value in arguments.items()
    }
    try:
        with np.errstate(invalid="ignore"), computed_here(cube):
            result = criterion.function(cube, **given)
            if isinstance(result, xr.Dataset | xr.DataArray) and "state" not in result.dims:
                result = result.load()
    except SdtError:
        raise
    except Exception as error:
        raise SdtError(f"the criterion {criterion.name} failed: {describe(error)}") from error
    result = result.to_dataset(name="value") if isinstance(result, xr.DataArray) else result
    if (
        not isinstance(result, xr.Dataset)
        or "value" not in result
        or "predictor" not in result["value"].dims
        or "state" in result.dims
    ):
        raise SdtError(
            f"the criterion {criterion.name} must reduce 'state' away, and keep 'predictor' and the designs"
        )
    if not criterion.bounded:  # it may have changed the value, and passed on the bounds of the old one
        result = result.drop_vars(["value_lower", "value_upper"], errors="ignore")
    return result if "searched" in result else result.assign(searched=True)


def finish_verdict(cube: xr.Dataset, result: xr.Dataset, label: str, title: str) -> xr.Dataset:
    import xarray as xr

    value = result["value"].variable.transpose("predictor", ...)
    dims = value.dims

    def field(source: xr.Dataset, name: str, default: Any) -> Array:
        variable = (
            source.variables[name]
            if name in source.variables and name not in source.dims
            else xr.Variable((), default)
        )
        return (variable if variable.dims == dims else variable.set_dims(dict(value.sizes))).values

    method = field(result if "method" in result else cube, "method", "exact")
    failed = field(cube, "method", "exact") == "failed"
    if failed.any():  # whatever the criterion made of its empty cells
        method, value = np.where(failed, "failed", method), value.copy(data=np.where(failed, np.nan, value))
    # A criterion that gives no standard error leaves a simulated one unknown, which is not the same as 0.
    se = field(result, "se", 0.0) if "se" in result else np.where(method == "simulated", np.nan, 0.0)
    noise = (
        result.variables["noise"].transpose(*dims, "replicate").values
        if "noise" in result
        else np.zeros((*value.shape, REPLICATES))
    )
    labels = result["predictor"].values
    competing = np.isin(labels, competitors(cube) if "predictor" in cube.dims else labels)
    competing = competing.reshape(-1, *(1,) * (len(dims) - 1)) & ~np.isnan(value.values)
    trusted = field(cube, "trusted", True)
    constrained = constraint_fields(of_predictors(cube, labels), dims) if constraints_of(cube) else {}
    eligible = np.broadcast_to(constrained.get("eligibility", "met") != "violated", value.shape)
    competing = competing & eligible
    best = _leaders(value.values, np.nan_to_num(se), noise, competing) & (trusted | ~competing).all(0)
    variables: dict[Any, Any] = {
        name: result.variables[name] for name in result.data_vars if name not in ("noise", "weakness")
    }
    variables |= {
        "value": value,
        "se": (dims, se),
        "best": (dims, best),
        "method": (dims, method),
        "trusted": (dims, trusted & ~failed),
    }
    lower, upper = field(result, "value_lower", -np.inf), field(result, "value_upper", np.inf)
    evidence = _evidence(field(result, "weakness", 0), method == "simulated", closed(lower, upper))
    converged = (evidence == "estimated") & (field(result, "certified", False) == 1)
    variables |= {
        "searched": (dims, field(result, "searched", True)),
        "certified": (dims, (evidence == "proved") | converged),
        "evidence": (dims, np.where(np.isnan(value.values), "", evidence)),
        "value_lower": (dims, lower),
        "value_upper": (dims, upper),
    }
    variables |= {name: (dims, values) for name, values in constrained.items()}
    if "eligible" not in cube.variables:  # a model with no constraint may use the name
        variables["eligible"] = (dims, eligible & ~np.isnan(value.values))
    state = field(result, "state", -1)
    states = json.loads(cube.attrs.get("state_variables", "[]"))
    variables |= _at_states(cube, states, xr.Variable(dims, state))
    for name in (constraint["name"] for constraint in constraints_of(cube)):
        place = _at_states(cube, states, xr.Variable(*variables.pop(f"{name}_state")))
        variables |= {f"{name}_at_{unknown}": values for unknown, values in place.items()}
    reports = [name for name in reports_of(by_predictor(cube)) if name not in variables]
    if reports:
        own = of_predictors(cube, labels)
        errors = [f"{name}_se" for name in reports if f"{name}_se" in own.data_vars]
        variables |= _at_states(own, [*reports, *errors], xr.Variable(dims, state))
    if RATE in reports:
        with computed_here(cube):
            variables[f"highest_{RATE}"] = own[RATE].variable.max("state").load()
    kept = {
        name: c
        for name, c in cube.coords.variables.items()
        if (set(c.dims) <= set(dims) or str(name).removesuffix("_element") in reports)
        and name not in result.coords
    }
    attrs = {
        name: cube.attrs[name]
        for name in (
            "state_variables",
            "designs",
            "parameters",
            "tuned",
            "draws",
            "seed",
            "schema",
            "constraints",
        )
        if name in cube.attrs
    } | {"reports": json.dumps(reports)}
    return xr.Dataset(
        variables, {**result["value"].coords, **kept}, attrs | {"criterion": label, "title": title or label}
    )


def _at_states(cube: xr.Dataset, names: list[str], state: xr.Variable) -> dict[str, xr.Variable]:
    """Variables of the cube, in the state that each predictor and design has; NaN where that is −1."""
    rows = state
    if "state" in cube.indexes:
        rows = state.copy(
            data=cube.indexes["state"].get_indexer(cast(Any, state.values.ravel())).reshape(state.shape)
        )
    with computed_here(cube):
        picked = {name: at_rows(cube.variables[name], rows) for name in names}
    lacking = rows.values.min() < 0
    return {
        name: own.where(rows >= 0) if lacking or own.dtype != float else own for name, own in picked.items()
    }


def _evidence(weakness: Array, simulated: Array, bounds_agree: Array) -> Array:
    """That of the weakest part of a value. Proved parts prove it only if its own bounds agree."""
    weakest = np.array(EVIDENCE)[np.clip(np.ceil(np.nan_to_num(weakness)), 0, len(EVIDENCE) - 1).astype(int)]
    exact = np.where(bounds_agree, "proved", np.where(weakest == "proved", "found", weakest))
    return np.where(simulated, "simulated", exact)


def _leaders(value: Array, se: Array, noise: Array, competing: Array) -> Array:
    """The lowest value, and all that cannot be told from it. Arrays run predictor × designs…"""
    at = np.where(competing, value, np.inf).argmin(0)[None]
    lowest, lowest_se = np.take_along_axis(value, at, 0), np.take_along_axis(se, at, 0)
    lowest_noise = np.take_along_axis(noise, at[..., None], 0)

    def variance(replicates: Array) -> Array:
        return (replicates**2).sum(-1) / (REPLICATES * (REPLICATES - 1))

    # Replicates give the correlation of two errors; the errors themselves are known more precisely.
    with np.errstate(all="ignore"):
        covariance = (noise * lowest_noise).sum(-1) / (REPLICATES * (REPLICATES - 1))
        correlation = np.nan_to_num(covariance / np.sqrt(variance(noise) * variance(lowest_noise)))
        paired = np.sqrt(np.maximum(0, se**2 + lowest_se**2 - 2 * correlation * se * lowest_se))
        return (
            competing
            & np.isfinite(value)
            & (value - lowest <= EXACT_TIE * np.abs(lowest) + _TIE_ERRORS * paired)
        )
