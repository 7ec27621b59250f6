"""The distributions' special functions and the tests of a trial, against SciPy."""

import numpy as np
import pytest
from scipy import special, stats

import sdtframe
from sdtframe_distributions import (
    Beta,
    Binomial,
    ChiSquare,
    Hypergeometric,
    NegativeBinomial,
    Poisson,
    Weibull,
)
from sdtframe_trials import dunnett, fisher_test, t_test, z_test

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LAWS = [
    (Binomial, (12, 0.3), stats.binom(12, 0.3)),
    (Binomial, (6_000_000, 0.4), stats.binom(6_000_000, 0.4)),
    (Poisson, (0.01,), stats.poisson(0.01)),
    (Poisson, (2500.5,), stats.poisson(2500.5)),
    (NegativeBinomial, (0.4, 0.2), stats.nbinom(0.4, 0.2)),
    (NegativeBinomial, (300, 0.9), stats.nbinom(300, 0.9)),
    (Hypergeometric, (50, 40, 30), stats.hypergeom(50, 40, 30)),
    (Hypergeometric, (100_000, 700, 5000), stats.hypergeom(100_000, 700, 5000)),
    (sdtframe.Pick, ([0.2, 0, 0.5, 0.3],), stats.rv_discrete(values=([0, 1, 2, 3], [0.2, 0, 0.5, 0.3]))),
    (Weibull, (0.7, 3), stats.weibull_min(0.7, scale=3)),
    (ChiSquare, (5,), stats.chi2(5)),
]


def make(kind, *parameters):
    return kind(*(np.asarray(parameter, float) for parameter in parameters))


@pytest.mark.parametrize(("kind", "parameters", "reference"), LAWS)
def test_against_scipy(kind, parameters, reference):
    law, levels = make(kind, *parameters), np.array([1e-9, 0.013, 0.31, 0.77, 1 - 1e-6])
    at = reference.ppf(levels)
    assert law.quantile(levels) == pytest.approx(at, rel=1e-8)
    x = np.concatenate([at, at + 0.5, [-1]])
    density = reference.pmf if kind.offers("support") else reference.pdf
    for own, theirs in ((law.density, density), (law.cdf, reference.cdf), (law.survival, reference.sf)):
        assert own(x[:5]) == pytest.approx(theirs(x[:5]), rel=1e-8, abs=1e-15)
    if kind.offers("support"):
        assert not law.density(x[5:]).any()
        assert law.cdf(x[5:]) == pytest.approx([*reference.cdf(at), 0], rel=1e-8)
    assert [law.mean(), law.var()] == pytest.approx([reference.mean(), reference.var()], rel=1e-10)
    drawn = law.sample(np.random.default_rng(0), (4000,))
    assert abs(drawn.mean() - reference.mean()) < 4 * reference.std() / 4000**0.5


@pytest.mark.parametrize(
    ("kind", "parameters"), [(Poisson, (5,)), (Poisson, (1e4,)), (NegativeBinomial, (2, 0.3))]
)
def test_an_endless_support_leaves_next_to_nothing_out(kind, parameters):
    law = make(kind, *parameters)
    values, probabilities = law.support()
    assert probabilities.sum() == pytest.approx(1, abs=1e-13)
    assert law.survival(values[-1]) <= 1e-300 < law.survival(0.9 * values[-1])


@pytest.mark.parametrize("b", [1e5, 1e7, 1e9, 1e12])
def test_beta_quantiles_where_scipy_misses(b):
    scores = np.linspace(-20, 20, 41)
    x = make(Beta, 1000, b).from_score(scores)
    tails = np.where(scores < 0, special.betainc(1000, b, x), special.betaincc(1000, b, x))
    assert tails == pytest.approx(special.ndtr(-np.abs(scores)), rel=2e-7, abs=0)


def arm(successes, rows):
    counts = np.stack(np.broadcast_arrays(rows - successes, successes), -1).astype(float)
    return sdtframe.Column(np.array([0.0, 1.0]), counts)


