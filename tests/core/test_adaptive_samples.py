"""Stages, counts that follow the data, and costs, where they meet the rest of the language."""

import gc
import weakref

import numpy as np
import pytest
from scipy import integrate, stats

import sdtframe
from sdtframe.cli import main
from sdtframe.experiment.stages import counters

SECOND_STAGE = """
    state p in [0, 1]
    sample 10 { first ~ bernoulli(p) }
    sample (if abs(sum(first) - 5) <= 1 then 20 else 0) { second ~ bernoulli(p) }
    cost 0.002 * count(second)
    choose { old: welfare 0.5; novel: welfare p }
    predictor pooled = best(old = 0.5, novel = pooled_mean(first, second))
"""
BANDIT = """
    state p0 in [0, 1]; state p1 in [0, 1]
    stages 50 {
      carry wins0 = 0; carry given0 = 0; carry wins1 = 0; carry given1 = 0
      second = (wins1 + 1) / (given1 + 2) > (wins0 + 1) / (given0 + 2)
      y ~ bernoulli(if second then p1 else p0)
      next wins0 = wins0 + y * (1 - second); next given0 = given0 + 1 - second
      next wins1 = wins1 + y * second; next given1 = given1 + second
    }
    estimate p1
"""
TWO_LOOKS = """
    state mu in {0, 0.8}
    stages 2 { carry total = 0; x ~ normal(mu, 1); next total = total + x; stop when total > 1.5 }
    estimate mu
"""


def test_a_second_stage_is_paid_for(value_of):
    assert value_of(SECOND_STAGE) == pytest.approx(0.0410045844, abs=1e-10)
    assert value_of(SECOND_STAGE.replace("cost", "# cost")) == pytest.approx(0.0165167, abs=1e-7)


@pytest.mark.parametrize("method", ["auto", "simulate"])
@pytest.mark.parametrize("cost", ["p / 2", "mean(y) / 2", "p * mean(y)"])
@pytest.mark.parametrize(
    "task",
    [
        "estimate [p, 1 - p]; predictor a = [mean(y), 0.5]",
        "predict y; loss absolute; predictor a = mean(y)",
        "choose { no: loss p; yes: loss 1 - p }; predictor a = if mean(y) > 0.5 then yes else no",
        "interval p at 0.01; predictor a = [0, mean(y) + 0.5]",
    ],
)
def test_every_task_pays_its_cost_in_risk_and_regret(task, cost, method, cube_of):
    model = f"state p in {{0.5}}; sample 3 {{ y ~ bernoulli(p) }}; {task}"
    free, paid = (cube_of(model + more, method=method, workers=1) for more in ("", f"; cost {cost}"))
    for measure in ("risk", "regret"):
        extra = (paid[measure] - free[measure]).item()
        assert extra == pytest.approx(0.25, abs=1e-12 if method == "auto" else 0.02)


def test_a_cost_in_every_loss_is_pointed_to_cost():
    model = "state p in [0, 1]; design n in {1, 5}; sample n { y ~ bernoulli(p) }\n"
    for task in (
        "choose { a: welfare 0.5 - 0.01 * n; b: loss n * 0.01 - p }; predictor x = a",
        "estimate p; loss = (answer - outcome)^2 + 0.01 * n; predictor x = 0.5",
    ):
        with pytest.warns(UserWarning, match=r"cancels from regret.*cost 0.01 \* n"):
            sdtframe.parse(model + task)
    with pytest.warns(UserWarning, match=r"cancels from regret.*cost 9 \* 0.01 \* n"):
        sdtframe.parse(model + "choose { a: welfare 9 * (0.5 - 0.01 * n); b: welfare 9 * (p - 0.01 * n) }")
    assert not sdtframe.parse(model + "choose { a: loss 0.01 * n; b: loss p }; predictor x = a").cautions


