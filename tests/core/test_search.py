"""Worst cases on awkward sets, with no sample where that makes the answer plain."""

import numpy as np
import pytest
from scipy import optimize

import sdtframe
from sdtframe.optimise import prove, search

TWO = "state a in [0, 1]; state b in [0, 1]"
SETS = [
    (f"{TWO}; require a^2 + b^2 <= 0.5", "a + 2 * b", 2.5),
    (f"{TWO}; require a + b == 0.77", "a * b", (0.385**2) ** 2),
    (f"{TWO}; require abs(a - 0.313) + abs(b - 0.777) <= 1e-4", "a + 2 * b", (0.313 + 2 * 0.7771) ** 2),
    (f"{TWO}; require a + 2 * b < 1; require 3 * a + b < 1.1", "a + b", 0.62**2),
    (f"{TWO}; require hellinger(bernoulli(a), bernoulli(0.7 * b)) <= 0", "a * (1 - b)", 0.175**2),
    (f"{TWO}; require a == 0.123 or b == 0.456", "a * (1 - a) * b", 0.114**2),
    (f"{TWO}; require if a > 0.5 then b <= 0.1 else b <= 0.73", "a + b", 1.23**2),
    (f"{TWO}; require max(a, b) <= 0.37", "a + b", 0.74**2),
    (f"{TWO}; require sin(40 * a) >= 0.9999", "a", ((12 * np.pi + np.pi - np.arcsin(0.9999)) / 40) ** 2),
    (f"{TWO}; require floor(7 * a) == 3", "a", (4 / 7) ** 2),
    (TWO, "(a + b) * (a + 3 * b < 1.3)", 1.1**2),
    (TWO, "1 + (a == 0.3141) * b", 4),
    ("state a in [0, 1]; state k in 1..4; require a * k <= 1.5", "a + k / 4", 1.375**2),
    ("state a[30] in [-1, 1]", "a @ [cos(j) for j in 1..30]", np.abs(np.cos(np.arange(1, 31))).sum() ** 2),
    (
        "state a[30] in {0, 1}",
        "a @ [cos(j) for j in 1..30]",
        np.minimum(np.cos(np.arange(1, 31)), 0).sum() ** 2,
    ),
    (
        "state a[40] in [-1, 1]; require sum(a^2) <= 1",
        "a @ linspace(1, 2, 40)",
        (np.linspace(1, 2, 40) ** 2).sum(),
    ),
    ("state a[6] in [0, 1]; require sum(a) == 1", "prod(a) * 6^6", 1),
    ("state a[6] in [0, 1]; require all(diff(a) >= 0.1)", "a[3] - a[1]", 0.7**2),
    ("state a[100] in simplex", "a @ [sin(j) for j in 1..100]", np.abs(np.sin(np.arange(1, 101))).max() ** 2),
    ("state a[5] in simplex", "a[0] * a[1]^2", (4 / 27) ** 2),
    ("state a[100] in ball(2)", "a @ linspace(0, 1, 100)", 4 * (np.linspace(0, 1, 100) ** 2).sum()),
    ("state a[20] in ball(3, norm = 1)", "a @ linspace(0, 1, 20)", 9),
    ("state a[12] in monotone(0, 1, step = 0.15)", "a[8] - a[4] + a[0] / 2", 0.8**2),
    ("state a[50] in monotone(0, 1, step = 0.1, decreasing = true)", "a[20] - mean(a[20:30])", 0.45**2),
    (
        "state a[60] in sparse(3, -2, 2)",
        "a @ [cos(j) for j in 1..60]",
        (2 * np.sort(np.abs(np.cos(np.arange(1, 61))))[-3:].sum()) ** 2,
    ),
]


@pytest.mark.parametrize("states, target, expected", SETS)
def test_supremum(states, target, expected, value_of):
    assert value_of(f"{states}\nestimate {target}\npredictor zero = 0") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("states, target, expected", SETS[::3])
def test_a_simulated_supremum(states, target, expected, value_of):
    noise = f"sample {{ x ~ normal(0, {expected**0.5 / 100}) }}"  # for a standard error of 0.03%
    found = value_of(f"{states}\n{noise}\nestimate {target}\npredictor rule = x", method="simulate")
    assert found == pytest.approx(expected, rel=2e-3)


def test_a_maximum_in_many_dimensions_is_only_the_largest_found(verdict_of):
    verdict = verdict_of("state a[30] in ball\nestimate a\npredictor zero = 0")
    assert not verdict["certified"].item()
    assert "largest found" in sdtframe.format_verdicts([verdict])


def test_designs_may_have_their_own_states(cube_of):
    cube = cube_of("""
        design n in {1, 2, 3}
        design m in {1, 2}
        require n + m <= 4
        state p in [0, 1 / (n + 2)]
        sample 4 - n { y ~ bernoulli(p) }
        estimate p
        predictor average = mean(y)
    """)
    assert (cube["feasible"] == cube["regret"].notnull()).all()
    by_n = [2 / 9 / 3, 3 / 16 / 2, 4 / 25]
    np.testing.assert_allclose(
        sdtframe.reduce(cube)["value"].values[0], [[by_n[0]] * 2, [by_n[1]] * 2, [by_n[2], np.nan]]
    )


NOISY = "state p in [0, 1]\nsample 10 { y ~ bernoulli(p) }\npredict y\n"


