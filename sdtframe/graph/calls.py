"""The one adapter between batches of samples and the plugins that predictors and helpers call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import BatchFailure, ModelError, SdtError, Span, describe
from sdtframe.graph.distributions import defined_where_valid
from sdtframe.graph.frame import Frame, core_shape, lift, widen
from sdtframe.graph.node import Node
from sdtframe.graph.varying import varies
from sdtframe.numerics.arrays import Array, chunks, distinct_rows, numeric
from sdtframe.plugin import sources
from sdtframe.plugin.offers import Function, Offer, Predictor
from sdtframe.plugin.operation import rules_of
from sdtframe.plugin.repeatable import Unrepeatable, repeatably

_NUMBERS_AT_ONCE = 2**20
_PROBED_SAMPLES = 12


@dataclass(frozen=True)
class Call:
    """The detail of a call node. A slot is the keyword, or the position, that an argument fills."""

    offer: Offer
    slots: tuple[str | int, ...]
    context: tuple[tuple[str, Any], ...] = ()  # what the framework supplies, such as the name of the loss
    actions: tuple[str, ...] = ()  # set when the result is an action, to be turned into probabilities
    returns_column: bool = False

    @property
    def token(self) -> str:
        return repr((self.offer.name, self.slots, self.context, self.actions))

    def invoke(self, values: list[Any], /, function: Any = None, **extra: Any) -> Any:
        pairs = list(zip(self.slots, values, strict=True))
        positional = [value for slot, value in pairs if isinstance(slot, int)]
        named = {slot: value for slot, value in pairs if isinstance(slot, str)}
        try:
            return (function or self.offer.function)(*positional, **named, **dict(self.context), **extra)
        except SystemExit as error:
            raise SdtError(describe(error)) from error

    @property
    def is_bundled(self) -> bool:
        return sources.is_bundled(getattr(self.offer.function, "__module__", None))

    def repeatably(
        self, compute: Callable[[], Array], trial: Callable[[], Any], span: Span, generator: Any = None
    ) -> Array:
        """The result of `compute`, which may draw from a global generator only if there is one to seed that."""
        try:
            return repeatably(self.offer.function, compute, generator, None if self.is_bundled else trial)
        except Unrepeatable as fault:
            advice = (
                "Draw with '~' in a block and pass the draw in, or write a Predictor with a parameter 'rng'."
            )
            if isinstance(self.offer, Predictor) and not self.offer.weighted:
                advice = "Give it a parameter 'rng', and draw from that: it is then seeded, and simulated."
            raise span.error(f"{self.offer.name} {fault}", advice) from None

    def probabilities(self, result: Any) -> Array:
        """From an action's name, a dict of probabilities or a vector of them; each may be a batch."""
        if isinstance(result, dict):
            self._known(result)
            return np.stack(np.broadcast_arrays(*(numeric(result.get(a, 0)) for a in self.actions)), -1)
        result = np.asarray(result)
        if result.dtype.kind != "U":
            return result
        self._known(np.unique(result).tolist())
        return result[..., None] == np.array(self.actions)

    def _known(self, names: Any) -> None:
        for name in names:
            if name not in self.actions:
                raise SdtError(f"'{name}' is not one of the actions ({', '.join(self.actions)})")


def broadcast_arguments(frame: Frame, node: Node) -> list[Any]:
    call: Call = node.detail
    offer = call.offer
    ranks = (offer.ranks or {}) if isinstance(offer, Function) else {}
    own = [ranks.get(name, 0) for name in parameter_names(call)] if ranks else [0] * len(node.args)
    outer = max((len(arg.shape) - rank for arg, rank in zip(node.args, own, strict=True)), default=0)
    values = []
    for arg, rank in zip(node.args, own, strict=True):
        if arg.kind in ("column", "distribution"):
            values.append(frame[arg])
        elif arg.is_constant and (isinstance(offer, Predictor) or not arg.shape or arg.kind == "text"):
            values.append(arg.value)
        elif isinstance(offer, Predictor):
            values.append(frame.filled(arg))
        else:
            values.append(numeric(frame.lifted(arg, node.rows, outer + rank)))
    return values


def broadcasting(frame: Frame, node: Node) -> Array:
    """A plugin that takes whole batches as they are: a helper with ranks, or a predictor of Columns."""
    call, offer, values = node.detail, node.detail.offer, broadcast_arguments(frame, node)

    def answer() -> Array:
        try:
            result = call.invoke(values)
            return call.probabilities(result) if call.actions else np.asarray(result)
        except Exception as error:
            kind = BatchFailure if isinstance(offer, Predictor) else ModelError
            raise kind(node.span.message(f"{offer.name} failed: {describe(error)}")) from error

    result = answer() if call.is_bundled else call.repeatably(answer, answer, node.span)
    laws = [value for value, arg in zip(values, node.args, strict=True) if arg.kind == "distribution"]
    return defined_where_valid(result if result.dtype == bool else numeric(result), *laws)