@pytest.mark.parametrize(
    ("call", "by_hand"),
    [
        ("pooled_mean(x, y)", "(sum(x) + sum(y)) / (20 + count(y))"),
        ("pooled_mean(y, default = 0.2)", "mean(y, default = 0.2)"),
        ("hodges_lehmann(y)", "0.5 + (sum(y) - count(y) / 2) / max(count(y) + sqrt(count(y)), 1)"),
        ("midpoint(y)", "mean(y, default = 0.5)"),
    ],
)
def test_a_formula_gets_the_count_of_each_sample(call, by_hand, cube_of):
    text = "state d in {0.3}; sample 20 { x ~ normal(d, 1) }; estimate d\n"
    text += f"sample (if mean(x) < 0.3 then 60 else 0) {{ y ~ normal(d, 1) }}; predictor a = {call}"
    exact, other = cube_of(f"{text}; predictor b = {by_hand}", method="exact")["risk"].values.ravel()
    simulated = cube_of(text, method="simulate")
    assert exact == pytest.approx(other)
    assert abs(exact - simulated["risk"].item()) < 4 * simulated["risk_se"].item()


def test_an_interval_may_end_on_the_stopping_boundary(verdict_of):
    walk = "stages 2 { carry t = 0; x ~ normal(d, 1); next t = t + x; stop when abs(t) > 2.36 * sqrt(stage) }"
    ends = "[t / stage - 2.36 / sqrt(stage), t / stage + 2.36 / sqrt(stage)]"
    verdict = verdict_of(f"state d in {{0}}; {walk}; interval d at 0.9; predictor r = {ends}")
    right = integrate.quad(
        lambda t: stats.norm.pdf(t) * np.diff(stats.norm.cdf([-(2**0.5) * 2.36, 2**0.5 * 2.36], t))[0],
        -2.36,
        2.36,
    )[0]
    assert (verdict["worst_coverage"].item(), verdict["trusted"].item()) == (pytest.approx(right), True)


def test_the_new_words_are_still_names(value_of):
    model = """
        const cost = 2; const stage = 1; const stages = 3
        state next in {0.5}
        sample stages { stop ~ bernoulli(next); carry = stop * cost }
        estimate next * cost * stage
        predictor cost = mean(carry)
    """
    assert value_of(model) == pytest.approx(1 / 3)


def test_the_quick_sum_over_powers_agrees_with_the_table_of_probabilities(cube_of):
    rule = "(wins1 + {}) / (given1 + 2)"
    model = BANDIT.replace("[0, 1]", "{0, 0.35, 1}") + "cost 0.001 * given1\n"
    alone = cube_of(model + f"predictor a = {rule.format(1)}")
    among_many = cube_of(model + f"predictor a(k in 1..8) = {rule.format('k')}")
    np.testing.assert_allclose(alone["risk"][:, 0], among_many["risk"][:, 0], rtol=1e-11)


def test_too_many_carried_values_are_simulated_or_refused(cube_of):
    model = """
        state p in {0.3}
        stages 60 { carry x = 0; y ~ bernoulli(p); next x = x * 0.9 + y / 10 }
        estimate p; predictor smoothed = x
    """
    cube = cube_of(model, draws=3000)
    weights = 0.1 * 0.9 ** np.arange(60)
    right = 0.21 * weights @ weights + (0.3 * weights.sum() - 0.3) ** 2
    assert abs(cube["risk"].item() - right) < 4 * cube["risk_se"].item() < 0.15 * right
    with pytest.raises(sdtframe.SdtError, match="too many distinct values"):
        cube_of(model, method="exact")


def test_a_draw_after_the_stop_need_not_be_valid(cube_of):
    model = """
        state p in {0.5}
        stages 9 {
          carry red = 2; carry left = 4; carry seen = 0
          stop when left == 0
          ball ~ bernoulli(red / left); noticed ~ bernoulli(p)
          next red = red - ball; next left = left - 1; next seen = seen + ball * noticed
        }
        estimate 0; predictor a = seen; report rounds = stage
    """
    for method, error in (("exact", 1e-12), ("simulate", 0.15)):
        cube = cube_of(model, method=method)
        assert (cube["risk"].item(), cube["rounds"].item()) == pytest.approx((1.5, 5), abs=error)


