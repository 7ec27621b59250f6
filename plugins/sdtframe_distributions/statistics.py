"""The distributions of statistics: of sums, sums of squares, linear combinations and ratios of independent draws."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

import sdtframe
from sdtframe import Expression, Law, declare

from .continuous import ByScore, Exponential, Lognormal, Normal, Uniform, Weibull
from .discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from .tabulated import Beta, ChiSquare, Gamma, StudentT

Array = NDArray[Any]
Terms = list[tuple[Expression, dict[str, Expression]]]

_MOST_PRODUCTS = 4e7  # in one convolution


class SumOfSquares(ByScore):
    """sd² times a chi-square with df degrees of freedom. Unlike a gamma, it may be 0."""

    name = "the sum of squares of normal"
    requirement = "an sd of at least 0"

    def __init__(self, df: Array, sd: Array) -> None:
        self.standard, self.sd = ChiSquare(df), sd

    def valid(self) -> Any:
        return (self.sd >= 0) & (self.sd < np.inf)

    def from_score(self, score: Array) -> Array:
        return self.sd**2 * self.standard.from_score(score)

    def density(self, x: Array) -> Array:
        return self.standard.density(x / self.sd**2) / self.sd**2

    def cdf(self, x: Array) -> Array:
        return np.where(self.sd > 0, self.standard.cdf(x / self.sd**2), x >= 0)

    def survival(self, x: Array) -> Array:
        return np.where(self.sd > 0, self.standard.survival(x / self.sd**2), x < 0)

    def mean(self) -> Array:
        return self.sd**2 * self.standard.mean()

    def var(self) -> Array:
        return self.sd**4 * self.standard.var()


class NoncentralT(sdtframe.Distribution):
    """scale × (Z + shift) / √(V / df), for a standard normal Z and an independent chi-square V."""

    name = "a t statistic"
    requirement = "a finite mean, and an sd above 0"

    def __init__(self, df: Array, shift: Array, scale: Array) -> None:
        self.df, self.shift, self.scale = df, shift, scale

    def valid(self) -> Any:
        return np.isfinite(self.shift) & (self.scale > 0)

    def cdf(self, x: Array) -> Array:
        from scipy.special import nctdtr, ndtr

        df, shift, x = (np.array(own) for own in np.broadcast_arrays(self.df, self.shift, x / self.scale))
        below = np.array(nctdtr(df, shift, x))
        # SciPy gives up on some tails that are lost in rounding. The other tail, or an integral, has those.
        if (lost := np.isnan(below)).any():
            below[lost] = 1 - nctdtr(df[lost], -shift[lost], -x[lost])
        if (lost := np.isnan(below)).any():
            df, shift, x = df[lost], shift[lost], x[lost]
            below[lost] = ChiSquare(df).expect(lambda square: ndtr(x * np.sqrt(square / df) - shift))
        return below

    def survival(self, x: Array) -> Array:
        return NoncentralT(self.df, -self.shift, self.scale).cdf(-x)


class GammaRatio(ByScore):
    """scale × the ratio of two independent gammas of rate 1, with shapes a and b: a multiple of an F."""

    name = "a ratio of gammas"
    requirement = "shapes and rates above 0"

    def __init__(self, a: Array, b: Array, scale: Array) -> None:
        self.a, self.b, self.scale = a, b, scale

    def valid(self) -> Any:
        return Beta(self.a, self.b).valid() & (self.scale > 0) & (self.scale < np.inf)

    def from_score(self, score: Array) -> Array:
        return self.scale * np.exp(sdtframe.beta_logit(self.a, self.b, score))

    def cdf(self, x: Array) -> Array:
        return Beta(self.a, self.b).cdf(1 / (1 + self.scale / np.maximum(x, 0)))

    def survival(self, x: Array) -> Array:
        return Beta(self.b, self.a).cdf(1 / (1 + np.maximum(x, 0) / self.scale))


class Skellam(sdtframe.Distribution):
    """A Poisson count with mean `plus`, less an independent one with mean `minus`."""

    name, requirement = "a difference of counts", Poisson.requirement

    def __init__(self, plus: Array, minus: Array) -> None:
        self.plus, self.minus = Poisson(plus), Poisson(minus)

    def valid(self) -> Any:
        return self.plus.valid() & self.minus.valid()

    def support_size(self) -> float:
        one, other = self.plus.support_size(), self.minus.support_size()
        return one + other - 1 if one * other <= _MOST_PRODUCTS else np.inf

    def support(self) -> tuple[Array, Array]:
        if "_listed" not in vars(self):
            (high, first), (low, second) = self.plus.support(), self.minus.support()
            table = np.vectorize(np.convolve, signature="(a),(b)->(c)")(first, second[..., ::-1])
            self._listed = np.arange(-low[-1], high[-1] + 1), table
        return self._listed

    def can_occur(self, x: Array) -> Array:
        return self.plus.can_occur(x) | self.minus.can_occur(-x)

    def _tail(self, x: Array, upper: bool) -> Array:
        """The tail that leads away from 0 is a noncentral chi-square's cdf."""
        from scipy.special import chndtr

        k, a, b = np.floor(sdtframe.whole(x)), 2 * self.plus.rate, 2 * self.minus.rate
        away = chndtr(np.where(k < 0, b, a), 2 * np.where(k < 0, -k, k + 1), np.where(k < 0, a, b))
        return np.where((k >= 0) == upper, away, 1 - away)

    def cdf(self, x: Array) -> Array:
        return self._tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        return self._tail(x, upper=True)

    def mean(self) -> Array:
        return self.plus.rate - self.minus.rate

    def var(self) -> Array:
        return self.plus.rate + self.minus.rate