def parameter_names(call: Call) -> list[str]:
    names = list(call.offer.signature().parameters)
    return [slot if isinstance(slot, str) else names[min(slot, len(names) - 1)] for slot in call.slots]


def picks(node: Node) -> bool:
    """Its value is the position of the element that wins some comparisons."""
    return isinstance(node.detail, Call) and rules_of(node.detail.offer.function).picks


def declared_steps(node: Node) -> dict[int, Array]:
    """Of a call to a step function: by the place of an argument in `node`, where the result may change."""
    if not isinstance(call := node.detail, Call) or not (steps := getattr(call.offer, "steps", None)):
        return {}
    names = list(call.offer.signature().parameters)
    positions = (names.index(slot) if slot in names else slot for slot in call.slots)
    return {place: np.asarray(steps[k], float) for place, k in enumerate(positions) if k in steps}


def sample_by_sample(frame: Frame, node: Node) -> Array:
    """A plugin that takes plain arrays, for one sample or with one leading axis of samples."""
    samples, generator = _Samples(frame, node), None
    # Each sample must get draws of its own, and an engine that simulates must be averaging over them.
    if frame.randomness and not samples.row_by_row and (node.draws or "rng" in node.own_traits):
        generator = functools.partial(frame.randomness.generator, f"global {node.key}")
    return samples.call.repeatably(samples.answers, samples.a_few, node.span, generator)