def test_an_invalid_parameter_that_can_occur_is_an_error(cube_of):
    model = "state p in [0, 1]; stages 3 { carry s = 0; y ~ bernoulli(p * stage / 2); next s = s + y }"
    for method in ("exact", "simulate"):
        with pytest.raises(sdtframe.SdtError, match="bernoulli needs p between 0 and 1, which fails at p = "):
            cube_of(model + "; estimate p; predictor a = s", method=method)


def test_one_chain_may_follow_another(cube_of):
    cube = cube_of("""
        state p in {0.4}
        stages 4 { y ~ bernoulli(p); stop when y }
        let waited = stage
        stages waited { carry hits = 0; z ~ poisson(p); next hits = hits + z }
        estimate 0; predictor a = 0; report more = hits; report same = stage == waited
    """)
    assert cube["more"].item() == pytest.approx(1 - 0.6**4, rel=1e-10)
    assert cube["same"].item() == pytest.approx(1)


def test_steins_two_stage_interval_covers_whatever_the_variance(cube_of):
    model = f"""
        state sigma in {{0.5, 3}}
        sample 6 {{ pilot ~ normal(0, sigma) }}
        sample max(0, ceil(var(pilot) * {stats.t.ppf(0.95, 5) ** 2})  - 6) {{ rest ~ normal(0, sigma) }}
        let n = 6 + count(rest)
        estimate 0; predictor pooled = pooled_mean(pilot, rest)
        report covers = abs(answer) * sqrt(n) / sd(pilot) <= {stats.t.ppf(0.95, 5)}
    """
    cube = cube_of(model, draws=3000)
    assert (abs(cube["covers"] - 0.9) < 4 * cube["covers_se"]).all()


@pytest.mark.parametrize("method, error", [("exact", 1e-12), ("simulate", 0.08)])
def test_rows_that_are_not_there_are_not_missing(method, error, cube_of):
    plain = sdtframe.Predictor(lambda y: len(y), name="rows", order_invariant=True)
    model = """
        state p in {0.5}
        sample 2 { first ~ bernoulli(p) }
        sample 1 + sum(first) { hidden r ~ bernoulli(0.8); y ~ bernoulli(mean(first)) when r }
        estimate 0; predictor a = rows(y) - 1 - sum(first)
        report seen = mean(observed(y)); report ones = sum(y)
    """
    cube = cube_of(model, [plain], method=method, draws=1000)
    found = [cube[name].item() for name in ("risk", "seen", "ones")]
    assert found == pytest.approx([0, 0.8, 0.8 * (0.5 * 2 * 0.5 + 0.25 * 3)], abs=error)


def test_rows_that_follow_a_single_draw_are_exact(cube_of):
    model = """
        state p in {0.3}
        sample { s ~ binomial(2, p) }; sample 30 { y ~ bernoulli(s / 20) }
        estimate 0; loss absolute; predictor a = max(y)
    """
    assert cube_of(model, method="exact")["risk"].item() == pytest.approx(
        0.42 * (1 - 0.95**30) + 0.09 * (1 - 0.9**30)
    )


def test_a_continuous_loss_after_a_stop(cube_of):
    cube = cube_of(TWO_LOOKS + "predictor naive = total / stage", method="exact")
    for mu, risk in zip(cube["mu"].values, cube["risk"].values.ravel(), strict=True):
        early = integrate.quad(lambda e: e**2 * stats.norm.pdf(e), 1.5 - mu, 12)[0]
        late = integrate.quad(lambda e: (e**2 + 1) / 4 * stats.norm.pdf(e), -12, 1.5 - mu)[0]
        assert risk == pytest.approx(early + late, rel=1e-8)


