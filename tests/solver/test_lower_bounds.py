"""The lower bound on continuous numbers, against Bayes values that are integrated separately."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.optimal import bins
from sdtframe.optimal.lower import LowerBound, Prior
from sdtframe.optimal.question import question
from sdtframe.optimal.samples import Decisions
from sdtframe.plugin.offers import Objective
from sdtframe.runtime.shipping import array_settings

# As a model writes it, and its density at x.
DRAWS = [
    ("x ~ normal(a, b)", lambda x, a, b: stats.norm.pdf(x, a, b)),
    ("x ~ normal(a, b^8 / 20)", lambda x, a, b: stats.norm.pdf(x, a, b**8 / 20)),
    ("x ~ gamma(a, b)", lambda x, a, b: stats.gamma.pdf(x, a, scale=1 / b)),
    ("x ~ uniform(a, a + b)", lambda x, a, b: stats.uniform.pdf(x, a, b)),
    (
        "hidden e ~ weibull(3 * b, 1); x = a - 2 * e",
        lambda x, a, b: stats.weibull_min.pdf((a - x) / 2, 3 * b) / 2,
    ),
    (
        "hidden k ~ bernoulli(0.3); x ~ normal(a + k, b)",
        lambda x, a, b: 0.7 * stats.norm.pdf(x, a, b) + 0.3 * stats.norm.pdf(x, a + 1, b),
    ),
]
# The task, and the least posterior cost from the joint density (state × x) and the targets.
TASKS = [
    ("estimate t", lambda joint, t: t**2 @ joint - (t @ joint) ** 2 / (joint.sum(0) + 1e-300)),
    ("estimate t; loss absolute", lambda joint, t: (np.abs(t - t[:, None]) @ joint).min(0)),
    (
        "choose {; no: welfare 0; yes: welfare t; }",
        lambda joint, t: np.minimum(np.maximum(t, 0) @ joint, np.maximum(-t, 0) @ joint),
    ),
]


def model(text, **options):
    return sdtframe.parse(text.replace(";", "\n"), **options)


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_on_any_bins_and_is_tight_on_fine_ones(seed):
    rng = np.random.default_rng(seed)
    (draw, density), (task, least) = DRAWS[seed % 6], TASKS[(seed + seed // 6) % 3]
    (a, b), weights = rng.uniform(0.6, 1.4, (2, 4)).round(2), rng.dirichlet(np.ones(4))
    t = rng.random(4) * [1, -1, 1, -1]
    narrow = a + b**8 / 20 * np.linspace(-12, 12, 10_000)[:, None]
    grid = np.unique([*np.arange(-30_000, 50_000) / 2000, *np.geomspace(1e-15, 0.5, 20_000), *narrow.flat])
    x = (grid[1:] + grid[:-1]) / 2
    truth = least(weights[:, None] * density(x, a[:, None], b[:, None]), t) @ np.diff(grid)
    text = "state s in 0..3;" + "".join(
        f"const {name}s = {own.tolist()}; let {name} = {name}s[s];"
        for name, own in zip("abt", (a, b, t), strict=True)
    )
    with array_settings():
        asked = question(model(f"{text} sample {{ {draw} }}; {task}").first, Objective("max", "regret"))
        prior = Prior.over(np.arange(4.0)[:, None], weights)
        (edges,) = bins.first_edges(asked.samples, prior.points)

        def bound(edges, allowed):
            return LowerBound(asked.act(), Decisions(asked.samples, [edges]), 10**6, allowed, 0, truth)

        for every in (1, 3, 7):
            assert bound(edges[::every], 100).proved(prior, -np.inf) <= truth
        lower, proved = bound(edges, 1e-4 * truth).of(prior, (1 - 1e-4) * truth)
    assert proved and (1 - 1e-4) * truth - 1e-14 <= lower <= (1 + 1e-6) * truth


def test_a_density_that_is_not_enclosed_gives_only_an_estimate():
    class Logistic(sdtframe.Distribution):
        name, noise = "own_logistic", "uniform"

        def __init__(self, centre):
            self.centre = centre

        def cdf(self, x):
            return stats.logistic.cdf(x - self.centre)

        def quantile(self, level):
            return self.centre + stats.logistic.ppf(level)

    text = "state t in {-1, 1}; sample { x ~ own_logistic(t) }; choose {; no: welfare 0; yes: welfare t; }"
    with pytest.warns(UserWarning) as notes:
        (optimum,) = sdtframe.solve(model(text, plugins=[Logistic]), workers=1).optima
    assert any("lower bound is an estimate" in str(note.message) for note in notes)
    assert optimum.closed and optimum.lower == pytest.approx(stats.logistic.cdf(-1), rel=1e-4)
    assert optimum.evidence != "proved" and optimum.value_lower == 0


def test_a_wide_location_with_an_unknown_bias_gets_a_straight_line(tmp_path):
    text = "state t in [-1000, 1000]; state b in [0, 2]; sample 4 { x ~ normal(t + b, 2) }; estimate 3 * t"
    solution = sdtframe.solve(model(text), tolerance=2e-3, workers=1)
    (optimum,) = solution.optima
    assert optimum.closed and optimum.evidence == "proved" and optimum.upper == pytest.approx(18, rel=1e-6)
    solution.rule.save(tmp_path / "rule.json")
    rule = sdtframe.load_rule(tmp_path / "rule.json")
    assert rule.tables[0].look_up(np.array([7.0, -5000]), 4) == pytest.approx([18, -15003])
