"""The maxima, minima and integrals over the states of one problem, for rules that need no tuning."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sdtframe import limits
from sdtframe.cube.findings import Summary
from sdtframe.errors import SdtError
from sdtframe.model.problem import DEFAULT_PRIOR, Rule
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.bound import Bound, Evidence
from sdtframe.optimise import integrate
from sdtframe.optimise.divergence import is_unbounded
from sdtframe.optimise.paired import MOST_CONFIRMING
from sdtframe.optimise.peaks import Peaks
from sdtframe.optimise.race import confirm, find_heavy_tails
from sdtframe.optimise.ranking import unsettled
from sdtframe.optimise.search import Searcher
from sdtframe.plugin.offers import Objective
from sdtframe.risk.engine import Effort, Estimate
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.function import Goal, RiskFunction
from sdtframe.states.grid import Grid
from sdtframe.states.priors import PriorMap
from sdtframe.states.space import Space
from sdtframe.study import goals

SLAB_CELLS = 2**22
ON_THE_GRID = "evaluating the grid"  # the one phase whose work is known when it begins
# A frugal run estimates each value on at least twice as many draws as these. Fewer say little of its error.
_LEAST_CONFIRMING = 16


class Survey:
    """Whoever makes one says which `objectives` to summarise, and may replace its `rules`."""

    def __init__(
        self, space: Space, grid: Grid, evaluator: Evaluator, effort: Effort, announce: Callable[[str], None]
    ) -> None:
        self.problem, self.space, self.grid = evaluator.problem, space, grid
        self.effort, self.announce = effort, announce
        self.risk = RiskFunction(evaluator, effort)
        self.searcher = Searcher(space, grid, self.risk)
        self.objectives: list[Objective] = []
        self.rules = list(self.problem.rules)
        self.failures = {} if evaluator.failures is None else evaluator.failures  # by label
        self.on_grid: dict[int, Estimate] = {}  # by the id of the rule
        self.summaries: dict[tuple[str, str], Summary] = {}  # by objective and label
        self.confirmed: dict[str, list[tuple[Array, Estimate]]] = {}  # better estimates of single cells
        self._filled_with_tails: set[str] = set()
        self._contenders: dict[Goal, Peaks] = {}  # of the simulated goals of the latest search
        self._proved: dict[tuple[object, ...], Peaks] = {}
        self.priors: dict[str, tuple[Array, Array]] = {}  # nodes and weights
        self.keep: Callable[[Estimate], Estimate] = lambda estimate: estimate  # or puts it on disk

    def run(self, precision: float | None) -> None:
        self._fill_grid(self.rules)
        self._look(self.rules, self.effort, self.on_grid)
        if heavy := [r for r in self.rules if r.label in self.risk.heavy - self._filled_with_tails]:
            self._fill_grid(heavy)
            self._look(heavy, self.effort, self.on_grid)
        if precision is not None:
            self._sharpen(precision)

    def _fill_grid(self, rules: Sequence[Rule]) -> None:
        self.announce(ON_THE_GRID)
        find_heavy_tails(self.risk, rules, self.grid.points, self.effort)
        self._filled_with_tails = set(self.risk.heavy)
        self.on_grid.update(
            zip(map(id, rules), self._cells(self.grid.points, rules, self.effort), strict=True)
        )

    def _sharpen(self, precision: float) -> None:
        """Adds draws until each standard error is small enough, or no longer falls."""
        effort, before = self.effort, np.inf
        while True:
            errors = {
                key: s.bound.se for key, s in self.summaries.items() if s.trusted and s.bound.se > precision
            }
            worst = max(errors.values(), default=0)
            if not errors or worst > 0.97 * before or self.risk.is_exact(*self.rules):
                return
            if effort.draws * (worst / precision) ** 2 > limits.DRAWS:
                raise SdtError(
                    f"a standard error of {precision:g} would take more than {limits.DRAWS:,} draws: "
                    f"it is {worst:.2g} with {effort.draws:,}. Ask for less precision."
                )
            factor = np.clip(1.15 * (worst / precision) ** 2, 2, 64)
            effort, before = (
                dataclasses.replace(effort, draws=int(effort.draws * factor)),
                worst if factor > 4 else np.inf,
            )
            # The search is repeated too: a precise estimate at a roughly placed peak would be too low.
            labels = {label for _, label in errors}
            self._look([rule for rule in self.rules if rule.label in labels], effort, {})

    def _look(self, rules: Sequence[Rule], effort: Effort, on_grid: dict[int, Estimate]) -> None:
        wanted = self.goals_for(self.objectives, rules)
        found = self._extremes([goal for goal in wanted if goal.objective.summary != "mean"], effort, on_grid)
        found += self.integrate(wanted, _confirming(effort), self.priors)
        for goal, summary in self._settled(dict(found), _confirming(effort)) if effort.frugal else found:
            summary.trusted &= goal.rule.label not in self.risk.untrusted
            if any(rule.label in self.risk.unsettled for rule in goal.rules):  # so no bound holds either
                own = summary.bound
                evidence = "found" if own.evidence == "proved" else own.evidence
                summary.bound, summary.trusted = (
                    Bound(own.value, evidence, witness=own.witness, se=own.se),
                    False,
                )
            self.summaries[goals.key_of(goal, self.rules), goal.rule.label] = summary

    def _settled(self, found: dict[Goal, Summary], effort: Effort) -> list[tuple[Goal, Summary]]:
        """Adds draws, at the states that the search found, to the values whose ranking or tails are open."""
        rankings: dict[str, list[Summary]] = {}
        while effort.draws < MOST_CONFIRMING:
            rankings.clear()
            for goal, summary in found.items():
                rankings.setdefault(goals.key_of(goal, self.rules), []).append(summary)
            wanting = {id(summary) for ranking in rankings.values() for summary in unsettled(ranking)}
            wanting |= {id(summary) for summary in found.values() if not summary.trusted}
            again = [
                goal for goal in found if id(found[goal]) in wanting and not self.risk.is_exact(*goal.rules)
            ]
            if not again:
                break
            effort = dataclasses.replace(effort, draws=min(3 * effort.draws, MOST_CONFIRMING))
            found.update(self._confirm([goal for goal in again if goal in self._contenders], effort))
            found.update(self.integrate(again, effort, self.priors))
        return list(found.items())

    def _cells(
        self, points: Array, rules: Sequence[Rule], effort: Effort, levels: Array | None = None
    ) -> list[Estimate]:
        """A huge grid is measured for a few rules at a time, so that it need not fit in memory."""
        found: dict[int, Estimate] = {}
        ordered = sorted(rules, key=lambda rule: rule.answer.key)
        for slab in chunks(
            len(rules), SLAB_CELLS / max(1, len(points) * (1 if levels is None else len(levels)))
        ):
            estimates = self.risk.measure(points, ordered[slab], None, effort.for_cells, levels)
            found.update(zip(map(id, ordered[slab]), map(self.keep, estimates), strict=True))
        return [found[id(rule)] for rule in rules]

    def goals_for(self, objectives: Sequence[Objective], rules: Sequence[Rule]) -> list[Goal]:
        states = (
            self.searcher.overview() if any(o.within is not None for o in objectives) else self.grid.points
        )
        wanted, rivals = [], [rule for rule in self.rules if rule.label not in self.failures]
        for objective in (o for o in objectives if o.search and o.against not in self.failures):
            for rule in (rule for rule in rules if rule.label not in self.failures):
                own = goals.goals(objective, rule, rivals, states)
                wanted += [
                    goal for goal in own if objective.against != "each" or not self._settled_on_grid(goal)
                ]
        return wanted

    def _settled_on_grid(self, goal: Goal) -> bool:
        """One state in which a rule is clearly the worse of two shows that it does not dominate the other."""
        if any(id(rule) not in self.on_grid for rule in goal.rules):
            return False
        estimates = [self.on_grid[id(rule)] for rule in goal.rules]
        value, se = goal.combine(estimates)
        row = int((value - 5 * se).argmax())
        if not value[row] - 5 * se[row] > 1e-6 * np.abs(estimates[1].value[:, 0]).max():
            return False
        evidence: Evidence = "simulated" if se[row] else "found"
        lower = -np.inf if se[row] else value[row] / 2  # far more than rounding could take away
        summary = Summary(Bound(value[row], evidence, lower, np.inf, self.grid.points[row], se[row]))
        self.summaries[goals.key_of(goal, self.rules), goal.rule.label] = summary
        return True

    def search(
        self, wanted: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate] | None = None
    ) -> list[Peaks]:
        """A maximum that tuning has proved is not searched for again."""
        keys = [(g.objective, g.cell, g.rule.label, g.rule.answer.key) for g in wanted]
        fresh = [k for k, key in enumerate(keys) if key not in self._proved]
        found = dict(
            zip(fresh, self.searcher.search([wanted[k] for k in fresh], effort, on_grid), strict=True)
        )
        if on_grid is None:
            self._proved |= {
                keys[k]: peaks for k, peaks in found.items() if peaks.certified and not wanted[k].rivals
            }
        return [found.get(k) or self._proved[key] for k, key in enumerate(keys)]

    def _extremes(
        self, wanted: Sequence[Goal], effort: Effort, on_grid: dict[int, Estimate]
    ) -> list[tuple[Goal, Summary]]:
        if wanted:
            self.announce("searching for the worst states")
        results, self._contenders = [], {}
        for goal, peaks in zip(wanted, self.search(wanted, effort, on_grid), strict=True):
            if len(peaks.points) and peaks.upper == np.inf and self.risk.has_pole(goal, peaks.points[0]):
                results.append((goal, Summary(Bound(np.inf, "proved", np.inf, np.inf, peaks.points[0]))))
            elif len(peaks.points) and self.risk.is_exact(*goal.rules):
                bound = peaks.bound
                if bound.upper == np.inf and is_unbounded(
                    self.space, self.risk, goal, effort, self.grid.points
                ):
                    bound = dataclasses.replace(bound, value=np.inf)
                results.append((goal, Summary(bound if goal.sign > 0 else -bound)))
            elif len(peaks.points):
                self._contenders[goal] = peaks
        return results + self._confirm(list(self._contenders), _confirming(effort))

    def _confirm(self, noisy: Sequence[Goal], effort: Effort) -> list[tuple[Goal, Summary]]:
        results, contenders = [], [self._contenders[goal] for goal in noisy]
        if noisy:
            self.announce("confirming on fresh draws")
        for goal, (summary, estimate) in zip(
            noisy, confirm(self.risk, noisy, contenders, effort), strict=True
        ):
            results.append((goal, summary))
            if goal.objective.level is None and summary.bound.witness is not None:
                self.confirmed.setdefault(goal.rule.label, []).append((summary.bound.witness, estimate))
        return results

    def integrate(
        self, wanted: Sequence[Goal], effort: Effort, nodes: dict[str, tuple[Array, Array]]
    ) -> list[tuple[Goal, Summary]]:
        """Those of `wanted` that are means. `nodes` gets each prior's states and weights, the exact rules' if any."""
        groups: dict[tuple[bool, str], list[Goal]] = {}
        for goal in sorted(wanted, key=lambda goal: goal.rule.answer.key):
            if goal.objective.summary == "mean":
                key = (self.risk.is_exact(*goal.rules), goal.objective.prior or DEFAULT_PRIOR)
                groups.setdefault(key, []).append(goal)
        results: list[tuple[Goal, Summary]] = []
        priors = self.problem.priors
        for (_, name), group in sorted(groups.items(), key=lambda item: item[0]):
            self.announce("integrating against the prior")
            # A named prior says only where it differs from the default one.
            prior = PriorMap(self.space, priors.get(DEFAULT_PRIOR, {}) | priors.get(name, {}))
            integral = integrate.integrate(self.risk, group, prior, name, self.searcher.lengths, effort)
            nodes[name] = integral.points, integral.weights
            results += zip(group, integral.summaries, strict=True)
        return results


def _confirming(effort: Effort) -> Effort:
    return (
        dataclasses.replace(effort, draws=max(effort.draws, _LEAST_CONFIRMING)) if effort.frugal else effort
    )
