import re

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.runtime import checkpoints

FRAGILE = """
def other(y):
    if len(y) == 6 and y.max() > 3:
        raise ZeroDivisionError(f"too large: {y.max()}")
    return y[0]
"""


def test_a_failure_keeps_the_rest_and_can_be_replayed(project, monkeypatch, capsys):
    monkeypatch.setenv("SDT_CHECKPOINTS", str(project.checkpoints))
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    project.fresh(500)
    total = project.calls()
    project.add(project.plugin, FRAGILE)
    project.add(project.model, "predictor fragile = other(y)\n")
    command = ["run", str(project.model), "--plugin", str(project.plugin), "--draws", "500", "--workers", "1"]
    command += ["--checkpoint", str(project.checkpoints)]
    assert main(command) == 2
    message, before = capsys.readouterr().err, project.calls()
    replay = re.search(r"sdt (replay \w+)", message)[1].split()

    assert main(replay) == 2
    trace = capsys.readouterr().err
    assert f'File "{project.plugin}"' in trace
    assert re.search(r"ZeroDivisionError: too large: \S+", message)[0] in trace

    entered = []
    monkeypatch.setattr("pdb.post_mortem", entered.append)
    assert main(["replay", "--pdb"]) == 2
    while entered[0].tb_next:
        entered[0] = entered[0].tb_next
    assert entered[0].tb_frame.f_locals["y"].max() > 3

    project.edit(project.plugin, "> 3", "> 300")
    assert main(replay) == 0
    assert "now gives" in capsys.readouterr().out
    assert main(command) == 0
    assert before > 0.4 * total
    assert before + project.calls() < 1.25 * total  # a few jobs are done again, as a check


def picky(y):
    if np.nansum(y) == 3:
        raise KeyError(int(np.isnan(y).sum()))
    return 0.5


def unlucky(y, rng):
    if rng.random() < 0.02:
        raise KeyError("unlucky")
    return 0.5


def learner(x, y, new):
    if y.sum() == 0:
        raise KeyError(new.shape[1])
    return np.full(len(new), y.mean())


OFFERS = [
    sdtframe.Predictor(picky, order_invariant=True),
    sdtframe.Predictor(unlucky),
    sdtframe.Predictor(learner, features="x"),
]
HEAD = "state p in {0.5}\nsample 5 {\n x ~ normal(0, 1)\n hidden seen ~ bernoulli(0.8)\n y ~ bernoulli(p)\n z ~ bernoulli(p) when seen\n}\n"
MEMBER = "population {\n x ~ normal(0, 1)\n y ~ bernoulli(p)\n}\npredict y given x"


@pytest.mark.parametrize(
    ("task", "answer"), [("estimate p", "picky(z)"), ("estimate p", "unlucky(y)"), (MEMBER, "learner(x, y)")]
)
def test_replay_raises_the_plugins_own_error(task, answer):
    model = sdtframe.parse(f"{HEAD}{task}\nloss squared\npredictor a = {answer}", plugins=OFFERS)
    with pytest.raises(sdtframe.PredictorFailure) as failure:
        sdtframe.evaluate(model, 200, workers=1)
    with pytest.raises(KeyError) as error:
        sdtframe.replay(failure.value)
    assert f"KeyError: {error.value}" in str(failure.value)


def test_replay_gives_an_answer_that_is_not_finite():
    model = sdtframe.parse(f"{HEAD}estimate p\nloss squared\npredictor a = 1 / sum(y)")
    with pytest.raises(sdtframe.PredictorFailure) as failure:
        sdtframe.evaluate(model)
    assert not np.isfinite(sdtframe.replay(failure.value))