def test_a_narrow_window_and_a_far_tail_of_a_continuous_total(cube_of):
    cube = cube_of(
        TWO_LOOKS + "predictor a = 0; report narrow = abs(total - 2) < 1e-6; report far = total > 9"
    )
    for mu, narrow, far in zip(*(cube[name].values.ravel() for name in ("mu", "narrow", "far")), strict=True):
        late = integrate.quad(lambda x, mu=mu: stats.norm.pdf(x - mu) * stats.norm.pdf(2 - x - mu), -12, 1.5)[
            0
        ]
        assert narrow == pytest.approx(2e-6 * (stats.norm.pdf(2 - mu) + late), rel=1e-7)
        late = integrate.quad(
            lambda x, mu=mu: stats.norm.pdf(x - mu) * stats.norm.sf(9 - x - mu), -5, 1.5, epsabs=0
        )
        assert far == pytest.approx(stats.norm.sf(9 - mu) + late[0], rel=1e-7)


def test_a_stage_may_have_no_noise_in_some_state(cube_of):
    model = TWO_LOOKS.replace("normal(mu, 1)", "normal(mu, mu)") + "predictor naive = total / stage"
    cube = cube_of(model)
    # The first error is 0.8 z, and the stages stop if z > 0.875.
    beyond = 0.875 * stats.norm.pdf(0.875) + stats.norm.sf(0.875)
    risk = 0.64 * (beyond + (1 - beyond + stats.norm.cdf(0.875)) / 4)
    np.testing.assert_allclose(cube["risk"].values.ravel(), [0, risk], rtol=1e-8)


def test_tuning_and_a_prior_work_on_the_ends(verdict_of):
    verdict = verdict_of("""
        state p in [0, 1]; prior p ~ beta(2, 2)
        stages 6 { carry s = 0; y ~ bernoulli(p); next s = s + y; stop when s == 2 }
        estimate p; criterion bayes
        predictor shrunk(k in [0, 5]) = (s + k) / (stage + 2 * k)
    """)
    assert verdict["k"].item() == pytest.approx(2, abs=1e-3)  # the posterior ignores the stopping rule


def test_a_failure_names_the_end(cube_of):
    model = "state p in [0, 1]; stages 3 { carry s = 0; y ~ bernoulli(p); next s = s + y; stop when y }"
    with pytest.raises(sdtframe.PredictorFailure, match=r"(?s)s = 0.*stage = 3"):
        cube_of(model + "; estimate p; predictor a = stage / s")


@pytest.mark.parametrize(
    "draw, loss",
    [
        ("binomial(stage, p)", "estimate p"),  # a polynomial in one chance
        ("categorical([1 - p, p / 2, p / 2])", "estimate p"),  # a sum over the ends
        ("bernoulli(p^stage)", "estimate p; cost p * stage / 100"),  # a loss for each end
    ],
)
def test_a_maximum_over_the_ends_is_proved(draw, loss, cube_of):
    model = f"""
        stages 4 {{ carry s = 0; y ~ {draw}; next s = s + y; stop when s >= 3 }}
        {loss}; predictor a = s / (s + stage)
    """
    verdict = sdtframe.reduce(cube_of("state p in [0, 1]" + model))
    highest = cube_of("state p in linspace(0, 1, 501)" + model)["regret"].max().item()
    assert verdict["evidence"].item() == "proved"
    assert highest <= verdict["value_upper"].item() <= highest * (1 + 1e-4)


