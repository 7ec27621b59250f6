"""A predictor that fails has no result, and the others have what they would have without it."""

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main

HEAD = "state p in [0, 1] grid 5\ndesign n in {1, 4}\nsample n { y ~ bernoulli(p) }\nestimate p\n"
GOOD = "predictor average = mean(y)\npredictor shrunk = (sum(y) + 1) / (n + 2)\n"
CRITERIA = """
report bias
criterion minimax_regret
criterion minimax_regret(against = "best")
criterion bayes
criterion admissibility
criterion quantile_loss(level = 0.8)
criterion gamma_minimax(events = [p < 0.2], upper = 0.5)
"""


def failure_of(text, plugins=(), **options):
    with pytest.raises(sdtframe.PredictorFailure) as caught:
        sdtframe.evaluate(sdtframe.parse(text, plugins=plugins), workers=1, **options)
    return caught.value


def values(cube, criterion):
    return sdtframe.reduce(cube, criterion)[["value", "best"]].sel(predictor=["average", "shrunk"])


def test_the_others_get_the_verdict_that_they_would_get_alone():
    head = HEAD.replace("{1, 4}", "{3}").replace("[0, 1] grid 5", "{0, 0.1, 0.5, 1}")
    bad = "predictor odds = mean(y) / (1 - mean(y))\npredictor tuned(w in [0, 1]) = w / sum(y)\n"
    failure = failure_of(head + bad + GOOD + CRITERIA)
    alone = sdtframe.evaluate(sdtframe.parse(head + GOOD + CRITERIA), workers=1)
    assert {(own.predictor, own.design["n"]) for own in failure.failures} == {
        (label, n) for label in ("odds", "tuned") for n in (3,)
    }
    assert "These fail too" in str(failure)
    failed = failure.cube.sel(predictor=["odds", "tuned"])
    assert (failed["method"] == "failed").all()
    assert all(failed[name].isnull().all() for name in ("risk", "bias", "quantile_risk", "summary_value"))
    for line in CRITERIA.split("criterion ")[1:]:
        ours, theirs = (values(cube, line.strip()) for cube in (failure.cube, alone))
        np.testing.assert_allclose(ours["value"], theirs["value"], 1e-6, 1e-12, False, line)
        assert ours["best"].values.tolist() == theirs["best"].values.tolist()


def test_a_failure_at_one_design_leaves_the_others():
    cube = failure_of(HEAD + "predictor a = mean(y) + 0 * sqrt(n - 2 - 0 * sum(y))\ncriterion bayes").cube
    assert cube["method"].values.tolist() == [["failed", "exact"]]
    verdict = sdtframe.reduce(cube)
    assert verdict["value"].sel(n=4).item() == pytest.approx(1 / 24)
    assert verdict["best"].values.tolist() == [[False, True]]
    assert sdtframe.reduce(cube, "minimax")["value"].sel(n=4).item() == pytest.approx(1 / 16)
    assert failure_of(HEAD + "predictor a = 1 / sum(y)").cube is None


def test_a_predictor_of_columns_that_raises_fails_alone():
    offer = sdtframe.Predictor(lambda y: y.no_such_method(), "f", weighted=True, returns="scalar")
    failure = failure_of(HEAD + GOOD + "predictor bad = f(y)", [offer])
    assert isinstance(failure, sdtframe.ModelError) and "no_such_method" in str(failure)
    assert failure.predictor == "bad"
    assert sdtframe.reduce(failure.cube)["best"].sel(n=4).values.tolist() == [False, True, False]


def test_apply_answers_with_the_others(tmp_path, capsys):
    (model := tmp_path / "m.sdt").write_text(HEAD + GOOD + "predictor odds = 1 / sum(y)")
    (sample := tmp_path / "y.csv").write_text("y\n1\n0\n1\n1\n")
    assert main(["apply", str(model), str(sample), "--workers", "1", "--format", "csv"]) == 2
    shown = capsys.readouterr()
    assert "average,4,0.75," in shown.out and "the predictor 'odds' fails" in shown.err


def test_a_failed_predictor_is_not_eligible():
    text = HEAD + GOOD + "predictor bad = 1 / sum(y)\nreport bias\nsubject to bias <= 0.01"
    table = sdtframe.tidy(sdtframe.reduce(failure_of(text).cube)).query("n == 4")
    assert table["eligible"].tolist() == table["best"].tolist() == [True, False, False]


def test_a_rare_failure_in_simulation_is_kept_apart(tmp_path):
    calls = []

    def brittle(y):
        calls.append(1)
        return y.mean() if len(calls) < 700 else 1 / 0  # after the grid

    text = "state mu in {0, 1}\nsample 3 { y ~ normal(mu, 1) }\nestimate mu\n"
    text += 'predictor a = brittle(y)\npredictor b = max(y) / 2\ncriterion minimax_regret(against = "best")'
    failure = failure_of(
        text, [sdtframe.Predictor(brittle)], draws=100, method="simulate", out=tmp_path / "cube.nc"
    )
    assert sdtframe.load_cube(tmp_path / "cube.nc").identical(failure.cube)
    np.testing.assert_array_equal(sdtframe.reduce(failure.cube)["value"], [np.nan, 0])


@pytest.mark.parametrize("style", sdtframe.FORMATS)
def test_the_command_prints_the_others_and_fails(tmp_path, capsys, style):
    (model := tmp_path / "m.sdt").write_text(HEAD + GOOD + "predictor odds = 1 / sum(y)")
    assert (
        main(["run", str(model), "--workers", "1", "--format", style, "--out", str(tmp_path / "c.nc")]) == 2
    )
    shown = capsys.readouterr()
    assert "shrunk" in shown.out and "odds" in shown.out and "failed" in shown.out.lower()
    assert "the predictor 'odds' fails on a sample" in shown.err and "sdt replay" in shown.err
    assert main(["show", str(tmp_path / "c.nc"), "--format", style]) == 0
    assert capsys.readouterr().out == shown.out
    if style == "table":
        assert main(["report", str(tmp_path / "c.nc"), "--out", str(tmp_path / "page.html")]) == 0
        assert "FAILED" in (tmp_path / "page.html").read_text("utf-8")
