"""The member being predicted: who that can be, and the distribution of the outcome for each.

The outcome is drawn only if nothing else is known of it. Otherwise its distribution, given the covariates and the hidden variables, is
worked out from the population block, by Bayes' rule where a covariate depends on the outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdtframe.errors import ModelError
from sdtframe.graph import arithmetic, enumeration, logic
from sdtframe.graph.atoms import list_atoms
from sdtframe.graph.calls import Call
from sdtframe.graph.frame import Frame, widen
from sdtframe.graph.node import Draw, Node, draws_of, leaves_of, walk
from sdtframe.graph.ties import is_diffuse
from sdtframe.graph.variables import checked_distribution
from sdtframe.model.drawn_outcome import drawn_outcome, draws_for, only_samples
from sdtframe.numerics.arrays import Array, distinct_rows, numeric, weigh
from sdtframe.numerics.caching import cached_property
from sdtframe.plugin.distribution import Blend, Certain, Distribution
from sdtframe.plugin.operation import rules_of

_MOST_LISTED_MEMBERS = 256
DRAWN_MEMBERS = 64
_EVALUATIONS = (1, 5e3, 5e5)  # for one member, by the number of nested integrals


class Members:
    """Who a decision may be about. `known` is what the benchmark knows of each, and `wanted` what else is read."""

    outcome_draws = 0  # for each sample and member, if the outcome's distribution can only be sampled

    def __init__(
        self, given: Sequence[Node], reference: Array, known: Sequence[Node] = (), wanted: Sequence[Node] = ()
    ) -> None:
        self.given, self.known = list(given), list(known or given)
        self.variables = [*wanted, *self.known]
        everything = walk(self.variables, through_variables=True)
        self.reads = leaves_of([n for n in everything if n.variable], "visible", "hidden")
        self.drivers = (*self.reads, *leaves_of([n for n in everything if n.variable], "state"))
        self.coordinates = frozenset().union(*(variable.coordinates for variable in self.variables))
        self.atoms = None
        if self.known and not self.reads:
            atoms = list_atoms(self.known, draws_of(self.known), reference)
            self.atoms = atoms if atoms is not None and len(atoms) <= _MOST_LISTED_MEMBERS else None

    @property
    def drawn(self) -> bool:
        """Members are too many to list, so they are simulated."""
        return bool(self.known) and self.atoms is None

    @property
    def members(self) -> int:
        return DRAWN_MEMBERS if self.drawn else 1 if self.atoms is None else len(self.atoms)

    @property
    def evaluations(self) -> float:
        """Of the loss, for one sample and member. Roughly."""
        return max(1, self.outcome_draws)

    def bindings(self) -> dict[Node, Array]:
        """The listed members, along the member axis."""
        return {} if self.atoms is None else self.atoms.values

    def weights(self, frame: Frame) -> Array:
        if self.atoms is None:
            return np.asarray(1 / self.members)
        return frame.once("member weights", lambda: self.atoms and self.atoms.probabilities(frame.points))


class Population(Members):
    def __init__(
        self, outcome: Node, given: Sequence[Node], hidden: Sequence[Node], reference: Array
    ) -> None:
        self.outcome, self.block = outcome, outcome.detail.block
        related = outcome.draws.union(*(variable.draws for variable in given))
        self.known = [*given, *(v for v in hidden if v != outcome and v not in given and v.draws & related)]
        self._add_implied()
        super().__init__(given, reference, self.known, [outcome])
        self._plan_integration()

    def _own(self, draws: Any) -> list[Node]:
        return [draw for draw in draws_of(draws) if draw.detail.block == self.block]

    def _unknown_inputs(self, variable: Node) -> list[Node]:
        inputs = leaves_of(variable.args, "population")
        return [leaf for leaf in inputs if leaf not in self.known and self._own([leaf])]

    def _add_implied(self) -> None:
        """Knowing x = a + b·z is knowing z."""
        for variable in self.known:
            if not _is_drawn(variable) and len(inputs := self._unknown_inputs(variable)) == 1:
                same_size = inputs[0].shape == variable.shape
                if same_size and inputs[0] != self.outcome and _is_affine(variable.args[0], inputs[0]):
                    self.known.append(inputs[0])

    def _plan_integration(self) -> None:
        self.evidence = [variable for variable in self.known if self._unknown_inputs(variable)]
        behind_evidence = {draw for variable in self.evidence for draw in variable.draws}
        fixed = {variable.args[0] for variable in self.known}
        unknown = [draw for draw in self._own([self.outcome, *self.evidence]) if draw not in fixed]
        for variable in self.evidence:
            if not _is_drawn(variable) and is_diffuse(variable) and variable.draws <= {*unknown}:
                raise _has_no_likelihood(variable)
        # One last draw that only shifts and scales the outcome needs no integral: it has moments of its own.
        free = [
            d for d in unknown if d not in behind_evidence and not any(d in o.args[0].draws for o in unknown)
        ]
        fits = [draw for draw in free if draw.shape == self.outcome.shape and _is_affine(self.outcome, draw)]
        self.last = fits[-1] if fits else None
        self.integrated = [draw for draw in unknown if draw != self.last]
        too_many = enumeration.integrals(self.integrated) > enumeration.MOST_INTEGRALS
        if any(map(only_samples, unknown)) and not self.evidence:
            self.outcome_draws = draws_for(self.members)
        elif too_many or (self.integrated and self.outcome.shape):
            names = ", ".join(draw.detail.name for draw in self.integrated)
            raise self.outcome.span.error(
                f"the distribution of '{self.outcome.detail.name}' cannot be worked out: it needs an integral "
                f"over {names}",
                "List them after 'given', mark them hidden, or draw the outcome from its own distribution.",
            )

    @property
    def evaluations(self) -> float:
        if self.outcome_draws or not self.drawn or self._known_are_discrete:
            return super().evaluations
        return _EVALUATIONS[int(enumeration.integrals(self.integrated))]

    @cached_property
    def _known_are_discrete(self) -> bool:
        """Each is a discrete draw, a comparison or a rounded number, so that many members are alike."""
        return not self.reads and all(map(_is_whole, self.known))

    def distribution(self, frame: Frame) -> Distribution:
        return frame.once("outcome", lambda: self._conditional(frame))

    def _conditional(self, frame: Frame) -> Distribution:
        bound = {variable: frame[variable] for variable in (*self.known, *self.reads)}
        bound |= {variable.args[0]: bound[variable] for variable in self.known if _is_drawn(variable)}
        if self.outcome_draws:
            return drawn_outcome(frame, self.outcome, bound, self.members)
        clean = Frame(frame.points, bound)
        if not self.integrated:
            return self.given_all_draws(clean, True)
        return (
            _ByKind(self, clean, bound) if self.drawn and self._known_are_discrete else _Marginal(self, clean)
        )

    def given_all_draws(self, frame: Frame, possible: Any) -> Distribution:
        if self.last is None:
            return Certain(numeric(frame[self.outcome]))
        last = checked_distribution(frame, self.last, possible)
        if self.outcome.args[0] == self.last:
            return last
        at_zero, at_one = (
            frame.child({self.last: np.full(self.last.shape, x)})[self.outcome] for x in (0.0, 1.0)
        )
        return _Affine(numeric(at_zero), numeric(at_one) - at_zero, last)

    def likelihood(self, frame: Frame) -> Array:
        """Of what is known about the member, given the draws that are not."""
        weight = np.ones(())
        for variable in self.evidence:
            definition = variable.args[0]
            if _is_drawn(variable):
                weight = weight * enumeration.likelihood(frame, definition, frame[variable])
            else:
                agrees = widen(logic.equal(frame[definition], frame[variable]), variable.shape)
                weight = weight * agrees.all(tuple(range(-variable.core, 0)))
        return weight


class _Marginal(Blend):
    def __init__(self, population: Population, frame: Frame) -> None:
        self.population, self.frame = population, frame
        self.mass = np.ones(())
        if population.evidence:
            self.mass = enumeration.expect_over(frame, population.integrated, population.likelihood)
            if population.drawn and not (self.mass > 0).all():
                raise _has_no_likelihood(population.evidence[0])

    def average(self, function: Callable[[Distribution], Any]) -> Array:
        population = self.population

        def weighted(frame: Frame) -> Array:
            weight = population.likelihood(frame)
            return weigh(weight, function(population.given_all_draws(frame, weight > 0)))

        total = enumeration.expect_over(self.frame, population.integrated, weighted)
        return total / np.where(self.mass > 0, self.mass, 1)


class _ByKind(_Marginal):
    """Members that agree in what is known of them share the integrals that no answer enters."""

    def __init__(self, population: Population, frame: Frame, known: dict[Node, Array]) -> None:
        self.population, self.frame = population, frame
        shapes = (value.shape[: value.ndim - node.core] for node, value in known.items())
        self.shape = np.broadcast_shapes((len(frame.points), 1), *shapes)
        state = np.broadcast_to(np.arange(len(frame.points))[:, None], self.shape).ravel()
        values = {
            node: np.broadcast_to(value, (*self.shape, *node.shape)).reshape(len(state), 1, *node.shape)
            for node, value in known.items()
        }
        first, self.kind = distinct_rows(
            np.column_stack([state, *(v.reshape(len(v), -1) for v in values.values())])
        )
        self.kinds = _Marginal(
            population, Frame(frame.points[state[first]], {n: v[first] for n, v in values.items()})
        )
        self.mass = self._by_member(self.kinds.mass)

    def _by_member(self, value: Array) -> Array:
        return widen(value, (len(self.kinds.frame.points), 1))[self.kind].reshape(self.shape)

    def mean(self) -> Array:
        return self._by_member(self.kinds.mean())

    def var(self) -> Array:
        return self._by_member(self.kinds.var())

    def quantile(self, level: Array) -> Array:
        return super().quantile(level) if np.ndim(level) else self._by_member(self.kinds.quantile(level))


class _Affine(Distribution):
    def __init__(self, shift: Array, scale: Array, base: Distribution) -> None:
        self.shift, self.scale, self.base = shift, scale, base

    def expect(self, function: Callable[[Array], Any]) -> Array:
        return self.base.expect(lambda value: function(self.shift + self.scale * value))

    def mean(self) -> Array:
        return self.shift + weigh(self.scale, self.base.mean())

    def var(self) -> Array:
        return weigh(self.scale**2, self.base.var())

    def cdf(self, x: Array) -> Array:
        return self.expect(lambda value: logic.at_most(value, x))

    def quantile(self, level: Array) -> Array:
        return self.shift + self.scale * self.base.quantile(np.where(self.scale < 0, 1 - level, level))


def _has_no_likelihood(variable: Node) -> ModelError:
    return variable.span.error(
        "the distribution of the outcome given this variable cannot be worked out",
        "Draw the variable itself with '~', rather than computing it from another draw.",
    )


def _is_drawn(variable: Node) -> bool:
    return isinstance(variable.args[0].detail, Draw)


def _is_whole(variable: Node) -> bool:
    definition = variable.args[0]
    if _is_drawn(variable):
        return enumeration.is_discrete(definition)
    rounds = isinstance(definition.detail, Call) and not rules_of(definition.detail.offer.function).continuous
    return rounds or arithmetic.function_of(definition) in logic.CONDITIONS


def _is_affine(node: Node, source: Node) -> bool:
    """Whether `node` is a + b·source, element by element, with a and b free of the source."""

    def involves(part: Node) -> bool:
        return part == source or source in walk([part], through_variables=True)

    if node == source:
        return True
    varying = [index for index, arg in enumerate(node.args) if involves(arg)]
    function = arithmetic.function_of(node)
    if function is arithmetic.multiply_factors:
        linear = len(varying) == 1 and node.detail[1][varying[0]] > 0
    else:
        linear = bool(node.variable) or function is arithmetic.add_terms
    return bool(varying) and linear and all(_is_affine(node.args[index], source) for index in varying)
