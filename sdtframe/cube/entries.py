"""A verdict, read one predictor and design at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_verdict

if TYPE_CHECKING:
    import xarray as xr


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


def entries(verdict: xr.Dataset) -> Iterator[Entry]:
    """By design, then by predictor; designs that a `require` ruled out are left out."""
    verdict = checked_verdict(verdict)
    designs = [str(dim) for dim in verdict["value"].dims if dim != "predictor"]
    order = (*designs, "predictor")
    sizes = {dim: verdict.sizes[dim] for dim in order}
    fields = {str(name): v.set_dims(sizes | dict(v.sizes)).values for name, v in verdict.variables.items()}
    states, tuned = (
        json.loads(verdict.attrs.get("state_variables", "[]")),
        json.loads(verdict.attrs.get("tuned", "{}")),
    )
    texts = [
        str(name)
        for name in verdict.data_vars
        if verdict[name].dtype.kind == "U" and name not in ("method", "evidence")
    ]
    for index in np.ndindex(*sizes.values()):
        cell = {name: values[index] for name, values in fields.items()}
        if np.isnan(cell["value"]):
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
        )
