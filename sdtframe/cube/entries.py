"""A verdict, read one predictor and design at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_verdict
from sdtframe.cube.eligibility import STANDINGS, constraints_of, standing

if TYPE_CHECKING:
    import xarray as xr


def elements(name: str, values: Any) -> dict[str, Any]:
    """A column for a number, or for each element along the first axis."""
    return {f"{name}[{k}]": item for k, item in enumerate(values)} if np.ndim(values) else {name: values}


@dataclass
class Worst:
    """How near one predictor at one design comes to breaking a constraint, or how far past it goes."""

    name: str
    label: str  # the constraint as typed
    sign: int
    bound: float
    standing: str  # one of STANDINGS
    value: float
    se: float
    evidence: str
    lower: float
    upper: float
    state: dict[str, Any]

    @property
    def unsettled(self) -> bool:
        """It is exact, and neither a violation nor a proof has been found."""
        if self.evidence != "found" or self.standing != "met":
            return False
        return bool(standing(self.upper if self.sign > 0 else self.lower, 0.0, self.sign, self.bound))

    @property
    def columns(self) -> dict[str, Any]:
        columns = {self.name: self.value}
        columns |= {f"{self.name}_{key}": getattr(self, key) for key in ("se", "evidence", "lower", "upper")}
        for unknown, value in self.state.items():
            columns |= elements(f"{self.name}_at_{unknown}", value)
        return columns


@dataclass
class Entry:
    """One predictor at one design, under one criterion."""

    design: dict[str, Any]
    label: str
    value: float
    se: float
    best: bool
    is_oracle: bool
    method: str
    trusted: bool
    searched: bool
    certified: bool
    evidence: str
    lower: float
    upper: float
    state: dict[str, Any]  # where the value is attained; NaN if nowhere in particular
    details: dict[str, Any]  # tuned parameters, and whatever else the criterion gave as text
    worst: list[Worst] = field(default_factory=list)  # for each constraint
    reports: dict[str, tuple[float, float]] = field(default_factory=dict)  # in `state`, with standard errors

    @property
    def eligibility(self) -> str:
        """ "met", "violated", or "open" where simulation cannot tell."""
        return max((worst.standing for worst in self.worst), key=STANDINGS.index, default="met")

    @property
    def eligible(self) -> bool:
        return self.eligibility != "violated" and not self.failed

    @property
    def failed(self) -> bool:
        return self.method == "failed"

    @property
    def constraint_columns(self) -> dict[str, Any]:
        """None, for a model without constraints."""
        columns = {"eligible": self.eligible, "eligibility": self.eligibility} if self.worst else {}
        return columns | {name: value for worst in self.worst for name, value in worst.columns.items()}

    @property
    def tuned(self) -> dict[str, Any]:
        return {name: value for name, value in self.details.items() if not isinstance(value, str)}

    @property
    def grounds(self) -> dict[str, Any]:
        """The columns that say how far to trust the value, which every output carries."""
        return {
            "evidence": self.evidence,
            "value_lower": self.lower,
            "value_upper": self.upper,
            "method": self.method,
            "trusted": self.trusted,
        }

    @property
    def has_state(self) -> bool:
        return any(not np.isnan(value).all() for value in self.state.values())


def entries(verdict: xr.Dataset, failed: bool = False) -> Iterator[Entry]:
    """By design, then by predictor; without designs that a `require` ruled out, or, unless asked for, failures."""
    verdict = checked_verdict(verdict)
    designs = [str(dim) for dim in verdict["value"].dims if dim != "predictor"]
    order = (*designs, "predictor")
    sizes = {dim: verdict.sizes[dim] for dim in order}
    fields = {str(name): v.set_dims(sizes | dict(v.sizes)).values for name, v in verdict.variables.items()}
    states, tuned = (
        json.loads(verdict.attrs.get("state_variables", "[]")),
        json.loads(verdict.attrs.get("tuned", "{}")),
    )
    constraints, reports = constraints_of(verdict), json.loads(verdict.attrs.get("reports", "[]"))
    known = ["method", "evidence", "eligibility", *(f"{own['name']}_evidence" for own in constraints)]
    texts = [str(name) for name in verdict.data_vars if verdict[name].dtype.kind == "U" and name not in known]
    for index in np.ndindex(*sizes.values()):
        cell = {name: values[index] for name, values in fields.items()}
        if np.isnan(cell["value"]) and not (failed and cell["method"] == "failed"):
            continue
        label = str(cell["predictor"])
        details = {name: cell.get(f"parameter_{name}", cell.get(name)) for name in tuned.get(label, ())}
        flags = [bool(cell[name]) for name in ("trusted", "searched", "certified")]
        yield Entry(
            {name: cell[name].item() for name in designs},
            label,
            float(cell["value"]),
            float(cell["se"]),
            bool(cell["best"]),
            cell.get("role") == "oracle",
            str(cell["method"]),
            flags[0],
            flags[1],
            flags[2],
            str(cell["evidence"]),
            float(cell["value_lower"]),
            float(cell["value_upper"]),
            {name: cell[name] for name in states},
            details | {name: str(cell[name]) for name in texts},
            [_worst(constraint, cell, states) for constraint in constraints if cell["method"] != "failed"],
            {
                key: pair
                for name in reports
                if name in cell
                for key, pair in _report(verdict, name, cell).items()
            },
        )


def _worst(constraint: dict[str, Any], cell: dict[str, Any], states: list[str]) -> Worst:
    name = constraint["name"]
    value, se, bound, lower, upper = (
        float(cell[name + end]) for end in ("", "_se", "_bound", "_lower", "_upper")
    )
    verdict = STANDINGS[int(standing(value, se, constraint["sign"], bound))]
    place = {unknown: cell[f"{name}_at_{unknown}"] for unknown in states}
    evidence = str(cell[f"{name}_evidence"])
    return Worst(
        name,
        constraint["label"],
        constraint["sign"],
        bound,
        verdict,
        value,
        se,
        evidence,
        lower,
        upper,
        place,
    )


def _report(verdict: xr.Dataset, name: str, cell: dict[str, Any]) -> dict[str, tuple[float, float]]:
    values = np.atleast_1d(cell[name])
    errors = np.broadcast_to(cell.get(f"{name}_se", 0.0), values.shape)
    keys = [f"{name}[{key}]" for key in verdict[f"{name}_element"].values] if np.ndim(cell[name]) else [name]
    return {key: (float(value), float(se)) for key, value, se in zip(keys, values, errors, strict=True)}
