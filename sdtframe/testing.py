"""Checks that a plugin keeps its promises, for its author's own tests. See docs/plugin-guide.md."""

from __future__ import annotations

import dataclasses
import inspect
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np

from sdtframe.errors import SdtError, describe, suggest
from sdtframe.numerics.arrays import Array
from sdtframe.plugin.column import Column
from sdtframe.plugin.distribution import Distribution
from sdtframe.plugin.offers import Predictor
from sdtframe.plugin.registry import Registry

__all__ = ["BrokenPromise", "check_distribution", "check_plugin", "check_predictor"]

Sample = dict[str, Array]
_ROWS, _MEMBERS, _SAMPLES, _DRAWS = 24, 5, 4, 20_000


class BrokenPromise(AssertionError):
    """`promise` is "order", "batching", "seeding", "pickling", "affinity" or, for a distribution, "agreement"."""

    def __init__(self, name: str, promise: str, problem: str) -> None:
        super().__init__(f"{name} fails the {promise} check: {problem}")
        self.promise = promise


def check_predictor(
    predictor: Predictor,
    /,
    sample: Callable[[np.random.Generator], Mapping[str, Any]] | None = None,
    **constants: Any,
) -> None:
    """Raises BrokenPromise unless the predictor keeps its promises on a few samples.

    `sample(rng)` gives the data arguments of one sample by name, with rows on the first axis. Without it,
    each required parameter is a made-up column: continuous, binary, and with missing values, in turn.
    The columns of a parameter `*arms` are named "arms[0]", "arms[1]" and so on. `constants` are the other
    arguments, `actions` and `loss` among them.
    """
    if not isinstance(predictor, Predictor):
        raise SdtError("check_predictor takes an sdtframe.Predictor(…), which holds the promises to check")
    trial, rng = _Trial(predictor, constants), np.random.default_rng(0)
    makers = [sample] if sample else [_made_up(predictor, constants, kind) for kind in _KINDS]
    refusals = []
    with _global_randomness_kept(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for make in makers:
            samples = [{k: np.array(v, float) for k, v in make(rng).items()} for _ in range(_SAMPLES)]
            try:
                answers = [trial.alone(one) for one in samples]
            except Exception as error:  # data of a kind that the predictor is not for
                refusals.append(error)
                continue
            for check in (trial.seeding, trial.pickling, trial.order, trial.batching, trial.affinity):
                try:
                    check(samples, answers)
                except BrokenPromise:
                    raise
                except Exception as error:
                    raise BrokenPromise(predictor.name, check.__name__, describe(error)) from error
    if len(refusals) == len(makers):
        raise SdtError(
            f"{predictor.name} could not be checked, since it failed on every sample: {describe(refusals[0])}\n"
            "Give it sample=, a function from a generator to its data arguments, and its constants by name."
        ) from refusals[0]


def check_distribution(kind: type[Distribution], /, **parameters: Any) -> None:
    """Raises BrokenPromise unless draws follow the seed, survive pickling, and agree with `mean` and `cdf`."""
    name, arrays = kind.name or kind.__name__, {k: np.asarray(v, float) for k, v in parameters.items()}
    law = kind(**arrays)
    if not np.all(law.valid()):
        raise SdtError(f"{name} needs {kind.requirement}")

    def draw(law: Distribution) -> Array:
        width = next(iter(arrays.values())).shape[-1:] if kind.multivariate else ()
        return law.sample(np.random.default_rng(0), (_DRAWS, *width))

    with _global_randomness_kept():
        draws = draw(law)
        if not np.array_equal(draws, draw(law)):
            raise BrokenPromise(name, "seeding", "one seed gave two samples. Draw only from 'rng'.")
    if not np.array_equal(draws, draw(_round_trip(law, name))):
        raise BrokenPromise(name, "pickling", "its copy draws another sample")
    if kind.multivariate:
        return
    derived = kind.offers("support")
    if (derived or kind.offers("mean")) and abs(
        draws.mean() - law.mean()
    ) > 6 * draws.std() / _DRAWS**0.5 + 1e-9:
        raise BrokenPromise(
            name, "agreement", f"draws average {draws.mean():g}, but mean() is {law.mean():g}"
        )
    if derived or kind.offers("cdf"):
        points = np.quantile(draws, np.linspace(0.05, 0.95, 19), method="lower")
        # By the Dvoretzky–Kiefer–Wolfowitz inequality, chance passes this with probability 3e-8.
        if np.abs((draws[:, None] <= points).mean(0) - law.cdf(points)).max() > 3 / _DRAWS**0.5:
            raise BrokenPromise(name, "agreement", "its draws do not follow its cdf() or support()")


def check_plugin(plugin: Any, /, **arguments: Mapping[str, Any]) -> list[str]:
    """Checks that a module with hooks loads and that its offers pickle, then each predictor and distribution.

    `arguments` maps the name of one to the keywords of `check_predictor` or `check_distribution`. A
    distribution is checked only if it is named there. Gives the names that were checked in full.
    """
    Registry([plugin])
    hooks = [getattr(plugin, name) for name in dir(plugin) if name.startswith("sdt_")]
    offers: list[Any] = [offer for hook in hooks if callable(hook) for offer in hook() or ()]
    if not hooks:
        raise SdtError("check_plugin takes the imported module that has the hooks")
    checked = []
    for offer in offers:
        name = offer.name or offer.__name__.lower()
        _round_trip(offer, name)
        if isinstance(offer, Predictor):
            check_predictor(offer, **arguments.get(name, {}))
            checked.append(name)
        elif isinstance(offer, type) and issubclass(offer, Distribution) and name in arguments:
            check_distribution(offer, **arguments[name])
            checked.append(name)
    for name in arguments.keys() - checked:
        raise SdtError(f"the plugin has no predictor or distribution '{name}'. {suggest(name, checked)}")
    return checked


_KINDS: list[Callable[[np.random.Generator], Array]] = [
    lambda rng: rng.random(_ROWS),
    lambda rng: rng.permutation(np.arange(_ROWS) < rng.integers(8, 17)),
    lambda rng: np.where(rng.random(_ROWS) < 0.2, np.nan, rng.random(_ROWS)),
]


def _made_up(
    predictor: Predictor, constants: Mapping[str, Any], column: Callable[[np.random.Generator], Array]
) -> Callable[[np.random.Generator], Sample]:
    required = [
        key
        for name, p in predictor.signature().parameters.items()
        if p.default is p.empty and p.kind != p.VAR_KEYWORD and name not in constants
        for key in ([f"{name}[{k}]" for k in range(3)] if p.kind == p.VAR_POSITIONAL else [name])
    ]

    def sample(rng: np.random.Generator) -> Sample:
        columns = {name: column(rng) for name in required}
        if predictor.features:
            columns |= {predictor.features: rng.random((_ROWS, 2)), "new": rng.random((_MEMBERS, 2))}
        return columns

    return sample


@contextmanager
def _global_randomness_kept() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def _round_trip(thing: Any, name: str) -> Any:
    try:
        return cloudpickle.loads(cloudpickle.dumps(thing))
    except Exception as error:
        raise BrokenPromise(name, "pickling", f"it cannot be sent to a worker ({describe(error)})") from error


@dataclasses.dataclass
class _Trial:
    """Calls a predictor as the engines do."""

    predictor: Predictor
    constants: Mapping[str, Any]
    drawn: Any = None  # the generator's state after the last call

    @property
    def takes_batches(self) -> bool:
        return self.predictor.batched or self.predictor.weighted

    def call(self, arguments: Mapping[str, Any]) -> Array:
        rng = np.random.default_rng(1)
        defaults = {"actions": ("a", "b"), "loss": "squared", "rng": rng, "constants": tuple(self.constants)}
        supplied = {
            k: v for k, v in defaults.items() if k in self.predictor.supplied() and self.predictor.takes(k)
        }
        named, positional = {**supplied, **self.constants, **arguments}, []
        if several := [named.pop(name) for name in list(named) if name.endswith("]")]:
            parameters = inspect.signature(self.predictor.function).parameters.values()
            before = [p for p in parameters if p.kind < p.VAR_POSITIONAL]
            positional = [*(named.pop(p.name, p.default) for p in before), *several]
        result = self.predictor.function(*positional, **named)
        self.drawn = rng.bit_generator.state
        if result is None:
            raise SdtError("it returned None")
        if isinstance(result, dict):
            return np.stack(np.broadcast_arrays(*(result[action] for action in sorted(result))), -1)
        return np.array(result)

    def together(self, samples: list[Sample]) -> Array:
        batch: dict[str, Any] = {name: np.stack([one[name] for one in samples]) for name in samples[0]}
        if self.predictor.weighted:
            batch = {name: _column(values) if values.ndim > 1 else values for name, values in batch.items()}
        answers = self.call(batch)
        if self.predictor.weighted and not answers.ndim:
            return np.broadcast_to(answers, len(samples))
        if len(samples) > 1 and answers.shape[:1] != (len(samples),):
            problem = f"{len(samples)} samples gave an answer of shape {answers.shape}. Keep the first axis."
            raise BrokenPromise(self.predictor.name, "batching", problem)
        return np.atleast_1d(answers)

    def alone(self, sample: Sample) -> Array:
        if self.takes_batches:
            return self.together([sample])[0]
        return self.call({name: values.copy()[()] for name, values in sample.items()})

    def demand(
        self, promise: str, found: Array, expected: Array, problem: str, exactly: bool = False
    ) -> None:
        if found.shape != expected.shape or expected.dtype.kind not in "fiub":
            same = np.array_equal(found, expected)
        else:
            scale = np.abs(np.nan_to_num(expected * 1.0, posinf=0, neginf=0)).max(initial=0)
            same = np.allclose(found, expected, 0, 0 if exactly else 1e-7 * scale + 1e-12, equal_nan=True)
        if not same:
            both = " and ".join(np.array2string(np.asarray(x), threshold=6) for x in (expected, found))
            raise BrokenPromise(self.predictor.name, promise, f"{problem} The answers were {both}.")

    def seeding(self, samples: list[Sample], answers: list[Array]) -> None:
        for sample, answer in zip(samples, answers, strict=True):
            np.random.seed(2)
            random.seed(2)
            again = self.alone(sample)
            if (np.random.random(), random.random()) != (
                np.random.RandomState(2).random(),
                random.Random(2).random(),
            ):
                problem = "it uses the global random state. Take an argument 'rng', and draw from that."
                raise BrokenPromise(self.predictor.name, "seeding", problem)
            problem = (
                "one sample and seed gave two answers. Draw only from 'rng', and keep nothing between calls."
            )
            self.demand("seeding", again, answer, problem, exactly=True)

    def pickling(self, samples: list[Sample], answers: list[Array]) -> None:
        copy = dataclasses.replace(self, predictor=_round_trip(self.predictor, self.predictor.name))
        self.demand(
            "pickling", copy.alone(samples[0]), answers[0], "its copy answers otherwise.", exactly=True
        )

    def order(self, samples: list[Sample], answers: list[Array]) -> None:
        predictor = self.predictor
        if not (predictor.order_invariant or predictor.weighted) or predictor.takes("rng"):
            return  # a random predictor is simulated, so nothing rests on the promise
        rng = np.random.default_rng(3)
        for sample, answer in zip(samples, answers, strict=True):
            columns = {name: values for name, values in sample.items() if values.ndim and name != "new"}
            orders = {len(values): rng.permutation(len(values)) for values in columns.values()}
            shuffled = self.alone(
                sample | {name: values[orders[len(values)]] for name, values in columns.items()}
            )
            by_row = predictor.returns == "column" or (
                predictor.returns is None and not predictor.features and answer.ndim and len(answer) in orders
            )
            expected = answer[orders[len(answer)]] if by_row else answer
            self.demand("order", shuffled, expected, "shuffling the rows changed its answer.")
            if predictor.weighted and not by_row and all(values.ndim == 1 for values in columns.values()):
                counted = self.call(sample | {name: _counted(values) for name, values in columns.items()})
                problem = "rows and their counts gave two answers. Use the Column's methods, or its weights."
                self.demand("order", np.atleast_1d(counted)[0], answer, problem)

    def affinity(self, samples: list[Sample], answers: list[Array]) -> None:
        if self.predictor.affine:
            first, rng = samples[0], np.random.default_rng(4)
            second = {name: values * rng.random(values.shape) for name, values in first.items()}
            between = self.alone({name: 0.3 * first[name] + 0.7 * second[name] for name in first})
            problem = "its answer is not a constant plus a weighted sum of the values."
            self.demand("affinity", between, 0.3 * answers[0] + 0.7 * self.alone(second), problem)

    def batching(self, samples: list[Sample], answers: list[Array]) -> None:
        problem = "a sample's answer depends on the other samples of its batch. Leave the first axis alone."
        if self.takes_batches and not self.predictor.takes("rng"):
            self.demand("batching", self.together(samples), np.stack(answers), problem)
        elif self.takes_batches:
            self._same_draws(lambda other: self.together([samples[0], other])[0], samples[1:3], problem)
        if self.predictor.features and "new" in samples[0]:
            problem = "a member's prediction depends on the other members in 'new'."
            news = [np.vstack([samples[0]["new"][:1], other["new"][1:]]) for other in samples[1:3]]
            self._same_draws(lambda new: self.alone(samples[0] | {"new": new})[0], news, problem)

    def _same_draws(self, answer: Callable[[Any], Array], two: list[Any], problem: str) -> None:
        """Answers are comparable only if both calls used up the same random numbers."""
        first, drawn = answer(two[0]), self.drawn
        second = answer(two[1])
        if drawn == self.drawn:
            self.demand("batching", second, first, problem)


def _column(batch: Array) -> Column:
    values = np.moveaxis(batch, 1, -1)
    missing = np.isnan(values)
    return Column(np.where(missing, 0, values), 1.0 * ~missing if missing.any() else None)


def _counted(rows: Array) -> Column:
    """As the exact engine passes a sample: each possible value with its count, which may be 0."""
    values, counts = np.unique(rows[~np.isnan(rows)], return_counts=True)
    return Column(np.append(values, values.max(initial=0) + 1), np.append(counts, 0.0)[None], len(rows))
