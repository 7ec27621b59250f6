import itertools
import random
import threading
import types

import numpy as np
import pytest

import sdtframe
from sdtframe import Predictor
from sdtframe.plugin.registry import Registry
from sdtframe.testing import BrokenPromise, check_distribution, check_plugin, check_predictor

REGISTRY = Registry()
BUNDLED = {
    name: offer
    for name, offer in REGISTRY.callables.items()
    if isinstance(offer, Predictor) and REGISTRY.sources["callables", name].startswith("sdtframe_")
}
# By the end of the name, for those that made-up columns alone do not suit.
ARGUMENTS = {
    "sklearn": {"name": "ExtraTreeRegressor"},
    "monotone_midpoint": {"missing": "lower"},
    "shrink_to_theory": {"covariance": 0.1, "at_most": np.eye(24)[:3]},
    "shrink_to_demand": {"sample": lambda rng: {"estimate": rng.normal(size=4)}, "covariance": 1, "goods": 2},
    "shrink_to_ces": {"sample": lambda rng: {"estimate": rng.normal(size=9)}, "covariance": 1},
    "shrink_to_revealed_preference": {
        "sample": lambda rng: {"counts": rng.integers(1, 20, 6)},
        "menus": 1 - np.eye(3),
    },
    "shrink_to_capm": {
        "sample": lambda rng: {"returns": rng.normal(size=(30, 3)), "market": rng.normal(size=30)}
    },
}


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_predictor_keeps_its_promises(name):
    check_predictor(BUNDLED[name], **next((own for end, own in ARGUMENTS.items() if name.endswith(end)), {}))


def locked():
    lock = threading.Lock()
    return lambda y: y.mean() + lock.locked()


CALLS = itertools.count()
BROKEN = [
    ("order", Predictor(lambda y: y[0], "f", order_invariant=True)),
    ("order", Predictor(lambda y: y.cumsum(), "f", order_invariant=True, returns="column")),
    ("order", Predictor(lambda y: y.values.mean(-1), "f", weighted=True)),
    ("order", Predictor(lambda y: "a" if y[0] > 0.5 else "b", "f", order_invariant=True)),
    ("batching", Predictor(lambda y: y.mean(), "f", batched=True)),
    ("batching", Predictor(lambda y: y.mean(-1) / y.std(), "f", batched=True)),
    ("batching", Predictor(lambda y, rng: rng.random(len(y)) * y.mean(), "f", batched=True)),
    ("batching", Predictor(lambda x, y, new: new[:, 0] - new.mean(), "f", features="x")),
    ("seeding", Predictor(lambda y: y.mean() + 0 * np.random.random(), "f")),
    ("seeding", Predictor(lambda y: random.choice(y), "f")),
    ("seeding", Predictor(lambda y, rng: np.random.default_rng().normal(), "f")),
    ("seeding", Predictor(lambda y: next(CALLS), "f")),
    ("affinity", Predictor(lambda y: y.median(), "f", weighted=True, affine=True)),
    ("pickling", Predictor(locked(), "f")),
]


@pytest.mark.parametrize(("promise", "predictor"), BROKEN)
def test_a_broken_promise_is_caught(promise, predictor):
    before = random.getstate()
    with pytest.raises(BrokenPromise) as caught:
        check_predictor(predictor)
    assert caught.value.promise == promise and random.getstate() == before


@pytest.mark.parametrize(
    "predictor",
    [
        Predictor(lambda y: y[0], "f"),
        Predictor(lambda y: (y.sort(), y[3])[1], "f", order_invariant=True),
        Predictor(lambda x, y: np.mean(x * y), "f", order_invariant=True),
        Predictor(lambda y: y - y.mean(), "f", order_invariant=True, returns="column"),
        Predictor(lambda y: y - y.mean(), "f", order_invariant=True),
        Predictor(lambda y, rng: rng.beta(1 + y.sum(-1), 2) + rng.random(len(y)), "f", batched=True),
        Predictor(lambda y, actions: {actions[0]: y.mean(), actions[1]: 1 - y.mean()}, "f", weighted=True),
    ],
)
def test_a_kept_promise_passes(predictor):
    check_predictor(predictor)


def test_a_predictor_that_never_ran_does_not_pass():
    with pytest.raises(sdtframe.SdtError, match="could not be checked.*IndexError"):
        check_predictor(Predictor(lambda y: y[0, 0], "f"))


def test_a_plugin_and_its_distribution():
    class Coin(sdtframe.Distribution):
        def __init__(self, p):
            self.p = p

        def sample(self, rng, shape):
            return 1.0 * (rng.random(shape) > self.p)

        def support(self):
            return np.array([0.0, 1.0]), np.stack([1 - self.p, self.p], -1)

    plugin = types.SimpleNamespace(sdt_distributions=sdtframe.hookimpl(lambda: [Coin]))
    assert check_plugin(plugin, coin={"p": 0.5}) == ["coin"]
    with pytest.raises(BrokenPromise, match="agreement"):
        check_distribution(Coin, p=0.3)
    with pytest.raises(sdtframe.SdtError, match="no predictor or distribution 'con'"):
        check_plugin(plugin, con={"p": 0.5})