def _over(above: Expression, below: Expression) -> Expression:
    """above / below for a `below` that is above 0, as a fixed number where it is one."""
    ratio = above.multiple_of(below)
    return above / below if ratio is None else above.like(ratio)


def _normal_combination(terms: Terms) -> Law:
    """Means add, and so do variances."""
    unit = terms[0][1]["sd"]
    multiples = [own["sd"].multiple_of(unit) for _, own in terms]
    if None in multiples:
        sd = sum(((weight * own["sd"]) ** 2 for weight, own in terms), unit.like(0)) ** 0.5
    else:
        squares = ((weight * multiple) ** 2 for (weight, _), multiple in zip(terms, multiples, strict=True))
        sd = unit * (abs(terms[0][0]) if len(terms) == 1 else sum(squares, unit.like(0)) ** 0.5)
    return Law(Normal, {"mean": sum(weight * own["mean"] for weight, own in terms), "sd": sd})


def _same_scale(terms: Terms, parameter: str, power: float) -> bool:
    """Whether weight × parameter^power is the same in all terms."""
    weight, first = terms[0]
    ratios = [
        (own.multiple_of(weight), given[parameter].multiple_of(first[parameter])) for own, given in terms
    ]
    return all(a and b and sdtframe.difference(a * b**power, 1) == 0 for a, b in ratios)


def _gamma_combination(terms: Terms) -> Law | None:
    """Shapes add, if the scales agree."""
    (weight, first), shape = terms[0], sum(own["shape"] for _, own in terms)
    return Law(Gamma, first | {"shape": shape}, weight) if _same_scale(terms, "rate", -1) else None


def _squares_combination(terms: Terms) -> Law | None:
    (weight, first), df = terms[0], sum(own["df"] for _, own in terms)
    return Law(SumOfSquares, first | {"df": df}, weight) if _same_scale(terms, "sd", 2) else None


def _count_combination(terms: Terms) -> Law | None:
    """Rates add, among the counts that are added and among those that are taken away."""
    weight = terms[0][0]
    signs = [own.multiple_of(weight) for own, _ in terms]
    if not all(sign and sdtframe.difference(abs(sign), 1) == 0 for sign in signs):
        return None
    rates = [
        [own["rate"] for (_, own), sign in zip(terms, signs, strict=True) if sign and sign * side > 0]
        for side in (1, -1)
    ]
    if not rates[1]:
        return Law(Poisson, {"rate": sum(rates[0])}, weight)
    return Law(Skellam, {"plus": sum(rates[0]), "minus": sum(rates[1])}, weight)


