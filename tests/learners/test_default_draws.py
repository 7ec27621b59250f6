"""With no draws asked for, learners get as many as their ranking needs."""

import json

import numpy as np
import pytest

import sdtframe

TEXT = """
state spread in [1, 2] grid 11
sample 10 { x ~ normal(0, 1); y ~ normal(0, spread) }
predict y given x
"""


def run(predictors, **options):
    fits = []

    def shrunk(features, y, weight, new):
        fits.append(1)
        return np.full(len(new), weight * y.mean())

    model = sdtframe.parse(TEXT + predictors, plugins=[sdtframe.Predictor(shrunk, features="features")])
    cube = sdtframe.evaluate(model, workers=1, checkpoint=False, **options)
    return cube, sdtframe.reduce(cube), len(fits)


def test_a_clear_ranking_takes_few_fits():
    cube, verdict, fits = run("predictor p(w in {0.2, 1}) = shrunk(x, y, w)")
    assert verdict["best"].values.tolist() == [True, False]
    assert (abs(verdict["value"] - np.array([0.04, 1]) * 4 / 10) < 3.5 * verdict["se"]).all()
    assert fits < 3000 and json.loads(cube.attrs["options"])["draws"] is None


def test_a_learner_with_no_rival_gets_an_error_of_two_in_a_hundred():
    _, verdict, _ = run("predictor p = shrunk(x, y, 1) + 5")
    assert verdict["se"] <= 0.021 * verdict["value"]
    assert verdict["value"].item() == pytest.approx(25.4, rel=0.07)


def test_other_rules_and_draws_that_are_asked_for_are_as_they_were():
    assert run("predictor p = median(y)")[0].attrs["draws"] == 2000
    assert json.loads(run("predictor p = shrunk(x, y, 1)", draws=8)[0].attrs["options"])["draws"] == 8


def test_a_learner_under_a_constraint_gets_few_draws():
    cube, verdict, _ = run("require spread >= 1.9\npredictor p = shrunk(x, y, 1)\nsubject to regret <= 0.6")
    assert cube.attrs["draws"] == 250 and verdict["eligible"].item()
    assert abs(verdict["worst_regret"].item() - 0.4) < 3 * verdict["worst_regret_se"].item()


def test_a_plugin_in_python_gets_fewer_draws_in_cells_and_as_many_for_its_verdict():
    calls = []

    def first(y):
        calls.append(1)
        return y[0]

    text = "state s in [1, 2] grid 8\nsample 3 { y ~ normal(0, s) }\nestimate 0\npredictor p = first(y)"
    for seconds, draws in ((None, 250), (0.01, 125)):
        calls.clear()
        model = sdtframe.parse(text, plugins=[sdtframe.Predictor(first, seconds=seconds)])
        verdict = sdtframe.reduce(cube := sdtframe.evaluate(model, workers=1, checkpoint=False))
        assert cube.attrs["draws"] == draws and json.loads(cube.attrs["options"])["draws"] is None
        assert abs(verdict["value"] - 4) < 3 * verdict["se"] and len(calls) < 8 * 2000
        assert verdict["se"] < 1.2 * 4 * np.sqrt(2 / (1024 if seconds else 4000))
