"""The best possible value at each design, and how the model's own predictors stand beside it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtframe.numerics.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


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
class Optima:
    """One optimum for each design, under one criterion."""

    criterion: str
    title: str
    tolerance: float
    designs: dict[str, list[Any]]
    optima: list[Optimum]
