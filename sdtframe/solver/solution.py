"""What `solve` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.solver.rule import OptimalRule

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True)
class Standing:
    """One of the model's predictors. `above` is how far its value lies above the lower bound, as a share of it."""

    value: float
    se: float
    above: float
    trusted: bool


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best possible value at one design lies between `lower` and `upper`."""

    design: dict[str, Any]
    lower: float
    upper: float
    closed: bool
    certified: bool  # the search was fine enough that no higher peak can have been missed
    support: dict[str, Array]  # the columns of `prior`
    predictors: dict[str, Standing]

    @property
    def gap(self) -> float:
        size = max(abs(self.lower), abs(self.upper))
        return (self.upper - self.lower) / size if size else 0.0

    @property
    def prior(self) -> pd.DataFrame:
        """The least favourable prior, or under a Bayes criterion the nodes of the model's own."""
        import pandas as pd

        return pd.DataFrame(self.support)


@dataclass(frozen=True, eq=False)
class Solution:
    criterion: str
    title: str
    tolerance: float
    designs: dict[str, list[Any]]
    optima: list[Optimum]
    rule: OptimalRule

    def at(self, **design: Any) -> Optimum:
        """The one optimum whose design has these values."""
        found = [optimum for optimum in self.optima if design.items() <= optimum.design.items()]
        if len(found) != 1:
            raise SdtError(
                f"{len(found)} designs match {design}, and one must. The designs are {self.designs}."
            )
        return found[0]

    @cached_property
    def bounds(self) -> xr.Dataset:
        import xarray as xr

        names, labels = list(self.designs), list(self.optima[0].predictors)
        shape = tuple(map(len, self.designs.values()))
        own = {
            "lower": np.full(shape, np.nan),
            "upper": np.full(shape, np.nan),
            "closed": np.zeros(shape, bool),
        }
        theirs = {field: np.full((len(labels), *shape), np.nan) for field in ("value", "se", "above")}
        for optimum in self.optima:
            at = tuple(values.index(optimum.design[name]) for name, values in self.designs.items())
            for field, values in own.items():
                values[at] = getattr(optimum, field)
            for field, values in theirs.items():
                np.moveaxis(values, 0, -1)[at] = [
                    getattr(optimum.predictors[label], field) for label in labels
                ]
        return xr.Dataset(
            {field: (names, values) for field, values in own.items()}
            | {field: (["predictor", *names], values) for field, values in theirs.items()},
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
        from sdtframe.solver.words import format_solution

        return format_solution(self)
