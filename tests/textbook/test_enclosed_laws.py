"""The enclosures of the laws of statistics hold at random points of random boxes."""

import numpy as np
import pytest
from scipy import stats

from sdtframe.experiment.statistics.lattice import Total
from sdtframe.experiment.statistics.order import OrderedScore
from sdtframe.numerics.enclosure import Variables
from sdtframe.numerics.enclosure.taylor import exponents
from sdtframe.plugin.operation import rules_of
from sdtframe_distributions.statistics import GammaRatio, NoncentralT, Skellam, SumOfSquares


def fixed(*values):
    return map(np.asarray, map(float, values))


def shares(x, y):
    return np.stack([x / 8, y / 8, 1 - (x + y) / 8], -1)


def order_density(law, x, y):
    if law(OrderedScore) is not OrderedScore:
        return law(OrderedScore)(*fixed(4, 9, -np.inf)).density(x - y)
    return stats.beta.pdf(stats.norm.cdf(x - y), 4, 6) * stats.norm.pdf(x - y)


CASES = {
    "t": lambda law, x, y: law(NoncentralT)(np.asarray(7.0), 4 * (x - y), np.asarray(0.5)).cdf(
        np.asarray(0.9)
    ),
    "skellam": lambda law, x, y: law(Skellam)(40 * x, 40 * y).cdf(np.asarray(-3.0)),
    "small skellam": lambda law, x, y: law(Skellam)(x, y / 3).cdf(np.asarray(0.0)),
    "ratio": lambda law, x, y: law(GammaRatio)(*fixed(3, 5), x / y).cdf(np.asarray(0.7)),
    "squares": lambda law, x, y: law(SumOfSquares)(np.asarray(6.0), x).density(5 * y),
    "order": order_density,
    "total": lambda law, x, y: law(Total)(shares(x, y), np.asarray(13.0)).density(np.asarray(15.0)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("order", [2, 5])
def test_enclosure_holds(name, order):
    rng = np.random.default_rng(order)
    centre = rng.uniform(0.5, 2, (2, 40))
    radius = centre * 10 ** rng.uniform(-4, 0, (2, 40))
    places = np.clip(rng.uniform(-1.3, 1.3, (2, 8, 40)), -1, 1)
    variables = Variables(2, order)
    boxes = [variables.variable(k, centre[k] - radius[k], centre[k] + radius[k]) for k in range(2)]
    with np.errstate(all="ignore"):
        found = CASES[name](lambda kind: rules_of(kind).enclosure, *boxes)
        true = CASES[name](lambda kind: kind, *(centre[:, None] + places * radius[:, None]))
    powers = exponents(found.model.monomials, 2)
    fitted = ((places ** powers[..., None, None]).prod(1) * found.model.terms[:, None]).sum(0)
    assert ((true >= found.low - 1e-13) & (true <= found.high + 1e-13)).all()
    assert (np.abs(true - fitted) <= found.model.slack + 1e-13).all()
    assert np.median(found.model.slack) < 0.1 * true.max()