@pytest.mark.parametrize(
    "ones, second, status, words", [(5, 20, 0, "novel"), (1, 0, 0, "old"), (5, 12, 2, "takes 20")]
)
def test_a_rule_is_applied_to_as_many_rows_as_the_pilot_called_for(
    ones, second, status, words, tmp_path, capsys
):
    (tmp_path / "model.sdt").write_text(SECOND_STAGE)
    rows = (f"{int(k < ones) if k < 10 else ''},{1 if k < second else ''}" for k in range(max(10, second)))
    (tmp_path / "data.csv").write_text("\n".join(["first,second", *rows]))
    assert (
        main(["apply", str(tmp_path / "model.sdt"), str(tmp_path / "data.csv"), "--workers", "1"]) == status
    )
    assert words in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "draw, evidence", [("normal(mu * stage, 1)", "proved"), ("normal(mu, 2 + mu / 2)", "found")]
)
def test_a_maximum_over_a_continuous_total_is_proved_where_the_state_only_shifts_it(draw, evidence, cube_of):
    model = f"""
        stages 3 {{ carry total = 0; x ~ {draw}; next total = total + x; stop when total > 2 * sqrt(stage) }}
        choose {{ old: welfare 0; novel: welfare mu }}; cost 0.01 * stage
        predictor a = if total > 2 * sqrt(stage) then novel else old
    """
    verdict = sdtframe.reduce(cube_of("state mu in [-1, 2]" + model))
    highest = cube_of("state mu in linspace(-1, 2, 601)" + model)["regret"].max().item()
    assert verdict["evidence"].item() == evidence and verdict["value"].item() == pytest.approx(
        highest, rel=1e-4
    )
    assert highest <= verdict["value_upper"].item()


def test_a_second_stage_of_normal_rows_is_exact(cube_of):
    cube = cube_of(
        """
        state mu in {0.2}
        sample 4 { x ~ normal(mu, 2) }
        sample (if abs(mean(x)) < 0.5 then 16 else 0) { y ~ normal(mu, 2) }
        cost 0.001 * count(y)
        choose { old: welfare 0; novel: welfare mu }
        predictor pooled = best(old = 0, novel = pooled_mean(x, y))
        report later = mean(y, default = 1)
    """,
        method="exact",
    )
    unsure = stats.norm.cdf(0.3) - stats.norm.cdf(-0.7)
    late = integrate.quad(lambda m: stats.norm.pdf(m - 0.2) * stats.norm.cdf((-4 * m - 3.2) / 8), -0.5, 0.5)[
        0
    ]
    assert cube["regret"].item() == pytest.approx(
        0.2 * (stats.norm.cdf(-0.7) + late) + 0.016 * unsure, rel=1e-7
    )
    assert cube["later"].item() == pytest.approx(1 - 0.8 * unsure, rel=1e-7)


RARE = {  # the sample, whose `hit` is the catastrophe, and its probability
    "a rare draw": ("stages 20 { carry hit = 0; y ~ bernoulli(p * 1e-9); next hit = y; stop when y }", 1e-8),
    "long before the last stage": (
        "stages 999 { carry hit = 0; y ~ bernoulli(p * 1e-9); next hit = y; z ~ bernoulli(0.5); stop when y or z }",
        1e-9,
    ),
    "a chance that follows the data": (
        "stages 3 { carry k = 0; carry hit = 0; y[2] ~ bernoulli(k * 1e-9); z ~ bernoulli(p)"
        "; next k = k + z; next hit = max(hit, y[1]) }",
        1.5e-9,
    ),
    "a far tail": (
        "stages 4 { carry hit = 0; x ~ normal(p, 1); next hit = x > 6.5; stop when hit }",
        4 * stats.norm.sf(6),
    ),
    "a count": (
        "stages 4 { carry hit = 0; k ~ poisson(p + 0 * hit); next hit = k > 8; stop when hit }",
        4 * stats.poisson.sf(8, 0.5),
    ),
    "rows that follow the data": (
        "sample { z ~ bernoulli(p) }; sample 40 * z { y ~ bernoulli(1e-9) }; let hit = sum(y) > 0",
        2e-8,
    ),
    "a far tail in such rows": (
        "sample { z ~ bernoulli(p) }; sample 4 * z { x ~ normal(0, 1) }; let hit = sum(x > 6) > 0",
        2 * stats.norm.sf(6),
    ),
}


@pytest.mark.parametrize("sample, chance", RARE.values(), ids=RARE)
def test_simulation_sees_a_rare_catastrophe(sample, chance, verdict_of):
    text = f"state p in {{0.5}}; {sample}; estimate 0; predictor wild = 1 + 1e5 * hit"
    verdict = verdict_of(text, method="simulate")
    truth = 1 + chance * ((1 + 1e5) ** 2 - 1)
    assert abs(verdict["value"].item() - truth) < 4 * verdict["se"].item() < truth


