"""Finds the first size at which one predictor meets a target and keeps the constraints, and where that lasts."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdtframe.cube.eligibility import allowance
from sdtframe.cube.entries import Entry, Worst
from sdtframe.errors import PredictorFailure
from sdtframe.graph.variables import assignments
from sdtframe.model.problem import CriterionUse, box
from sdtframe.numerics.arrays import Array
from sdtframe.numerics.rounding import exceeds
from sdtframe.risk.engine import Effort
from sdtframe.runtime.jobs import Runner
from sdtframe.runtime.progress import Progress
from sdtframe.study import goals
from sdtframe.study.parts import objective_of
from sdtframe.study.single_criterion import Options, judged
from sdtframe.study.size_limits import Limit, Sizes

_ALL_BELOW = 2000  # every size is tried up to here, where one state can show that it fails
_SMALL = 40  # tried one by one before any doubling: a rule may meet the target only when the sample is small
_SHORTEST_STRETCH = 4
_STRETCH_SECONDS = 1.5  # of guessed work, on the sizes to either side of an answer
_SIZES_AT_ONCE = 64


@dataclass(frozen=True)
class Answer:
    size: int | None  # None if the target is never met
    entry: Entry  # at that size, or else at `checked_to`, where it may not have been searched
    approximate: bool
    stays: int | None
    checked_from: int | None
    checked_to: int


def _is_noisy(entry: Entry) -> bool:
    return "simulated" in (entry.method, entry.evidence, *(worst.evidence for worst in entry.worst))


def _teeth(n: int) -> int:
    """A run of sizes long enough to span several teeth of the saw that a test's regret draws."""
    return 10 + min(n // 4, int(4 * math.sqrt(n)))


class SizeSearch:
    """What it learns of one target serves the next."""

    def __init__(
        self,
        sizes: Sizes,
        label: str,
        use: CriterionUse,
        options: Options,
        effort: Effort,
        run: Runner,
        display: Progress,
    ) -> None:
        self.sizes, self.label, self.use, self.options, self.display = sizes, label, use, options, display
        assert sizes.smallest is not None
        first = sizes.problem(sizes.smallest)
        assert first is not None
        self.charged = first.task.cost is not None
        self.objectives = goals.objectives(first, [use])
        # A predictor that is tuned has no one value in a state, nor has a criterion that is not a maximum.
        self.tuned = any(rule.intervals for rule in first.rules if rule.label == label)
        quick = dataclasses.replace(effort, proof="none")
        plain = use.offer.worst_case and not any(o.against or o.within is not None for o in self.objectives)
        wanted = [self.objectives[0] if plain else None, *map(objective_of, first.subject_to)]
        shared = sizes.same_conditions()
        self.value, *self.constraints = (
            Limit(sizes, label, own, options.method, quick, run)
            if own and shared and not self.tuned
            else None
            for own in wanted
        )
        self.bounds = [float(own.sign * own.bound + allowance(own.bound)) for own in first.subject_to]
        self.entries: dict[int, Entry] = {}
        self.failures: dict[int, PredictorFailure] = {}
        self.target: float | None = None

    @property
    def _limits(self) -> list[tuple[Limit | None, float]]:
        own = [] if self.target is None else [(self.value, self.target)]
        return [*own, *zip(self.constraints, self.bounds, strict=True)]

    @property
    def _has_witnesses(self) -> bool:
        return all(limit is not None for limit, _ in self._limits)

    def _announce(self, n: int) -> None:
        self.display.phase(f"{self.label}: {assignments(self.sizes.design | {self.sizes.over: n})}")

    def _failed(self, n: int, failure: PredictorFailure) -> None:
        if n > _SMALL:
            raise failure
        self.failures[n] = failure  # a variance needs two rows, say

    def _known_to_fail(self, n: int) -> bool:
        if (entry := self.entries.get(n)) is not None:
            missed = self.target is not None and not (entry.trusted and not exceeds(entry.value, self.target))
            return missed or not entry.eligible
        return n in self.failures or any(limit and limit.fails(n, bound) for limit, bound in self._limits)

    def _ruled_out(self, sizes: Sequence[int]) -> list[int]:
        """Those of some neighbouring sizes that fail in a witness, or are known to."""
        self._announce(sizes[0])
        for limit, bound in ((limit, bound) for limit, bound in self._limits if limit is not None):
            if open_ := [n for n in sizes if n not in self.entries and not self._known_to_fail(n)]:
                try:
                    limit.glance(open_, bound)
                except PredictorFailure:
                    if max(open_) > _SMALL and len(open_) == 1:
                        raise
        return [n for n in sizes if self._known_to_fail(n)]

    def _in_runs(self, sizes: Iterable[int]) -> Iterator[int]:
        """The same sizes, each run of them after one glance at it all, and another after the first searches."""
        quick = all(limit is None or limit.is_quick for limit, _ in self._limits)
        sizes = iter(sizes)
        while run := list(itertools.islice(sizes, _SIZES_AT_ONCE if quick else 1)):
            self._ruled_out(run)
            for k, n in enumerate(run):
                blind = [limit for limit, _ in self._limits if limit is not None and not limit.witnesses]
                yield n
                if run[k + 1 :] and any(limit.witnesses for limit in blind):
                    self._ruled_out(run[k + 1 :])

    def _searched_together(self, sizes: Sequence[int]) -> Iterator[int]:
        """The same sizes, after one search of them all where that is quick."""
        for limit, bound in self._limits:
            if limit is not None:
                limit.search_together([n for n in sizes if n not in self.entries], bound)
        yield from sizes

    def _met(self, n: int) -> bool:
        """By a search without a proof, where that can tell."""
        if n in self.entries or self._ruled_out([n]):
            return not self._known_to_fail(n)
        if not self._has_witnesses:
            return self._confirmed(n)
        for limit, bound in self._limits:
            assert limit is not None
            try:
                value = -math.inf if limit.passes(n, bound) else limit.search(n)
            except PredictorFailure as failure:
                self._failed(n, failure)
                return False
            if value is None:
                return self._confirmed(n)
            if exceeds(value, bound):
                return False
        return True

    def _confirmed(self, n: int) -> bool:
        """By a whole run, with its proof."""
        if n not in self.entries and n not in self.failures:
            self._announce(n)
            alone = self.label if not any(objective.against for objective in self.objectives) else None
            try:
                found = judged(
                    self.sizes.model, self.use, self.options, self.sizes.design | {self.sizes.over: n}, alone
                )
            except PredictorFailure as failure:
                self._failed(n, failure)
                return False
            (entry,) = (entry for entry in found if entry.label == self.label)
            self.entries[n] = entry
            states = [entry.state, *(worst.state for worst in entry.worst)]
            for limit, state in zip((self.value, *self.constraints), states, strict=True):
                point: Array = np.concatenate([np.zeros(0), *map(np.ravel, state.values())])
                if limit is not None and not np.isnan(point).any():
                    limit.learn(n, point[None])
        return not self._known_to_fail(n)

    def _is_dear(self, n: int) -> bool:
        return (
            n > _SMALL and sum(limit.seconds(n)[1] for limit, _ in self._limits if limit) > _STRETCH_SECONDS
        )

    def _fails_nearby(self, n: int) -> bool:
        """In a witness, or where a search is dear, in a state near one."""
        if n not in self.entries and not self._ruled_out([n]) and self._is_dear(n):
            for limit, bound in self._limits:
                if limit is not None and n not in limit.maxima and not self._known_to_fail(n):
                    limit.follow(n, bound)
        return self._known_to_fail(n)

    def _unsearched(self, n: int) -> Entry:
        """What single states have shown of a size that they ruled out: bounds, and no value."""
        problem = self.sizes.problem(n)
        assert problem is not None
        nowhere = problem.describe(np.full(len(box(problem.unknowns)[0]), np.nan))
        exact = all(limit.is_exact(n) for limit, _ in self._limits if limit is not None)
        method, evidence = ("exact", "found") if exact else ("simulated", "simulated")
        worst = []
        for own, limit, bound in zip(problem.subject_to, self.constraints, self.bounds, strict=True):
            standing = "violated" if limit and limit.fails(n, bound) else "open"
            ends = sorted(own.sign * end for end in (limit.surely(n) if limit else -math.inf, math.inf))
            stated = (own.name, own.label, own.sign, own.bound)
            worst.append(Worst(*stated, standing, math.nan, math.nan, evidence, ends[0], ends[1], nowhere))
        return Entry(
            self.sizes.design | {self.sizes.over: n},
            self.label,
            math.nan,
            math.nan,
            best=False,
            is_oracle=False,
            method=method,
            trusted=True,
            searched=False,
            certified=False,
            evidence=evidence,
            lower=self.value.surely(n) if self.value else -math.inf,
            upper=math.inf,
            state=nowhere,
            details={},
            worst=worst,
        )

    def _noisy(self, n: int) -> bool:
        return n in self.entries and _is_noisy(self.entries[n])

    def _reached(self, n: int) -> tuple[float, float]:
        """What the value of a size that fails is known to reach, and the error of that."""
        if (entry := self.entries.get(n)) is not None:
            return entry.value, entry.se
        return self.value.at_least.get(n, math.inf) if self.value else math.inf, 0.0

    def _in_a_dip(self, doubled: Sequence[int]) -> int | None:
        """A size between those that failed which meets the target: the value may fall and rise, as under a cost."""
        sizes, last = self.sizes, doubled[-1]
        if self.target is None:
            return None
        if self.charged and (close := sizes.between(doubled[-2], last, int(0.98 * last))) is not None:
            if not self._fails_nearby(close) and self._met(close):
                return close
            doubled = [*doubled[:-1], close, last]
        for low, best, high in zip(doubled, doubled[1:], doubled[2:], strict=False):
            if (
                self.value is not None and best not in self.entries and best not in self.failures
            ):  # a later witness may show that it is no dip
                self.value.glance([best], self._reached(high)[0])
            (before, _), (lowest, se), (after, _) = map(self._reached, (low, best, high))
            if not (before >= lowest and exceeds(after, lowest + 4 * se)):
                continue
            while True:  # the wider side is halved
                sides = sorted([(low, best), (best, high)], key=lambda side: side[0] - side[1])
                middles = (sizes.between(a, b, (a + b + 1) // 2) for a, b in sides)
                if (n := next((own for own in middles if own is not None), None)) is None:
                    break
                if not self._fails_nearby(n) and self._met(n):
                    return n
                if self._reached(n) < self._reached(best):
                    n, best = best, n
                low, high = (n, high) if n < best else (low, n)
        return None

    def _bracket(self) -> int:
        """A size that meets the target and follows one that does not; or else the largest tried."""
        sizes = self.sizes
        assert sizes.smallest is not None
        low = high = sizes.smallest
        doubled: list[int] = []
        # A constraint may hold only here and there, as a test's size does, and doubling would pass those by.
        one_by_one = (_ALL_BELOW if self.constraints else _SMALL) * self._has_witnesses
        for n in self._in_runs(sizes.allowed(range(high, one_by_one + 1))):
            low, high = high, n
            if self._met(high) or self._noisy(high):
                break
        while self._fails_nearby(high) or not self._met(high):
            doubled += [high] if doubled else [low, high]
            # A last step that is short would cost nearly as much as the one to the end.
            near = 2 * high + 1 if 3 * high < sizes.up_to else sizes.up_to
            if (larger := sizes.between(high, sizes.up_to + 1, near)) is None:
                if (dip := self._in_a_dip(doubled)) is None:
                    return high
                high, larger = max(n for n in doubled if n < dip), dip
            low, high = high, larger
        while True:
            # The witnesses alone narrow it down. If a search then rules that size out, it has found better ones.
            guess, trusting = high, self._has_witnesses and not self._noisy(high)
            while (middle := sizes.between(low, guess, (low + guess + 1) // 2)) is not None:
                passed = not self._ruled_out([middle]) if trusting else self._met(middle)
                low, guess = (low, middle) if passed else (middle, guess)
            if self._met(guess):
                return guess
            low = guess

    def answer(self, target: float | None) -> Answer:
        self.target, sizes = target, self.sizes
        first = self._bracket()
        bottom = first if self._met(first) else None
        if bottom is not None and not self._noisy(
            first
        ):  # with simulation, a step of one is lost in the noise
            first, bottom = self._lowest(first)
            for first in self._in_runs(sizes.allowed(itertools.count(first))):  # noqa: B020
                if self._met(first) and self._confirmed(first):
                    break
        if first not in self.entries and self._known_to_fail(first) and self._is_dear(first):
            entry = self._unsearched(first)
            return Answer(None, entry, _is_noisy(entry), None, None, first)
        if not self._confirmed(first):
            if first in self.failures:
                raise self.failures[first]
            return Answer(None, self.entries[first], self._noisy(first), None, None, first)
        before = next(sizes.allowed(range(first - 1, -1, -1)), first)
        stays, top = (first, first) if self._noisy(first) else self._settled(first)
        return Answer(
            first, self.entries[first], self._noisy(first) or self._noisy(before), stays, bottom, top
        )

    def _stretches(self, n: int) -> tuple[int, int]:
        """How many sizes beside `n` are tried in the witnesses, and how many of those are searched."""
        if not self._has_witnesses:
            return _teeth(n), _teeth(n)
        guesses = np.sum([limit.seconds(n) for limit, _ in self._limits if limit is not None], 0)
        glanced, searched = np.clip(
            _STRETCH_SECONDS / np.maximum(guesses, 1e-9), _SHORTEST_STRETCH, _teeth(n)
        )
        return int(max(glanced, searched)), int(searched)

    def _lowest(self, first: int) -> tuple[int, int]:
        """The lowest size that is met, and how far down every size was tried."""
        stretch, bottom = self._stretches(first)[0], first
        for bottom in self._in_runs(self.sizes.allowed(range(first, -1, -1))):
            first = bottom if self._met(bottom) else first
            if first - bottom > stretch and not (self._has_witnesses and first <= _ALL_BELOW):
                break
        return first, bottom

    def _settled(self, first: int) -> tuple[int | None, int]:
        """Where the last failure ends, and how far every size was searched to show it."""
        sizes, (glanced, searched) = self.sizes, self._stretches(first)
        failed = seen = first - 1  # the last size known to fail, and the last that was glanced at
        while (stays := next(sizes.allowed(itertools.count(failed + 1)), None)) is not None:
            if stays > 4 * first + _ALL_BELOW // 4:  # it may never stay met
                break
            ahead = list(self._in_runs(sizes.allowed(range(seen + 1, stays + glanced + 1))))
            seen, run = max([seen, *ahead]), list(sizes.allowed(range(stays, stays + searched + 1)))
            farther, farthest = (sizes.between(seen, sizes.up_to + 1, int(seen * k)) for k in (1.5, 2))
            # From the top down, since only the last failure matters.
            misses = itertools.chain(
                (n for n in reversed(range(stays, seen + 1)) if sizes.allows(n) and self._known_to_fail(n)),
                (n for n in self._searched_together(run[::-1]) if not self._met(n)),
                (n for n in [stays] if not self._confirmed(n)),
                (n for n in [farthest] if n is not None and not self._met(n)),
                (n for n in [farther] if n is not None and self._ruled_out([n])),
            )
            if (miss := next(misses, None)) is None:
                return stays, run[-1]
            failed = miss
        return None, max(seen, first)
