"""Bounds on a number that hold for all samples, in terms of the largest normal score r among their draws.

With s = max(1, r / reach), a rate is a function exp(level + power × log s + gauss × (s² − 1)). Sums, products and powers
of rates are at most rates, and so is the exponential of a polynomial of degree 2 or less. The normal density falls
like exp(−reach² s² / 2), so a rate that rises more slowly bounds what the samples beyond the reach add to an expectation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sdtframe.numerics.tails.number import TailNumber

FARTHEST = 37.0  # the last normal score whose probability is a float
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Rate:
    """A level of −∞ is the function 0, and one of ∞ is no bound. Fields may be arrays.

    With no bound, `gauss` still tells the exponential of what is unknown or too steep, which is ∞, from a power of it.
    """

    level: Any
    power: Any = 0.0
    gauss: Any = 0.0

    @property
    def is_zero(self) -> Any:
        return np.equal(self.level, -np.inf)

    def __or__(self, other: Rate) -> Rate:
        """At least either."""
        if self is _ZERO or other is _ZERO:
            return other if self is _ZERO else self
        return Rate(*map(np.maximum, vars(self).values(), vars(other).values()))

    def __add__(self, other: Rate) -> Rate:
        either = self | other
        if self is _ZERO or other is _ZERO:
            return either
        return Rate(np.logaddexp(self.level, other.level), either.power, either.gauss)

    def __mul__(self, other: Rate) -> Rate:
        if self is _ZERO or other is _ZERO:
            return _ZERO
        whole = Rate(self.level + other.level, self.power + other.power, self.gauss + other.gauss)
        return _ZERO.where(self.is_zero | other.is_zero, whole)

    def __pow__(self, power: float) -> Rate:
        return Rate(self.level * power, self.power * power, self.gauss * power)

    def where(self, holds: Any, other: Rate) -> Rate:
        if (count := np.count_nonzero(holds)) in (0, np.size(holds)):
            return self if count else other
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Rate(*(np.where(holds, *pair) for pair in pairs))

    def lesser(self, other: Rate) -> Rate:
        """Of two bounds on one number, the one that is less at s = 1."""
        return self.where(self.level <= other.level, other)

    def exp(self, shift: Any) -> Rate:
        """Of `shift` plus this. It uses sᵖ − 1 ≤ p (s² − 1) / 2, which holds up to p = 2."""
        size, tame = np.exp(self.level), (self.gauss == 0) & (self.power <= 2) & (self.level < 700)
        return Rate(shift + size, 0.0, size * self.power / 2).where(tame, _STEEP)

    def log(self) -> Rate:
        """Of this, less its level. It uses log s ≤ √s."""
        steep = Rate(np.log(self.gauss + self.power / 2), 2.0).where(self.gauss > 0, _ZERO)
        return Rate(np.log(self.power), 0.5).where((self.gauss == 0) & (self.power > 0), steep)

    def outgrows(self, reach: Any) -> Any:
        """It may rise as fast as the density falls."""
        return self.gauss + self.power / 2 > reach**2 / 2 * (1 - _ROUNDING)

    def beyond(self, scores: Any, reach: Any) -> Any:
        """At least its expectation over the samples in which one of so many scores is beyond ±reach."""
        margin = reach**2 / 2 - self.gauss - self.power / 2
        bound = scores * reach / math.sqrt(2 * math.pi) * np.exp(self.level - reach**2 / 2) / margin
        return np.where(self.outgrows(reach), np.inf, np.fmin(bound, np.inf))


_ZERO, _ANY, _STEEP = Rate(-np.inf), Rate(np.inf), Rate(np.inf, 0.0, np.inf)


def _fixed(size: Any) -> Rate:
    return Rate(np.log(np.maximum(size, 0)))


def _end(end: Any, rate: Rate) -> tuple[Any, Rate]:
    """An upper bound, end + rate, in which the end is finite and takes in a rate that is constant."""
    if rate is not _ZERO and np.count_nonzero(flat := (rate.power + rate.gauss == 0) & (rate.level < 700)):
        end, rate = end + np.where(flat, np.exp(rate.level), 0), _ZERO.where(flat, rate)
    finite = np.isfinite(end)
    return np.where(finite, end, 0), rate.where(finite, _ANY)


@dataclass(eq=False)
class Growth(TailNumber):
    """low − fall ≤ x ≤ high + rise, and 1 / |x| ≤ inverse, wherever x is defined.

    For a probability, or minus one, also 1 / (1 − |x|) ≤ odds.
    """

    low: Any
    high: Any
    fall: Rate = _ZERO
    rise: Rate = _ZERO
    inverse: Rate = _ANY
    odds: Rate = _ANY

    def __post_init__(self) -> None:
        (depth, self.fall), (self.high, self.rise) = _end(-self.low, self.fall), _end(self.high, self.rise)
        self.low = np.where(self.rise.is_zero, np.minimum(-depth, self.high), -depth)
        self.high = np.maximum(self.low, self.high)
        gap = np.maximum(self.low * self.fall.is_zero, -self.high * self.rise.is_zero)
        self.inverse = self.inverse.lesser(_fixed(gap) ** -1)

    @classmethod
    def of(cls, value: Any) -> Growth:
        return value if isinstance(value, Growth) else cls(1.0 * np.min(value), 1.0 * np.max(value))

    @classmethod
    def score(cls, reach: Any = FARTHEST) -> Growth:
        return cls(0.0, 0.0, *[Rate(np.log(reach), 1.0)] * 2)

    @property
    def most(self) -> Rate:
        """Of |x|."""
        return _fixed(np.maximum(-self.low, self.high)) + (self.fall | self.rise)

    @property
    def ends(self) -> tuple[Any, Any]:
        """Over all samples."""
        return np.where(self.fall.is_zero, self.low, -np.inf), np.where(self.rise.is_zero, self.high, np.inf)

    @property
    def never_negative(self) -> Any:
        return self.fall.is_zero & (self.low >= 0)

    @property
    def never_positive(self) -> Any:
        return self.rise.is_zero & (self.high <= 0)

    def _where(self, holds: Any, other: Growth) -> Growth:
        rates = (
            getattr(self, name).where(holds, getattr(other, name)) for name in ("fall", "rise", "inverse")
        )
        return Growth(np.where(holds, self.low, other.low), np.where(holds, self.high, other.high), *rates)

    def lesser(self, other: Growth) -> Growth:
        """Of two bounds on one number, the one that is less in size."""
        own = self._where(self.most.level <= other.most.level, other)
        return replace(own, inverse=self.inverse.lesser(other.inverse))

    def steep(self, holds: Any) -> Growth:
        """Where `holds`, a side that has no bound is not even a power of something tame."""
        fall, rise = (_STEEP.where(holds & (own.level == np.inf), own) for own in (self.fall, self.rise))
        return replace(self, fall=fall, rise=rise)

    def either(self, other: Growth) -> Growth:
        """One of the two."""
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Growth(*ends, self.fall | other.fall, self.rise | other.rise, self.inverse | other.inverse)

    def up_to(self, other: Growth) -> Growth:
        """Anything from this number to the other."""
        inverse, odds = (own.where(self.never_negative, _ANY) for own in (self.inverse, other.odds))
        return Growth(self.low, other.high, self.fall, other.rise, inverse, odds)

    def negative(self) -> Growth:
        return Growth(-self.high, -self.low, self.rise, self.fall, self.inverse, self.odds)

    def add(self, other: Growth) -> Growth:
        for one, rest in ((self, other), (other, self)):
            if rest.odds is not _ANY and all(np.all(end == 1) for end in one.ends):
                return replace(one + replace(rest, odds=_ANY), inverse=rest.odds)
        alike = self.never_negative & other.never_negative | self.never_positive & other.never_positive
        rates = (
            self.fall + other.fall,
            self.rise + other.rise,
            self.inverse.lesser(other.inverse).where(alike, _ANY),
        )
        return Growth(self.low + other.low, self.high + other.high, *rates)

    def multiply(self, other: Growth) -> Growth:
        """Each is a number of its range, plus at most its rise, less at most its fall."""
        if other is self:
            return self.raised(2)
        corners = np.broadcast_arrays(
            *(a * b for a in (self.low, self.high) for b in (other.low, other.high))
        )
        up, down = _fixed(self.high) + self.rise, _fixed(-self.low) + self.fall
        above, below = _fixed(other.high), _fixed(-other.low)
        fall = up * other.fall + down * other.rise + above * self.fall + below * self.rise
        rise = up * other.rise + down * other.fall + above * self.rise + below * self.fall
        return Growth(np.min(corners, 0), np.max(corners, 0), fall, rise, self.inverse * other.inverse)

    def maximum(self, other: Growth) -> Growth:
        """It is at least either; the lower bound comes from the one that falls less."""
        if np.all(self.ends[0] >= other.ends[1]):
            return self
        own = (self.fall.level < other.fall.level) | (self.fall.is_zero & (self.low > other.low))
        inverse = self.inverse.where(self.never_negative, _ANY).lesser(
            other.inverse.where(other.never_negative, _ANY)
        )
        ends = np.where(own, self.low, other.low), np.maximum(self.high, other.high)
        return Growth(*ends, self.fall.where(own, other.fall), self.rise | other.rise, inverse)

    def absolute(self) -> Growth:
        low = np.maximum(np.maximum(self.low * self.fall.is_zero, -self.high * self.rise.is_zero), 0)
        return Growth(low, np.maximum(-self.low, self.high), _ZERO, self.fall | self.rise, self.inverse)

    def raised(self, power: float) -> Growth:
        if power in (0, 1):
            return self if power else Growth.of(1)
        size = self.absolute()
        most, inverse = (size.most, size.inverse) if power > 0 else (size.inverse, size.most)
        low = size.low**power if power > 0 else np.where(size.rise.is_zero, size.high**power, 0)
        size = Growth(np.minimum(low, 1e300), 0.0, _ZERO, most ** abs(power), inverse ** abs(power))
        if power % 2 != 1:
            return size
        return size._where(self.never_negative, (-size)._where(self.never_positive, size.either(-size)))

    def to_the(self, power: Any) -> Growth:
        size = super().to_the(power)
        return size._where(self.never_negative, size.either(-size))

    def exp(self) -> Growth:
        low = np.exp(np.minimum(self.low, 700)) * self.fall.is_zero
        return Growth(low, 0.0, _ZERO, self.rise.exp(self.high), self.fall.exp(-self.low))

    def log(self) -> Growth:
        most, inverse = self.most, self.inverse
        return Growth(-inverse.level, most.level, inverse.log(), most.log())

    def _surprise(self) -> Any:
        """At least −log Φ(x), whose slope in −x is below 0.8 − x where x is negative."""
        depth = np.maximum(-self, 0)
        return depth**2 / 2 + 0.8 * depth + 0.7

    def ndtr(self) -> Growth:
        return Growth(0.0, 1.0, _ZERO, _ZERO, *(own._surprise().exp().most for own in (self, -self)))

    def expit(self) -> Growth:
        return Growth(0.0, 1.0, _ZERO, _ZERO, *((1 + own.exp()).most for own in (-self, self)))

    def log_ndtr(self) -> Growth:
        return -self.negative().ndtr().up_to(self._surprise())

    def gammaln(self) -> Growth:
        return Growth.of(-0.125).up_to(self * self + abs(self.log()))._where(self.never_negative, UNBOUNDED)

    def where(self, yes: Growth, no: Growth) -> Growth:
        return yes.either(no)

    def __matmul__(self, matrix: Any) -> Any:
        size = np.abs(matrix).sum(0).max()
        return self * Growth(-size, size)

    def greater(self, other: Growth) -> Growth:
        return Growth(0.0, 1.0)

    def sign(self) -> Growth:
        return Growth(-1.0, 1.0)

    def arctan(self) -> Growth:
        return Growth(-math.pi, math.pi)

    def floor(self) -> Growth:
        return replace(self, low=np.floor(self.low) - ~self.fall.is_zero, inverse=_ANY)

    def ceil(self) -> Growth:
        return -self.negative().floor()

    equal = not_equal = greater
    sin = cos = sign
    arcsin = arccos = arctan


with np.errstate(all="ignore"):
    UNBOUNDED = Growth(-np.inf, np.inf)