def test_simulation_sees_a_failure_on_an_extreme_path(cube_of):
    text = "state p in {0.5}; stages 60 { carry k = 0; y ~ bernoulli(p); next k = k + y }; estimate p"
    with pytest.raises(sdtframe.PredictorFailure):
        cube_of(text + "; predictor odd = k / k", method="simulate")


COUNTING = [
    "carry w[2] = 0; carry n[2] = 1; arm = argmax(w / n + sqrt(2 * log(stage) / n)); y ~ bernoulli([p, q][arm])"
    "; next w = w + y * [1 - arm, arm]; next n = n + [1 - arm, arm]; stop when w[0] > 4 }; let t = w[1] / n[1]",
    "carry t = 3; y ~ bernoulli(p); z ~ bernoulli(q); next t = t + 2 * y - 3 * z; stop when abs(t) > 6 }",
    "carry t = 0; y ~ binomial(if t > 2 then 3 else 1, p); g ~ bernoulli(0.3)"
    "; next t = if stage > 4 and g then t - 1 else y + t; stop when t * stage > 60 }",
    "carry t = 0; carry u = 5; y ~ categorical([p * q, 1 - p, p - p * q]); next t = t + 2 * y; next u = u - 3 * y"
    "; stop when u + t < 0 }",
]


# Too many points for one table, so that the sides are tabulated apart. Ties are common, and some only to rounding.
ARMS = (
    "carry t = 0; carry m = {first}; carry w = 0; carry n = {first}; second = {rule}"
    "; y ~ bernoulli(if second then q else p); next t = t + y * (1 - second); next m = m + 1 - second"
    "; next w = w + y * second; next n = n + second{stop} }}"
)
TWO_ARMS = [
    ARMS.format(first=first, rule=rule, stop=stop)
    for first, rule, stop in [
        (2, "(w + 1) / n > (t + 1) / m", ""),
        (1, "0.1 * w + 0.2 * n <= 0.3 * t + 0.1 * m", "; stop when stage >= 17"),
        (1, "w / 3 + 1 / n != t / 3 + 1 / m", "; stop when w / n >= 0.3 + t / m"),
        (0, "(if n > 0 then w / n else 1) >= (if m > 0 then t / m else 1)", "; stop when w + t > 12"),
        (1, "w / n < t / m or (w * t == n + m + stage and sqrt(w) > 1)", ""),
    ]
]


@pytest.mark.parametrize(("count", "lines"), [(9, own) for own in COUNTING] + [(19, own) for own in TWO_ARMS])
def test_counting_on_a_lattice_agrees_with_the_general_recursion(count, lines, cube_of, monkeypatch):
    text = f"state p in {{0, 0.4}}; state q in {{0.3, 1}}; stages {count} {{ {lines}; estimate p"
    text += "; predictor a = t / stage"
    counted, count_paths = [], counters.count_paths
    monkeypatch.setattr(
        counters, "count_paths", lambda *args: counted.append(count_paths(*args)) or counted[-1]
    )
    quick = cube_of(text, method="exact")["risk"]
    assert counted[0] is not None
    monkeypatch.setattr(counters, "steering", lambda *args: None)
    np.testing.assert_allclose(quick, cube_of(text, method="exact")["risk"], rtol=1e-12)


def test_a_run_keeps_none_of_its_recursions(cube_of, monkeypatch):
    kept, count_paths = [], counters.count_paths

    def watched(*args):
        ends, powers = count_paths(*args)
        kept.append(weakref.ref(powers))
        return ends, powers

    monkeypatch.setattr(counters, "count_paths", watched)
    cube_of(
        f"state p in [0, 1]; state q in {{0.3}}; stages 5 {{ {TWO_ARMS[0]}; estimate p; predictor a = t / m"
    )
    gc.collect()
    assert [own() for own in kept] == [None]
