import itertools

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.engine import Request
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.independent_arms import independent_arms
from sdtframe_trials.many_arms import dunnett, dunnett_critical_value


def regret_by_brute_force(p, sizes):
    """For the four rules of many_arms.sdt, over every sample of a small trial."""
    sizes = np.array(sizes)
    counts = np.array(list(itertools.product(*(range(n + 1) for n in sizes))))
    means = counts / sizes
    squares, gaps, scale = counts * (1 - means), means - means[:, :1], 1 / sizes + 1 / sizes[0]
    freedom = sizes + sizes[0] - 2
    pairwise = np.sqrt((squares + squares[:, :1]) / freedom * scale)
    overall = np.sqrt(squares.sum(1, keepdims=True) / (sizes - 1).sum() * scale)
    margins = [
        stats.norm.ppf(0.95) * pairwise,
        stats.t.ppf(0.975, freedom) * pairwise,
        dunnett_critical_value(sizes[0], tuple(sizes[1:]), 0.05, 2) * overall,
    ]
    scores = [means, *(np.where(gaps > m, means, np.arange(len(sizes)) * -1.0 - 1) for m in margins)]
    leading = np.array([score == score.max(1, keepdims=True) for score in scores])
    chance = stats.binom.pmf(counts, sizes, p[:, None]).prod(2)
    chosen = chance @ (leading / leading.sum(2, keepdims=True))
    return (p.max(1) - (chosen * p).sum(2)).T


def test_many_arms_exactly(example):
    cube = example("trials/many_arms", sizes=[8, 4, 6])
    assert cube["regret"].values == pytest.approx(
        regret_by_brute_force(cube["p"].values, [8, 4, 6]), abs=1e-12
    )


def test_five_arms(example):
    """The maxima were found by summing over all samples, on a grid of states with three new arms alike."""
    verdict = sdtframe.reduce(example("trials/many_arms"))
    assert verdict["method"].values.tolist() == ["exact"] * 3 + ["simulated"]
    assert verdict["value"].values[:3] == pytest.approx([0.04680, 0.09281, 0.11930], abs=5e-5)
    assert abs(verdict["value"].values[3] - 0.16066) < 4 * verdict["se"].values[3]


@pytest.mark.parametrize(
    "scores",
    [
        "mean(y, default = 0.5)",
        "sum(y) / (1 + count(y)) - [0.1, 0, 0.2] * mean(y[1], default = 0) + bonus / 5",
        "if control or sum(y) > sum(y[0]) then count(y) else -inf",
    ],
)
@np.errstate(all="ignore")
def test_arms_summed_apart_agree_with_the_joint_sum(scores):
    problem = sdtframe.parse(f"""
        const control = [1, 0, 0]
        state p[3] in [0, 1]
        sample 3 + j for j in 0..2 {{ hidden s ~ bernoulli(0.8); y ~ bernoulli(p[j]) when s }}
        sample {{ bonus ~ binomial(3, p[0]) }}
        choose {{ none: welfare 0.4; arm[3]: welfare p - [0, 0.1, 0.2] }}
        predictor r = best(arm = {scores}, none = 0.5)
    """).first
    evaluator = Evaluator(problem, "exact", None)
    score = problem.integrand(problem.rules[0])
    request, factors = Request(problem.reference, [score]), evaluator.planner.factors(score)
    apart, joint = (
        engine.estimate(request, lambda jobs: [job.function(*job.arguments) for job in jobs])[0].value
        for engine in (independent_arms(score, factors), CountsEngine(factors))
    )
    assert apart == pytest.approx(joint, abs=1e-12)


@pytest.mark.parametrize("sides, alternative", [(1, "greater"), (2, "two-sided")])
def test_dunnett_against_scipy(sides, alternative):
    rng = np.random.default_rng(sides)
    arms = [rng.normal(mean, 1, size) for mean, size in [(0, 9), (1, 4), (0.8, 14), (1.3, 6)]]
    arms[2][:3] = np.nan
    columns = [sdtframe.Column(arm, np.isfinite(arm) * 1.0) for arm in arms]
    result = stats.dunnett(
        *(a[np.isfinite(a)] for a in arms[1:]), control=arms[0], alternative=alternative, rng=0
    )
    k = result.statistic.argmax()
    found = [dunnett(*columns, level=result.pvalue[k] + step, sides=sides)[k + 1] for step in (-1e-3, 1e-3)]
    assert found == [False, True]


@pytest.mark.parametrize("control, other", [(2, 1), (5, 400), (60, 30), (10**6, 10**6)])
def test_dunnett_with_one_arm_is_the_t_test(control, other):
    expected = stats.t.isf(0.025, control + other - 2)
    assert dunnett_critical_value(control, (other,), 0.05, 2) == pytest.approx(expected, rel=1e-6)


def test_z_test_needs_138_an_arm():
    """For a maximum regret of .05, in the problem of Manski and Tetenov (2016)."""
    model = sdtframe.parse("""
        state p[2] in [0, 1]
        design n in {137, 138}
        sample n for j in 0..1 { y ~ bernoulli(p[j]) }
        choose { arm[2]: welfare p }
        predictor z = arm[z_test(y[1], y[0])]
    """)
    before, after = sdtframe.reduce(sdtframe.evaluate(model))["value"].values.ravel()
    assert before > 0.05 > after


def test_side_effects(example):
    cube = example("trials/side_effects", n=3, harm=0.5)
    p0, p1, (dead, alive) = cube["p_control"].values, cube["p_treated"].values, cube["side_effect"].values.T
    values = np.array([0, -0.5, 1, 0.5])
    chances = np.array([(1 - p1) * (1 - dead), (1 - p1) * dead, p1 * (1 - alive), p1 * alive])
    treats = sum(
        chances[list(rows)].prod(0)
        * stats.binom.pmf(k, 3, p0)
        * (1 + np.sign(values[list(rows)].sum() - k))
        / 2
        for rows in itertools.product(range(4), repeat=3)
        for k in range(4)
    )
    effect = values @ chances - p0
    regret = cube["regret"].sel(predictor="empirical_success").values.ravel()
    assert regret == pytest.approx(np.maximum(effect, 0) - treats * effect, abs=1e-12)


def test_by_covariate(example, worst):
    """With no link between groups, maximum regret is the average of their own: Stoye (2009) for n = 3 and 2."""
    found = worst(example("trials/by_covariate", sizes=[3, 2], difference=2))
    assert found["by_group"] == pytest.approx(0.7 * 0.070553 + 0.3 * 0.087019, abs=1e-6)
