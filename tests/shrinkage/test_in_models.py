"""The estimators as predictors, and the examples."""

import importlib
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sdtframe
import sdtframe_shrinkage as sh

EXAMPLES = Path(__file__).parents[2] / "examples" / "shrinkage"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def test_the_published_table_at_fifty_means(example):
    draws = 30
    cells = example("many_means_table").cells
    ours = pd.concat([cells(4, ("sure", "cv", "npeb"), [50], draws), cells(20, ("cv",), [50], draws)])
    published = pd.read_csv(EXAMPLES / "many_means_published.csv", dtype=float)
    published = published.set_index(["n", "p", "mu0", "sigma0"]).stack().loc[ours.index]
    assert len(published) == 180
    assert np.all(np.abs(ours["risk"] - published) <= 0.005 + 4 * ours["risk_se"] * np.sqrt(1 + draws / 1000))


def test_fixed_penalties_have_their_analytic_risks():
    text = """
    state p in {0.3, 0.9}
    sample 40 {
      hidden zero ~ bernoulli(p)
      hidden effect ~ normal(1, 2)
      hidden mu = if zero then 0 else effect
      x ~ normal(mu, 1)
    }
    estimate mu
    loss squared
    predictor ridge = ridge(x, 0.5)
    predictor pretest = pretest(x, lam = 2)
    oracle lasso = lasso(x, oracle_lambda("lasso", p, 1, 2))
    oracle optimal = spike_normal_posterior(x, p, 1, 2)
    """
    cube = sdtframe.evaluate(sdtframe.parse(text), draws=1000).transpose("predictor", "state", ...)
    state = cube["p"].values, 1, 2
    expected = [
        sh.spike_normal_risk("ridge", 0.5, *state),
        sh.spike_normal_risk("pretest", 2, *state),
        sh.spike_normal_risk("lasso", sh.oracle_lambda("lasso", *state), *state),
        sh.optimal_risk(*state),
    ]
    assert np.all(np.abs(cube["risk"] - np.array(expected)) < 4 * cube["risk_se"])


@pytest.mark.parametrize("draws", [5, 6])  # with 6, a batch is as long as the vector of standard errors
@pytest.mark.parametrize("se", ["errors", "sd(x)", "1 + abs(x)"])
def test_a_batch_agrees_with_the_plain_functions(se, draws):
    lines = ["const errors = [1, 2, 3, 0.5, 4, 1.5]", "state m in {1}", "sample { x[6] ~ normal(m, errors) }"]
    lines += ["estimate repeat(m, 6)", "loss squared"]
    plugins = []
    for method in sh.METHODS:
        plugins += [sdtframe.Predictor(getattr(sh, method), f"plain_{method}", returns="column")]
        lines += [f"predictor {name} = {name}(x, se = {se})" for name in (method, f"plain_{method}")]
    plugins += [sdtframe.Criterion(lambda cube: cube["risk"].mean("state"), "cells", needs=list)]
    model = sdtframe.parse("\n".join([*lines, "criterion cells"]), plugins=plugins)
    risk = sdtframe.evaluate(model, draws=draws)["risk"].values.ravel()
    np.testing.assert_allclose(risk[::2], risk[1::2], rtol=1e-7)


def test_a_single_estimate_is_never_pooled_with_other_samples():
    text = "state m in {0, 2}\nsample { x ~ normal(m, 1) }\nestimate m\nloss squared\n"
    text += "predictor fixed = pretest(x, 1.96)\npredictor tuned = ridge(x)\n"
    text += "predictor written_out = if abs(x) > 1 then x - 1 / x else 0"
    fixed, tuned, written_out = sdtframe.evaluate(sdtframe.parse(text))["risk"].values.T
    np.testing.assert_allclose(fixed, sh.compound_risk("pretest", 1.96, [[0], [2]]), atol=1e-7)
    np.testing.assert_allclose(tuned, written_out, atol=1e-7)


def test_a_table_of_estimates_can_be_shrunk_into_a_constant():
    text = "data d\nconst s = lasso(d.effect, se = d.se)\nstate t in {1}\nestimate t * s\nloss squared\npredictor zero = 0"
    table = pd.read_csv(EXAMPLES / "schools.csv")
    cube = sdtframe.evaluate(sdtframe.parse(text, data={"d": table}))
    assert cube["risk"].item() == pytest.approx(np.mean(sh.lasso(table["effect"], se=table["se"]) ** 2))


@pytest.mark.parametrize("theory", ["demand", "ces", "revealed_preference", "capm"])
def test_shrinking_gains_where_a_theory_is_true_and_escapes_where_it_is_false(example, theory):
    text = (EXAMPLES / f"{theory}.sdt").read_text(encoding="utf-8").replace("bayes", "cells_only")
    ends = re.sub(r"in \{0, .*, ", "in {0, ", text)
    cube = sdtframe.evaluate(sdtframe.parse(ends, plugins=[example("risk_table").CELLS_ONLY]), draws=6)
    unrestricted, restricted, shrunk = cube["risk"].squeeze().transpose("predictor", "state").values
    assert shrunk[0] < unrestricted[0]
    assert restricted[-1] > 3 * unrestricted[-1] and shrunk[-1] < 1.2 * unrestricted[-1]


def test_the_worked_examples_run(example, capsys):
    example("four_theories")
    assert capsys.readouterr().out.count("shrunk") == 4
    assert sdtframe.load(EXAMPLES / "tuning_consistency.sdt").designs["n"] == [10, 50, 200, 1000]
    assert (
        len(sdtframe.load(EXAMPLES / "fixed_effects.sdt", data={"d": EXAMPLES / "schools.csv"}).first.rules)
        == 5
    )
