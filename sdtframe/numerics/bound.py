"""What is known of a maximum, a minimum or an integral, and on what evidence."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array

Evidence = Literal["proved", "found", "estimated", "simulated"]
EVIDENCE: tuple[Evidence, ...] = ("proved", "estimated", "found", "simulated")  # the strongest first
PROVED_GAP = 1e-6  # the bounds of a proved value agree to this share of it


class CrossedBounds(SdtError):
    """Two computations contradict each other, so neither may be reported."""

    @classmethod
    def of(cls, value: float, lower: float, upper: float) -> CrossedBounds:
        return cls(
            f"a value of {value:.12g} was bounded from below by {lower:.12g} and from above by {upper:.12g}. "
            "Either a plugin declares a rule that does not hold, or this is a fault in sdtframe."
        )


@dataclass(frozen=True)
class Bound:
    """The true value lies between `lower` and `upper`, which are infinite where nothing is known.

    `value` is the figure to report, `se` its standard error, and `witness` where it is attained or approached.
    """

    value: float
    evidence: Evidence
    lower: float = -math.inf
    upper: float = math.inf
    witness: Array | None = None
    se: float = 0.0

    def __post_init__(self) -> None:
        if self.lower > self.upper or self.value < self.lower or self.value > self.upper:
            raise CrossedBounds.of(self.value, self.lower, self.upper)
        if self.evidence == "proved" and not closed(self.lower, self.upper):
            raise ValueError(f"{self.lower} and {self.upper} are too far apart to prove a value")

    @classmethod
    def between(cls, value: float, lower: float, upper: float, witness: Array | None = None) -> Bound:
        """From two true bounds: proved if they agree, and otherwise found."""
        return cls(value, "proved" if closed(lower, upper) else "found", lower, upper, witness)

    def __neg__(self) -> Bound:
        return replace(self, value=-self.value, lower=-self.upper, upper=-self.lower)


def closed(lower: Any, upper: Any) -> Any:
    """Whether bounds agree closely enough to prove the value between them."""
    with np.errstate(invalid="ignore"):
        gap = np.subtract(upper, lower)
        return (lower == upper) | (
            np.isfinite(gap) & (gap <= PROVED_GAP * np.minimum(np.abs(lower), np.abs(upper)))
        )
