"""Plugins that draw from the wrong generator, exit, fail now and then, or take the framework's names."""

import random
import sys

import numpy as np
import pytest

import sdtframe
from sdtframe import Distribution, Function, Loss, Predictor
from sdtframe.cli import main
from sdtframe.runtime import executor

COINS = "state p in {0.3}\nsample 4 { y ~ bernoulli(p) }\nestimate p\n"
NORMAL = "state mu in {0, 1}\nsample 4 { y ~ normal(mu, 1) }\nestimate mu\n"


def run(text, *plugins, draws=400, workers=1, **options):
    return sdtframe.evaluate(sdtframe.parse(text, plugins=plugins), draws, workers=workers, **options)


def near(cube, expected):
    return (np.abs(cube["risk"] - expected) < 4 * cube["risk_se"]).all()


@pytest.mark.parametrize(
    ("offer", "risk"),
    [
        (Predictor(lambda y: np.random.choice(y), "f", order_invariant=True), 0.21),
        (Predictor(lambda y: random.choice(list(y)), "f", returns="scalar"), 0.21),
        (Predictor(lambda y: y.mean(1) + np.random.normal(size=len(y)), "f", batched=True), 1.0525),
    ],
)
def test_the_global_generators_follow_the_seed(offer, risk):
    cubes = []
    for users, seed in ((1, 0), (2, 0), (2, 1)):
        model = sdtframe.parse(COINS + "predictor a = f(y)", plugins=[offer])
        np.random.seed(users)
        cubes.append(sdtframe.evaluate(model, 400, seed, workers=1))
    assert np.random.random() == np.random.RandomState(2).random()
    assert cubes[0].identical(cubes[1]) and cubes[0]["risk"].item() != cubes[2]["risk"].item()
    assert cubes[0]["method"].item() == "simulated" and near(cubes[0], risk)


def test_threads_do_not_share_the_global_generator(monkeypatch):
    def jittered(y):
        return y.mean(1) + sum(np.random.normal(size=len(y)) for _ in range(50))

    monkeypatch.setattr(executor, "_INLINE_SECONDS", 0)
    monkeypatch.setattr("sdtframe.risk.simulation.engine._JOB_SECONDS", 1e-9)
    offer, text = Predictor(jittered, "f", batched=True), NORMAL + "predictor a = f(y)"
    assert run(text, offer, draws=8000, workers=3).identical(run(text, offer, draws=8000))


def test_a_shuffled_splitter_follows_the_seed():
    selection = pytest.importorskip("sklearn.model_selection")

    def held_out(y):
        return y[next(selection.KFold(2, shuffle=True).split(y))[1]].mean()

    cubes = [run(NORMAL + "predictor a = held_out(y)", Predictor(held_out), draws=20) for _ in range(2)]
    assert cubes[0].identical(cubes[1])


def tie_at_random(y):
    return np.random.random() if y.sum() == 0 else y.mean()


@pytest.mark.parametrize(
    ("offer", "use"),
    [
        (Function(lambda x: x + np.random.normal(), "f"), "predictor a = f(mean(y))"),
        (
            Function(lambda x: x + np.random.normal(size=np.shape(x)), "f", ranks={}),
            "predictor a = mean(f(y))",
        ),
        (Function(lambda: random.random(), "f"), "predictor a = f()"),
        (Function(lambda x: x + np.random.default_rng().normal(), "f"), "predictor a = mean(f(y))"),
        (Predictor(lambda y: y.mean() + np.random.normal(), "f", weighted=True), "predictor a = f(y)"),
        (Predictor(lambda y: np.random.default_rng().normal(), "f", returns="scalar"), "predictor a = f(y)"),
        (Predictor(tie_at_random, "f", order_invariant=True), "predictor a = f(y)"),
        (Loss(lambda a, y: (a - y) ** 2 * np.random.uniform(1, 2), "f"), "loss f\npredictor a = mean(y)"),
    ],
)
def test_what_cannot_be_seeded_is_refused_and_never_called_exact(offer, use):
    with pytest.raises(sdtframe.ModelError, match="random"):
        run(COINS + use, offer)


def test_a_function_that_seeds_itself_is_exact():
    def fixed(x):
        np.random.seed(0)
        return x + np.random.random()

    cube = run(COINS + "predictor a = fixed(mean(y))", Function(fixed))
    assert cube["method"].item() == "exact"
    assert cube["risk"].item() == pytest.approx(0.0525 + np.random.RandomState(0).random() ** 2)


class Noisy(Distribution):
    """Its parameters take names of the base class, and it ignores `rng`."""

    def __init__(self, mean, noise):
        self.mean, self.noise, self.trials = mean, noise, 3

    def sample(self, rng, shape):
        return self.mean + self.noise * np.random.laplace(size=shape)


class Die(Distribution):
    noise = 0.1

    def __init__(self, mean):
        self.mean = mean

    def support(self):
        return np.array([0.0, 2.0]), np.stack([1 - self.mean / 2, self.mean / 2], -1)