def _normal_ratio(
    kind: type, other: dict[str, Expression], mean: Expression, sd: Expression
) -> tuple[Law, float] | None:
    """Over the root of a sum of squares, it is a multiple of a noncentral t."""
    if kind is not SumOfSquares:
        return None
    scale = _over(sd, other["sd"]) / other["df"] ** 0.5
    return Law(
        NoncentralT, {"df": other["df"], "shift": mean / sd, "scale": scale}, 1, (sd, other["sd"])
    ), 0.5


def _gamma_ratio(
    kind: type, other: dict[str, Expression], shape: Expression, rate: Expression
) -> tuple[Law, float] | None:
    if kind is not Gamma:
        return None
    return Law(GammaRatio, {"a": shape, "b": other["shape"], "scale": _over(other["rate"], rate)}), 1


def _squares_ratio(
    kind: type, other: dict[str, Expression], df: Expression, sd: Expression
) -> tuple[Law, float] | None:
    if kind is not SumOfSquares:
        return None
    given = {"a": df / 2, "b": other["df"] / 2, "scale": _over(sd, other["sd"]) ** 2}
    return Law(GammaRatio, given, 1, (sd, other["sd"])), 1


def _at_mean_if_fixed(law: sdtframe.Distribution, x: Array) -> Array:
    return 1.0 * ((law.var() == 0) & (sdtframe.difference(law.mean(), x) == 0))


for _kind in (Normal, Lognormal, Uniform, SumOfSquares):
    declare(_kind, atom=_at_mean_if_fixed)
for _always_spread in (Exponential, Weibull, Beta, Gamma, ChiSquare, StudentT, NoncentralT, GammaRatio):
    declare(_always_spread, atom=lambda law, x: np.zeros(()))
declare(Poisson, law_of_combination=_count_combination, poisson_mean="rate")
declare(
    Skellam,
    atom=lambda law, x: law.cdf(x) - law.cdf(np.ceil(sdtframe.whole(x)) - 1),
    law_of_sum=lambda count, plus, minus: Law(Skellam, {"plus": count * plus, "minus": count * minus}),
)
declare(
    Normal,
    location="mean",
    gaussian=True,
    log_norm_off_axis=lambda v, sd: (v / sd) ** 2 / 2,
    law_of_sum=lambda count, mean, sd: Law(Normal, {"mean": count * mean, "sd": count**0.5 * sd}),
    law_of_squares=lambda df, mean, sd: Law(SumOfSquares, {"df": df, "sd": sd}),
    law_of_combination=_normal_combination,
    law_of_ratio=_normal_ratio,
    sufficient={"mean": ("sum",), "sd": ("sum", "sum_of_squares")},
)
declare(SumOfSquares, law_of_combination=_squares_combination, law_of_ratio=_squares_ratio)
declare(
    Gamma,
    law_of_sum=lambda count, shape, rate: Law(Gamma, {"shape": count * shape, "rate": rate}),
    law_of_combination=_gamma_combination,
    law_of_ratio=_gamma_ratio,
    sufficient={"rate": ("sum",)},
)
declare(
    Exponential,
    law_of_sum=lambda count, rate: Law(Gamma, {"shape": count, "rate": rate}),
    sufficient={"rate": ("sum",)},
)
declare(ChiSquare, law_of_sum=lambda count, df: Law(Gamma, {"shape": count * df / 2, "rate": 0.5}))
declare(
    Bernoulli, law_of_sum=lambda count, p: Law(Binomial, {"n": count, "p": p}), sufficient={"p": ("sum",)}
)
declare(
    Binomial,
    law_of_sum=lambda count, n, p: Law(Binomial, {"n": count * n, "p": p}),
    sufficient={"p": ("sum",)},
)
declare(
    Poisson,
    law_of_sum=lambda count, rate: Law(Poisson, {"rate": count * rate}),
    sufficient={"rate": ("sum",)},
)
declare(
    NegativeBinomial,
    law_of_sum=lambda count, r, p: Law(NegativeBinomial, {"r": count * r, "p": p}),
    sufficient={"p": ("sum",)},
)
