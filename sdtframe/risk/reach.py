"""Accounts, in each state that is asked about, for the samples that a sum or an integral leaves out.

An exact engine stops at some normal score, its reach, or drops a probability as small. The loss's declared growth
bounds what that can add. Where the bound matters, the engine goes further if that would do, and otherwise its value is
not trusted. Only where the growth may outrun the density can the risk be infinite, so only there is that looked into.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.errors import SdtError
from sdtframe.graph import arithmetic, enumeration, stages
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.calls import Call
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node, draws_of, walk
from sdtframe.model.problem import Problem, box
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.enclosure import Variables
from sdtframe.numerics.tails.growth import FARTHEST
from sdtframe.plugin.operation import rules_of
from sdtframe.risk import runaways, statistics, tails
from sdtframe.risk.engine import Engine, Estimate, Request
from sdtframe.risk.failures import Failed
from sdtframe.runtime.jobs import Run

_REACHES = np.array([8, 11, 15, 18, 26, FARTHEST])
# What the tails may add. Without the second, a state in which the risk is 0 would cast doubt on all.
_RELATIVE, _ABSOLUTE = 1e-7, 1e-12


@dataclass(frozen=True)
class _Beyond:
    """What lies beyond each reach, in some states."""

    most: Array  # reach × state. NaN for a power of something that has no bound, as a plugin with no rule
    outgrows: Array  # by state: the loss may rise as fast as the density falls
    is_algebraic: bool  # in the scores, or in what has no bound

    @classmethod
    def of(cls, integrand: Integrand, frame: Frame) -> _Beyond:
        reach, scores = _REACHES[:, None], tails.scores_in(integrand)
        most = np.zeros((len(reach), len(frame.points)))
        unknown, outgrows, algebraic = most > 0, most > 0, True
        with np.errstate(all="ignore"):
            sizes = tails.growth_of_loss(integrand, frame, reach)
            for size in sizes:
                outgrows = outgrows | size.outgrows(reach)
            if outgrows.any() and _may_have_pole_in_stages(integrand):
                # A total of positive draws nears 0 only if all are extreme, which a bound by one score cannot tell.
                # Unless it makes the risk infinite, such a pole is left to the engine's own error, as others are.
                pairs = zip(tails.growth_of_loss(integrand, frame, reach, False), sizes, strict=True)
                sizes = [other.where(size.outgrows(reach), size) for other, size in pairs]
            for size in sizes:
                # Stages drop their improbable paths wherever the scores lie.
                own = size.beyond(scores, reach) + scores * np.exp(size.level - reach**2 / 2)
                lacking = ~(np.less(size.level, np.inf) | size.outgrows(reach))
                most, unknown = most + np.where(lacking, 0, own), unknown | lacking
                algebraic = algebraic and not np.any(size.gauss)
        most = np.minimum.accumulate(most)
        return cls(
            np.where(unknown & (most <= _ABSOLUTE), np.nan, most), np.asarray(outgrows.all(0)), algebraic
        )

    def settles(self, value: Array, reach: float) -> bool:
        """For a box of states, where a bound may be lacking that single ones have."""
        known = self.is_algebraic or not np.isnan(self.most).any()
        return known and bool((self.reach_needed(value) <= reach).all())

    def reach_needed(self, value: Array) -> Array:
        """By state, for `value` (state × measure); ∞ if none will do."""
        size = np.abs(value).min(1)
        enough = ~(self.most > _RELATIVE * size + _ABSOLUTE)
        # An engine takes an integral whose ends still matter to be infinite, which a finite bound refutes.
        enough &= ~(np.isinf(size) & np.isfinite(self.most[-1]))
        return np.where(enough.any(0), _REACHES[enough.argmax(0)], np.inf)


class AllStates(Boxes):
    """Known by ranges alone. Further coordinates, as the parameters that an oracle tunes, may be anything."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(Variables(1, 1), [], *(end[None] for end in box(problem.unknowns)))

    def take(self, columns: Sequence[int], axis: int) -> Any:
        ends = np.append(self.low, -np.inf), np.append(self.high, np.inf)
        return self.variables.between(*(end.take([columns], mode="clip") for end in ends))


