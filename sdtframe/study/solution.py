"""What `solve` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.optimal.beside import BEST_POSSIBLE, Rivals
from sdtframe.optimal.optima import Optima, Optimum
from sdtframe.optimal.rule import OptimalRule
from sdtframe.report.solutions import format_solution
from sdtframe.runtime.shipping import array_settings

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Solution(Optima):
    rule: OptimalRule
    rivals: list[Rivals] = field(repr=False)  # for each optimum

    def at(self, **design: Any) -> Optimum:
        """The one optimum whose design has these values."""
        found = [optimum for optimum in self.optima if design.items() <= optimum.design.items()]
        if len(found) != 1:
            raise SdtError(
                f"{len(found)} designs match {design}, and one must. The designs are {self.designs}."
            )
        return found[0]

    def answers(self, **design: Any) -> pd.DataFrame:
        """A row for each sample of one design. Its columns are grouped under "sample", "best possible" and each
        predictor that reads no more than the best rule sees."""
        import pandas as pd

        place = self.optima.index(self.at(**design))
        with array_settings():
            tables = self.rivals[place].tables(self.rule.tables[place])
        sides = {label: table.sides(self.rule.actions) for label, table in tables.items()}
        groups = {"sample": sides[BEST_POSSIBLE][0] or {"no data": np.zeros(1)}} | {
            k: own for k, (_, own) in sides.items()
        }
        return pd.concat({label: pd.DataFrame(own) for label, own in groups.items()}, axis=1)

    @cached_property
    def bounds(self) -> xr.Dataset:
        import xarray as xr

        names, labels = list(self.designs), list(self.optima[0].predictors)
        shape = tuple(map(len, self.designs.values()))
        own = {
            "lower": np.full(shape, np.nan),
            "upper": np.full(shape, np.nan),
            "closed": np.zeros(shape, bool),
            "evidence": np.full(shape, "", "U9"),
            "value_lower": np.full(shape, np.nan),
            "value_upper": np.full(shape, np.nan),
        }
        theirs = {name: np.full((len(labels), *shape), np.nan) for name in ("value", "se", "above")}
        for optimum in self.optima:
            at = tuple(values.index(optimum.design[name]) for name, values in self.designs.items())
            for name, values in own.items():
                values[at] = getattr(optimum, name)
            for name, values in theirs.items():
                np.moveaxis(values, 0, -1)[at] = [
                    getattr(optimum.predictors[label], name) for label in labels
                ]
        return xr.Dataset(
            {name: (names, values) for name, values in own.items()}
            | {name: (["predictor", *names], values) for name, values in theirs.items()},
            {**self.designs, "predictor": np.array(labels, str)},
            {"criterion": self.criterion, "title": self.title},
        )

    @property
    def lower(self) -> xr.DataArray:
        return self.bounds["lower"]

    @property
    def upper(self) -> xr.DataArray:
        return self.bounds["upper"]

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.bounds[name]

    def __repr__(self) -> str:
        return format_solution(self)
