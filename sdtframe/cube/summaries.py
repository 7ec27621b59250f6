"""The two reductions over states that criteria are built from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.lazy import at_rows
from sdtframe.cube.objectives import objective_key, weights_key
from sdtframe.errors import SdtError, suggest
from sdtframe.model.focus import element_of, split_measure
from sdtframe.model.problem import DEFAULT_PRIOR
from sdtframe.numerics.bound import EVIDENCE
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import MEASURES, REPLICATES

if TYPE_CHECKING:
    import xarray as xr

Measure = str  # "risk", "regret" or the name of a report


class NotIntegrated(SdtError):
    """The cube lacks something that cannot be had from its cells."""


def competitors(cube: xr.Dataset) -> list[str]:
    """The labels of the predictors that can win: no oracles."""
    labels, roles = cube.variables["predictor"].values, cube.variables.get("role")
    return (labels if roles is None else labels[roles.values == "predictor"]).tolist()


def reports_of(cube: xr.Dataset) -> list[str]:
    """The names of the variables that `report` statements made."""
    names = [str(name) for name in cube.data_vars if {"state", "predictor"} <= set(cube.variables[name].dims)]
    errors = {f"{name}_se" for name in names}
    own = (name for name in names if not name.startswith(("quantile_", "parameter_")))
    return [name for name in own if name not in (*MEASURES, *errors)]


def measures_of(cube: xr.Dataset) -> list[str]:
    """Each report that is one number, and each element of the others."""
    found = []
    for name in reports_of(cube):
        several = (axis := f"{name}_element") in cube[name].dims
        found += [f"{name}[{key}]" for key in cube[axis].values] if several else [name]
    return found


def cells(
    cube: xr.Dataset, measure: Measure, against: str | None = None, level: float | None = None
) -> tuple[xr.Variable, xr.Variable]:
    """A measure in every cell, and a bound on its standard error."""
    if measure not in MEASURES:
        measure, element = split_measure(measure, reports_of(cube))
        if (axis := f"{measure}_element") in cube[measure].dims:
            cube = cube.isel({axis: element_of(measure, element, cube[axis].values.tolist())})
    if level is None:
        value, se = cube[measure].variable, cube.variables.get(f"{measure}_se")
        se = 0 * value if se is None else se
    else:
        at: Any = (
            np.flatnonzero(np.isclose(cube["quantile_level"], level, rtol=1e-9))
            if "quantile_level" in cube.coords
            else []
        )
        if not len(at):
            raise NotIntegrated(
                f"the cube holds no {level:g} quantile of the loss. Add the criterion to the model, and run it again."
            )
        value, se = (
            cube[f"quantile_{measure}{suffix}"].variable.isel(quantile_level=at[0]) for suffix in ("", "_se")
        )
    if against is None:
        return value, se
    labels = cube["predictor"].values.tolist()
    if against != "best" and against not in labels:
        raise SdtError(f"there is no predictor '{against}'. {suggest(str(against), ['best', *labels])}")
    rivals = [labels.index(label) for label in (competitors(cube) if against == "best" else [against])]
    lowest = value.isel(predictor=rivals).min("predictor", skipna=True) if rivals else value
    gap = (value - lowest).where(value != lowest, 0)
    if against == "best" and "role" in cube.coords:  # nothing but an oracle can beat the best
        gap = gap.where((gap >= 0) | (cube["role"].variable == "oracle") | gap.isnull(), 0)
    return gap, (
        se**2 + (se.isel(predictor=rivals).max("predictor", skipna=True) ** 2 if rivals else 0)
    ) ** 0.5


def worst(
    cube: xr.Dataset,
    measure: Measure = "regret",
    *,
    against: str | None = None,
    level: float | None = None,
    lowest: bool = False,
    within: xr.DataArray | None = None,
    cell: Sequence[float] | None = None,
    where: xr.DataArray | None = None,
) -> xr.Dataset:
    """The maximum over states, or with `lowest` the minimum; with `within`, over those where it equals `cell`.

    `where` is a condition on the state, as a criterion gets it: only the states that meet it count.
    Gives `value`, `se`, `value_lower`, `value_upper`, `state`, `noise`, `searched`, `certified` and `weakness`,
    the place of its evidence in EVIDENCE. A simulated value is the run's estimate on fresh draws, not the
    largest cell, which is biased up.
    """
    value, se = (part.transpose("state", ...) for part in cells(cube, measure, against, level))
    sign = -1 if lowest else 1
    signed = value.copy(deep=False, data=np.fmax(sign * value.data, -np.inf))  # which is also what NaN gives
    if within is not None:
        signed = signed.where((within.variable == np.asarray(cell)).all(str(within.dims[1])), -np.inf)
    if where is not None:
        signed = signed.where((where.variable.fillna(0) != 0).all(str(where.dims[1])), -np.inf)
    at = np.asarray(signed.data.argmax(0))
    top = np.asarray(signed.data.max(0))
    exists = top > -np.inf
    dims = value.dims[1:]
    errors = at_rows(se, type(value)(dims, at)).values
    fields = _fields(
        np.where(exists, sign * top, np.nan),
        np.where(exists, errors, np.nan),
        np.where(exists, (states := cube.variables["state"].values)[at], -1),
    )
    fields["searched"] = ~exists
    objective = Objective(
        "min" if lowest else "max",
        measure,
        against=against,
        level=level,
        within=None if within is None else within.name,
        where=None if where is None else where.name,
    )
    if (stored := stored_summary(cube, objective_key(objective, competitors(cube), cell), dims)) is not None:
        searched = np.isin(stored["state"], states)
        simulated = cube.variables["method"].transpose(*dims).values == "simulated"
        replaced = searched & (simulated | (stored["se"] > 0))
        if (
            where is not None or measure not in MEASURES
        ):  # its search had sums of its own, which round otherwise
            simulated = stored["weakness"] == EVIDENCE.index("simulated")
            replaced = searched & (simulated | np.isclose(stored["value"], fields["value"], 1e-9, 1e-15))
        replaced |= searched & np.isinf(stored["value"])  # a proof may see a tail that no cell has
        if against == "best" and not lowest:
            competes = np.isin(cube["predictor"], competitors(cube)).reshape(-1, *(1,) * (len(dims) - 1))
            for name in (
                "value",
                "value_lower",
                "value_upper",
            ):  # the search left its own risk out of the best
                stored[name] = np.where(competes, np.maximum(stored[name], 0), stored[name])
        for name in ("value", "se", "state"):
            fields[name] = np.where(replaced, stored[name], fields[name])
        fields["se"] = np.where(searched & ~replaced, 0, fields["se"])
        fields["noise"] = np.where(replaced[..., None], stored["noise"], 0)
        # Cells that were edited since the run no longer lie within its bounds.
        holds = (
            searched & (stored["value_lower"] <= fields["value"]) & (fields["value"] <= stored["value_upper"])
        )
        for name in ("value_lower", "value_upper", "weakness", "certified"):
            fields[name] = np.where(holds, stored[name], fields[name])
        fields["searched"] = searched | ~exists
    return _dataset(cube, dims, fields, measure)


def average(
    cube: xr.Dataset,
    measure: Measure = "risk",
    *,
    prior: str | None = None,
    against: str | None = None,
    where: xr.DataArray | None = None,
) -> xr.Dataset:
    """The integral against a prior, given `where`, with the fields that `worst` gives; `state` is −1."""
    prior, condition = prior or DEFAULT_PRIOR, None if where is None else where.name
    value = cells(cube, measure, against)[0].transpose("state", ...)
    dims = value.dims[1:]
    objective = Objective("mean", measure, against=against, prior=prior, where=condition)
    stored = stored_summary(cube, objective_key(objective, competitors(cube)), dims)
    if stored is not None:
        return _dataset(cube, dims, stored | {"searched": np.ones(stored["value"].shape, bool)}, measure)
    if not cube.attrs.get("weights_are_nodes"):
        raise NotIntegrated(
            f"the cube holds no integral of {measure} against the prior '{prior}'. Add the criterion to the model, and run it again."
        )
    weights = cube["prior_weight"].sel(prior=weights_key(prior, condition)).variable
    total = (value.where(weights > 0, 0) * weights).sum("state", skipna=False).values
    return _dataset(cube, dims, _fields(total, np.zeros(total.shape), np.full(total.shape, -1)), measure)


def _fields(value: Any, se: Any, state: Any) -> dict[str, Any]:
    never = np.zeros(value.shape, bool)
    return {
        "value": value,
        "se": se,
        "value_lower": np.full(value.shape, -np.inf),
        "value_upper": np.full(value.shape, np.inf),
        "weakness": np.where(se > 0, EVIDENCE.index("simulated"), EVIDENCE.index("found")),
        "state": state,
        "noise": np.zeros((*value.shape, REPLICATES)),
        "searched": never,
        "certified": never,
    }


def stored_summary(cube: xr.Dataset, key: str, dims: tuple[Any, ...]) -> dict[str, Any] | None:
    keys = cube.variables["objective"].values.tolist() if "objective" in cube.dims else []
    if key not in keys:
        return None

    def read(name: str) -> Any:
        own = cube.variables[f"summary_{name}"]
        order = own.get_axis_num(["objective", *dims, *("replicate",) * (name == "noise")])
        return own.values.transpose(order)[keys.index(key)]

    fields = _fields(read("value"), read("se"), read("state")) | {"noise": read("noise")}
    if "summary_evidence" not in cube:  # of schema 1, whose flags were not earned
        exact_mean = (fields["state"] < 0) & ~fields["noise"].any(-1)
        return fields | {"weakness": np.where(exact_mean, EVIDENCE.index("estimated"), fields["weakness"])}
    return fields | {
        "value_lower": read("lower"),
        "value_upper": read("upper"),
        "weakness": (read("evidence")[..., None] == np.array(EVIDENCE)).argmax(-1),
        "certified": read("certified"),
    }


def _dataset(cube: xr.Dataset, dims: tuple[Any, ...], fields: dict[str, Any], measure: Measure) -> xr.Dataset:
    import xarray as xr

    if measure not in MEASURES:  # the cube's own `method` is that of the loss
        fields["method"] = np.where(fields["weakness"] == EVIDENCE.index("simulated"), "simulated", "exact")
    variables = {
        name: ((*dims, "replicate") if name == "noise" else dims, values) for name, values in fields.items()
    }
    return xr.Dataset(variables, {dim: cube.variables[dim] for dim in dims if dim in cube.variables})