class FarTails:
    """Those of one design. Mostly one bound over all its states settles an integrand."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._steep: dict[tuple[str, int], bool] = {}
        self._heavy: dict[Node, bool] = {}
        self._overall: dict[tuple[str, int], _Beyond] = {}
        self._forms: dict[tuple[str, int], Integrand] = {}

    def may_be_steep(self, integrand: Integrand) -> bool:
        """Its loss may grow faster than every power of the normal score of some draw."""
        if (key := key_of(integrand)) not in self._steep:
            draws = [] if integrand.task.bounded else endless_draws(integrand)
            self._steep[key] = bool(draws) and (
                any(map(_may_be_exponential, nodes_of(integrand)))
                or any(self._is_heavy(integrand, draw) for draw in draws)
            )
        return self._steep[key]

    def may_run_away(self, integrand: Integrand) -> bool:
        return (
            (self.may_be_steep(integrand) or _may_have_pole_in_stages(integrand))
            and runaways.can_be_followed(integrand)
            and bool(self._in_all_states(self._closest(integrand)).outgrows.any())
        )

    def infinities(self, integrand: Integrand, states: Array) -> Array:
        """By state: ±∞ where the loss outgrows the fall of a density, NaN where it does so both ways, and otherwise 0."""
        found = np.zeros(len(states))
        if self.may_run_away(integrand):
            rows = _Beyond.of(self._closest(integrand), Frame(states)).outgrows
            found[rows] = [runaways.runaway(integrand, state) for state in states[rows]]
        return found

    def estimate(
        self, engine: Engine, run: Run, asked: Mapping[int, Integrand], request: Request
    ) -> list[Estimate]:
        """The engine's estimates. `asked` gives what each integrand stands for, by its id."""
        estimates = engine.estimate(request, run)
        for index, (own, estimate) in enumerate(zip(request.integrands, estimates, strict=True)):
            meant = asked[id(own)]
            if not (reaches := self._reaches(engine, own, meant)):
                continue
            reach, farthest = reaches
            replaced = own.answer != meant.answer and is_declared(own, meant)
            form = own if replaced and not np.isnan(self._most(own)) else self._closest(meant)
            points = request.points[request.rows(index)]
            if self._in_all_states(form).outgrows.any() and _may_have_pole_in_stages(form):
                states = points[_Beyond.of(form, Frame(points)).outgrows]
                estimate.unsettled |= any(runaways.may_keep_pace(form, state) for state in states)
            if self._in_all_states(form).settles(estimate.value, reach):
                continue
            beyond = _Beyond.of(form, Frame(points))
            needed = beyond.reach_needed(estimate.value)
            # A value that misses the tail may be far too low, so even a reach that seems not to do is tried.
            if reach < farthest and (rows := (needed > reach) & np.isfinite(beyond.most[-1])).any():
                effort = dataclasses.replace(request.effort, reach=min(needed[rows].max(), farthest))
                with contextlib.suppress(SdtError, Failed):  # floats may not hold what lies so far out
                    (found,) = engine.estimate(Request(points[rows], [own], None, effort), run)
                    estimate.value[rows] = found.value
                    estimate.unsettled |= found.unsettled
                    needed, reach = beyond.reach_needed(estimate.value), effort.reach
            estimate.unsettled |= bool((needed > reach).any())
        return estimates

    def _reaches(self, engine: Engine, own: Integrand, asked: Integrand) -> tuple[float, float] | None:
        """How far the engine goes, and how far it can; None if what it leaves out cannot matter."""
        if hasattr(engine, "reaches"):
            return engine.reaches(own)
        if engine.method != "exact" or not self.may_be_steep(asked):
            return None  # a sum goes as far as floats do, where no power of a score counts
        in_closed_form = own.answer == asked.answer and not any(
            map(enumeration.is_discrete, endless_draws(asked))
        )
        return None if in_closed_form else (FARTHEST, FARTHEST)

    def _closest(self, integrand: Integrand) -> Integrand:
        """It or an equal. A bound takes all rows to be extreme at once, so that of their statistics is closer."""
        if (key := key_of(integrand)) not in self._forms:
            most = self._most(integrand)
            equals = statistics.equals(self.problem, integrand, 1) if most > _ABSOLUTE else ()
            closer = (own for own in equals if is_declared(own, integrand) and self._most(own) < most)
            self._forms[key] = next(closer, integrand)
        return self._forms[key]

    def _most(self, integrand: Integrand) -> float:
        return self._in_all_states(integrand).most[-1, 0]

    def _in_all_states(self, integrand: Integrand) -> _Beyond:
        if (key := key_of(integrand)) not in self._overall:
            self._overall[key] = _Beyond.of(integrand, Frame(AllStates(self.problem)))
        return self._overall[key]

    def _is_heavy(self, integrand: Integrand, draw: Node) -> bool:
        if draw not in self._heavy:
            light = rules_of(kind_of(draw)).gaussian or enumeration.is_discrete(draw)
            self._heavy[draw] = not light and tails.is_heavy(integrand, draw, Frame(AllStates(self.problem)))
        return self._heavy[draw]


def key_of(integrand: Integrand) -> tuple[str, int]:
    return integrand.key, id(integrand.task)


def endless_draws(integrand: Integrand) -> list[Node]:
    return list(filter(tails.is_endless, stages.single_draws(draws_of(integrand.variables))))


def _may_have_pole_in_stages(integrand: Integrand) -> bool:
    """In stages that are few enough for leading terms to tell whether it makes the risk infinite."""
    has_stages = any(map(stages.chain_of, draws_of(integrand.variables)))
    return (
        has_stages
        and not integrand.task.bounded
        and bool(endless_draws(integrand))
        and runaways.can_be_followed(integrand)
    )


def nodes_of(integrand: Integrand) -> list[Node]:
    """With those of the stages."""
    chains = filter(None, map(stages.chain_of, draws_of(integrand.variables)))
    outer = walk([integrand.answer, *integrand.task.inputs], through_variables=True)
    return [*outer, *(node for chain in chains for node in chain.body)]


def is_declared(form: Integrand, asked: Integrand) -> bool:
    """No draw that it brings is only a list, which shows nothing of the values beyond its end."""
    own = set(draws_of(form.variables)).difference(draws_of(asked.variables))
    return form.task is asked.task and all(map(tails.is_endless, own))


def _may_be_exponential(node: Node) -> bool:
    if node.kind == "loss":
        return node.detail.offer is not None and not (node.detail.kind.power_law or node.detail.kind.bounded)
    if node.roles <= {"state"} and not node.draws:
        return False
    if isinstance(node.detail, Call):
        rules = rules_of(node.detail.offer.function)
        return rules.increasing and not rules.concave if node.detail.is_bundled else bool(rules.enclosure)
    return arithmetic.function_of(node) is arithmetic.power and not node.args[1].is_constant