@pytest.mark.parametrize(
    "rule, truth", [("hodges_lehmann(y)", 1 / (4 * (1 + 10**0.5) ** 2)), ("mean(y)", 0.025)]
)
def test_simulated_maxima_are_covered(rule, truth):
    model = sdtframe.parse(f"{NOISY}predictor rule = {rule}")
    verdicts = [
        sdtframe.reduce(sdtframe.evaluate(model, method="simulate", seed=seed)) for seed in range(100)
    ]
    errors = np.array([(verdict["value"].item() - truth) / verdict["se"].item() for verdict in verdicts])
    assert (np.abs(errors) <= 2).mean() >= 0.9
    assert errors.std() > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_simulated_climb_reaches_the_top_in_many_dimensions(seed):
    """The risk is Σ w² + Σ (1 − w)² t², which is highest at an end of the axis that is shrunk most."""
    model = sdtframe.parse("""
        state t[8] in ball(3)
        sample { x[8] ~ normal(t, 1) }
        estimate t
        predictor tapered = x * [0.4 + 0.07 * j for j in 0..7] + 0.05 * [j - 3 for j in 0..7]
    """)
    weights, shift = 0.4 + 0.07 * np.arange(8), 0.05 * (np.arange(8) - 3)

    def risk(t):
        return np.mean(weights**2 + (shift - (1 - weights) * t) ** 2)

    top = optimize.minimize(lambda t: -risk(3 * t / np.linalg.norm(t)), np.eye(8)[0] + 0.1)
    verdict = sdtframe.reduce(sdtframe.evaluate(model, method="simulate", seed=seed))
    assert -top.fun - risk(verdict["t"].values.ravel()) < 0.3 * verdict["se"].item()


def test_a_trial_too_large_to_tabulate_whole_is_searched_along_its_ties(verdict_of, monkeypatch):
    text = """
        state p in [0, 1] grid 2
        state q in [0, 1] grid 2
        sample 4000 { a ~ bernoulli(p) }
        sample 4000 { b ~ bernoulli(q) }
        choose { old: welfare p; young: welfare q }
        predictor success = best(old = mean(a), young = mean(b))
        predictor test = if t_test(b, a, 0.025) then young else old
    """
    monkeypatch.setattr(prove, "_AFFORDABLE_WORK", {})  # so that the search alone finds the peak
    whole = verdict_of(text)
    monkeypatch.setattr(search, "_WHOLE_TABLE_SECONDS", 0)
    part = verdict_of(text)
    np.testing.assert_allclose(part["value"], whole["value"], rtol=1e-5)


def test_precision(verdict_of):
    verdict = verdict_of(
        f"{NOISY}predictor rule = mean(y)\ncriterion bayes_regret", method="simulate", precision=6e-5
    )
    assert 2e-5 < verdict["se"].item() <= 6e-5
    verdict = verdict_of(f"{NOISY}predictor rule = mean(y)", method="simulate", precision=1e-4)
    assert abs(verdict["value"].item() - 0.025) < 3 * verdict["se"].item() <= 3e-4


def test_ties_follow_paired_errors(verdict_of):
    text = "sample 8 { x ~ normal(0, 1) }\nestimate 0\n"
    equal = verdict_of(text + "predictor early = mean(x[:4])\npredictor late = mean(x[4:])")
    assert equal["best"].all()
    close = verdict_of(
        text + "predictor plain = mean(x)\npredictor scaled = 1.002 * mean(x)", method="simulate"
    )
    assert np.ptp(close["value"].values) < close["se"].min()
    assert close["best"].values.tolist() == [True, False]


def test_a_peak_too_narrow_to_scan_is_found_beside_the_threshold(verdict_of):
    verdict = verdict_of(
        "state p in [0, 1]\nsample 1e8 { y ~ bernoulli(p) }\nchoose { watch: loss p; treat: loss 0.437 }\n"
        "predictor rule = if mean(y) > 0.437 then treat else watch",
        method="simulate",
    )
    # The normal limit: the maximum of t Φ(−t) is 0.16997.
    assert abs(verdict["value"].item() - 0.16997 * np.sqrt(0.437 * 0.563 / 1e8)) < 3 * verdict["se"].item()
    assert not verdict["certified"].item()


def test_a_count_of_successes_is_its_rows(cube_of):
    rule = "state p in [0, 1]\n{}\nestimate p\nloss absolute\npredictor rule = sqrt({}) / 45"
    rows = cube_of(rule.format("sample 2000 { y ~ bernoulli(p) }", "sum(y)"))
    count = cube_of(rule.format("sample { k ~ binomial(2000, p) }", "k"))
    listed = cube_of(rule.format("sample { k ~ binomial(2000, p); j = k }", "j"))
    for other in (count, listed):
        assert other["risk"].values[:21] == pytest.approx(rows["risk"].values[:21], rel=1e-9)


def test_heavy_tails_in_a_state_that_plain_draws_rank_low(verdict_of):
    text = "state wild in {0, 1}\nsample 10 { DRAWS }\nestimate 0\npredictor rule = mean(y)"
    infinite = verdict_of(
        text.replace(
            "DRAWS", "hidden t ~ student_t(if wild then 2 else 50); y = t * (if wild then 0.1 else 1)"
        ),
        method="simulate",
    )
    assert not infinite["trusted"].item()
    rare = verdict_of(
        text.replace(
            "DRAWS", "hidden u ~ uniform(0, 1); y ~ normal(0, if wild then 1e4 * (u < 1e-7) else 1)"
        ),
        method="simulate",
    )
    assert abs(rare["value"].item() - 1) < 3 * rare["se"].item() < 0.5


def test_a_precision_out_of_reach_is_refused(cube_of):
    with pytest.raises(sdtframe.SdtError, match="Ask for less precision"):
        cube_of(f"{NOISY}predictor rule = mean(y)", method="simulate", precision=1e-9)