class _Samples:
    def __init__(self, frame: Frame, node: Node) -> None:
        self.frame, self.node, self.call = frame, node, node.detail
        offer = self.call.offer
        self.row_by_row = isinstance(offer, Function)
        self.batched = isinstance(offer, Predictor) and offer.batched
        self.cores: dict[int, int] = {}
        self.arrays: dict[int, Array] = {}
        for place, arg in enumerate(node.args):
            if not arg.is_constant:
                value = widen(frame.filled(arg), core_shape(frame, arg))
                self.arrays[place] = lift(value, arg, node.rows, len(arg.shape)) if self.row_by_row else value
                self.cores[place] = len(arg.shape) if self.row_by_row else arg.core
        blocks = {arg.rows for arg in node.args if arg.rows is not None and not self.row_by_row}
        self.counts = {block: frame.counts[block] for block in blocks if block in frame.counts}
        self.result_shape = node.full_shape if self.call.returns_column else node.shape
        self.rng: np.random.Generator | None = None
        self.is_random = "rng" in node.own_traits
        self._lay_out(self.call.slots.index("new") if "new" in self.call.slots else None)

    def _lay_out(self, new: int | None) -> None:
        """Finds the axes over which the plugin is called. A learner takes all its new members in one call."""
        batches = {p: a.shape[: a.ndim - self.cores[p]] for p, a in self.arrays.items()}
        training = [shape for place, shape in batches.items() if place != new]
        training += [counts.shape[:-1] for counts in self.counts.values()]
        if self.is_random and self.frame.randomness is not None:
            training.append(
                self.frame.randomness.batch_shape + (1,) * (self.row_by_row and bool(self.node.rows))
            )
        self.full = np.broadcast_shapes(*training, *batches.values())
        self.batch = np.broadcast_shapes(*training, (1,) * len(self.full))
        self.axes = sorted(range(len(self.full)), key=lambda axis: self.batch[axis] != self.full[axis])
        self.size = math.prod(self.batch)
        # A plugin gets plain arrays, so the samples of one call must have equally many rows.
        rows = [np.broadcast_to(c.sum(-1), self.batch).ravel() for b, c in self.counts.items() if varies(b)]
        self.lengths = distinct_rows(np.column_stack(rows))[1] if rows else None
        self.new = new
        if new is not None:
            members = np.broadcast_to(self.arrays[new], (*self.full, self.node.args[new].size))
            members = members.transpose(*self.axes, -1).reshape(self.size, -1, members.shape[-1])
            self.arrays[new], self.cores[new] = members.reshape(*self.batch, *members.shape[1:]), 2
            self.result_shape = members.shape[1:2] + self.node.shape

    def _rewind(self) -> None:
        if self.is_random and self.call.offer.takes("rng"):
            assert self.frame.randomness is not None
            self.rng = self.frame.randomness.generator(self.node.key)

    def a_few(self) -> Array:
        """The answers to the first sample, the middle one and the last."""
        self._rewind()
        samples = np.unique(np.linspace(0, self.size - 1, min(3, self.size)).astype(int))
        result = np.full((len(samples), *self.result_shape), np.nan)
        if len(samples):
            self._answer(samples, result, np.full(len(samples), None))
        return result

    def answers(self) -> Array:
        self._rewind()
        self.frame.errors.pop(self.node.key, None)
        result = np.full((self.size, *self.result_shape), np.nan)
        self.errors = np.full(self.size, None)
        numbers = sum(math.prod(self.node.args[p].full_shape) for p in self.arrays) + math.prod(
            self.result_shape
        )
        for part in chunks(self.size, _NUMBERS_AT_ONCE / max(1, numbers)):
            self._answer(np.arange(part.start, part.stop), result[part], self.errors[part])
        if self.counts and "order" not in self.node.own_traits:
            self._check_order_invariance(result)
        if any(error is not None for error in self.errors):
            self.frame.errors[self.node.key] = self.errors.reshape(self.batch)
        if self.new is None:
            return result.reshape((*self.batch, *self.result_shape))
        result = result.reshape(*(self.full[axis] for axis in self.axes), *self.node.shape)
        return result.transpose(*np.argsort(self.axes), *range(len(self.axes), result.ndim))

    def _arguments(self, samples: Array, shuffle: np.random.Generator | None = None) -> dict[int, Array]:
        """Copies, since a plugin may change what it is given. Counts are written out as rows."""

        def chosen(array: Array, core: int) -> Array:
            whole = np.broadcast_to(array, self.batch + array.shape[array.ndim - core :])[None]
            return np.ascontiguousarray(whole[np.unravel_index(samples, (1, *self.batch))])

        rows = {}
        for block, counts in self.counts.items():
            kinds = np.tile(np.arange(counts.shape[-1]), len(samples))
            order: Array = np.repeat(kinds, chosen(counts, 1).astype(int).ravel())
            order = order.reshape(len(samples), len(order) // len(samples))
            rows[block] = order if shuffle is None else shuffle.permuted(order, axis=1)
        arguments = {place: chosen(array, self.cores[place]) for place, array in self.arrays.items()}
        for place, value in arguments.items():
            if (own := self.node.args[place].rows) is not None and own in rows:
                arguments[place] = value[np.arange(len(samples))[:, None], rows[own]]
        return arguments

    def _answer(
        self, samples: Array, result: Array, errors: Array, shuffle: np.random.Generator | None = None
    ) -> None:
        if self.lengths is not None and len(lengths := np.unique(self.lengths[samples])) > 1:
            for own in (self.lengths[samples] == length for length in lengths):
                parts = result[own], errors[own]
                self._answer(samples[own], *parts, shuffle)
                result[own], errors[own] = parts
            return
        fixed = [arg.value if arg.is_constant else None for arg in self.node.args]
        arguments = self._arguments(samples, shuffle)
        if not self.batched:
            for row in range(len(samples)):
                try:
                    result[row] = self._invoke(
                        fixed, {place: own[row] for place, own in arguments.items()}, ()
                    )
                except Exception as error:
                    errors[row] = error
            return
        try:
            result[:] = self._invoke(fixed, arguments, (len(samples),))
        except Exception as error:
            if len(samples) == 1:
                errors[0] = error
                return
            # Narrow a failing batch down to the samples that fail; those may be impossible ones.
            for half in chunks(len(samples), (len(samples) + 1) // 2):
                self._answer(samples[half], result[half], errors[half], shuffle)

    def _invoke(self, fixed: list[Any], arguments: dict[int, Array], batch: tuple[int, ...]) -> Array:
        values = [arguments.get(place, value) for place, value in enumerate(fixed)]
        answer = self.call.invoke(values) if self.rng is None else self.call.invoke(values, rng=self.rng)
        if answer is None:
            raise SdtError("it returned None")
        answer = numeric(self.call.probabilities(answer) if self.call.actions else answer)
        shape = batch + self.result_shape
        if answer.shape != shape and not answer.size == math.prod(shape) == math.prod(batch):
            raise SdtError(f"it returned an array of shape {answer.shape} where {shape} was expected")
        return answer.reshape(shape)

    def _check_order_invariance(self, result: Array) -> None:
        rng = np.random.default_rng(0)
        samples = np.unique(rng.integers(self.size, size=2 * _PROBED_SAMPLES))
        again = np.full((len(samples), *self.result_shape), np.nan)
        self._answer(samples, again, np.full(len(samples), None), rng)
        scale = np.abs(np.nan_to_num(result[samples], posinf=0, neginf=0)).max(initial=0)
        compared = np.isfinite(again) & np.isfinite(result[samples])
        if (np.abs(again - result[samples]) > 1e-7 * scale + 1e-12)[compared].any():
            raise self.node.span.error(
                f"{self.call.offer.name} promises order_invariant=True, but its answer changed when the rows "
                "were shuffled",
                "Drop the promise if it depends on row order; take an argument 'rng' if it is random.",
            )
