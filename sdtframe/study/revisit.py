"""Goes back to a cube's model, for states that its run did not visit."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_cube
from sdtframe.cube.entries import elements
from sdtframe.cube.summaries import reports_of
from sdtframe.errors import SdtError, suggest
from sdtframe.graph.variables import assignments
from sdtframe.model.model import Model
from sdtframe.model.problem import Problem, Rule
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.registry import Registry
from sdtframe.risk.engine import MEASURES, Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import RiskFunction
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.jobs import Runner
from sdtframe.states.space import Space
from sdtframe.study.reports import record_reports
from sdtframe.study.verdict import rebuilt_model

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Cells = dict[str, tuple[Array, Array]]  # by measure: its value and standard error, each predictor × element


def tuned_problem(model: Model, own: xr.Dataset, design: Mapping[str, Any]) -> Problem:
    """With each predictor as the run tuned it. `own` is the cube at `design`."""
    problem = model.problem(design)
    assert problem is not None

    def tuned(rule: Rule) -> Rule:
        if not rule.intervals or rule.is_oracle:
            return rule
        at = own.sel(predictor=rule.label)
        values = {
            name: float(at[f"parameter_{name}" if f"parameter_{name}" in at else name])
            for name in rule.intervals
        }
        if np.isnan(list(values.values())).any():  # it failed before it was tuned
            return rule
        return rule.at(values)

    return dataclasses.replace(problem, rules=list(map(tuned, problem.rules)))


def risk_as_run(problem: Problem, cube: xr.Dataset, run: Runner) -> RiskFunction:
    """With the method and the draws of the cube's run. A predictor that fails gets NaN."""
    options = json.loads(cube.attrs["options"])
    return RiskFunction(
        Evaluator(problem, options["method"], run, {}), Effort(int(cube.attrs["draws"]), options["seed"])
    )


def at_state(cube: xr.Dataset, state: Mapping[str, Any], *, plugins: Iterable[Any] = ()) -> pd.DataFrame:
    """Risk, regret and every report in one state, with a row for each design and predictor.

    `state` gives a value to each state variable. If the cube does not hold it, its model is evaluated there.
    """
    import pandas as pd

    return pd.DataFrame(state_rows(cube, state, plugins))


def state_rows(cube: xr.Dataset, state: Mapping[str, Any], plugins: Iterable[Any]) -> list[dict[str, Any]]:
    cube = checked_cube(cube)
    values = _checked_state(cube, state)
    matches = np.ones(cube.sizes["state"], bool)
    for name, value in values.items():
        matches &= (cube[name].transpose("state", ...).values == value).reshape(len(matches), -1).all(1)
    model = None if matches.any() else rebuilt_model(cube, Registry(plugins))
    if model is None and not matches.any():
        raise SdtError(
            f"the cube has no state {assignments(values)}, and its model cannot be rebuilt: the cube was cut, "
            "or a plugin is not the same. Pass the run's --plugin files, or run the model again."
        )
    names = [dim for dim in cube["regret"].dims if dim not in ("state", "predictor")]
    point = np.concatenate([np.zeros(0), *map(np.ravel, values.values())])[None]
    rows: list[dict[str, Any]] = []
    for index in np.argwhere(cube["regret"].notnull().any(["state", "predictor"]).transpose(*names).values):
        own = cube.isel(dict(zip(names, index, strict=True)))
        design = {str(name): own[name].item() for name in names}
        cells = _stored(own, int(matches.argmax())) if model is None else _computed(model, own, design, point)
        rows += _rows(own, design, values, cells)
    if not rows:
        raise SdtError(f"{assignments(values)} is not a state of the model: it breaks a range or a require")
    return rows


def _checked_state(cube: xr.Dataset, state: Mapping[str, Any]) -> dict[str, Array]:
    names = json.loads(cube.attrs.get("state_variables", "[]"))
    for name in state.keys() - set(names):
        raise SdtError(f"there is no state variable '{name}'. {suggest(name, names)}".strip())
    if lacking := [name for name in names if name not in state]:
        raise SdtError(f"the state needs a value for {', '.join(lacking)} too")
    values = {}
    for name in names:
        shape = cube[name].transpose("state", ...).shape[1:]
        try:
            values[name] = np.asarray(state[name], float).reshape(shape)
        except (TypeError, ValueError):
            wanted = f"{shape[0]} numbers in [ ]" if shape else "one number"
            raise SdtError(f"the state variable '{name}' takes {wanted}, not {state[name]!r}") from None
    return values


def _stored(own: xr.Dataset, row: int) -> Cells:
    def table(name: str) -> Array:
        return (
            own[name].isel(state=row).transpose("predictor", ...).values.reshape(own.sizes["predictor"], -1)
        )

    return {
        name: (table(name), table(f"{name}_se") if f"{name}_se" in own.data_vars else 0 * table(name))
        for name in (*MEASURES, *reports_of(own))
    }


def _computed(model: Model, own: xr.Dataset, design: dict[str, Any], point: Array) -> Cells:
    """None of them, if the state is not one of this design."""
    problem = tuned_problem(model, own, design)
    if not Space(problem).contains(point)[0]:
        return {}
    with Executor() as run:
        risk = risk_as_run(problem, own, run)
        estimates = risk.measure(point, problem.rules, None, risk.effort)
        reports = record_reports(risk, problem.rules, point)
    value, se = (np.vstack([getattr(own, name) for own in estimates]) for name in ("value", "se"))
    cells = {name: (value[:, [k]], se[:, [k]]) for k, name in enumerate(MEASURES)}
    return cells | {name: (own.value[0], own.se[0]) for name, own in reports.items() if own.se is not None}


def _rows(
    own: xr.Dataset, design: dict[str, Any], state: dict[str, Array], cells: Cells
) -> Iterator[dict[str, Any]]:
    for k, label in enumerate(own["predictor"].values.tolist() if cells else ()):
        if np.isnan(cells["risk"][0][k, 0]):
            continue
        row = {"predictor": label, **design}
        for name, value in state.items():
            row |= elements(name, value.tolist())
        for name, (values, errors) in cells.items():
            keys = own[f"{name}_element"].values if values.shape[1] > 1 else [None]
            for key, value, se in zip(keys, values[k].tolist(), errors[k].tolist(), strict=False):
                column = name if key is None else f"{name}[{key}]"
                row |= {column: value, f"{column}_se": se}
        noisy = own["method"].values[k] == "simulated" or any((se[k] > 0).any() for _, se in cells.values())
        yield row | {
            "evidence": "simulated" if noisy else "found",
            "method": "simulated" if noisy else "exact",
            "trusted": bool(own["trusted"].values[k]),
        }
