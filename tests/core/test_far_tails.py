"""What the samples beyond 37 standard deviations do to a risk, and small regions of states to an integral."""

import math

import numpy as np
import pytest
from scipy import special, stats

from sdtframe.experiment.statistics.order import OrderedScore
from sdtframe.numerics.tails.growth import FARTHEST, Growth
from sdtframe.plugin.operation import rules_of
from sdtframe_distributions.statistics import GammaRatio
from sdtframe_distributions.tabulated import Beta, Gamma, StudentT

LINEX = "loss = exp(answer - outcome) - (answer - outcome) - 1\n"


@pytest.mark.parametrize(
    "rest",
    [
        "sample { x ~ lognormal(m, 0.02) }\npredictor a = x",
        "sample 3 { x ~ lognormal(m, 0.02) }\npredictor a = mean(x)",
        "sample { x ~ poisson(0.01) }\npredictor a = x^2 / 1000",
        "sample { x ~ student_t(3000) }\npredictor a = x / 10",
        "sample { x ~ normal(m, 1) }\npredictor a = if x < -50 then x^2 else 0",
    ],
)
def test_a_loss_that_outgrows_the_density(cube_of, rest):
    assert (cube_of(f"state m in {{0, 1}}\nestimate m\n{LINEX}{rest}", draws=50)["risk"] == np.inf).all()


@pytest.mark.parametrize(
    ("rest", "right"),
    [
        (f"sample {{ x ~ normal(m, 1) }}\npredictor a = x / 2\n{LINEX}", math.exp(1 / 8) - 1),
        (f"sample {{ x ~ exponential(4) }}\npredictor a = x\n{LINEX}", 4 / 3 - 1 / 4 - 1),
        (f"sample {{ x ~ poisson(1) }}\npredictor a = x\n{LINEX}", math.exp(math.e - 1) - 2),
        ("sample { x ~ lognormal(m, 0.5) }\npredictor a = x^2", math.exp(2)),
        ("sample 3 { x ~ exponential(2) }\npredictor a = 1 / mean(x)", 18),
    ],
)
def test_a_loss_that_does_not_is_proved(verdict_of, rest, right):
    verdict = verdict_of(f"state m in {{0}}\nestimate m\n{rest}")
    assert (verdict["value"].item(), verdict["evidence"].item()) == (pytest.approx(right, rel=1e-7), "proved")


@pytest.mark.parametrize("answer", ["x + exp(100 * (x - 45))", "x + 1 / (1 + cos(x / 20))"])
def test_what_is_huge_only_far_out_has_no_upper_bound(verdict_of, answer):
    verdict = verdict_of(
        f"state m in {{0}}\nsample {{ x ~ normal(m, 1) }}\nestimate m\npredictor a = {answer}"
    )
    assert verdict["value_upper"].item() == np.inf


def test_growths_hold_at_every_score():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((2, 400)) * 10 ** rng.uniform(-2, 2.5, (2, 400))
    s = np.maximum(np.abs(scores).max(0) / FARTHEST, 1)
    single = [np.negative, np.abs, np.exp, np.log, np.sqrt, np.floor, special.expit, special.ndtr]
    single += [lambda x: x**3, lambda x: x**-2, lambda x: 1 - x, lambda x: x / 50 - 2, lambda x: x * x]
    double = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum]

    def at(rate):
        return np.exp(rate.level + rate.power * np.log(s) + rate.gauss * (s * s - 1)) * (1 + 1e-9)

    with np.errstate(all="ignore"):
        for _ in range(60):
            known = [(Growth.score(), own) for own in scores]
            for _ in range(6):
                count = rng.integers(1, 3)
                function = rng.choice([single, double][count - 1])
                bounds, values = zip(*(known[k] for k in rng.integers(len(known), size=count)), strict=True)
                bound, value = function(*bounds), function(*values)
                value = np.where((np.abs(value) > 1e-9) & (np.abs(value) < 1e300), value, np.nan)
                known.append((bound, value))
                assert not (value - 1e-9 * np.abs(value) > bound.high + at(bound.rise)).any()
                assert not (value + 1e-9 * np.abs(value) < bound.low - at(bound.fall)).any()
                assert not (1 / np.abs(value) > at(bound.inverse) * (1 + 1e-6)).any()


