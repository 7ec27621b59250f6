"""Every hook, as a stranger would use it."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe import Criterion, Function, Loss, Predictor, StateFamily

COIN = "state p in {0.3}\nsample 6 { y ~ bernoulli(p) }\n"
VARIANCE = 0.21 / 6


def one_sample(y):
    y.sort()  # a plugin may change what it is given
    return y.mean()


def whole_batch(y):
    return y.mean(axis=1)


def of_column(y):
    return y.mean()


@pytest.mark.parametrize("method", ["auto", "simulate"])
@pytest.mark.parametrize(
    "offer",
    [
        Predictor(one_sample, "mine", order_invariant=True),
        Predictor(one_sample, "mine"),
        Predictor(whole_batch, "mine", order_invariant=True, batched=True),
        Predictor(of_column, "mine", weighted=True),
    ],
    ids=["invariant", "plain", "batched", "weighted"],
)
def test_each_form_of_predictor_equals_the_builtin(offer, method, cube_of):
    text = f"{COIN}estimate p\npredictor a = mine(y)\npredictor b = mean(y) + 0 * y[0]"
    cube = cube_of(text, plugins=[offer], method=method)
    assert (np.abs(cube["risk"] - VARIANCE) <= 4 * cube["risk_se"] + 1e-12).all()
    exact = method == "auto" and (offer.order_invariant or offer.weighted)
    assert cube["method"].values[0] == ("exact" if exact else "simulated")


def test_an_opaque_plugin_leaves_its_neighbours_exact(cube_of):
    cube = cube_of(
        "state p in {0.3}\nsample 40 { y ~ bernoulli(p) }\nestimate p\npredictor a = one_sample(y)\npredictor b = mean(y)",
        plugins=[Predictor(one_sample)],
    )
    assert cube["method"].values.tolist() == ["simulated", "exact"]


def test_missing_rows_arrive_as_nan(cube_of):
    offer = Predictor(lambda y, scale=1: scale * np.isnan(y).sum(), "gaps", order_invariant=True)
    cube = cube_of(
        "sample 5 { hidden s ~ bernoulli(0.8); y ~ bernoulli(0.5) when s }\nestimate 2\npredictor a = gaps(y, scale = 2)",
        plugins=[offer],
    )
    assert cube["risk"].item() == pytest.approx(4 * 5 * 0.16)


def test_a_false_promise_is_caught(cube_of):
    with pytest.raises(sdtframe.SdtError, match="promises order_invariant"):
        cube_of(
            f"{COIN}estimate p\npredictor a = first(y)",
            plugins=[Predictor(lambda y: y[0], "first", order_invariant=True)],
        )


@pytest.mark.parametrize("batched", [False, True])
def test_a_plugin_that_raises_is_reported_with_its_sample(batched, cube_of):
    def fussy(y):
        if (y.sum(-1) == 2).any():
            raise ValueError("not two")
        return y.mean(-1)

    offer = Predictor(fussy, order_invariant=True, batched=batched)
    with pytest.raises(sdtframe.PredictorFailure, match="fussy raised ValueError: not two") as caught:
        cube_of(f"{COIN}estimate p\npredictor a = fussy(y)", plugins=[offer])
    assert (caught.value.predictor, caught.value.state, caught.value.sample["y"].sum()) == (
        "a",
        {"p": 0.3},
        2,
    )
    guarded = cube_of(
        f"{COIN}estimate p\npredictor a = if sum(y) == 2 then 1 / 3 else fussy(y)", plugins=[offer]
    )
    assert guarded["risk"].item() == pytest.approx(VARIANCE)


@pytest.mark.parametrize(
    "rule",
    [
        lambda y: "b" if y.any() else "a",
        lambda y: {"a": not y.any(), "b": y.any()},
        lambda y: [1 - y.max(), y.max()],
    ],
)
def test_actions_from_a_plugin(rule, value_of):
    text = f"{COIN}choose {{ a: loss 1; b: loss 0 }}\npredictor r = rule(y)"
    assert value_of(text, plugins=[Predictor(rule, "rule", order_invariant=True)]) == pytest.approx(0.7**6)


def test_a_plugin_that_answers_for_each_row(verdict_of):
    verdict = verdict_of(
        "sample 9 { hidden m ~ normal(0, 1); x ~ normal(m, 1) }\nestimate m\npredictor a = halve(x)",
        plugins=[Predictor(lambda x: x / 2, "halve")],
    )
    assert abs(verdict["value"].item() - 0.5) < 4 * verdict["se"].item()


class Coin(sdtframe.Distribution):
    name = "plus_or_minus"

    def __init__(self, size):
        self.size = size

    def sample(self, rng, shape):
        return self.size * rng.choice([-1, 1], shape)


class Wedge(sdtframe.Distribution):
    noise = "uniform"

    def __init__(self, top):
        self.top = top

    def quantile(self, level):
        return self.top * np.sqrt(level)


class Diagonal(sdtframe.Region):
    def __init__(self, size, top):
        self.size, self.lower, self.upper = size, 0, top

    def project(self, points):
        return np.clip(points.mean(1, keepdims=True), 0, self.upper) + 0 * points

    def vertices(self, rng, count):
        return np.zeros((1, self.size))


class Stranger:
    @sdtframe.hookimpl
    def sdt_distributions(self):
        return [Coin, Wedge]

    @sdtframe.hookimpl
    def sdt_functions(self):
        return [Function(lambda v: max(v) - min(v), "breadth"), Function(lambda x: x**3, "cubed", ranks={})]

    @sdtframe.hookimpl
    def sdt_losses(self):
        return [Loss(lambda answer, outcome, power=4: np.abs(answer - outcome) ** power, "steep")]

    @sdtframe.hookimpl
    def sdt_criteria(self):
        return [Criterion(lambda cube, times=2: times * cube["regret"].max("state"), "scaled")]

    @sdtframe.hookimpl
    def sdt_state_families(self):
        return [StateFamily(Diagonal, "diagonal")]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("state s in {1, 3}\nsample 4 { y ~ plus_or_minus(s) }\nestimate 0\npredictor a = mean(y)", 9 / 4),
        ("sample { y ~ wedge(3) }\nestimate mean(wedge(3))\npredictor a = y", 0.5),
        ("state v[2] in [0, 2]\nestimate cubed(breadth(v))\npredictor a = 0", 64),
        ("sample 1 { y[2] ~ bernoulli(0.5) }\nestimate 0\npredictor a = sum(breadth(y))", 0.5),
        (f"{COIN}predict y\nloss steep(2)\npredictor a = mean(y)", VARIANCE),
        ("sample { x ~ normal(0, 1) }\nestimate 0\nloss steep\npredictor a = x", stats.norm.moment(4)),
        (
            "state p in [0, 1] grid 2\nestimate p * (0.8 - p) + 1\npredictor a = 0\ncriterion scaled(3)",
            3 * 1.16**2,
        ),
        ("state v[9] in diagonal(1)\nestimate 1 + v[0] * (0.6 - v[8])\npredictor a = 0", 1.09**2),
    ],
)
def test_other_hooks(text, expected, cube_of):
    verdict = sdtframe.reduce(cube_of(text, plugins=[Stranger()]), plugins=[Stranger()])
    assert abs(verdict["value"].item() - expected) <= 4 * verdict["se"].item() + 1e-7 * expected


@pytest.mark.parametrize(
    "source, message",
    [
        (
            "import sdtframe\n@sdtframe.hookimpl\ndef sdt_predictors():\n    return [sdtframe.Predictor(len, 'midpoint')]",
            "mine.py and sdtframe_means|sdtframe_means and .*mine.py",
        ),
        (
            "import sdtframe\n@sdtframe.hookimpl\ndef sdt_predictors():\n    return [len]",
            "must return a list of sdtframe.Predictor",
        ),
        ("import sdtframe\n@sdtframe.hookimpl\ndef sdt_predictor():\n    return []", "unknown hook"),
        ("def sdt_predictors():\n    return []", "implements no hook"),
        ("x = 1\n1 / 0", r"line 2\): ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
    ],
)
def test_bad_plugin_files(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(sdtframe.SdtError, match=message):
        sdtframe.parse("estimate 0", plugins=[tmp_path / "mine.py"])


def test_plugins_do_not_leak_between_models():
    sdtframe.parse("estimate 0\npredictor a = cubed(2)", plugins=[Stranger()])
    with pytest.raises(sdtframe.SdtError, match="unknown function 'cubed'"):
        sdtframe.parse("estimate 0\npredictor a = cubed(2)")
