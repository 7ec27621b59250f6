"""Each example against a closed form, or a direct sum on a fine grid of states."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import sdtframe

P = np.linspace(0, 1, 4001)


@pytest.fixture
def paper(example):
    return lambda name, **overrides: example(f"dominitz_manski/{name}", **overrides)


def at(cube, name, predictor):
    return cube[name].sel(predictor=predictor).values.ravel()


def test_no_sample(paper, worst):
    cube = paper("no_sample")
    assert worst(cube) == pytest.approx({"keep": 0.4, "switch": 0.3, "diversify": 0.4 * 0.3 / 0.7}, rel=1e-6)
    assert list(worst(cube, "minimax").values())[:2] == pytest.approx([-0.5, -0.2])
    assert list(worst(cube, "bayes").values())[:2] == pytest.approx([-0.5, -0.55])


def test_classification_as_test(paper, worst):
    cube = paper("classification_as_test", n=25)
    p, critical = cube["p"].values, stats.binom.isf(0.05, 25, 0.5)
    rejects, label = stats.binom.sf(critical, 25, p), "test(size=0.05)"
    assert at(cube, "type_1", label) == pytest.approx(rejects * (p < 0.5))
    assert at(cube, "type_2", label) == pytest.approx((1 - rejects) * (p > 0.5))
    assert at(cube, "regret", label) == pytest.approx(
        at(cube, "error", label) * np.abs(p - 0.5)
    )  # equation 8
    assert worst(cube)[label] == pytest.approx(((P - 0.5) * stats.binom.cdf(critical, 25, P)).max(), rel=1e-5)


@pytest.mark.parametrize("name", ["binary_prediction", "binary_classification"])
def test_equations_12_and_14(name, paper):
    cube = paper(name, n=5)
    p = cube["p"].values
    says_one = stats.binom.sf(2, 5, p)
    lowest = p * (1 - p) if name == "binary_prediction" else np.minimum(p, 1 - p)
    assert at(cube, "regret", "majority") == pytest.approx(says_one * (1 - p) + p * (1 - says_one) - lowest)


def test_as_if(paper, worst):
    k = np.arange(11)
    hodges_lehmann = (k / 10**0.5 + 0.5) / (10**0.5 + 1)
    treats = np.array([(k > 2) + (k == 2) / 2, hodges_lehmann > 0.2, k > 5]) @ stats.binom.pmf(
        k[:, None], 10, P
    )
    expected = np.maximum(treats * (0.2 - P), (1 - treats) * (P - 0.2)).max(1)
    assert list(worst(paper("as_if", n=10)).values()) == pytest.approx(expected, rel=1e-5)


def test_known_response_rate(paper):
    verdict = sdtframe.reduce(paper("known_response_rate", lo=-3, hi=7))["value"]
    rate, k = verdict["response"], verdict["k"]
    assert (abs(verdict.sel(predictor="midpoint") - 25 * (rate**2 / k + (1 - rate) ** 2)) < 1e-8).all()
    assert (verdict.sel(predictor="midpoint") <= verdict.sel(predictor="average") + 1e-9).all()


def test_estimated_response_rate(paper, worst):
    cube = paper("estimated_response_rate", n=25, lo=10, hi=30)
    assert worst(cube)["midpoint"] == pytest.approx(400 * (0.5 / 25 + 0.25) / 4)
    rate = cube["response"].values[:, None]
    ends = rate * cube["mean_seen"].values[:, None] + (1 - rate) * [10, 30]
    assert at(cube, "ends", "midpoint") == pytest.approx(ends.ravel())


def largest_mse(n, missing, mean, variance, other_means):
    """Of Stata's estimators and the monotone midpoint. Each is c + w × the observed mean, given the count."""
    k = np.arange(n + 1)
    weights = np.array([k > 0, k / n, np.sqrt(k) / (1 + np.sqrt(k)), (k > 0) * (1 + k / n) / 2])
    constants = np.vstack([(1 - weights[:3]) / 2, (k == 0) / 2])
    chance = stats.binom.pmf(k[:, None], n, 1 - missing)[..., None]
    ww, wc, cc, w, c, spread = (
        np.tensordot(x, chance, 1)
        for x in (
            weights**2,
            weights * constants,
            constants**2,
            weights,
            constants,
            weights**2 / np.maximum(k, 1),
        )
    )
    truths = [(1 - missing[:, None]) * mean + missing[:, None] * other for other in other_means]
    own = ww * mean**2 + 2 * wc * mean + cc + spread * variance
    return np.max([own - 2 * truth * (w * mean + c) + truth**2 for truth in truths], (0, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"miss_r": 0},
        {"miss_r": 0.5, "h_distance": 0},
        {"miss_l": 0.1, "miss_r": 0.4, "h_distance": 0.3, "mon_select": 1, "rdgp_l": 0.4},
        {"miss_r": 0.8, "mon_select": 2, "mdgp_l": 0.2, "rdgp_l": 0.2, "rdgp_r": 0.7},
        {"miss_r": 0.3, "mdgp_l": 0.5, "mdgp_r": 0.6},
    ],
    ids=str,
)
def test_wald_mse_binary(options, paper, worst):
    mean = np.linspace(options.get("rdgp_l", 0), options.get("rdgp_r", 1), 3001)
    # 1 − H² is the cosine of the difference between the angles arcsin √p.
    angle, reach = np.arcsin(np.sqrt(mean)), np.arccos(1 - options.get("h_distance", 1) ** 2)
    ends = np.sin(np.clip([angle - reach, angle + reach], 0, np.pi / 2)) ** 2
    if "mon_select" in options:
        ends[options["mon_select"] - 1] = mean
    ends = np.clip(ends, options.get("mdgp_l", 0), options.get("mdgp_r", 1))
    missing = np.linspace(options.get("miss_l", 0), options["miss_r"], 21)
    expected = largest_mse(10, missing, mean, mean * (1 - mean), ends)[:3]
    found = worst(paper("wald_mse_binary", samp_size=10, **options))
    assert list(found.values()) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "options, low, high, others",
    [
        ({"r_shape": 1, "m_shape": 1}, 1, 4, [0.2, 0.8]),
        ({"r_shape": 3, "m_shape": 2, "mdgp_l": 0.3, "mdgp_r": 0.5}, 0.01, 1, [0.3, 0.5]),
    ],
    ids=["unimodal", "U-shaped"],
)
def test_wald_mse_beta(options, low, high, others, paper, worst):
    a, b = np.array(list(itertools.product(np.geomspace(low, high, 150), repeat=2))).T
    expected = largest_mse(20, np.linspace(0, 0.5, 6), a / (a + b), stats.beta.var(a, b), others)
    cube = paper("wald_mse_beta", samp_size=20, miss_r=0.5, largest=4, **options)
    assert (cube["method"] == "exact").all()
    assert list(worst(cube).values()) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("distance", [0.15, 0.3, 0.45])
