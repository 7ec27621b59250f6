"""The distributions, for parameters that are ranges. A quantile with no formula is monotone in each parameter."""

from __future__ import annotations

from typing import Any

import numpy as np

import sdtframe
from sdtframe import EnclosedDistribution, encloses, from_derivative, monotone, ranges, within

from . import continuous, discrete, distances, tabulated


def _special(name: str, *arguments: Any) -> Any:
    import scipy.special

    return getattr(scipy.special, name)(*arguments)


def _fixed(value: Any) -> Any:
    if isinstance(value, sdtframe.Enclosure):
        raise sdtframe.NoEnclosure("a count must not vary continuously")
    return sdtframe.whole(value)


def _cdf(function: Any, standard: Any, x: Any, *shapes: Any) -> Any:
    """function(*shapes, x), the distribution function of standard(*shapes). Fixed shapes give a polynomial."""
    if any(isinstance(shape, sdtframe.Enclosure) for shape in shapes):
        return monotone(function, *shapes, x)
    x = x * np.ones(np.broadcast(*shapes, 0).shape)
    return from_derivative(lambda y: function(*shapes, y), standard(*shapes).density, x)


def _evenly(score: Any, function: Any) -> tuple[Any, Any]:
    """What runs evenly between the values of an increasing function at the ends of `score`, and its slope."""
    low, high = function(score.low), function(score.high)
    slope = (high - low) / np.maximum(score.high - score.low, 1e-300)
    return within(low + (score - score.low) * slope, low, high), slope


def _log_quantile(direct: Any, score: Any, power: Any, log_constant: Any) -> Any:
    """Of a law whose cdf near 0 is xᵖᵒʷᵉʳ / (power × constant), which serves where the quantile underflows."""
    near_zero = (_special("log_ndtr", score) + np.log(power) + log_constant) / power
    return np.where(near_zero < -50, near_zero, direct)


class _ByLogs(EnclosedDistribution):
    """Its density is the exponential of terms that are each monotone, and is 0 outside `ends`."""

    ends: tuple[Any, Any] = (0.0, np.inf)

    def log_density(self, x: Any) -> Any:
        raise NotImplementedError

    def density(self, x: Any) -> Any:
        low, high = ranges(x)
        density = np.exp(self.log_density(within(x, *self.ends)))
        if (low >= self.ends[0]).all() and (high <= self.ends[1]).all():
            return density
        return np.where((x >= self.ends[0]) & (x <= self.ends[1]), density, 0.0)


@encloses(discrete.Bernoulli)
class _Bernoulli(EnclosedDistribution):
    def __init__(self, p: Any) -> None:
        self.p = within(p, 0, 1)

    def values(self) -> Any:
        return np.array([0.0, 1.0])

    def trials(self) -> tuple[Any, Any]:
        return np.ones(()), self.p

    def density(self, x: Any) -> Any:
        success, failure = 1.0 * (_fixed(x) == 1), 1.0 * (x == 0)
        return self.p * (success - failure) + failure

    def mean(self) -> Any:
        return self.p

    def var(self) -> Any:
        return within(self.p * (1 - self.p), 0, 0.25)


@encloses(discrete.Binomial)
class _Binomial(_ByLogs):
    mean, var, trials = discrete.Binomial.mean, discrete.Binomial.var, discrete.Binomial.trials

    def __init__(self, n: Any, p: Any) -> None:
        self.n, self.p = _fixed(n), within(p, 0, 1)
        self.ends = 0.0, self.n

    def values(self) -> Any:
        return np.arange(self.n.max() + 1)

    def beyond(self, value: Any) -> Any:
        return 1.0 * (self.n > value)

    def log_density(self, x: Any) -> Any:
        k, rest = _fixed(x), self.n - x
        ways = np.where(k == np.floor(k), -_special("betaln", k + 1, rest + 1) - np.log1p(self.n), -np.inf)
        return ways + _special("xlogy", k, self.p) + _special("xlog1py", rest, -self.p)


@encloses(discrete.Poisson)
class _Poisson(_ByLogs):
    mean, var = discrete.Poisson.mean, discrete.Poisson.var

    def __init__(self, rate: Any) -> None:
        self.rate = within(rate, 0, np.inf)

    def beyond(self, value: Any) -> Any:
        return _special("gammainc", value + 1, ranges(self.rate)[1])

    def log_density(self, x: Any) -> Any:
        k = _fixed(x)
        return (
            _special("xlogy", k, self.rate)
            - self.rate
            - np.where(k == np.floor(k), _special("gammaln", k + 1), np.inf)
        )


