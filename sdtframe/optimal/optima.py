"""The best possible value at each design, and how the model's own predictors stand beside it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import EVIDENCE, Bound

if TYPE_CHECKING:
    import pandas as pd


def relative_gap(lower: float, upper: float) -> float:
    return (upper - lower) / max(abs(lower), abs(upper))


@dataclass(frozen=True)
class Standing:
    """One of the model's predictors. `above` is how far its value lies above the lower bound, as a share of it."""

    value: float
    se: float
    above: float
    trusted: bool
    evidence: str
    method: str
    eligible: bool  # it keeps the constraints; otherwise it may lie below the best rule that does


@dataclass(frozen=True, eq=False)
class Binding:
    """How the rule meets one constraint: its worst value, and the states in which that binds."""

    label: str
    worst: Bound
    support: dict[str, Array]  # the columns of `multipliers`

    @property
    def multipliers(self) -> pd.DataFrame:
        """The least favourable ones. Loosening the bound by d lowers the best value by about d times their sum."""
        import pandas as pd

        return pd.DataFrame(self.support)


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best possible value at one design lies between `lower` and `upper`, which bounds the value of the rule."""

    design: dict[str, Any]
    lower: float
    upper: float
    closed: bool
    surely: float  # `lower` where that is proved, and otherwise what no value can be below
    attained: Bound  # what is known of the rule's own value
    support: dict[str, Array]  # the columns of `prior`
    extent: dict[str, tuple[float, float]]  # of each state variable: its range, or the part near the prior
    predictors: dict[str, Standing]
    constraints: dict[str, Binding]  # by the name of each worst value

    @property
    def evidence(self) -> str:
        """The weakest among the two bounds and the constraints."""
        every = [self.attained.evidence, *(binding.worst.evidence for binding in self.constraints.values())]
        every.append("proved" if self.surely >= self.lower else "estimated")
        return max(every, key=EVIDENCE.index)

    @property
    def method(self) -> str:
        return "simulated" if self.attained.evidence == "simulated" else "exact"

    @property
    def certified(self) -> bool:
        return self.evidence in ("proved", "estimated")

    @property
    def value_lower(self) -> float:
        """True whatever the evidence, like `value_upper`; infinite where nothing is proved."""
        return self.surely if self.attained.evidence in ("proved", "found") else -math.inf

    @property
    def value_upper(self) -> float:
        kept = all(binding.worst.evidence == "proved" for binding in self.constraints.values())
        return self.attained.upper if kept else math.inf

    @property
    def trusted(self) -> bool:
        """An integral that does not converge is an error here, so every optimum is."""
        return True

    @property
    def gap(self) -> float:
        return 0.0 if self.vanishes else relative_gap(self.lower, self.upper)

    @property
    def vanishes(self) -> bool:
        """The value is 0, to rounding."""
        return self.closed and self.upper - self.lower >= min(abs(self.lower), abs(self.upper))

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
    impossible: list[dict[str, Any]]  # the designs at which no rule keeps the constraints