def test_wald_mse_beta_within_a_hellinger_distance(distance, paper, worst):
    """The mean's worst state lies where a curved constraint meets a bound, or close by."""

    def slack(x):
        middle = special.betaln((x[0] + x[2]) / 2, (x[1] + x[3]) / 2)
        return middle - (special.betaln(*x[:2]) + special.betaln(*x[2:])) / 2 - np.log(1 - distance**2)

    def negated(x):
        (a, b), other = x[:2], x[2] / (x[2] + x[3])
        mean = a / (a + b)
        variance = mean * (1 - mean) / (a + b + 1)
        return (
            -(0.5 * (variance + (mean - 0.5) ** 2) - 0.25 * (mean - 0.5) ** 2) / 650 - (other - 0.5) ** 2 / 4
        )

    def mean_rule(x):
        mean = x[0] / (x[0] + x[1])
        k = np.arange(1, 651)
        inverse = (
            np.exp(special.gammaln(651) - special.gammaln(k + 1) - special.gammaln(651 - k))
            / 2.0**650
            @ (1 / k)
        )
        return -mean * (1 - mean) / (x[0] + x[1] + 1) * inverse - (mean - x[2] / (x[2] + x[3])) ** 2 / 4

    constraints = [{"type": "ineq", "fun": f} for f in (slack, lambda x: x[0] * x[3] - x[1] * x[2])]
    found = worst(paper("wald_mse_beta", samp_size=650, miss_r=0.5, mon_select=2, h_distance=distance))
    for label, function in (("mean", mean_rule), ("midmean", negated)):
        fits = [
            optimize.minimize(
                function, x, bounds=[(0.01, 2 + 5**0.5)] * 4, constraints=constraints, tol=1e-13
            )
            for x in ([0.02, 0.01, 0.01, 0.02], [0.02, 4, 0.01, 4], [1, 1, 1, 1])
        ]
        assert found[label] == pytest.approx(max(-fit.fun for fit in fits if slack(fit.x) > -1e-9), rel=1e-6)


def test_counterfactual_outcomes(paper, worst):
    found = worst(paper("counterfactual_outcomes", n=25))
    assert found["midpoints"] == pytest.approx((1 / 25 + 0.3**2 + 0.7**2) / 8)


def test_fractional_allocation(paper, worst):
    cube = paper("fractional_allocation", n=6)
    assert worst(cube)["fractional"] == pytest.approx(0.25)  # Manski (2007)
    b, a_seen, b_seen = (cube[name].values for name in ("takes_b", "a_seen", "b_seen"))
    effect = b * (b_seen - cube["a_unseen"].values) + (1 - b) * (cube["b_unseen"].values - a_seen)
    # A row favours B if it is a success under B or a failure under A.
    favours = b * b_seen + (1 - b) * (1 - a_seen)
    share = stats.binom.sf(3, 6, favours.clip(0, 1)) + stats.binom.pmf(3, 6, favours.clip(0, 1)) / 2
    for label, given in (("higher_midpoint", share), ("fractional", favours)):
        assert at(cube, "regret", label) == pytest.approx(np.maximum(effect, 0) - given * effect, abs=1e-12)