@encloses(discrete.NegativeBinomial)
class _NegativeBinomial(_ByLogs):
    mean, var = discrete.NegativeBinomial.mean, discrete.NegativeBinomial.var

    def __init__(self, r: Any, p: Any) -> None:
        self.r, self.p = within(r, 0, np.inf), within(p, 0, 1)

    def beyond(self, value: Any) -> Any:
        return _special("betaincc", ranges(self.r)[1], value + 1, ranges(self.p)[0])

    def log_density(self, x: Any) -> Any:
        k = _fixed(x)
        ways = (
            -_special("betaln", self.r, k + 1) - np.log(self.r + k) + np.where(k == np.floor(k), 0, -np.inf)
        )
        return ways + self.r * np.log(self.p) + _special("xlog1py", k, -self.p)


@encloses(continuous.Normal)
class _Normal(EnclosedDistribution):
    mean, var, density = continuous.Normal.mean, continuous.Normal.var, continuous.Normal.density

    def __init__(self, mean: Any, sd: Any) -> None:
        self.centre, self.sd = mean, within(sd, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return self.centre + self.sd * score

    def cdf(self, x: Any) -> Any:
        if not (ranges(self.sd)[1] > 0).all():
            raise self._lacks("cdf where its sd is 0")
        return _special("ndtr", (x - self.centre) / self.sd)

    def shortfall(self, x: Any) -> Any:
        return (x - self.centre) * self.cdf(x) + self.sd * continuous.phi((x - self.centre) / self.sd)

    def log_affinity(self, other: _Normal) -> Any:
        return continuous.Normal.log_affinity(self, other)  # type: ignore[arg-type]


@encloses(continuous.MultivariateNormal)
class _MultivariateNormal(EnclosedDistribution):
    def __init__(self, mean: Any, cov: Any) -> None:
        self.centre, self.cov = mean, cov

    def from_score(self, score: Any) -> Any:
        if isinstance(self.cov, sdtframe.Enclosure) or self.cov.size > self.cov.shape[-1] ** 2:
            raise self._lacks("draws where its cov varies")
        size = self.cov.shape[-1]
        return self.centre + score @ continuous.MultivariateNormal(
            np.zeros(size), self.cov.reshape(size, size)
        ).from_score(np.eye(size))

    def mean(self) -> Any:
        return self.centre

    def var(self) -> Any:
        return (self.cov * np.eye(self.cov.shape[-1])).sum(-1)


sdtframe.declare(continuous.MultivariateNormal, location="mean", gaussian=True)


@encloses(continuous.Lognormal)
class _Lognormal(_ByLogs):
    mean, var = continuous.Lognormal.mean, continuous.Lognormal.var

    def __init__(self, mu: Any, sigma: Any) -> None:
        self.log = _Normal(mu, sigma)

    def from_score(self, score: Any) -> Any:
        return np.exp(self.log.from_score(score))

    def log_density(self, x: Any) -> Any:
        logs, sd = np.log(x), self.log.sd
        return -0.5 * ((logs - self.log.centre) / sd) ** 2 - logs - np.log(sd * np.sqrt(2 * np.pi))

    def cdf(self, x: Any) -> Any:
        return self.log.cdf(np.log(np.maximum(x, 0)))


@encloses(continuous.Uniform)
class _Uniform(EnclosedDistribution):
    mean, var = continuous.Uniform.mean, continuous.Uniform.var

    def __init__(self, lo: Any, hi: Any) -> None:
        self.lo, self.width = lo, within(hi - lo, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return self.lo + self.width * _special("ndtr", score)

    def density(self, x: Any) -> Any:
        return ((x >= self.lo) & (x <= self.lo + self.width)) / self.width

    def cdf(self, x: Any) -> Any:
        if not (ranges(self.width)[1] > 0).all():
            raise self._lacks("cdf where its ends are equal")
        return np.clip((x - self.lo) / self.width, 0, 1)

    def shortfall(self, x: Any) -> Any:
        return continuous.Uniform.shortfall(self, x)  # type: ignore[arg-type]


@encloses(continuous.Weibull)
class _Weibull(_ByLogs):
    def __init__(self, shape: Any, scale: Any) -> None:
        self.power, self.scale = within(shape, 0, np.inf), within(scale, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return self.scale * (-_special("log_ndtr", -score)) ** (1 / self.power)

    def log_density(self, x: Any) -> Any:
        ratio = x / self.scale
        return np.log(self.power / self.scale) + _special("xlogy", self.power - 1, ratio) - ratio**self.power

    def cdf(self, x: Any) -> Any:
        return -np.expm1(-((np.maximum(x, 0) / self.scale) ** self.power))

    def _moment(self, order: int) -> Any:
        return self.scale**order * np.exp(_special("gammaln", 1 + order / self.power))

    def mean(self) -> Any:
        return self._moment(1)

    def var(self) -> Any:
        return self._moment(2) - self._moment(1) ** 2


@encloses(tabulated.Gamma)
class _Gamma(_ByLogs):
    def __init__(self, shape: Any, rate: Any) -> None:
        self.power, self.rate = within(shape, 0, np.inf), within(rate, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        standard = monotone(lambda a, z: tabulated.Gamma(a, np.ones(())).from_score(z), self.power, score)
        return standard / self.rate

    def on_cell(self, score: Any) -> tuple[Any, Any] | None:
        if isinstance(a := self.power, sdtframe.Enclosure):
            return None
        standard, constant = tabulated.Gamma(a, np.ones(())), _special("gammaln", a)
        logs, slope = _evenly(score, lambda z: _log_quantile(standard.straightened(z), z, a, constant))
        value = np.exp(logs)
        return value / self.rate, np.exp(a * logs - value - constant) * slope

    def log_density(self, x: Any) -> Any:
        scaled = self.rate * x
        return (
            np.log(self.rate)
            + _special("xlogy", self.power - 1, scaled)
            - scaled
            - _special("gammaln", self.power)
        )

    def cdf(self, x: Any) -> Any:
        return _cdf(
            lambda a, y: _special("gammainc", a, np.maximum(y, 0)),
            lambda a: _Gamma(a, np.ones(())),
            np.maximum(self.rate * x, 0),
            self.power,
        )

    def mean(self) -> Any:
        return self.power / self.rate

    def var(self) -> Any:
        return self.power / self.rate**2


@encloses(continuous.Exponential)
class _Exponential(_Weibull):
    def __init__(self, rate: Any) -> None:
        super().__init__(np.ones(()), 1 / within(rate, 0, np.inf))


sdtframe.declare(tabulated.ChiSquare, enclosure=lambda df: _Gamma(df / 2, np.asarray(0.5)))


@encloses(tabulated.Beta)
class _Beta(_ByLogs):
    ends = (0.0, 1.0)
    mean, var = tabulated.Beta.mean, tabulated.Beta.var

    def __init__(self, a: Any, b: Any) -> None:
        self.a, self.b = within(a, 0, np.inf), within(b, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return within(
            monotone(lambda a, b, z: tabulated.Beta(a, b).from_score(z), self.a, self.b, score), 0, 1
        )

    def log_density(self, x: Any) -> Any:
        return (
            _special("xlogy", self.a - 1, x)
            + _special("xlog1py", self.b - 1, -x)
            - _special("betaln", self.a, self.b)
        )

    def cdf(self, x: Any) -> Any:
        return _cdf(lambda a, b, y: tabulated.Beta(a, b).cdf(y), _Beta, np.clip(x, 0, 1), self.a, self.b)

    def log_affinity(self, other: _Beta) -> Any:
        return tabulated.Beta.log_affinity(self, other)  # type: ignore[arg-type]


@encloses(tabulated.StudentT)
class _StudentT(_ByLogs):
    ends = (-np.inf, np.inf)

    def __init__(self, df: Any) -> None:
        self.df = within(df, 0, np.inf)

    def from_score(self, score: Any) -> Any:
        return monotone(lambda df, z: tabulated.StudentT(df).from_score(z), self.df, score)

    def log_density(self, x: Any) -> Any:
        df = self.df
        return -(df + 1) / 2 * np.log1p(x * x / df) - _special("betaln", 0.5, df / 2) - np.log(df) / 2

    def cdf(self, x: Any) -> Any:
        return _cdf(lambda df, y: _special("stdtr", df, y), _StudentT, x, self.df)

    def mean(self) -> Any:
        return 0.0 * self.df

    def var(self) -> Any:
        return self.df / within(self.df - 2, 0, np.inf)


sdtframe.declare(distances.cdf, enclosure=lambda distribution, x: distribution.cdf(x * np.ones(())))
sdtframe.declare(distances.density, enclosure=lambda distribution, x: distribution.density(x * np.ones(())))


def _probabilities(p: EnclosedDistribution, q: EnclosedDistribution) -> list[tuple[Any, Any]]:
    return [(p.density(x), q.density(x)) for x in map(np.asarray, np.union1d(p.values(), q.values()))]


@encloses(distances.hellinger)
def _hellinger(p: Any, q: Any) -> Any:
    if type(p) is type(q) and hasattr(p, "log_affinity"):
        return np.sqrt(-np.expm1(p.log_affinity(q)))
    squares = (sdtframe.difference(np.sqrt(a), np.sqrt(b)) ** 2 for a, b in _probabilities(p, q))
    return within(np.sqrt(sum(squares) / 2), 0, 1)


@encloses(distances.total_variation)
def _total_variation(p: Any, q: Any) -> Any:
    return within(sum(np.abs(sdtframe.difference(a, b)) for a, b in _probabilities(p, q)) / 2, 0, 1)


for _distance in (distances.hellinger, distances.total_variation):
    sdtframe.declare(_distance, continuous=True)
