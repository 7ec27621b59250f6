"""What the solution of a design holds as it goes: the bins, a judge for each measure, and the scales."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sdtframe.cube.eligibility import allowance
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.bound import Bound
from sdtframe.optimal import bins
from sdtframe.optimal.acts import Background
from sdtframe.optimal.judge import Judge
from sdtframe.optimal.lower import Floor, LowerBound, Prior, labelled
from sdtframe.optimal.matrix import RiskMatrix
from sdtframe.optimal.nature import Adversary
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.samples import Decisions
from sdtframe.optimal.sequential import RECURSION_ERROR
from sdtframe.optimal.solved import Solved
from sdtframe.optimal.table import RuleTable

_BACKGROUND_NUMBERS = 2e6  # where every state has a table of costs of its own
_FEWEST_STEPS = 200  # along a continuous number, so that a rule which randomises is drawn as a curve
_ROUNDING = 1e-13  # of the largest loss


class Solver:
    """By itself it finds the Bayes rule of a given prior."""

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
        if len(edges) == 2 and not bins.affordable(self.samples, edges, question.most_cases / 4):
            raise self.samples.lines[0].variable.span.error(
                "the states span too many standard errors for a rule that reads both continuous numbers",
                "Narrow the ranges, or pose the problem on one number, such as their difference.",
            )
        while len(edges) == 1 and bins.affordable(self.samples, edges, _FEWEST_STEPS):
            edges = bins.halved(edges)
        self.decisions = Decisions(self.samples, edges)
        self.background = self._background(self.adversaries[:1], 1.0)
        self.rounding = 0.0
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
        self._adopt(decisions)
        return value

    def _adopt(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.background = self._background(self.adversaries, self.background.size)

    def _integrated(self, fineness: float) -> Bound:
        """The Bayes value of the rule that is considered, which also gives the nodes of the prior."""
        integral = self.first.judge.integrated(fineness)
        self.nodes = Prior.over(integral.points, integral.weights)
        return integral.summaries[0].bound

    def solve(self) -> Solved | None:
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
            solved = self._solved(table, self.nodes, self._lower(allowed).extrapolated(self.nodes), value)
            if solved.closed:
                break
        return solved

    def _solved(
        self, table: RuleTable, prior: Prior, floor: Floor, value: Bound, worst: Sequence[Bound] = ()
    ) -> Solved:
        terms = self.act.costs.terms
        parts = [(prior.part(k)[0], prior.part(k)[1] * abs(term.factor)) for k, term in enumerate(terms)]
        # A rule may break a constraint by rounding, and gain that much.
        gained = sum(
            own.sum() * float(allowance(t.bound)) for (_, own), t in zip(parts[1:], terms[1:], strict=True)
        )
        lower = max(floor.value - 3 * value.se, self.question.least) - gained
        surely = lower if floor.proved else min(lower, self.question.least)
        heavy = (own[weights >= 1e-3 * weights.max(initial=0)] for own, weights in parts)
        ends = np.vstack(
            [one.judge.around(own) for one, own in zip(self.adversaries, heavy, strict=True) if len(own)]
        )
        extent = np.array([ends.min(0), ends.max(0)])
        return Solved(
            table,
            self.samples.arguments,
            lower,
            surely,
            value,
            self._allowed(lower, value.value),
            parts,
            extent,
            worst,
        )

    def _set_size(self, regret: float) -> None:
        """From the regret of the first rule. A value of 0 is reached only to rounding."""
        self.background.size = abs(regret)
        error = _ROUNDING if self.samples.total is None else RECURSION_ERROR
        self.rounding = error * self.act.magnitude(self.background) + 1e-200
        self.background.size += self.rounding
