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


def test_another_criterion():
    assert sizes(MEAN + "predictor average = mean(y)", 0.035, criterion="bayes", up_to=6)["n"].item() == 5


def test_a_simulated_size_comes_with_its_error():
    text = "state t in {0}\ndesign n in {5}\nsample n { y ~ normal(t, 1) }\nestimate t\npredictor average = mean(y)"
    row = sizes(text, 0.105, draws=20_000, start=4, method="simulate").loc["average"]
    assert row["n"] == 10 and 0 < row["se"] < 0.002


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
