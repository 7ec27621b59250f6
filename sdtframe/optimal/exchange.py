"""Solves one design. Nature's states and the rule take turns until the two bounds meet.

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
from sdtframe.numerics.bound import PROVED_GAP, Bound
from sdtframe.optimal import bins
from sdtframe.optimal.acts import Background, Played, Position
from sdtframe.optimal.game import LARGEST_MULTIPLIER, price
from sdtframe.optimal.judge import Judge
from sdtframe.optimal.location import on_wide_range
from sdtframe.optimal.lower import LowerBound, Prior, labelled
from sdtframe.optimal.matrix import RiskMatrix
from sdtframe.optimal.nature import HEAVY, Adversary
from sdtframe.optimal.projection import projection
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.solved import Solved
from sdtframe.optimal.table import RuleTable
from sdtframe.runtime.progress import tally

_MOST_ROUNDS = 80
_PATIENCE = 12  # rounds in which the gap does not narrow
_MOST_STATES = 1500
_MOST_WORK = 3e12  # multiplications: a few minutes
_MOST_NUMBERS = 1e8  # in the blocks of one game
_BACKGROUND_NUMBERS = 2e6  # where every state has a table of costs of its own
_FEWEST_STEPS = 200  # along a continuous number, so that a rule which randomises is drawn as a curve
_LAST_DIGITS = 1e-3  # of the tolerance: less of the rule's maximum is not worth a climb
_ROUNDING = 1e-13  # of the largest loss


def solve_question(question: DecisionProblem, tolerance: float) -> Solved | None:
    """None if it is proved that no rule keeps the constraints."""
    if smaller := projection(question):
        solved = solve_question(smaller.question, tolerance)
        if solved := solved and smaller.lifted(solved):
            return solved
    if solved := on_wide_range(question, tolerance):
        return solved
    solver = _Solver(question, tolerance)
    solved = solver.bayes() if question.is_bayes and len(question.terms) == 1 else solver.minimax()
    if any(adversary.judge.risk.unsettled for adversary in solver.adversaries):
        raise SdtError("the integral for the risk of the best possible rule does not converge")
    return solved


class _Solver:
    def __init__(self, question: DecisionProblem, tolerance: float) -> None:
        self.question, self.tolerance, self.samples = question, tolerance, question.samples
        self.act = question.act()
        self.adversaries = [
            Adversary(Judge(space, grid, objective, term), not label)
            for label, (space, grid, objective, term) in enumerate(question.measures())
        ]
        self.first, *self.constraints = self.adversaries
        overview = np.vstack([adversary.judge.scan.points for adversary in self.adversaries])
        edges = bins.first_edges(self.samples, overview)
        while len(edges) == 1 and bins.affordable(self.samples, edges, _FEWEST_STEPS):
            edges = bins.halved(edges)
        self.decisions = Decisions(self.samples, edges)
        self.background = self._background(self.adversaries[:1], 1.0)
        self.rounding, self.turned_down = 0.0, False
        self.strictness = (
            1.0  # falls where bins, or the rule's last form, turn out to cost more than was allowed
        )
        self.nodes: Prior | None = None  # of a prior that is given

    def _background(self, adversaries: list[Adversary], size: float) -> Background:
        shared = self.samples.separable and not self.act.costs.needs_answers
        entries = math.exp(self.samples.log_cases) * math.prod(map(len, self.decisions.edges))
        points = []
        for label, adversary in enumerate(adversaries):
            own = adversary.judge.scan.points
            most = len(own) if shared else int(np.clip(_BACKGROUND_NUMBERS / entries, 30, 300))
            own = own[np.sort(np.random.default_rng(0).permutation(len(own))[:most])]
            points.append(labelled(own, label))
        return Background(self.act, self._matrix(np.vstack(points)), size)

    def _matrix(self, points: Array) -> RiskMatrix:
        return RiskMatrix(self.decisions, self.act.costs, points)

    def _consider(self, answers: Array) -> RuleTable:
        """As it stands in the game."""
        table, scan = self.decisions.table(answers), self.background.matrix

        def risks(points: Array) -> Array:
            """The background is the scan, and keeps its probabilities."""
            own = scan if points is self.first.judge.scan.points else self._matrix(labelled(points))
            return own.risks(answers)

        bins = self.decisions.tiling if self.samples.lines else None
        plain = scan.shared and not self.constraints and not bins and not self.question.is_bayes
        for adversary in self.adversaries:
            adversary.judge.consider(self.samples.answer(table), bins, risks if plain else None)
        return table

    def _hand_over(self, table: RuleTable, allowed: float = math.inf) -> RuleTable:
        """As a run would judge it, in the tidiest form that is not much worse in the states of the game."""
        forms = self.act.forms(table, self.question.wants_curve) if len(self.samples.lines) == 1 else [table]
        for form in forms:
            for adversary in self.adversaries:
                adversary.judge.consider(self.samples.answer(form))
            if form is forms[-1] or all(own.worsening() <= allowed / 8 for own in self.adversaries):
                break
        return form

    def _allowed(self, lower: float, upper: float) -> float:
        return self.tolerance * min(abs(lower), abs(upper)) + 2 * self.rounding

    def _lower(self, allowed: float) -> LowerBound:
        most_cases, size = self.question.most_cases, self.background.size
        return LowerBound(self.act, self.decisions, most_cases, allowed, self.rounding, size)

    def _refine(self, prior: Prior, target: float, before: float = math.inf) -> float | None:
        """Cuts the bins until they hide no more than `target` from the Bayes rule of `prior`.

        Gives its Bayes value on the new bins, or None if that is hardly below the value `before`.
        """
        if not self.samples.lines:
            return None
        decisions, value, _ = self._lower(target).refined(prior, target)
        if decisions is self.decisions or before - value < target / 16:
            return None
        self.decisions = decisions
        self.background = self._background(self.adversaries, self.background.size)
        return value

    def _integrated(self, fineness: float) -> Bound:
        """The Bayes value of the rule that is considered, which also gives the nodes of the prior."""
        integral = self.first.judge.integrated(fineness)
        self.nodes = Prior.over(integral.points, integral.weights)
        return integral.summaries[0].bound

    def bayes(self) -> Solved:
        """The rule for the nodes that integrate the last rule, until the nodes stop mattering."""
        self._hand_over(self._consider(self.background.answers))
        value = self._integrated(1)
        self._set_size(value.value - self.background.posterior.offset)
        for round_ in range(1, 4):
            assert self.nodes is not None
            allowed = self._allowed(value.value, value.value)
            self._refine(self.nodes, allowed / 2**round_)
            matrix, background = self._matrix(self.nodes.points), self.background.answers
            answers = self.act.respond(matrix, self.nodes.weights, background, allowed / 100).answers
            table = self._hand_over(self._consider(answers))
            # On the nodes that it was fitted to, a rule for a continuous draw looks better than it is.
            value = self._integrated(1.7**round_ if self.samples.lines else 1)
            solved = self._solved(
                table, self.nodes, self._lower(allowed).extrapolated(self.nodes), False, value, []
            )
            if solved.closed:
                break
        return solved

    def _solved(
        self, table: RuleTable, prior: Prior, lower: float, proved: bool, value: Bound, worst: list[Bound]
    ) -> Solved:
        lower = max(lower - 3 * value.se, self.question.least)
        # A rule may break a constraint by rounding, and gain that much.
        terms = self.act.costs.terms
        lower -= sum(
            prior.part(k)[1].sum() * abs(term.factor) * float(allowance(term.bound))
            for k, term in enumerate(terms)
            if k
        )
        parts = [(prior.part(k)[0], prior.part(k)[1] * abs(term.factor)) for k, term in enumerate(terms)]
        surely, allowed = lower if proved else self.question.least, self._allowed(lower, value.value)
        heavy = (own[weights >= 1e-3 * weights.max(initial=0)] for own, weights in parts)
        ends = np.vstack(
            [one.judge.around(own) for one, own in zip(self.adversaries, heavy, strict=True) if len(own)]
        )
        extent = np.array([ends.min(0), ends.max(0)])
        return Solved(table, self.samples.arguments, lower, surely, value, allowed, parts, extent, worst)

    def _start(self) -> float:
        """Sets the scales and the first states from the background's rule, and gives that rule's value."""
        table = self._consider(self.background.answers)
        for adversary in self.adversaries[self.question.is_bayes :]:
            adversary.scan()
            adversary.start()
        if self.question.is_bayes:
            self._hand_over(table)
        top = (
            self._integrated(1.7 if self.samples.lines else 1).value
            if self.question.is_bayes
            else self.first.top
        )
        points = self.first.peaks if self.nodes is None else self.nodes.points[:, :-1]
        offsets = self._matrix(labelled(points)).offsets(self.background.answers)
        size = (
            (self.first.heights - offsets).max() if self.nodes is None else top - self.nodes.weights @ offsets
        )
        self._set_size(float(size))
        if self.constraints:
            self._scale_constraints()
        return top

    def _set_size(self, regret: float) -> None:
        """From the regret of the first rule. A value of 0 is reached only to rounding."""
        self.background.size = abs(regret)
        self.rounding = _ROUNDING * self.act.magnitude(self.background) + 1e-200
        self.background.size += self.rounding

    def _scale_constraints(self) -> None:
        """So that the multipliers are about 1."""
        terms = self.act.costs.terms
        size = max(self.background.size, abs(self.first.top) if len(self.first.heights) else 0)
        size = max(size, self.act.largest_cost(self.background))
        for label, adversary in enumerate(self.constraints, 1):
            term = terms[label]
            adversary.scale = size / (max(abs(term.bound), float(np.abs(adversary.judge.surface).max())) or 1)
            terms[label] = dataclasses.replace(term, factor=term.factor * adversary.scale)
        self.background = self._background(self.adversaries, size)

    def _position(self, margin: float) -> tuple[Position, Array]:
        playing = self.adversaries[self.question.is_bayes :]
        points = np.vstack([labelled(own.states, k) for k, own in enumerate(self.adversaries)])
        for adversary, term in zip(self.constraints, self.act.costs.terms[1:], strict=True):
            adversary.shift = margin - term.factor * term.bound
        in_prior, weights = points[:, -1] == 0, np.concatenate([own.weights for own in playing])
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

    def minimax(self) -> Solved | None:
        top = self._start()
        if (solved := self._by_symmetry()) is not None:
            return solved
        playing, size = self.adversaries[self.question.is_bayes :], self.background.size
        gap, lower, outcome, best = size, -np.inf, None, None
        work, narrowest, waited = 0.0, np.inf, 0
        for round_ in range(_MOST_ROUNDS):
            tally(f"round {round_ + 1} of the game against nature")
            allowed = self._allowed(top, top) * self.strictness
            # Constraints are tightened a little, so that the rule keeps them between the states of the game too.
            margin = (
                allowed / 4 / price(np.concatenate([np.zeros(0), *(own.weights for own in self.constraints)]))
            )
            # The proof that it does has a gap of its own.
            margin = max(
                margin, *(PROVED_GAP * abs(term.factor * term.bound) for term in self.act.costs.terms)
            )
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

            def nearly_closed(lower: float = lower, margin: float = margin) -> bool:
                room = (
                    (0.6 if self.samples.lines else 0.9)
                    * self.strictness
                    * self._allowed(lower, self.first.top)
                )
                return self.first.top - lower <= room and all(own.top <= margin for own in self.constraints)

            for own in playing:
                own.scan()
            # While the scan alone shows a wide gap, a climb would tell nothing more.
            if (
                climbed := last
                or self._excess() <= 0.01 * max(abs(top), size * bool(self.constraints)) + self.rounding
            ):
                accuracy = max(finest / 5, (self.first.level + self._excess() - lower) / 30)
                for own in playing:
                    own.step(0.003 * size + wanted, accuracy / own.price)
            top = max(self.first.top, self.first.level)
            breach = sum(own.price * own.level for own in self.constraints)
            gap = max(self.first.level + self._excess() + breach - lower, self.rounding)
            # The bins follow the gap down, so that the early rounds are quick.
            if (
                not last
                and (finer := self._refine(prior, max(2 * allowed, gap * (not nearly_closed())), lower))
                is not None
            ):
                gap, lower, outcome, narrowest = gap + max(0, lower - finer), finer, None, np.inf
            elif last or climbed and nearly_closed():
                solved = self._verified(table, prior, np.inf if last else lower)
                if solved is not None and (best is None or solved.gap < best.gap):
                    best = solved
                if last or best is not None and best.closed:
                    break
                if self.nodes is not None:
                    lower = -np.inf
                if self.samples.lines and not self._beaten_in_game(table):
                    self.strictness /= 2
                gap = max(gap, self.first.level + self._excess() - max(lower, self.first.level - gap))
                if gap > size:  # the proof has found what the scan could not
                    top, size, narrowest = self.first.top, gap, np.inf
                    self._set_size(size)
            narrowest, waited = min(narrowest, gap), 0 if gap < 0.9 * narrowest else waited + 1
            for own in playing:
                own.renew(min(0.3, gap / size), climbed)
        if best is None:
            raise SdtError(
                "no rule was found that keeps the constraints, though none was ruled out. "
                "They may leave no room at all: loosen one a little."
            )
        return best

    def _beaten_in_game(self, table: RuleTable) -> bool:
        """Whether the last search found states that the rule, as it stands in the game, still has to learn of."""
        tops = [own.top for own in self.adversaries]
        for own in self.adversaries:
            own.judge.consider(self.samples.answer(table), self.decisions.tiling)
        return any(
            top - own.level
            > 2 * abs(top - own.scale * own.judge.values(own.peaks).max() - own.shift)
            + self._allowed(top, top)
            for own, top in list(zip(self.adversaries, tops, strict=True))[self.question.is_bayes :]
        )

    def _verified(self, table: RuleTable, prior: Prior, lower: float) -> Solved | None:
        """Both bounds, for the rule in its last form; None if that breaks a constraint, or is too far above `lower`."""
        allowed, worst = self._allowed(self.first.top, self.first.top), []
        table = self._hand_over(table, self.strictness * allowed)
        limits = [
            math.copysign(1, term.factor) * term.bound + allowance(term.bound)
            for term in self.act.costs.terms
        ]
        limits[0] = lower + allowed if not self.constraints else np.inf
        playing = list(zip(self.adversaries, limits, strict=True))[self.question.is_bayes :]
        for own, _ in playing:
            # A proof finds the top by itself, so a climb pays only once a rule has been turned down.
            own.climb(80 if self.turned_down or self.constraints else 0)
        self.turned_down = True
        if any(own.values.max() > limit for own, limit in playing):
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
            value = self.first.proved(_LAST_DIGITS * allowed)
        allowed = self._allowed(value.value, value.value)
        bound, needed = self._lower(allowed), value.value - allowed
        prior, estimate = bound.tidied(prior, needed, self.adversaries, self.question.is_bayes)
        lower = (
            (bound.extrapolated(prior), False)
            if self.question.is_bayes
            else bound.of(prior, needed, estimate)
        )
        return self._solved(table, prior, *lower, value, worst)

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
        first.climb(0)
        solved = self._solved(table, prior, lower, True, first.proved(_LAST_DIGITS * allowed), [])
        return solved if solved.closed else None