@pytest.mark.parametrize("a", [0.3, 1, 7, 400])
def test_declared_tails_hold(a):
    y = np.array([0.7, 3, 20, 100])
    for kind, law, parameters in (
        (Gamma, stats.gamma(a, scale=0.5), (a, 2)),
        (Beta, stats.beta(a, 2.5), (a, 2.5)),
        (StudentT, stats.t(a), (a,)),
        (GammaRatio, stats.betaprime(a, 2.5, scale=3), (a, 2.5, 3)),
    ):
        least, most = rules_of(kind).tails(y, *parameters)
        assert (np.maximum(law.cdf(least), law.sf(most)) <= np.exp(-y)).all()


@pytest.mark.parametrize(("rank", "count"), [(1, 1), (1, 9), (5, 9), (9, 9), (40, 300)])
@pytest.mark.parametrize("above", [-np.inf, -1, 2.5])
def test_tails_of_order_statistics_hold(rank, count, above):
    y, rest = np.array([0.7, 3, 20, 100]), stats.truncnorm(above, np.inf)
    least, most = rules_of(OrderedScore).tails(y, rank, count, above)
    assert (stats.binom.sf(rank - 1, count, rest.cdf(least)) <= np.exp(-y)).all()
    assert (stats.binom.sf(count - rank, count, rest.sf(most)) <= np.exp(-y)).all()


SQUARE = "state a in [0, 1]\nstate b in [0, 1]\ncriterion bayes\n"
GUESS = "estimate 1\npredictor d = 0\nloss squared(weight = {})"


@pytest.mark.parametrize(
    ("rest", "right"),
    [
        (GUESS.format("if (a - 0.31)^2 + (b - 0.62)^2 < 1e-6 then 1e6 + 1 else 1"), 1 + math.pi),
        (GUESS.format("if a + b < 0.001 then 1e6 + 1 else 1"), 1.5),
        (
            "sample { y ~ bernoulli(exp(-((a - 0.3137) / 1e-4)^2)) }\nestimate 0\npredictor d = 1 + 99 * y",
            1 + 9999e-4 * math.sqrt(math.pi),
        ),
    ],
)
def test_a_small_region_is_integrated(verdict_of, rest, right):
    verdict = verdict_of(SQUARE + rest)
    assert (verdict["value"].item(), verdict["trusted"].item()) == (pytest.approx(right, rel=1e-6), True)


def test_a_region_that_is_not_found_is_not_passed_over(verdict_of):
    verdict = verdict_of(SQUARE + GUESS.format("1 + 1e9 * exp(-((a - b - 0.1234) / 1e-8)^2)"))
    assert not verdict["trusted"].item()


@pytest.mark.parametrize(("height", "trusted"), [(1e6, False), (2, True)])
def test_sampled_states_are_trusted_unless_what_they_miss_matters(verdict_of, height, trusted):
    weight = f"v[2] + (if (v[0] - 0.31)^2 + (v[1] - 0.62)^2 < 1e-6 then {height} else 1)"
    verdict = verdict_of(f"state v[5] in [0, 1]\ncriterion bayes\n{GUESS.format(weight)}")
    assert verdict["trusted"].item() == trusted


def test_a_region_that_a_constraint_rules_out_is_not_missed(verdict_of):
    verdict = verdict_of(
        f"{SQUARE}require a + b < 0.6\n" + GUESS.format("if abs(a - 0.65) < 0.001 then 9 else 1")
    )
    assert (verdict["value"].item(), verdict["trusted"].item()) == (pytest.approx(1), True)
