"""What the study of one design hands over for the cube."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sdtframe.model.problem import Rule
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.risk.engine import REPLICATES, Estimate


@dataclass
class Summary:
    """One objective for one rule: a maximum, a minimum or an integral."""

    bound: Bound
    noise: Array = field(default_factory=lambda: np.zeros(REPLICATES))  # by replicate, to pair errors
    trusted: bool = True  # simulation showed no tails that it could not cover

    @property
    def certified(self) -> bool:
        """It is a proved maximum or an integral that converged."""
        return self.bound.evidence == "proved" or (self.bound.evidence == "estimated" and not self.bound.se)


@dataclass
class Recorded:
    """A report: state × rule × element."""

    value: Array
    se: Array | None
    labels: tuple[str, ...] = ()


@dataclass
class Findings:
    """Arrays by state cover the feasible states, but for `feasible` and `arguments`, which cover all."""

    rules: Sequence[Rule]
    estimates: Sequence[Estimate]
    feasible: Array = field(default_factory=lambda: np.zeros(0, bool))
    summaries: dict[tuple[str, str], Summary] = field(default_factory=dict)  # by objective and label
    methods: Sequence[str] = ()
    weights: dict[str, Array] = field(default_factory=dict)  # of each prior
    arguments: dict[str, Array] = field(default_factory=dict)  # of criteria, where they vary with the state
    levels: Array = field(default_factory=lambda: np.zeros(0))
    quantiles: Sequence[Estimate] = ()
    statistics: dict[str, Recorded] = field(default_factory=dict)
    bounds: Sequence[float] = ()  # of each constraint

    def only(self, rules: slice) -> Findings:
        """The cells of some of the rules."""
        statistics = {
            name: Recorded(own.value[:, rules], None if (se := own.se) is None else se[:, rules], own.labels)
            for name, own in self.statistics.items()
        }
        parts = {name: getattr(self, name)[rules] for name in ("rules", "estimates", "quantiles")}
        return replace(self, statistics=statistics, **parts)
