"""The leading term of a number as some t grows without bound. Where terms may cancel, nothing is claimed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdtframe.numerics.tails.number import TailNumber

_CANCELS = 1e-9  # two coefficients this close may be equal
_CONSTANT = (0.0,) * 5


@dataclass(eq=False)
class Leading(TailNumber):
    """side × exp(rate × t^degree × (log t)^bend) × t^power × (log t)^logs × exp(level).

    With a rate, the factors after it say nothing, and an infinite degree is beyond every power.
    With a side of 0, the number is at most of that order. With a level of −∞ it is 0.
    """

    side: float
    level: float = 0.0
    power: float = 0.0
    logs: float = 0.0
    rate: float = 0.0
    degree: float = 0.0
    bend: float = 0.0

    def __post_init__(self) -> None:
        if self.rate:
            self.level = self.power = self.logs = 0.0
            self.rate = math.copysign(1, self.rate) if self.degree == math.inf else self.rate

    @classmethod
    def of(cls, value: Any) -> Leading:
        if isinstance(value, Leading):
            return value
        low, high = float(np.min(value)), float(np.max(value))
        if not math.isfinite(low + high):
            cls(0)._refuse()
        return cls(float(np.sign(low)), float(np.log(abs(low)))) if low == high else cls(0)

    @property
    def is_zero(self) -> bool:
        return self.level == -math.inf

    @property
    def order(self) -> tuple[float, ...]:
        """Larger for what outgrows another."""
        return (
            math.copysign(self.degree, self.rate),
            self.bend * math.copysign(1, self.rate),
            float(f"{self.rate:.9g}"),
            round(self.power, 9),
            self.logs,
        )

    @property
    def limit(self) -> float:
        """NaN if it is not known."""
        if self.is_zero or self.order < _CONSTANT:
            return 0.0
        return (self.side or math.nan) * (math.inf if self.order > _CONSTANT else float(np.exp(self.level)))

    def _signed(self) -> float:
        return self.side if self.side or self.is_zero else self._refuse()

    def negative(self) -> Leading:
        return replace(self, side=-self.side)

    def absolute(self) -> Leading:
        return replace(self, side=abs(self.side))

    def add(self, other: Leading) -> Leading:
        if self.is_zero or other.is_zero:
            return other if self.is_zero else self
        if self.order != other.order:
            return self if self.order > other.order else other
        if self.rate or not self.side * other.side:
            return replace(self, side=self.side * (self.side == other.side))
        level = max(self.level, other.level)
        total = sum(own.side * math.exp(own.level - level) for own in (self, other))
        if abs(total) < _CANCELS:
            return replace(self, side=0)
        return replace(self, side=math.copysign(1, total), level=level + math.log(abs(total)))

    def multiply(self, other: Leading) -> Leading:
        if self.is_zero or other.is_zero:
            return Leading.of(0)
        degree, bend = max((own.degree, own.bend) for own in (self, other))
        rate = sum(own.rate for own in (self, other) if (own.degree, own.bend) == (degree, bend))
        if degree and abs(rate) < _CANCELS * min(abs(self.rate), abs(other.rate)):
            self._refuse()
        factors = self.level + other.level, self.power + other.power, self.logs + other.logs
        return Leading(self.side * other.side, *factors, rate, degree, bend)

    def raised(self, power: float) -> Leading:
        if not power or (power < 0 and not self.side) or (self.side < 0 and power % 1):
            self._refuse()
        factors = self.level * power, self.power * power, self.logs * power, self.rate * power
        return Leading(self.side**power, *factors, self.degree, self.bend)

    def exp(self) -> Leading:
        if math.isfinite(self.limit):
            return Leading(1, self.limit)
        if not self.side or not (self.power or self.rate) or self.order <= _CONSTANT:
            self._refuse()
        return Leading(
            1, rate=self.side * math.exp(self.level), degree=self.power or math.inf, bend=self.logs
        )

    def log(self) -> Leading:
        if self.side <= 0 or self.degree == math.inf or (self.logs and not self.power):
            self._refuse()
        if self.rate:
            return replace(Leading.of(self.rate), power=self.degree, logs=self.bend)
        if self.power:
            return replace(Leading.of(self.power), logs=1.0)
        return Leading.of(self.level) if abs(self.level) > _CANCELS else Leading(0)

    def ndtr(self) -> Leading:
        from scipy.special import ndtr

        return np.exp(-(self * self) / 2) if self.limit == -math.inf else Leading.of(ndtr(self.limit))

    def expit(self) -> Leading:
        return 1 / (1 + self.negative().exp())

    def log_ndtr(self) -> Leading:
        return -self.negative().ndtr() if self.limit == math.inf else self.ndtr().log()

    def greater(self, other: Leading) -> Leading:
        return Leading.of((self - other)._signed() > 0)

    def maximum(self, other: Leading) -> Leading:
        return self if (self - other)._signed() > 0 else other

    def sign(self) -> Leading:
        return Leading.of(self._signed())

    def sin(self) -> Leading:
        return Leading(0)

    cos = sin
