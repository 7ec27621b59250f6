"""Learners on a table: against a bare loop, against known row risks, and as an ordinary cube."""

import csv
import io
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, log_loss, zero_one_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import sdtframe
from sdtframe.cli import main
from sdtframe_learners import compare, plot_comparison, summarise
from sdtframe_learners.comparison.fits import Cycle, Scored, Tally
from sdtframe_learners.comparison.shifts import ShiftReader
from sdtframe_learners.comparison.worst import Risks, States, WorstCases

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"x": RNG.normal(size=60), "region": RNG.choice(["north", "south", "west"], 60)}, index=range(100, 160)
)
Y = pd.Series(X["x"] + 2 * (X["region"] == "west") + RNG.normal(size=60), name="wage")
SHIFTS = ["none", "groups(region)", "kl(0.1)", "chi_square(0.3)", "cvar(0.25)", "cvar(0.5, by = region)"]
HERE = {"workers": 1, "checkpoint": False}


class Line:
    """scikit-learn can clone it, though it inherits nothing. It insists on rows as they stand in the table."""

    def __init__(self, slope=0.0):
        self.slope = slope

    def get_params(self, deep=True):
        return {"slope": self.slope}

    def fit(self, features, y):
        assert features.equals(X.loc[features.index]) and features.index.is_unique
        self.level, self.seen = np.mean(y - self.slope * features["x"].to_numpy()), features.index
        return self

    def predict(self, features):
        assert not features.index.isin(self.seen).any()
        return self.level + self.slope * features["x"].to_numpy()


def row_risks(slope, n):
    """A mean of n of the other rows, drawn without replacement."""
    rest = (Y - slope * X["x"]).to_numpy()
    others = np.array([np.delete(rest, j) for j in range(60)])
    return (rest - others.mean(1)) ** 2 + others.var(1, ddof=1) / n * (1 - n / 59)


def highest(shift, values):
    own = ShiftReader([X], Y.to_numpy(), "wage")(shift)
    values = values if own.grouping is None else own.grouping.means(values)
    return own.weights.worst(values[None])[0] @ values


@pytest.fixture(scope="module")
def cube():
    return compare({"flat": Line(), "steep": Line(2.0)}, X, Y, n=[5, 50], shifts=SHIFTS, draws=120, **HERE)


def test_worst_risks_and_regrets_are_those_of_the_known_row_risks(cube):
    verdicts = [sdtframe.reduce(cube, name) for name in ("minimax", "minimax_regret")]
    for n in (5, 50):
        flat, steep = row_risks(0, n), row_risks(2, n)
        for shift in SHIFTS:
            expected = [highest(shift, flat), max(0, highest(shift, flat - steep))]
            for verdict, value in zip(verdicts, expected, strict=True):
                found = verdict.sel(predictor="flat", n=n, shift=shift)
                assert abs(found["value"] - value) <= 3.5 * found["se"] < 0.2 * expected[0]
                assert found["evidence"] == "simulated"


def test_k_fold_claims_the_risk_of_four_fifths_of_the_sample(cube):
    found = cube.sel(predictor="flat", n=50)
    assert abs(found["kfold_claim"] - row_risks(0, 40).mean()) < 3.5 * found["kfold_claim_se"] < 0.1


def test_the_worst_weights_belong_to_the_shift_and_are_named(cube):
    found = cube.sel(predictor="steep", n=50)
    weights = found["worst_weight"].sel(shift="kl(0.1)").values
    assert weights.sum() == pytest.approx(1) and weights @ np.log(60 * weights) == pytest.approx(0.1)
    assert found["favoured"].sel(shift="kl(0.1)")[0] == f"row {X.index[row_risks(2, 50).argmax()]}"
    worst = pd.Series(row_risks(2, 50)).groupby(X["region"].values).mean().idxmax()
    assert f"region = {worst} (" in repr(summarise(found.sel(shift="groups(region)")))
    assert "stands in for the population" in repr(summarise(cube))


def test_it_is_an_ordinary_cube(cube, tmp_path):
    sdtframe.save_cube(cube, tmp_path / "cube.nc")
    loaded = sdtframe.load_cube(tmp_path / "cube.nc")
    assert loaded.identical(cube)
    for name in ("hurwicz", "bayes", "bayes_regret", "admissibility"):
        assert sdtframe.reduce(loaded, name)["best"].any("predictor").all()
    against = sdtframe.reduce(loaded, "minimax_regret", against="best")
    np.testing.assert_array_equal(against["value"], sdtframe.reduce(loaded, "minimax_regret")["value"])
    small = loaded.sel(n=[5], shift=["kl(0.1)"])
    sdtframe.write_report(small, tmp_path / "report.html", sdtframe.reduce(small, "minimax"))
    assert "stands in for the population" in (tmp_path / "report.html").read_text("utf-8")
    assert len(plot_comparison(small).axes) == 2


