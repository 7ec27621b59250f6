"""The best possible rule, against closed forms, published values and a linear program."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import sdtframe

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, **overrides):
    return sdtframe.load(EXAMPLES / f"{name}.sdt", overrides)


def model(text, **options):
    return sdtframe.parse(text.replace(";", "\n"), **options)


def best(problem, *arguments, **options):
    return sdtframe.solve(problem, *arguments, **{"compare": False, "workers": 1} | options)


def assert_holds(optimum, value, rounding=0.0):
    slack = rounding + 1e-8 * abs(value)
    assert optimum.closed and optimum.gap <= 1e-4
    assert optimum.lower - slack <= value <= optimum.upper + slack


@pytest.mark.parametrize("n", [0, 1, 10, 100])
def test_hodges_and_lehmann(n):
    assert_holds(best(example("bounded_mean", n=n)).optima[0], 1 / (4 * (1 + n**0.5) ** 2))


# The trial's values are those of the empirical success rule, which is minimax regret (Stoye, 2009).
# The normal mean's are Casella and Strawderman's (1981) problem. The others come from a separate program.
@pytest.mark.parametrize(
    ("name", "overrides", "value"),
    [
        ("missing_outcomes", {"n": 10}, 0.074657),
        ("missing_outcomes", {"n": 10, "max_missing": 0.2}, 0.026933),
        ("missing_outcomes", {"n": 25, "max_missing": 0.2}, 0.017631),
        ("two_arm_trial", {"n": 1}, 0.125),
        ("two_arm_trial", {"n": 2}, 0.087019),
        ("two_arm_trial", {"n": 3}, 0.070553),
        ("normal_mean", {"bound": 1}, 0.449600),
        ("normal_mean", {"bound": 4}, 0.815089),
    ],
)
def test_reference_values(name, overrides, value):
    assert_holds(best(example(name, **overrides)).optima[0], value, 5e-7)


def test_both_bounds_are_what_they_claim():
    solution = best(example("missing_outcomes", n=10, max_missing=0.2), compare=True)
    (optimum,), table = solution.optima, solution.rule.table()
    counts = table[["count(y = 0)", "count(y = 1)", "count(y missing)"]].to_numpy()

    def chances_and_target(response, seen, missing):
        law = np.column_stack([response * (1 - seen), response * seen, 1 - response])
        chances = (
            np.prod(law[:, None] ** counts, axis=2) * stats.multinomial.pmf(counts, 10, [1 / 3] * 3) * 3**10
        )
        return chances, (response * seen + (1 - response) * missing)[:, None]

    chances, target = chances_and_target(*optimum.prior.to_numpy()[:, :3].T)
    mass = optimum.prior["weight"].to_numpy()[:, None] * chances
    posterior = (mass * target).sum(0) / mass.sum(0)
    assert (mass * (posterior - target) ** 2).sum() == pytest.approx(optimum.lower, rel=1e-10)

    grid = np.meshgrid(np.linspace(0.8, 1, 5), np.linspace(0, 1, 2001), [0, 1])
    chances, target = chances_and_target(*(axis.ravel() for axis in grid))
    highest = (chances * (table["answer"].to_numpy() - target) ** 2).sum(1).max()
    assert optimum.upper * (1 - 1e-6) <= highest <= optimum.upper * (1 + 1e-8)
    assert "midpoint: 11.4% above" in repr(solution)
    assert solution.bounds["value"].sel(predictor="midpoint", n=10) == pytest.approx(0.03)


def lowest_maximum(chances, costs):
    """Over randomised rules, for state × sample probabilities and state × action costs."""
    (states, samples), actions = chances.shape, costs.shape[1]
    risks = (chances[:, :, None] * costs[:, None]).reshape(states, -1)
    sums = np.kron(np.eye(samples), np.ones(actions))
    return optimize.linprog(
        np.append(np.zeros(samples * actions), 1),
        np.column_stack([risks, -np.ones(states)]),
        np.zeros(states),
        np.column_stack([sums, np.zeros(samples)]),
        np.ones(samples),
        [(0, None)] * (samples * actions) + [(None, None)],
    ).fun


@pytest.mark.parametrize("seed", range(12))
def test_random_finite_problems_agree_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    states, kinds, actions, n = rng.integers(2, 9), rng.integers(2, 5), rng.integers(2, 5), rng.integers(1, 4)
    laws, losses = rng.dirichlet(np.ones(kinds), states), rng.random((states, actions))
    problem = model(
        f"const laws = {laws.tolist()}; const losses = {losses.tolist()}; state s in 0..{states - 1};"
        f"sample {n} {{ y ~ categorical(laws[s]) }}; choose {{;"
        + "".join(f"a{k}: loss losses[s][{k}];" for k in range(actions))
        + "}"
    )
    ordered = np.array([laws[:, list(rows)].prod(1) for rows in itertools.product(range(kinds), repeat=n)]).T
    criterion, costs = (
        ("minimax", losses) if seed % 2 else ("minimax_regret", losses - losses.min(1)[:, None])
    )
    assert_holds(best(problem, criterion).optima[0], lowest_maximum(ordered, costs), 1e-9)


def test_unequal_arms_randomise_and_agree_with_a_linear_program():
    solution = best(example("design/unequal_arms", n_control=4, n_treated=1))
    control, treated = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, 81)] * 2))
    chances = (
        stats.binom.pmf(np.arange(5), 4, control[:, None])[:, :, None] * np.c_[1 - treated, treated][:, None]
    )
    regrets = np.maximum(np.c_[treated - control, control - treated], 0)
    on_grid = lowest_maximum(chances.reshape(len(control), -1), regrets)
    assert on_grid - 1e-9 <= solution.optima[0].upper <= on_grid * 1.001
    assert solution.rule.table()["P(treat)"].between(0.01, 0.99).any()


def test_misclassification_with_a_covariate_agrees_with_a_linear_program():
    problem = model(
        "state a in {0.1, 0.45, 0.9}; state b in {0.2, 0.8}; sample 2 { x ~ bernoulli(0.3);"
        "y ~ bernoulli(if x then a else b) }; predict y given x; loss misclassification(false_positive = 2)"
    )
    chances, costs = [], []
    for a, b in itertools.product([0.1, 0.45, 0.9], [0.2, 0.8]):
        row = [0.7 * (1 - b), 0.7 * b, 0.3 * (1 - a), 0.3 * a]
        chances.append(np.outer(row, row).ravel())
        at_zero, at_one = (np.array([p, 2 * (1 - p)]) - min(p, 2 * (1 - p)) for p in (b, a))
        costs.append((0.7 * at_zero[:, None] + 0.3 * at_one).ravel())  # an action is a label for each x
    assert_holds(best(problem).optima[0], lowest_maximum(np.array(chances), np.array(costs)), 1e-9)


def test_a_rule_cannot_see_a_hidden_variable_of_the_member():
    problem = model(
        "state p in {0.9}; sample 1 { hidden h ~ bernoulli(0.5); y ~ bernoulli(p * h) }; predict y"
    )
    assert_holds(best(problem).optima[0], 0.45**2)


def test_estimating_what_is_hidden_in_each_row():
    problem = model(
        "state p in {0.1, 0.3}; sample 3 { hidden z ~ bernoulli(p); y ~ bernoulli(0.2 + 0.6 * z) }; estimate z"
    )
    z, y = np.split(np.array(list(itertools.product([0, 1], repeat=6))), 2, axis=1)

    def bayes_risk(share):
        prior = sum(w * np.where(z, p, 1 - p).prod(1) for w, p in ((share, 0.1), (1 - share, 0.3)))
        joint = (prior * np.where(z == y, 0.8, 0.2).prod(1)).reshape(8, 8)
        chance = joint[4:].sum(0) / joint.sum(0)
        return joint.sum(0) @ (chance * (1 - chance))

    assert_holds(best(problem).optima[0], max(map(bayes_risk, np.linspace(0, 1, 201))))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("state p in [0.2, 0.9]; estimate p", 0.35**2),
        ("state p in [0, 1]; choose {; a: welfare p; b: welfare 0.3; }", 0.21),
        ("state p in [0.6, 1]; sample 5 { y ~ bernoulli(p) }; choose {; a: welfare p; b: welfare 0.3; }", 0),
        ("state p in [0, 1]; sample 9 { y ~ bernoulli(p) }; estimate 1e6 + p", 1 / 64),
        ("state p in [0, 1]; sample 9 { y ~ bernoulli(p) }; estimate 1e-7 * p", 1e-14 / 64),
        ("state p in [0, 1]; sample { y ~ binomial(9, p) }; estimate p; loss squared(weight = 3)", 3 / 64),
        ("state p[2] in [0, 1]; sample 4 { y[2] ~ bernoulli(p) }; estimate p", 1 / 36),
        (
            "state t in [-1, 1]; sample { hidden e ~ normal(0, 1); x = 3 - 2 * (t + e) }; estimate t",
            0.4495995092,
        ),
        (
            "state p in {0.3, 0.7}; sample 201 { y ~ bernoulli(p) }; predict y; loss misclassification",
            0.4 * stats.binom.cdf(100, 201, 0.7),
        ),
    ],
)
def test_closed_forms_without_a_predictor(text, value):
    assert_holds(sdtframe.solve(model(text), workers=1).optima[0], value)


def test_a_choice_after_a_normal_draw_is_one_cut():
    solution = best(
        model("state t in [-3, 3]; sample { x ~ normal(t, 1) }; choose {; no: welfare 0; yes: welfare t; }")
    )
    assert_holds(solution.optima[0], -optimize.minimize_scalar(lambda t: -t * stats.norm.sf(t), (0.5, 1)).fun)
    table = solution.rule.table()
    assert table["P(yes)"].tolist() == [0, 1] and table["x up to"][0] == pytest.approx(0, abs=1e-3)


def test_minimax_and_bayes():
    assert_holds(best(example("bounded_mean", n=4), "minimax").optima[0], 0.25)
    assert_holds(best(example("two_arm_trial", n=2), "minimax").optima[0], 0)
    solution = best(
        model("state p in [0, 1]; prior p ~ beta(2, 3); sample 7 { y ~ bernoulli(p) }; estimate p"), "bayes"
    )
    table = solution.rule.table()
    assert table["answer"].to_numpy() == pytest.approx((table["count(y = 1)"] + 2) / 12, abs=1e-6)
    assert_holds(solution.optima[0], 2 * 3 / (5 * 6 * 12), 1e-9)
    # Two points ±1: the posterior mean is tanh x.
    risk = integrate.quad(lambda x: (np.tanh(x) - 1) ** 2 * stats.norm.pdf(x - 1), -12, 12)[0]
    assert_holds(
        best(model("state t in {-1, 1}; sample { x ~ normal(t, 1) }; estimate t"), "bayes").optima[0], risk
    )


def test_bounds_that_do_not_close_say_so(monkeypatch):
    monkeypatch.setattr("sdtframe.optimal.exchange._MOST_ROUNDS", 1)
    with pytest.warns(UserWarning, match="did not close"):
        solution = best(example("missing_outcomes", n=10, max_missing=0.2))
    (optimum,) = solution.optima
    assert not optimum.closed and optimum.lower < 0.026933 < optimum.upper and "NOT CLOSED" in repr(solution)


def test_a_cluster_gives_the_same_digits():
    from distributed import Client

    problem = example("two_arm_trial", n=[1, 4])
    with Client(processes=False, n_workers=1, dashboard_address=None, set_as_default=False) as client:
        there = best(problem, client=client, workers=None)
    here = best(problem)
    assert here.bounds.identical(there.bounds) and here.rule.table().equals(there.rule.table())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "state p in [0, 1]; sample 9 { y ~ bernoulli(p) }; estimate p; loss = min((answer - outcome)^2, 9)",
            "loss",
        ),
        ("state p in [0, 1]; sample 9 { y ~ beta(1 + p, 2) }; estimate p", "9 continuous numbers"),
        (
            "state p in [0, 1]; sample { hidden e ~ normal(p, 1); x = abs(e) }; estimate p",
            "shifted and scaled",
        ),
        ("state p[8] in simplex; sample 100 { y ~ categorical(p) }; estimate p", "the limit is 2,000,000"),
        (
            "state p in [0, 1]; sample 3 { hidden z ~ bernoulli(p); y ~ bernoulli(z / 2) }; estimate z[0]",
            "order",
        ),
        ("state p in [0, 1]; require p > 2; estimate p", "no state meets"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(sdtframe.SdtError, match=reason):
        best(model(text))


@pytest.mark.parametrize(
    "options", [{"criterion": "hurwicz"}, {"tolerance": 0}, {"prior": "mine"}, {"workers": 0}]
)
def test_bad_options(options):
    with pytest.raises(sdtframe.SdtError):
        best(example("bounded_mean"), **options)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_the_gap_is_that_of_the_bounds_shown(tolerance):
    text = "state p in [0, 1]; sample 4 { y ~ bernoulli(p) }; estimate p"
    solution = sdtframe.solve(sdtframe.parse(text), tolerance=tolerance, workers=1)
    lower, upper, gap = map(
        float, re.search(r"(\S+) to (\S+) \(relative gap (\S+)\)", repr(solution)).groups()
    )
    assert lower <= 1 / 36 <= upper and gap == pytest.approx(1 - lower / upper, rel=0.05)
    (optimum,) = solution.optima
    assert (
        optimum.gap == pytest.approx(1 - optimum.value_lower / optimum.value_upper)
        and optimum.gap <= tolerance
    )
