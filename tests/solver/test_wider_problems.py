"""Convex losses, continuous numbers, constraints and stages, against closed forms and separate programs."""

import importlib.util
import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import sdtframe
from sdtframe.cli import main
from sdtframe.numerics.bound import CrossedBounds

HERE = Path(__file__).parent
PEAK = -optimize.minimize_scalar(lambda t: -t * stats.norm.sf(t), (0.5, 1)).fun  # the largest t Φ(−t)
COIN = "state p in [0, 1]; sample 4 { y ~ bernoulli(p) }; "
TEST = "choose {; accept: loss 1; reject: loss 0; }; report rejects = answer[1]; "


def model(text, **options):
    return sdtframe.parse(text.replace(";", "\n"), **options)


def best(problem, *arguments, **options):
    return sdtframe.solve(problem, *arguments, **{"compare": False, "workers": 1} | options)


def assert_proved(optimum, value, rounding=1e-9):
    assert optimum.closed and optimum.evidence == "proved"
    assert optimum.value_lower - rounding <= value <= optimum.value_upper + rounding


def rerun(text, solution, tmp_path):
    """The verdict of a run on the rule, once that has been saved."""
    solution.rule.save(tmp_path / "rule.json")
    rule = sdtframe.load_rule(tmp_path / "rule.json")
    cube = sdtframe.evaluate(rule.added_to(model(text, plugins=[rule.predictor()])), workers=1)
    return sdtframe.reduce(cube).sel(predictor="optimal")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("absolute_loss", [0.25, 0.0982652640]),
        ("log_loss", [math.log(5 / 4), 0.04344032]),
        ("most_powerful_test", [1 - 0.731739438]),
        ("partial_identification", [1]),
        ("two_signals", [2**0.5 * PEAK]),
        ("scale_rate_solve", [0.0155438884]),
        ("vector_solve", [0.5]),
    ],
)
def test_models_close_on_the_values_in_their_headers(name, values):
    for optimum, value in zip(
        best(sdtframe.load(HERE / "models" / f"{name}.sdt")).optima, values, strict=True
    ):
        assert_proved(optimum, value, 1e-8)


def test_a_loss_that_is_a_square_only_away_from_zero_is_refused():
    with pytest.raises(sdtframe.SdtError, match="not known to be convex"):
        best(sdtframe.load(HERE / "models" / "solve_false_lower_bound.sdt"))


def test_a_plugin_loss_is_solved_only_if_it_declares_its_form():
    class Silent(sdtframe.LossFunction):
        def __call__(self, answer, outcome):
            return (answer - outcome) ** 2

    class Declared(Silent):
        quadratic = True

    def loaded(kind):
        return model(COIN + "estimate p; loss mine", plugins=[sdtframe.Loss(kind, "mine")])

    with pytest.raises(sdtframe.SdtError, match="must declare it"):
        best(loaded(Silent))
    with pytest.warns(UserWarning, match="largest found"):
        (optimum,) = best(loaded(Declared)).optima
    assert optimum.lower <= 1 / 36 <= optimum.upper and optimum.value_upper == math.inf


@pytest.mark.filterwarnings("ignore:The upper bound")
def test_a_false_declaration_crosses_the_bounds_and_is_an_error():
    class Boastful(sdtframe.LossFunction):
        quadratic = True

        def __call__(self, answer, outcome):
            return np.where(np.abs(answer - outcome) < 0.45, 0, (answer - outcome) ** 2)

        def best(self, outcome):
            return outcome.mean()

    text = "state p in {0.3, 0.7}; sample 1 { y ~ bernoulli(p) }; estimate p; loss mine"
    with pytest.raises(CrossedBounds):
        best(model(text, plugins=[sdtframe.Loss(Boastful, "mine")]))


def test_the_most_powerful_test_of_a_normal_mean_is_one_cut(tmp_path):
    text = f"state t in [-3, 3]; sample {{ x ~ normal(t, 1) }}; {TEST}"
    text += "subject to rejects <= 0.05 where t <= 0; criterion minimax(where = t >= 2)"
    solution, cut = best(model(text)), stats.norm.isf(0.05)
    (optimum,) = solution.optima
    assert_proved(optimum, stats.norm.cdf(cut - 2))
    multipliers = optimum.constraints["worst_rejects"].multipliers
    assert multipliers["t"] @ multipliers["multiplier"] == pytest.approx(0, abs=1e-3)
    assert multipliers["multiplier"].sum() == pytest.approx(math.exp(2 * cut - 2), rel=0.02)
    assert solution.rule.table()["x up to"][0] == pytest.approx(cut, abs=1e-3)
    verdict = rerun(text, solution, tmp_path)
    assert verdict["evidence"].item() == "proved"
    assert verdict["eligible"].item() and 0.04999 < verdict["worst_rejects"].item() <= 0.05