def test_errors_cover_and_the_upward_bias_is_gone():
    """Two learners' losses are their known row risks times noise, some of it shared by all rows of a fit."""
    rng, rows, shifts = (
        np.random.default_rng(1),
        60,
        ["kl(0.5)", "chi_square(1)", "cvar(0.25)", "groups(region)"],
    )
    truth = 1 + rng.exponential(size=rows) / 2 + rng.exponential(size=(2, rows)) / 4
    read, scores, naive = list(map(ShiftReader([X], Y.to_numpy(), "wage"), shifts)), [], []
    expected = np.array([[highest(s, truth[0]), max(0, highest(s, truth[0] - truth[1]))] for s in shifts])
    for seed in range(150):
        tally = Tally.empty(2, rows)
        for cycle in (Cycle(seed, rows, 10, number, 2) for number in range(16)):
            tally.count(cycle)
            left_out = tally.counts[cycle.number]
            for k in range(2):
                tally.add(cycle, k, Scored(truth[k] * rng.gamma(left_out) * rng.gamma(100, 0.01)))
        risks = Risks.of_rows(tally)
        found = [WorstCases(own, risks.of_groups(own.grouping), States(2), tally.working) for own in read]
        pairs = [(own.highest_risk()[0], own.highest_regret()[0][0]) for own in found]
        scores.append([[(own.value, own.se) for own in pair] for pair in pairs])
        naive.append([[own.plain for own in pair] for pair in pairs])
    value, se = np.moveaxis(scores, -1, 0)
    covered = (abs(value - expected) <= 2.04 * se).mean(0)
    assert covered.min() >= 0.88 and covered.mean() >= 0.93
    assert np.all(se.mean(0) < 1.5 * value.std(0))
    left, before = value.mean(0) - expected, np.mean(naive, 0) - expected
    assert np.all(abs(left) < 0.5 * value.std(0)) and abs(left).sum() < 0.25 * before.sum()


def test_memorising_earns_nothing_and_default_draws_stop_once_the_ranking_is_decided():
    noise = np.random.default_rng(2).normal(size=60)
    found = compare(
        [DecisionTreeRegressor(), DummyRegressor()], X[["x"]].to_numpy(), noise, n=30, shifts="none", **HERE
    )
    risk = found["table_risk"].squeeze().values
    assert risk[0] > 1.5 * risk[1] and found["draws"].item() == 32


def test_default_draws_go_on_while_a_noisy_ranking_is_open():
    found = compare({"a": Line(0.9), "b": Line(0.9)}, X, Y, n=4, shifts="none", **HERE)
    verdict = sdtframe.reduce(found, "minimax")
    assert (
        found["draws"].item() > 32
        and verdict["best"].all()
        and (verdict["se"] < 0.021 * verdict["value"]).all()
    )


def test_words_and_gaps_reach_a_pipeline_and_a_failure_marks_one_learner():
    gappy = X.assign(x=X["x"].mask(np.arange(60) % 7 == 0), region=X["region"].astype("category"))
    coded = make_column_transformer((OneHotEncoder(), ["region"]), (SimpleImputer(), ["x"]))
    learners = {"coded": make_pipeline(coded, Ridge()), "bare": Ridge(), "flat": DummyRegressor()}
    with pytest.warns(UserWarning, match="bare fails at n = 30: ValueError"):
        found = compare(learners, gappy, Y, n=30, shifts="kl(0.1)", draws=8, **HERE)
    verdict = sdtframe.reduce(found, "minimax_regret").squeeze()
    assert verdict["method"].values.tolist() == ["simulated", "failed", "simulated"]
    assert verdict["best"].values.tolist() == [True, False, False]
    with pytest.raises(sdtframe.SdtError, match="no learner could be fitted"):
        compare([KNeighborsRegressor(40)], X[["x"]], Y, n=30, **HERE)


