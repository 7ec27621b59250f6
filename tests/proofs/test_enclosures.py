"""Every rule of the enclosure arithmetic holds at random points of random boxes, of any size and place."""

import numpy as np
import pytest
from scipy import special

from sdtframe.numerics.enclosure import NoEnclosure, Variables, above, from_derivative, monotone, snapped
from sdtframe.numerics.enclosure.number import RULES
from sdtframe.numerics.enclosure.taylor import exponents

UNARY = "negative positive square exp log sqrt reciprocal log2 log10 log1p expm1 tanh sin cos tan arcsin arccos arctan"
UNARY += " absolute floor ceil sign logical_not expit logit ndtr log_ndtr ndtri gammaln"
BINARY = (
    "add subtract multiply divide power maximum minimum greater less greater_equal less_equal equal not_equal"
)
BINARY += " logical_and logical_or xlogy xlog1py betaln"


def ufunc(name):
    return getattr(np, name, None) or getattr(special, name)


def both(x, y):
    return np.stack([x, y * y, x - y], -1)


CASES = {
    **{name: lambda x, y, name=name: ufunc(name)(x + 0.1 * x * y) for name in UNARY.split()},
    **{name: lambda x, y, name=name: ufunc(name)(x, y - 0.3 * x) for name in BINARY.split()},
    **{f"power {k}": lambda x, y, k=k: (x - y) ** k for k in (0, 1, 2, 3, 8, -1, -2, -3, 0.5, 2.5, -0.5)},
    "entr": lambda x, y: special.entr(np.abs(x + 0.1 * x * y)),
    "where": lambda x, y: np.where(x > y, np.exp(x), 1 / y),
    "clip": lambda x, y: np.clip(x * y, -0.3, 0.5),
    "invert": lambda x, y: 1.0 * ~(x > y),
    "bitwise_and": lambda x, y: 1.0 * ((x > y) & (x < 1)),
    "bitwise_or": lambda x, y: 1.0 * ((x > y) | (x < 1)),
    "sum": lambda x, y: np.sum(both(x, y), -1) + both(x, y).mean(-1),
    "fold": lambda x, y: both(x, y).max(-1) - both(x, y).min(-1) * both(x, y).prod(-1),
    "sort": lambda x, y: np.sort(both(x, y), -1) @ np.array([1.0, -2, 0.5]),
    "cumsum": lambda x, y: np.cumsum(both(x, y), -1)[..., 1],
    "matmul": lambda x, y: both(x, y) @ np.array([1.0, -2, 0.5]),
    "take": lambda x, y: np.take(np.concatenate([both(x, y), both(y, x)], -1), 4, -1),
    "moveaxis": lambda x, y: np.moveaxis(both(x, y), -1, 0)[2],
    "derivative": lambda x, y: from_derivative(np.arcsinh, lambda t: (1 + t * t) ** -0.5, x * y),
    "monotone": lambda x, y: monotone(
        lambda a, b: special.gammainc(np.exp(a), np.exp(b)), np.tanh(x), np.tanh(y)
    ),
    "nested": lambda x, y: np.exp(-((x / (1 + y * y)) ** 2)) * np.maximum(np.abs(x) - np.sqrt(np.abs(y)), 0),
}
REARRANGEMENTS = {
    "shape",
    "ndim",
    "size",
    "reshape",
    "broadcast_to",
    "broadcast_arrays",
    "concatenate",
    "stack",
}


def boxes(rng, count):
    centre = rng.normal(size=(2, count)) * 10.0 ** rng.choice([-6, -1, 0, 0, 0, 1, 3], (2, count))
    radius = np.abs(centre) * 10.0 ** rng.uniform(-6, 0.5, (2, count)) * (rng.random((2, count)) > 0.05)
    low, high = centre - radius, centre + radius
    return np.where((rng.random((2, count)) < 0.1) & (high > 0), 0, low), high


def test_every_rule_has_a_case():
    assert set(RULES) <= set(CASES) | REARRANGEMENTS


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("order", [2, 6])
def test_rule_holds(name, order):
    rng = np.random.default_rng([order, *name.encode()])
    low, high = boxes(rng, 400)
    shares = np.clip(rng.uniform(-1.3, 1.3, (2, 30, 400)), -1, 1)
    points = np.clip(
        (low + high)[:, None] / 2 + shares * (high - low)[:, None] / 2, low[:, None], high[:, None]
    )
    variables = Variables(2, order)
    with np.errstate(all="ignore"):
        found = CASES[name](*(variables.variable(k, low[k], high[k]) for k in range(2)))
        true = np.asarray(CASES[name](*points), float)
        powers = exponents(found.model.monomials, 2)
        fitted = ((shares ** powers[..., None, None]).prod(1) * found.model.terms[:, None]).sum(0)
        rounding = 1e-11 * np.abs(true) + 1e-300
        outside = (true < found.low - rounding) | (true > found.high + rounding)
        astray = np.abs(true - fitted) > found.model.slack + rounding
    assert np.isfinite(true).mean() > 0.1 and np.isfinite(found.model.terms).all()
    assert not (np.isfinite(true) & (outside | astray)).any()


def test_the_error_falls_with_the_power_of_the_order():
    x = Variables(1, 4).variable(0, 1 - np.array([0.1, 0.01]), 1 + np.array([0.1, 0.01]))
    wide, narrow = (np.exp(x) / (1 + x * x) * special.ndtr(x)).model.slack
    assert narrow < 1e-8 and wide / narrow > 5e4


def test_ties_follow_the_rule_on_rounding():
    x = Variables(1, 2).variable(
        0, 0.3 + np.array([1e-14, 1e-14, 1e-12]), 0.3 + np.array([1e-13, 1e-12, 1e-11])
    )
    for found in above(x, 0.3, 1e-12), above(snapped(x - 0.3, [x, 0.3], 1e-12), 0.0):
        assert (found.low.tolist(), found.high.tolist()) == ([0, 0, 1], [0, 1, 1])


@pytest.mark.parametrize("read", [bool, float, np.asarray, np.isnan, np.argsort])
def test_an_enclosure_is_never_read_as_a_number(read):
    with pytest.raises(NoEnclosure):
        read(Variables(1, 2).variable(0, np.zeros(1), np.ones(1)))