def test_a_distribution_may_use_any_name():
    text = NORMAL.replace("normal(mu, 1)", "noisy(mu, 2)") + "predictor a = mean(y)"
    cube = run(text, Noisy, draws=2000)
    assert near(cube, 2 * 2**2 / 4) and cube.identical(run(text, Noisy, draws=2000))
    cube = run(NORMAL.replace("normal(mu, 1)", "die(mu)") + "predictor a = mean(y)", Die)
    assert cube["risk"].values.ravel() == pytest.approx([0, 1 / 4])


@pytest.mark.parametrize(
    ("lines", "regret", "risk"),
    [
        ("y ~ noisy(mu, 1) }\npredict y\npredictor a = mean(y)\nreport bias", 2 / 50, 2 + 2 / 50),
        ("y ~ noisy(mu, 1) }\npredict y\nloss absolute\npredictor a = 2", np.exp(-1), 1 + np.exp(-1)),
        (
            "x ~ bernoulli(0.5)\ne ~ noisy(0, 1)\ny = x + mu * e^2 }\npredict y given x\npredictor a = new.x",
            4,
            24,
        ),
        (
            "x ~ normal(0, 1)\ny ~ noisy(x, mu) }\npredict y given x\npredictor a = new.x / 2",
            1 / 4,
            2 + 1 / 4,
        ),
    ],
)
def test_an_outcome_that_can_only_be_sampled_is_predicted(lines, regret, risk):
    cube = run("state mu in {1}\nsample 50 { " + lines, Noisy, draws=100 if "given" in lines else 1000)
    assert cube["method"].item() == "simulated" and near(cube, risk)
    assert abs(cube["regret"].item() - regret) < 4 * cube["regret_se"].item() < regret / 2


@pytest.mark.parametrize(
    "source",
    [
        "sys.exit()",
        "def f(y): sys.exit()",
        "def f(y): return y[0]\nclass Normal2(sdtframe.Distribution):\n"
        "  def __init__(self, mu): pass\n  def sample(self, rng, shape): sys.exit(0)\n"
        "@sdtframe.hookimpl\ndef sdt_distributions(): return [Normal2]",
    ],
)
def test_exit_in_a_plugin_is_an_error(tmp_path, capsys, source):
    hook = "@sdtframe.hookimpl\ndef sdt_predictors(): return [sdtframe.Predictor(f)]"
    (plugin := tmp_path / "plugin.py").write_text(f"import sys, sdtframe\n{source}\n{hook}")
    text = NORMAL.replace("normal(mu, 1)", "normal2(mu)") if "Normal2" in source else NORMAL
    (model := tmp_path / "model.sdt").write_text(text + "predictor a = f(y)")
    assert main(["run", str(model), "--plugin", str(plugin), "--workers", "1"]) == 2
    assert "it called sys.exit(" in capsys.readouterr().err
    with pytest.raises(sdtframe.SdtError, match="sys.exit"):
        run(model.read_text(), plugin)


def test_each_plugin_imports_the_module_beside_it(tmp_path):
    path = list(sys.path)
    for value in (1, 2):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "beside.py").write_text(f"VALUE = {value}")
        (folder / "late.py").write_text(f"VALUE = {10 * value}")
        (folder / "numpy.py").write_text("raise SystemExit")
        (folder / "plugin.py").write_text(
            "import numpy, sdtframe\nfrom beside import VALUE\n"
            "def f(y):\n  import late\n  return VALUE + late.VALUE\n"
            "@sdtframe.hookimpl\ndef sdt_predictors(): return [sdtframe.Predictor(f, order_invariant=True)]"
        )
        cube = run(COINS + "predictor a = f(y)", folder / "plugin.py")
        assert cube["risk"].item() == pytest.approx((11 * value - 0.3) ** 2)
    assert sys.path == path


def test_a_fallback_answers_where_the_first_fails_and_its_rate_is_reported():
    def odds(y):
        return int(y.sum()) / int(len(y) - y.sum())

    text = COINS.replace("{0.3}", "{0.3, 0.5}") + "predictor a = fallback(odds(y), 5)\npredictor b = mean(y)"
    cube = run(text, Predictor(odds, order_invariant=True))
    plain = run(text.replace("fallback(odds(y), 5)", "if sum(y) == 4 then 5 else sum(y) / (4 - sum(y))"))
    np.testing.assert_allclose(cube["risk"], plain["risk"])
    np.testing.assert_allclose(cube["fallback_rate"], [[0.3**4, 0], [0.5**4, 0]])
    assert "fall back, over the cube's states: a 6.25%." in sdtframe.format_verdicts(sdtframe.reduce(cube))


def test_a_fallback_for_an_action():
    text = "state p in {0.3}\nsample 2 { y ~ bernoulli(p) }\nchoose {\nold: welfare 0.5\nnew: welfare p\n}\n"
    offer = Predictor(lambda y: ["old", "old"][int(y.sum())], "f", order_invariant=True, returns="action")
    cube = run(text + "predictor a = fallback(f(y), new)", offer)
    assert (cube["regret"].item(), cube["fallback_rate"].item()) == pytest.approx((0.09 * 0.2, 0.09))


def test_a_plugin_may_still_be_called_fallback():
    assert run(COINS + "predictor a = fallback(y)", Predictor(lambda y: 0.3, "fallback"))["risk"].item() == 0