def test_the_best_average_power_agrees_with_a_linear_program():
    text = COIN + TEST + "subject to rejects <= 0.2 where p >= 0.4 and p <= 0.6; criterion bayes"
    sizes = stats.binom.pmf(np.arange(5), 4, np.linspace(0.4, 0.6, 201)[:, None])
    value = 1 + optimize.linprog(np.full(5, -0.2), sizes, np.full(201, 0.2), bounds=(0, 1)).fun
    (optimum,) = best(model(text)).optima
    assert optimum.closed and optimum.lower - 1e-7 <= value <= optimum.upper + 1e-7
    assert (optimum.evidence, optimum.value_lower) == ("estimated", -math.inf)


def test_designs_at_which_no_rule_keeps_the_constraints_are_left_out():
    text = "design n in {1, 9}; state p in [0, 1]; sample n { y ~ bernoulli(p) }; estimate p; "
    with pytest.warns(UserWarning, match="No rule can keep the constraints at n = 1"):
        solution = best(model(text + "subject to risk <= 0.02"))
    assert_proved(solution.at(n=9), 1 / 64)
    with pytest.raises(sdtframe.SdtError, match="no rule can keep to risk <= 0.01"):
        best(model(text + "subject to risk <= 0.01"))


@pytest.mark.parametrize(
    ("text", "call", "value"),
    [
        ("state t in [-1, 1]; sample 9 { x ~ normal(t, 3) }; estimate t", "mean(x), count(x)", 0.4495995092),
        (
            "state a in [-2, 2]; state b in [-2, 2]; sample 8 { x ~ normal(a, 1) }; sample 32 { y ~ normal(b, 2) };"
            "choose {; old: welfare a; novel: welfare b; }",
            "mean(y) - mean(x), count(x), count(y)",
            PEAK / 2,
        ),
        (
            "state p in [0, 1]; sample 1 { a ~ bernoulli(p) }; sample 2 * sum(a) { b ~ bernoulli(p) };"
            "choose {; old: welfare 0.5; novel: welfare p; }",
            "sum(a == 0), sum(a == 1), sum(b == 0), sum(b == 1)",
            None,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The upper bound")
def test_a_rule_on_statistics_is_saved_and_judged_exactly(text, call, value, tmp_path):
    solution = best(model(text))
    (optimum,) = solution.optima
    assert optimum.closed and optimum.lower <= (value or optimum.upper) <= optimum.upper + 1e-9
    assert solution.rule.call() == f"optimal({call})"
    verdict = rerun(text, solution, tmp_path)
    assert verdict["method"].item() == "exact" and verdict["value"].item() == pytest.approx(
        optimum.upper, rel=1e-6
    )


@pytest.mark.filterwarnings("ignore:the rule")
def test_a_rule_on_a_mean_takes_no_other_number_of_rows(tmp_path):
    text = "state t in [-1, 1]; sample {} {{ x ~ normal(t, 3) }}; estimate t"
    with pytest.raises(sdtframe.SdtError, match="no table for 8 rows"):
        rerun(text.format(8), best(model(text.format(9))), tmp_path)


def test_a_draw_whose_spread_is_seen_beside_it():
    """On ±1 the ends are least favourable, and the posterior mean is tanh(x / variance)."""
    risks = [
        stats.norm.expect(lambda x, sd=sd: (np.tanh(x / sd**2) - 1) ** 2, loc=1, scale=sd) for sd in (1, 2)
    ]
    text = "state t in [-1, 1]; sample { k ~ bernoulli(0.5); x ~ normal(t, 1 + k) }; estimate t"
    assert_proved(best(model(text)).optima[0], np.mean(risks), 1e-8)


def test_the_prior_for_two_normal_numbers_lies_where_their_difference_is_sufficient():
    text = "state a in [-4, 4]; state b in [-4, 4]; state s in [1, 2]; sample { x ~ normal(a, s); y ~ normal(b, 1) };"
    (optimum,) = best(model(text + "choose {; old: welfare a; novel: welfare b; }")).optima
    assert_proved(optimum, PEAK * 5**0.5)
    prior = optimum.prior
    assert np.ptp(prior["a"]) == pytest.approx(4 * np.ptp(prior["b"])) and (prior["s"] == 2).all()


def test_two_numbers_that_both_matter():
    """Two states, so the value is the Bayes error of the likelihood ratio test, whatever the direction."""
    text = "state s in {0, 1}; sample { x ~ normal(s, 1); y ~ exponential(1 + s) }; choose {; a: loss s; b: loss 1 - s; }"
    y = (np.arange(400_000) + 0.5) / 10_000

    def error(odds):
        cut = 0.5 + y - math.log(2) - math.log(odds)
        errors = stats.norm.sf(cut) @ np.exp(-y), odds * stats.norm.cdf(cut - 1) @ (2 * np.exp(-2 * y))
        return sum(errors) / 10_000 / (1 + odds)

    value = -optimize.minimize_scalar(lambda odds: -error(odds), bounds=(0.3, 3)).fun
    (optimum,) = best(model(text), tolerance=1e-3).optima
    assert_proved(optimum, value, 1e-8)


@pytest.mark.filterwarnings("ignore:The upper bound")
def test_the_final_decision_of_a_staged_design_agrees_with_a_linear_program():
    text = "state p in {0.2, 0.45, 0.6, 0.9}; stages 3 {; carry total = 0; y ~ bernoulli(p); next total = total + y;"
    text += "stop when total == 2; }; cost 0.01 * stage; choose {; old: welfare 0.5; novel: welfare p; }"
    p = np.array([0.2, 0.45, 0.6, 0.9])
    ends = np.column_stack([p**2, 2 * p**2 * (1 - p), 3 * p * (1 - p) ** 2, (1 - p) ** 3])
    rows = np.column_stack([ends * (0.5 - p)[:, None], -np.ones(4)])
    fixed = np.maximum(p - 0.5, 0) + 0.01 * (3 - p**2)
    value = optimize.linprog([0, 0, 0, 0, 1], rows, -fixed, bounds=(0, 1)).fun
    (optimum,) = best(model(text)).optima
    assert optimum.closed and optimum.lower - 1e-9 <= value <= optimum.upper + 1e-9


def test_adapting_to_a_biased_estimator():
    spec = importlib.util.spec_from_file_location(
        "adaptation", HERE.parents[1] / "examples/adaptation/adaptation.py"
    )
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    solution = example.adapt([0.5, 1, 1.5, 2, 3, 4.5, 6.5, 9], workers=1, tolerance=1e-3, compare=False)
    assert round(solution.upper.item(), 2) == 1.44 and solution.optima[0].evidence == "proved"


def test_a_rule_of_the_first_release_still_loads_and_runs():
    rule = sdtframe.load_rule(HERE / "models" / "first_release_rule.json")
    text = "state t in [-1, 1]; sample { x ~ normal(t, 1) }; estimate t"
    cube = sdtframe.evaluate(rule.added_to(model(text, plugins=[rule.predictor()])), workers=1)
    assert sdtframe.reduce(cube)["value"].item() == pytest.approx(rule.about["bounds"][0][1], rel=1e-7)


@pytest.mark.parametrize("style", ["table", "csv", "json", "markdown", "latex"])
def test_every_format_carries_the_evidence(style, tmp_path, capsys):
    path = tmp_path / "coin.sdt"
    path.write_text((COIN + "estimate p; predictor plain = mean(y)").replace(";", "\n"))
    assert main(["solve", str(path), "--workers", "1", "--format", style]) == 0
    text = capsys.readouterr().out
    assert text.count("proved") == text.count("exact") == 2
    if style == "json":
        (row,) = json.loads(text)
        assert row["trusted"] and row["value_lower"] <= 1 / 36 <= row["upper"] <= row["value_upper"]


def test_the_figure_shows_the_rule_beside_the_predictors():
    plot = pytest.importorskip("sdtframe.plot")
    text = "state t in [-1, 1]; sample 4 { x ~ normal(t, 2) }; estimate t; predictor half = sum(x) / 8; "
    figure = plot.rule(best(model(text + "predictor middle = median(x)")))
    (x, optimal), (_, half) = (line.get_data() for line in figure.axes[0].lines)
    assert optimal == pytest.approx(np.tanh(x), abs=0.02) and half == pytest.approx(x / 2)
    assert figure.axes[1].lines[0].get_xdata() == pytest.approx([-1, 1])


def test_the_prior_is_drawn_on_the_range_of_the_states():
    plot = pytest.importorskip("sdtframe.plot")
    text = "state t in [-4, 4]; state weight in [-1, 1]; sample { x ~ normal(t, 1) };"
    text += "choose {; no: welfare 0; yes: welfare t + 2 * weight; }; subject to regret <= 5"
    axes = plot.rule(best(model(text), "minimax_regret", tolerance=1e-2)).axes[1]
    (low, high), discs = axes.get_xlim(), np.array(axes.collections[0].get_offsets())
    assert low < -4 < 4 < high and np.abs(discs) == pytest.approx(np.array([[0, 1], [0, 1]]), abs=0.1)


def test_a_choice_that_switches_just_beside_a_boundary_closes():
    text = "state s in {0, 1}; stages 4 {; carry total = 0; x ~ normal(0.76 * s - 0.73, 1.22); next total = total + x;"
    text += (
        "stop when total <= -0.57 or total >= 2.52; }; choose {; a: welfare 0; b: welfare 0.86 - 1.31 * s; }"
    )
    (optimum,) = best(model(text)).optima
    assert optimum.closed and optimum.evidence == "proved"


def normal_stages(means, limit, width=0.01):
    """mean × end: three looks at a total that stops beyond ±limit, by the midpoint rule on a lattice."""
    z = np.arange(-12, 12, width) + width / 2
    stops, ends = np.abs(z) >= limit, []
    for mean in means:
        first = width * stats.norm.pdf(z, mean)
        step = width * stats.norm.pdf(z[:, None] - z[~stops], mean)
        second = step @ first[~stops]
        ends.append(np.concatenate([first[stops], second[stops], step @ second[~stops]]))
    return np.array(ends)


STAGES = (
    "stages 3 {; carry total = 0; x ~ normal(mu, 1); next total = total + x; stop when abs(total) >= 1; };"
)


@pytest.mark.parametrize("task", ["estimate mu", "choose {; no: welfare 0; yes: welfare mu; }"])
def test_the_final_decision_after_normal_stages(task, tmp_path):
    """With two states the value is the highest Bayes risk, which is concave in the one weight."""
    low, high = normal_stages([-0.3, 0.6], 1)

    def bayes_risk(share):
        a, b = share * low, (1 - share) * high
        return (0.81 * a * b / (a + b) if "estimate" in task else np.minimum(0.3 * a, 0.6 * b)).sum()

    value = -optimize.minimize_scalar(lambda share: -bayes_risk(share), bounds=(0, 1)).fun
    solution = best(model(text := f"state mu in {{-0.3, 0.6}}; {STAGES} {task}"), tolerance=1e-3)
    assert_proved(solution.optima[0], value, 2e-6)
    verdict = rerun(text, solution, tmp_path)
    assert verdict["evidence"].item() == "proved"
    assert verdict["value"].item() == pytest.approx(solution.optima[0].upper, rel=1e-6)


def test_a_boundary_that_early_stages_hardly_reach():
    """By symmetry the best rule goes by the sign of the total."""
    text = "state mu in [-2, 2]; stages 4 { carry t = 0; x ~ normal(mu, 1); next t = t + x; stop when abs(t) >= 4 }"
    text += "; choose { no: welfare 0; yes: welfare mu }"
    by_sign = sdtframe.evaluate(sdtframe.parse(text + "; predictor sign = if t > 0 then yes else no"))
    (optimum,) = best(model(text)).optima
    assert optimum.closed and optimum.lower <= sdtframe.reduce(by_sign)["value_upper"].item()
    assert sdtframe.reduce(by_sign)["value_lower"].item() <= optimum.upper


@pytest.mark.parametrize("cut", [0.3, 0.7])
def test_a_cost_that_jumps_with_the_draw(cut):
    text = "state m in {-1, 1}; sample { x ~ normal(m, 1) }; choose { a: loss m > 0; b: loss m <= 0 }"
    (optimum,) = best(model(f"{text}; cost 0.1 * (x > {cut})"), criterion="bayes_regret").optima
    right = stats.norm.cdf(-1) + 0.05 * (stats.norm.sf(cut - 1) + stats.norm.sf(cut + 1))
    assert optimum.closed and optimum.upper == pytest.approx(right, rel=1e-8)


def test_the_most_powerful_test_at_a_genome_wide_level():
    text = "state m in {0, 5}; sample { x ~ normal(m, 1) }; choose { a: loss 1; b: loss 0 }; report r = answer[1]"
    (optimum,) = best(
        model(text + "; subject to r <= 5e-8 where m == 0; criterion minimax(where = m == 5)")
    ).optima
    assert optimum.closed and optimum.lower <= stats.norm.cdf(stats.norm.isf(5e-8) - 5) <= optimum.upper