def test_more_or_better_data(paper):
    """By the formula in docs/examples.md, with 60 cheap and 10 costly responses."""
    easy, reluctant = np.meshgrid(P[::20], P[::20])
    reached = (0.7 * easy + 0.15 * reluctant) / 0.85

    def largest(u, v):
        bias = np.abs(u * (easy - 0.5) + (v - 0.85) * (reached - 0.5)) + 0.15 / 2
        return (u**2 * easy * (1 - easy) / 60 + v**2 * reached * (1 - reached) / 10 + bias**2).max()

    blend = optimize.minimize_scalar(lambda w: largest(0.7 * (1 - w), 0.85 * w), bounds=(0, 1)).fun
    expected = [
        (0.7**2 / 60 + 0.3**2) / 4,
        (0.85**2 / 10 + 0.15**2) / 4,
        largest(0.85 * 6 / 7, 0.85 / 7),
        blend,
    ]
    verdict = sdtframe.reduce(paper("more_or_better_data", costly_share=0.5))
    assert verdict["value"].values.ravel() == pytest.approx(expected, rel=2e-4)


DISTANCE = np.abs(np.arange(10) - 4)


def largest_kernel_mse(w, sizes, low, high):
    """Where each cell lies from `low` to `high` above the named one; by local searches from both extremes."""
    share = sizes * w**DISTANCE / (sizes * w**DISTANCE).sum()

    def negated(x):
        p = np.clip(x[4] + x * (DISTANCE > 0), 0, 1)
        return -((share**2 / sizes) @ (p * (1 - p)) + (share @ p - p[4]) ** 2)

    bounds = np.where(DISTANCE > 0, [low, high], [[0], [1]]).T
    starts = [np.where(DISTANCE > 0, end, 0.5) for end in (low, high)]
    return max(-optimize.minimize(negated, x, bounds=bounds, tol=1e-14).fun for x in starts)


def test_bounded_variation(paper, worst):
    cube, sizes = paper("bounded_variation"), np.array([20, 20, 15, 15, 10, 10, 15, 15, 20, 20])

    def largest(w):
        return largest_kernel_mse(w, sizes, -0.05 * DISTANCE, 0.02 * DISTANCE)

    kernel = optimize.minimize_scalar(largest, bounds=(0, 1)).fun
    assert worst(cube) == pytest.approx(
        {"cell_mean": 0.025, "pooled": largest(1.0), "kernel": kernel}, rel=1e-5
    )


def test_monotone_instrument(paper):
    verdict = sdtframe.reduce(paper("monotone_instrument", draws=400)).squeeze("n")
    above = 0.1 * (np.arange(10) - 4)

    def largest(w):
        return largest_kernel_mse(w, np.full(10, 10), np.minimum(above, 0), np.maximum(above, 0))

    expected = [0.025, largest(1.0), optimize.minimize_scalar(largest, bounds=(0, 1)).fun]
    assert verdict["value"].values[:3] == pytest.approx(expected, rel=1e-5)
    own = verdict.sel(predictor="between_bounds")
    p = own["p"].values
    means = np.random.default_rng(0).binomial(10, p, (100_000, 10)) / 10
    direct = np.mean(((means[:, :5].max(1) + means[:, 4:].min(1)) / 2 - p[4]) ** 2)
    assert abs(own["value"] - direct) < 4 * own["se"]


def test_treatment_by_kernel(paper):
    verdict = sdtframe.reduce(paper("treatment_by_kernel", draws=400)).squeeze("n")
    p = P[::8]

    def largest(cells):
        """The chance of treating rises with every cell, so the worst states put all others at a bound."""
        regrets = []
        for others in (p[:, None] - 0.05 * cells, p[:, None] + 0.02 * cells):
            angles = np.exp(-2j * np.pi * np.arange(128) / 128)
            transform = ((1 + others.clip(0, 1)[..., None] * (angles - 1)) ** 10).prod(1)
            treats = np.fft.ifft(transform).real @ (np.sign(np.arange(128) - 4 * len(cells)) + 1) / 2
            regrets.append(np.maximum(treats * (0.4 - p), (1 - treats) * (p - 0.4)).max())
        return max(regrets)

    cell_mean, pooled, kernel = verdict["value"].values
    assert cell_mean == pytest.approx(largest(np.zeros(1)), rel=1e-4)
    assert abs(pooled - largest(DISTANCE)) < 4 * verdict["se"][1]
    weights, rng = verdict["w"].values[2] ** DISTANCE, np.random.default_rng(0)
    regrets = []
    for own, slope in itertools.product(np.arange(0.25, 0.56, 0.025), (-0.05, 0.02)):
        estimate = rng.binomial(10, (own + slope * DISTANCE).clip(0, 1), (20_000, 10)) @ weights
        regrets.append(abs(own - 0.4) * np.mean((estimate > 4 * weights.sum()) != (own > 0.4)))
    assert abs(kernel - max(regrets)) < 4 * verdict["se"][2]