@pytest.mark.parametrize(("sides", "level"), [(1, 0.05), (2, 0.1), (1, 0.6)])
@pytest.mark.parametrize(("m", "n"), [(3, 3), (11, 6)])
def test_fisher_against_scipy(m, n, sides, level):
    found = fisher_test(arm(np.arange(m + 1)[:, None], m), arm(np.arange(n + 1), n), level, sides)
    for a, b in np.ndindex(found.shape):
        p = stats.fisher_exact([[a, m - a], [b, n - b]], "greater" if sides == 1 else "two-sided").pvalue
        assert found[a, b] == (p <= level + 1e-12 and (sides == 1 or a * n > b * m))


def test_fisher_on_large_arms_of_varying_size():
    rng = np.random.default_rng(1)
    m, n = rng.integers(2000, 2003, (2, 40))
    a, b = rng.binomial(m, 0.325), rng.binomial(n, 0.3)
    expected = stats.hypergeom.sf(a - 1, m + n, a + b, m) <= 0.05
    assert 5 < expected.sum() < 35
    assert (fisher_test(arm(a, m), arm(b, n)) == expected).all()


@pytest.mark.parametrize("test", [t_test, z_test, lambda a, b: dunnett(b, a)[..., 1]])
def test_a_test_without_freedom_cannot_reject(test):
    assert not test(sdtframe.Column(np.array([[9.0]])), sdtframe.Column(np.array([[0.0]]))).any()
    assert test(sdtframe.Column(np.array([[9.0, 9.0]])), sdtframe.Column(np.array([[0.0]]))).all()


@pytest.mark.parametrize(
    ("task", "right"),
    [
        (
            "estimate l\nloss = exp(2 * (answer - outcome)) - 2 * (answer - outcome) - 1\npredictor a = x",
            np.expm1(5 * (np.e**2 - 3)),
        ),
        ("estimate exp(3 * l)\nloss squared(weight = exp(-6 * l))\npredictor a = 4^x", np.expm1(45)),
    ],
)
def test_a_loss_that_grows_in_the_far_tail(task, right, verdict_of):
    verdict = verdict_of(f"state l in [0, 5]\nsample {{ x ~ poisson(l) }}\n{task}")
    assert verdict.value.item() == pytest.approx(right, rel=1e-9)


def test_a_failure_counts_however_improbable(verdict_of):
    with pytest.raises(sdtframe.PredictorFailure):
        verdict_of("state l in [900, 1000]\nsample { x ~ poisson(l) }\nestimate 1 / l\npredictor a = 1 / x")


@pytest.mark.parametrize("growth", [0, 1.7])
def test_rows_keep_the_values_that_their_loss_needs(growth, verdict_of):
    """The largest of three has no declared law, and the full list of their samples is too long."""
    loss = f"loss = (answer - outcome)^2 * exp({growth} * answer)"
    verdict = verdict_of(
        f"state l in [0.1, 3]\nsample 3 {{ x ~ poisson(l) }}\nestimate 0\n{loss}\npredictor a = max(x)"
    )
    k = np.arange(200)
    above = stats.poisson.sf(k - 1, 3)
    right = -np.diff(above * (3 - 3 * above + above**2), append=0) @ (k**2 * np.exp(growth * k))
    assert (verdict.method.item(), verdict.value.item()) == ("exact", pytest.approx(right, rel=1e-9))


def test_a_population_keeps_its_far_tail():
    text = "state l in {20}\npopulation { k ~ poisson(l); y = 2^k }\npredict y\npredictor a = 0"
    cube = sdtframe.evaluate(sdtframe.parse(text), workers=1)
    assert cube["risk"].item() == pytest.approx(np.exp(60), rel=1e-9)


@pytest.mark.parametrize(("kind", "parameters"), [(Beta, ([[0.7], [30]], 2)), (ChiSquare, ([[1], [400]],))])
def test_many_quantiles_at_once_are_those_of_few(kind, parameters):
    law, scores = make(kind, *parameters), np.random.default_rng(0).uniform(-8.9, 8.9, 4000)
    assert law.from_score(scores)[:, :200] == pytest.approx(law.from_score(scores[:200]), rel=1e-10, abs=0)
