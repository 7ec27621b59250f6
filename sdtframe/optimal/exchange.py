"""Nature's states and the rule take turns until the two bounds meet.

Each round solves the game on the states found so far, then adds the states in which the resulting
rule does worst (Kempthorne, 1987; Chamberlain, 2000). Constraints enter through their Lagrange
multipliers (Elliott, Müller and Watson, 2015): with any prior π and multipliers λ ≥ 0, no rule that
keeps the constraints is below the least value of Σ π × regret + Σ λ × (measure − bound).
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from sdtframe.cube.eligibility import allowance
from sdtframe.errors import SdtError
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import PROVED_GAP
from sdtframe.optimal import bins
from sdtframe.optimal.acts import Played, Position
from sdtframe.optimal.game import LARGEST_MULTIPLIER, price
from sdtframe.optimal.lower import Floor, Prior, labelled
from sdtframe.optimal.nature import HEAVY
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.solved import Solved, at_most
from sdtframe.optimal.solver import Solver
from sdtframe.optimal.table import RuleTable
from sdtframe.runtime.progress import tally

_MOST_ROUNDS = 80
_PATIENCE = 12  # rounds in which the gap does not narrow
_MOST_HALVINGS = 4  # of all bins: what the bound still lacks after them is not their fault
_MOST_STATES = 1500
_MOST_WORK = 3e12  # multiplications: a few minutes
_MOST_NUMBERS = 1e8  # in the blocks of one game
_TINY_BOUND = 1000  # times less than the measure that it bounds
_LAST_DIGITS = 1e-3  # of the tolerance: less of the rule's maximum is not worth a climb


class Exchange(Solver):
    def __init__(self, question: DecisionProblem, tolerance: float) -> None:
        super().__init__(question, tolerance)
        self.playing = self.adversaries[question.is_bayes :]  # a prior that is given makes no moves
        self.strictness = 1.0  # falls where the rule's last form costs more than was allowed
        # What bins may seem to hide, in tolerances. That is six times too high where the act is smooth, as a mean is.
        self.coarseness = 0.8 if self.act.costs.needs_answers else 2.0
        self.turned_down, self.misled = False, 0

    def _start(self) -> float:
        """Sets the scales and the first states from the background's rule, and gives that rule's value."""
        table = self._consider(self.background.answers)
        for adversary in self.playing:
            adversary.scan()
            adversary.start()
        if self.question.is_bayes:
            self._hand_over(table)
            top = self._integrated(1.7 if self.samples.lines else 1).value
            assert self.nodes is not None
            size = top - self.nodes.weights @ self._matrix(self.nodes.points).offsets(self.background.answers)
        else:
            offsets = self._matrix(labelled(self.first.peaks)).offsets(self.background.answers)
            top, size = self.first.top, (self.first.heights - offsets).max()
        self._set_size(float(size))
        if self.constraints:
            self._scale_constraints()
        return top

    def _scale_constraints(self) -> None:
        """So that the multipliers are about 1."""
        terms = self.act.costs.terms
        size = max(self.background.size, abs(self.first.top) if len(self.first.heights) else 0)
        size = max(size, self.act.largest_cost(self.background))
        for label, adversary in enumerate(self.constraints, 1):
            term = terms[label]
            usual = max(abs(term.bound), float(np.abs(adversary.judge.surface).max())) or 1
            # Near a tiny size, as in a genome-wide test, the value moves with the bound's logarithm.
            adversary.scale = size / min(usual, _TINY_BOUND * abs(term.bound) or usual)
            terms[label] = dataclasses.replace(term, factor=term.factor * adversary.scale)
        self.background = self._background(self.adversaries, size)

    def _position(self, margin: float) -> tuple[Position, Array]:
        points = np.vstack([labelled(own.states, k) for k, own in enumerate(self.adversaries)])
        for adversary, term in zip(self.constraints, self.act.costs.terms[1:], strict=True):
            adversary.shift = margin - term.factor * term.bound
        in_prior, weights = points[:, -1] == 0, np.concatenate([own.weights for own in self.playing])
        if self.nodes is None:
            return Position(self._matrix(points), in_prior, margin, self.background), weights
        average = self._matrix(self.nodes.points), self.nodes.weights
        position = Position(self._matrix(points), np.append(in_prior, True), margin, self.background, average)
        return position, np.append(weights, 1)

    def _share_out(self, outcome: Played) -> None:
        stops = np.cumsum([len(own.states) for own in self.adversaries])
        for own, stop in zip(self.adversaries, stops, strict=True):
            own.weights, own.regret = (
                x[stop - len(own.states) : stop] for x in (outcome.weights, outcome.regret)
            )
        if self.question.is_bayes:
            self.first.heights = self.first.regret = outcome.regret[-1:]

    def _excess(self) -> float:
        """By how much nature's search has done better than the game, with constraints at their price."""
        breaches = (own.price * max(0, own.top - own.level) for own in self.constraints)
        return max(0, self.first.top - self.first.level) + sum(breaches)

    def solve(self) -> Solved | None:
        top = self._start()
        if (solved := self._by_symmetry()) is not None:
            return solved
        size = self.background.size
        gap, lower, outcome, best = size, -np.inf, None, None
        work, narrowest, waited = 0.0, np.inf, 0
        for round_ in range(_MOST_ROUNDS):
            tally(f"round {round_ + 1} of the game against nature")
            allowed = self._allowed(top, top) * self.strictness
            margin = self._margin(allowed)
            finest = allowed / (10 if self.constraints else 4 if self.samples.lines else 2)
            wanted = max(finest, gap / 30)
            position, weights = self._position(margin)
            outcome = self.act.play(position, weights, max(wanted / 2, gap / 4), wanted, outcome)
            self._share_out(outcome)
            if outcome.value > lower or round_ == 0:
                lower, prior = outcome.value, Prior(*position.prior(outcome.prior)).without(0)
            if self._is_impossible(Prior(*position.prior(outcome.weights))):
                return None
            work += outcome.work
            last = work > _MOST_WORK or outcome.numbers > _MOST_NUMBERS or len(weights) > _MOST_STATES
            last |= round_ == _MOST_ROUNDS - 1 or waited >= _PATIENCE
            table = self._consider(outcome.answers)
            for own in self.playing:
                own.scan()
            # While the scan alone shows a wide gap, a climb would tell nothing more.
            near = 0.01 * max(abs(top), size * bool(self.constraints)) + self.rounding
            if climbed := last or self._excess() <= near:
                accuracy = max(finest / 5, (self.first.level + self._excess() - lower) / 30)
                for own in self.playing:
                    own.step(0.003 * size + wanted, accuracy / own.price)
            top = max(self.first.top, self.first.level)
            breach = sum(own.price * own.level for own in self.constraints)
            gap = max(self.first.level + self._excess() + breach - lower, self.rounding)
            nearly_closed = self._is_nearly_closed(lower, margin)
            # The bins follow the gap down, so that the early rounds are quick.
            finer = (
                None
                if last
                else self._refine(prior, self.coarseness * max(allowed, gap / 2 * (not nearly_closed)), lower)
            )
            if finer is not None:
                gap, lower, outcome, narrowest = gap + max(0, lower - finer), finer, None, np.inf
            elif last or climbed and nearly_closed:
                solved = self._verified(table, prior, np.inf if last else lower)
                if solved is not None and (best is None or solved.gap < best.gap):
                    best = solved
                if last or best is not None and best.closed:
                    break
                if self.nodes is not None:
                    lower = -np.inf
                if solved is not None and lower - solved.lower > allowed / 3:
                    if self._cut_further():
                        lower, outcome = -np.inf, None
                elif self.samples.lines and not self._beaten_in_game(table):
                    self.strictness /= 2
                gap = max(gap, self.first.level + self._excess() - max(lower, self.first.level - gap))
                if gap > size:  # the proof has found what the scan could not
                    top, size, narrowest = self.first.top, gap, np.inf
                    self._set_size(size)
            narrowest, waited = min(narrowest, gap), 0 if gap < 0.9 * narrowest else waited + 1
            for own in self.playing:
                own.renew(min(0.3, gap / size), climbed)
        if best is None:
            raise SdtError(
                "no rule was found that keeps the constraints, though none was ruled out. "
                "They may leave no room at all: loosen one a little."
            )
        return best

    def _cut_further(self) -> bool:
        """The proof has shown that the bins hide more than they seem to. Gives whether they were halved."""
        if self.misled > _MOST_HALVINGS:
            return False
        self.coarseness, self.misled = self.coarseness / 3, self.misled + 1
        edges = bins.halved(self.decisions.edges)
        if (
            halved := self.misled > 1
            and bool(edges)
            and bins.affordable(self.samples, edges, self.question.most_cases)
        ):
            self._adopt(Decisions(self.samples, edges))
        return halved

    def _margin(self, allowed: float) -> float:
        """Constraints are tightened by this, so that the rule provably keeps them between the game's states too."""
        multipliers = np.concatenate([np.zeros(0), *(own.weights for own in self.constraints)])
        for_proofs = (PROVED_GAP * abs(term.factor * term.bound) for term in self.act.costs.terms)
        return max(allowed / 4 / price(multipliers), *for_proofs)

    def _is_nearly_closed(self, lower: float, margin: float) -> bool:
        """With room left for what the bins hide, and for peaks that are still to be found."""
        room = (0.6 if self.samples.lines else 0.9) * self.strictness * self._allowed(lower, self.first.top)
        return self.first.top - lower <= room and all(own.top <= margin for own in self.constraints)

    def _beaten_in_game(self, table: RuleTable) -> bool:
        """Whether the last search found states that the rule, as it stands in the game, still has to learn of."""
        for own in self.playing:
            own.judge.consider(self.samples.answer(table), self.decisions.tiling)
            in_game = own.scale * own.judge.values(own.peaks).max() + own.shift
            if own.top - own.level > 2 * abs(own.top - in_game) + self._allowed(own.top, own.top):
                return True
        return False

    def _verified(self, table: RuleTable, prior: Prior, lower: float) -> Solved | None:
        """Both bounds, for the rule in its last form; None if that breaks a constraint, or is too far above `lower`."""
        allowed, worst = self._allowed(self.first.top, self.first.top), []
        table = self._hand_over(table, self.strictness * allowed)
        limits = [
            math.copysign(1, term.factor) * term.bound + float(allowance(term.bound))
            for term in self.act.costs.terms
        ]
        limits[0] = lower + allowed if not self.constraints else np.inf
        for own in self.playing:
            # A proof finds the top by itself, so a climb pays only once a rule has been turned down.
            own.climb(fully=self.turned_down or bool(self.constraints))
        self.turned_down = True
        if any(
            own.values.max() > limit for own, limit in zip(self.playing[::-1], limits[::-1], strict=False)
        ):
            return None
        for own, term, limit in zip(self.constraints, self.act.costs.terms[1:], limits[1:], strict=True):
            found = own.proved()
            if (found.upper if found.evidence == "proved" else found.value) > limit:
                return None
            worst.append(found if term.factor > 0 else -found)
        if self.question.is_bayes:
            value = self._integrated(1.7**2 if self.samples.lines else 1)
            assert self.nodes is not None
            prior = prior.with_part(0, self.nodes)
        else:
            value = self.first.proved(_LAST_DIGITS * allowed, self.tolerance)
        allowed = self._allowed(value.value, value.value)
        bound, needed = self._lower(allowed), at_most(value) - allowed
        prior, estimate = bound.tidied(prior, needed, self.adversaries, self.question.is_bayes)
        floor = bound.extrapolated(prior) if self.question.is_bayes else bound.of(prior, needed, estimate)
        return self._solved(table, prior, floor, value, worst)

    def _is_impossible(self, prior: Prior) -> bool:
        """If the multipliers alone give a positive value, every rule breaks a constraint."""
        if prior.weights.max() < math.sqrt(LARGEST_MULTIPLIER):
            return False
        own = prior.points[:, -1] > 0
        alone = Prior(prior.points[own], prior.weights[own] / prior.weights[own].sum())
        lower, proved = self._lower(self.tolerance * self.background.size).of(alone, 0.0)
        return proved and lower > 0

    def _by_symmetry(self) -> Solved | None:
        """The background's own rule, if equal weights on its equal peaks prove it the best.

        That is usual for a symmetric choice, whose many exact ties make the game slow.
        """
        first, judge = self.first, self.first.judge
        if self.constraints or self.samples.lines or not self.act.has_ties:
            return None
        if (highest := first.heights >= first.top - PROVED_GAP * abs(first.top)).sum() < 2:
            return None
        tops, values = judge.climbed(first.peaks[highest][:HEAVY], first.top * self.tolerance / 100)
        top, order = float(values.max()), np.argsort(-values, kind="stable")
        allowed = self._allowed(top, top)
        states = judge.apart(tops[order][values[order] >= top - allowed], 0.5)
        prior = Prior.over(states, np.full(len(states), 1 / len(states)))
        if top - (lower := self._lower(allowed).estimate(prior)) > allowed:
            return None
        table, first.peaks[: len(tops)] = self._hand_over(self.decisions.table(self.background.answers)), tops
        first.climb(fully=False)
        solved = self._solved(
            table, prior, Floor(lower, True), first.proved(_LAST_DIGITS * allowed, self.tolerance)
        )
        return solved if solved.closed else None
