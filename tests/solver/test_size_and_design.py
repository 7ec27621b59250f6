"""Sample sizes and designs, against closed forms and direct sums."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sdtframe
from sdtframe.cli import main
from sdtframe.risk.engine import Effort
from sdtframe.runtime.executor import Executor
from sdtframe.study import size_search
from sdtframe.study.size_limits import Limit, Sizes

EXAMPLES = Path(__file__).parents[2] / "examples"
MEAN = "state p in [0, 1]\nconst n = 10\nsample n { y ~ bernoulli(p) }\nestimate p\n"


def sizes(text, below, **options):
    return sdtframe.size(sdtframe.parse(text), "n", below, workers=1, **options).set_index("predictor")


def test_empirical_success_needs_six_an_arm(capsys):
    # Manski and Tetenov (2016), for a maximum regret of 0.05.
    path = EXAMPLES / "design" / "trial_size.sdt"
    assert (
        main(["size", str(path), "--below", ".05", "--up-to", "8", "--format", "csv", "--workers", "1"]) == 0
    )
    success, test = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert list(success)[:3] == ["predictor", "n", "value"]
    assert (success["n"], success["stays"], test["n"], test["checked_to"]) == ("6", "6", "", "8")


def test_a_target_that_is_met_exactly_counts():
    found = sizes(MEAN + "predictor average = mean(y)\npredictor shrunk = hodges_lehmann(y)", 0.01, up_to=30)
    assert found["n"].tolist() == [25, 16] and found["value"].tolist() == pytest.approx([0.01, 0.01])


def test_the_first_size_and_where_it_stays_met_differ_for_a_test():
    text = """state p in linspace(0, 1, 41)
    design n in {10}
    sample n { y ~ bernoulli(p) }
    choose {
      keep: welfare 0.5
      switch: welfare p
    }
    predictor test = if sum(y) > n / 2 + 0.82 * sqrt(n) then switch else keep"""
    n, p = np.arange(1, 300)[:, None], np.linspace(0, 1, 41)
    power = stats.binom.sf(np.floor(n / 2 + 0.82 * np.sqrt(n)), n, p)
    met = np.maximum((p - 0.5) * (1 - power), (0.5 - p) * power).max(1) <= 0.06
    first, stays = np.flatnonzero(met)[0] + 1, np.flatnonzero(~met)[-1] + 2
    row = sizes(text, 0.06).loc["test"]
    assert first < stays and (row["n"], row["stays"], row["checked_from"]) == (first, stays, 1)


def test_sizes_that_make_no_model_or_no_answer_are_passed_over():
    halves = MEAN.replace("sample n", "sample n / 2") + "predictor average = mean(y)"
    assert sizes(halves, 0.051, up_to=14)["n"].item() == 10
    assert sizes(MEAN + "predictor needs_two = mean(y) + 0 * var(y)", 0.3, up_to=4)["n"].item() == 2


def test_a_target_below_what_missing_data_allows_is_never_met():
    found = sdtframe.size(
        sdtframe.load(EXAMPLES / "missing_outcomes.sdt"), "n", 0.06, start=38, up_to=90, workers=1
    )
    assert pd.isna(found["n"]).all() and (found["checked_to"] == 90).all()
    assert found["value"].min() == pytest.approx((0.25 + 0.5 / 90) / 4)


def test_a_target_that_is_never_met_needs_no_search_of_the_largest_size(monkeypatch):
    monkeypatch.setattr(size_search, "_STRETCH_SECONDS", 0)  # every search is dear
    monkeypatch.setattr(size_search, "judged", None)
    text = """state p in [0, 1]; design n in {10}; sample n { y ~ bernoulli(p) }
    choose { keep: welfare 0.5; switch: welfare p }
    predictor vote = if sum(y) > n / 2 then switch else keep
    subject to regret <= 0.5"""
    row = sizes(text, 1e-4, start=40, up_to=20_000).loc["vote"]
    p = np.linspace(0.5, 0.52, 2001)
    highest = ((p - 0.5) * stats.binom.cdf(10_000, 20_000, p)).max()
    assert pd.isna(row["n"]) and np.isnan(row["value"]) and row["checked_to"] == 20_000
    assert (
        1e-4 < row["value_lower"] <= highest and row["value_upper"] == np.inf and row["eligibility"] == "open"
    )


@pytest.mark.parametrize("up_to", [125, 1000])
def test_a_cost_may_leave_only_a_few_sizes_that_meet_the_target(up_to):
    n = np.arange(1, 1000)
    met = n[0.25 / n + 2e-5 * n <= 0.004473]
    row = sizes(MEAN + "cost 2e-5 * n\npredictor average = mean(y)", 0.004473, up_to=up_to).loc["average"]
    assert len(met) < 6 and row["n"] == met[0] and pd.isna(row["stays"])


def test_another_criterion():
    assert sizes(MEAN + "predictor average = mean(y)", 0.035, criterion="bayes", up_to=6)["n"].item() == 5


def test_a_simulated_size_comes_with_its_error():
    text = "state t in {0}\ndesign n in {5}\nsample n { y ~ normal(t, 1) }\nestimate t\npredictor average = mean(y)"
    row = sizes(text, 0.105, draws=20_000, start=4, method="simulate").loc["average"]
    assert row["n"] == 10 and 0 < row["se"] < 0.002 and row["approximate"] and row["evidence"] == "simulated"


def test_a_saw_of_thousands_of_sizes():
    text = """state p in {0.0415}
    design n in {1000}
    sample n { buys ~ bernoulli(p) }
    choose { stay: loss 1; launch: loss 0 }
    predictor test = if mean(buys) > 0.04 + normal_quantile(0.95) * sqrt(0.04 * 0.96 / n) then launch else stay"""
    n = np.arange(1, 130_000)
    missed = stats.binom.cdf(np.floor(n * 0.04 + stats.norm.ppf(0.95) * np.sqrt(0.04 * 0.96 * n)), n, 0.0415)
    found = sizes(text, [0.5, 0.2], up_to=10**6, start=1000)
    for target, (_, row) in zip((0.5, 0.2), found.iterrows(), strict=True):
        met = (missed <= target) & (n >= 1000)
        assert (row["below"], row["n"], row["stays"]) == (target, n[met][0], n[~met][-1] + 1)
        assert row["value_lower"] <= missed[row["n"] - 1] <= row["value_upper"] and not row["approximate"]


@pytest.mark.parametrize(
    "rows", ["sample n { y ~ bernoulli(p) }; let s = sum(y)", "sample { s ~ binomial(n, p) }"]
)
@pytest.mark.parametrize("cutoff", ["let", "const"])  # a constant needs each size checked apart
def test_constraints_alone_set_a_size(rows, cutoff):
    text = f"""state p in [0, 1]; design n in {{10}}; {rows}
    {cutoff} c = 0.2 * n + 0.6 * sqrt(n)
    choose {{ drop: loss 0; promote: loss 0 }}
    predictor test = if s > c then promote else drop
    report promoted = answer[1]
    subject to promoted <= 0.06 where p <= 0.2
    subject to promoted >= 0.8 where p >= 0.5"""
    n = np.arange(1, 20)
    size, power = (stats.binom.sf(np.floor(0.2 * n + 0.6 * np.sqrt(n) + 1e-9), n, p) for p in (0.2, 0.5))
    first = n[(size <= 0.06) & (power >= 0.8)][0]
    row = sizes(text, None, up_to=first + 1).loc["test"]
    assert row["n"] == first and row["eligible"] and row["worst_promoted"] == pytest.approx(size[first - 1])


def test_sizes_that_are_searched_together_have_their_own_maxima():
    # This rule's regret peaks inside the range, and elsewhere at each size.
    model = sdtframe.parse(
        MEAN.replace("const n = 10", "design n in {10}") + "predictor f = (sum(y) + 1) / (n + 1.5)"
    )
    with Executor(1) as run:
        limit = Limit(
            Sizes(model, "n", {}, 1, 99), "f", sdtframe.Objective(), "auto", Effort(proof="none"), run
        )
        limit.search_together(range(3, 12), 1.0)
    n, p = np.arange(3, 12), np.linspace(0, 1, 20_001)[:, None]
    expected = ((n * p * (1 - p) + (1 - 1.5 * p) ** 2) / (n + 1.5) ** 2).max(0)
    assert [limit.at_least[own] for own in n] == pytest.approx(expected, rel=1e-7) and not limit.maxima


def test_a_plugin_criterion_says_that_it_is_a_worst_case(monkeypatch):
    runs, judged = [], size_search.judged
    monkeypatch.setattr(size_search, "judged", lambda *given: runs.append(given) or judged(*given))
    own = sdtframe.Criterion(
        sdtframe.worst, "cautious", needs=lambda: [sdtframe.Objective()], worst_case=True
    )
    model = sdtframe.parse(MEAN + "predictor average = mean(y); criterion cautious", plugins=[own])
    assert sdtframe.size(model, "n", 0.03, up_to=12, workers=1)["n"].item() == 9
    assert len(runs) == 1


@pytest.mark.parametrize("style", ["table", "csv", "json", "markdown", "latex"])
def test_every_format_says_that_a_simulated_size_is_approximate(style, tmp_path, capsys):
    path = tmp_path / "mean.sdt"
    path.write_text(MEAN.replace("[0, 1]", "{0.5}") + "predictor average = mean(y)")
    options = ["--below", "0.2,0.1", "--method", "simulate", "--format", style, "--workers", "1"]
    assert main(["size", str(path), *options]) == 0
    printed = capsys.readouterr().out
    assert printed.count("simulated") >= 2
    marks = {"csv": ["0.2,True", "0.1,True"], "json": ['"approximate": true']}
    assert all(mark in printed for mark in marks.get(style, ["about 2", "about 3"]))


@pytest.mark.parametrize("arguments", [("m", 0.1), ("n", None), ("n", float("nan"))])
def test_bad_questions(arguments):
    with pytest.raises(sdtframe.SdtError):
        sdtframe.size(sdtframe.parse(MEAN + "predictor average = mean(y)"), *arguments)


STRATA = """state p in [0, 1]
state q in [0, 1]
design share in {0.25, 0.5}
design a in {2, 4, 6}
design b in {2, 4, 6}
require a + b == 8
sample a { x ~ bernoulli(p) }
sample b { y ~ bernoulli(q) }
estimate share * p + (1 - share) * q
predictor weighted = share * mean(x) + (1 - share) * mean(y)
"""


def test_the_best_split_is_neymans_for_each_known_share():
    table = sdtframe.best_design(sdtframe.parse(STRATA), ["a", "b"], workers=1)
    assert table[table["best"]][["share", "a", "b"]].to_numpy().tolist() == [[0.25, 2, 6], [0.5, 4, 4]]
    variance = (table["share"] ** 2 / table["a"] + (1 - table["share"]) ** 2 / table["b"]) / 4
    assert table["value"].tolist() == pytest.approx(variance.tolist())


def test_the_best_design_under_the_best_possible_rule(tmp_path, capsys):
    (tmp_path / "m.sdt").write_text(MEAN)
    assert main(["design", str(tmp_path / "m.sdt"), "--set", "n=1,9,4", "--workers", "1"]) == 0
    assert "Best: best possible at n = 9" in capsys.readouterr().out


def test_the_best_possible_rule_is_for_the_prior_that_was_asked_for():
    priors = "prior flat: p ~ beta(1, 1)\nprior firm: p ~ beta(20, 20)\n"
    criteria = 'criterion bayes(prior = "flat")\ncriterion bayes(prior = "firm")'
    model = sdtframe.parse(MEAN + priors + criteria, {"n": [1, 2]})
    table = sdtframe.best_design(model, criterion='bayes(prior = "firm")', workers=1)
    assert table["value"].tolist() == pytest.approx([10 / (41 * (40 + n)) for n in (2, 1)], rel=1e-4)