@pytest.mark.parametrize("loss", ["misclassification", "log", "brier"])
@pytest.mark.parametrize("labels", [["a", "b", "c"], ["no", "yes"], [0, 1]])
def test_classes_against_a_bare_loop(loss, labels):
    y, x = np.array(labels)[(Y.rank() - 1).to_numpy(int) * len(labels) // 60], X[["x"]].to_numpy()
    found = compare([GaussianNB()], x, y, n=30, loss=loss, shifts="none", draws=8, **HERE)
    losses = []
    for training, unseen in (pair for number in range(4) for pair in Cycle(0, 60, 30, number, 2).samples()):
        fit = GaussianNB().fit(x[training], y[training])
        if loss == "misclassification":
            losses.append(zero_one_loss(y[unseen], fit.predict(x[unseen])))
        elif loss == "log":
            losses.append(log_loss(y[unseen], fit.predict_proba(x[unseen])))
        else:
            losses.append(brier_score_loss(y[unseen], fit.predict_proba(x[unseen]), pos_label=labels[-1]))
    assert sdtframe.reduce(found)["value"].item() == pytest.approx(np.mean(losses))


def test_label_shift_weighs_the_two_kinds_of_error():
    always = {
        "zero": DummyClassifier(strategy="constant", constant=0),
        "one": DummyClassifier(strategy="constant", constant=1),
    }
    found = compare(
        always, X, 1 * (Y > 0.5), 30, "misclassification(false_negative = 3)", "label(0.1, 0.6)", 8, **HERE
    )
    np.testing.assert_allclose(sdtframe.reduce(found, "minimax")["value"].squeeze(), [1.8, 0.9])
    np.testing.assert_allclose(sdtframe.reduce(found, "minimax_regret")["value"].squeeze(), [1.4, 0.6])


class Shuffler(RegressorMixin, BaseEstimator):
    fits = 0

    def fit(self, features, y):
        Shuffler.fits += 1
        self.level = np.random.normal()
        time.sleep(0.002)  # a quicker job is not worth keeping
        return self

    def predict(self, features):
        return np.full(len(features), self.level)


def test_a_run_obeys_its_seed_and_resumes_from_a_checkpoint(tmp_path):
    def run(checkpoint):
        Shuffler.fits = 0
        return compare([Shuffler()], X, Y, n=20, draws=8, workers=1, checkpoint=checkpoint)

    first = run(tmp_path)
    assert run(False).identical(first)
    afresh = Shuffler.fits
    assert run(tmp_path).identical(first) and Shuffler.fits < afresh  # a few are done again, as a check


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": 60}, "from 2 to 59"),
        ({"shifts": "kl"}, "missing a required argument"),
        ({"shifts": "cvar(2)"}, "at most 1"),
        ({"shifts": "kl(big)"}, "must be a number"),
        ({"shifts": "group(region)"}, "Did you mean 'groups'"),
        ({"shifts": "groups(regoin)"}, "Did you mean 'region'"),
        ({"shifts": "label(0.1, 0.6)"}, "a class 1"),
        ({"loss": "log"}, "needs classes"),
        ({"loss": "pinball(2)"}, "level"),
        ({"y": Y.mask(Y.index == 103)}, "missing or infinite in row 103"),
        ({"y": Y[1:]}, "60 rows"),
        ({"learners": {"a": Ridge}}, "such as Ridge"),
        ({"draws": 0}, "draws must be"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        compare(**{"learners": {"flat": Line()}, "X": X, "y": Y} | change)


def test_the_command_codes_words_and_fills_gaps(tmp_path, capsys):
    table = X.assign(
        x=X["x"].mask(np.arange(60) == 3), region=X["region"].mask(np.arange(60) < 9), wage=Y, key=range(60)
    )
    table.to_csv(tmp_path / "t.csv", index=False)
    words = [
        "compare",
        str(tmp_path / "t.csv"),
        "--target",
        "wage",
        "--ignore",
        "key",
        "--n",
        "30",
        "--draws",
        "8",
    ]
    words += [
        "--learner",
        "Ridge(alpha = 2)",
        "--learner",
        "DummyRegressor",
        "--shift",
        "groups(region)",
        "--workers",
        "1",
    ]
    assert main([*words, "--format", "csv", "--out", str(tmp_path / "c.nc")]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    flat = compare([DummyRegressor()], table, Y, n=30, shifts="groups(region)", draws=8, **HERE)
    assert float(rows[1]["worst_risk"]) == pytest.approx(sdtframe.reduce(flat)["value"].item())
    assert float(rows[0]["table_risk"]) < 0.7 * float(rows[1]["table_risk"])
    assert main(["show", str(tmp_path / "c.nc")]) == 0
    assert main([*words, "--out", str(tmp_path / "t.csv")]) == 2
    table.assign(x=table["x"].astype(object).mask(np.arange(60) == 5, "oops")).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert main(words) == 2 and "row 7: x is 'oops'" in capsys.readouterr().err
