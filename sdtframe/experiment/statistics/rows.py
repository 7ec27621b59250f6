"""Replaces the reductions over a block's rows by single draws with the same joint distribution.

A sum has the law that the rows' family declares, or that of a convolution. A variance needs a family whose sum of
squares is independent of the sum. Medians, quantiles and extremes are order statistics.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from sdtframe.experiment.statistics import lattice
from sdtframe.experiment.statistics.draws import (
    Setting,
    declared,
    drawn,
    has_fixed_rows,
    is_draw,
    linked,
    named,
    parameters,
)
from sdtframe.experiment.statistics.order import Ranks
from sdtframe.graph import algebra, arithmetic, reductions
from sdtframe.graph.algebra import Expression, Forms, Linear
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.enumeration import is_discrete
from sdtframe.graph.node import Block, Node, draws_of
from sdtframe.numerics.rounding import whole

_LEVELS = {"min": 0.0, "median": 0.5, "max": 1.0}


class _NoLaw(Exception):
    """A reduction has no known distribution, alone or jointly with the others."""


def _is_alike(term: Node) -> bool:
    """A draw whose distribution is the same in every row."""
    return (
        is_draw(term)
        and not any(arg.rows for arg in term.args[0].args if arg.kind != "distribution")
        and (all(parent.rows != term.rows for parent in term.args[0].draws))
    )


def _statistic(draw: Node, rule: str, count: int, method: str) -> Expression:
    if not _is_alike(draw) or (law := declared(draw, rule)) is None:
        raise _NoLaw
    return drawn(law(count, **parameters(draw)), f"{method}({draw.detail.name})", [draw])


def _simplified(expression: Expression) -> Linear:
    return Forms(lambda node: not node.is_constant)[expression.node]


class _Summary:
    """The statistics of one block. With `centres`, squares about a draw's own mean are one statistic."""

    def __init__(self, block: Block, setting: Setting, centres: bool) -> None:
        self.block, self.setting, self.centres = block, setting, centres
        self.count, self.centred = block.count or 0, False
        self.forms = Forms(lambda node: node.rows is not None)
        self.ways: dict[Node, object] = {}  # by which each draw is summarised; two ways are not independent
        self.ranks: dict[Node, Ranks] = {}
        self.totals: dict[Node, Expression | None] = {}

    def _claim(self, node: Node, way: object) -> None:
        if any(self.ways.setdefault(draw, way) != way for draw in node.draws if draw.rows == self.block):
            raise _NoLaw

    def _sum_of(self, draw: Node) -> Expression:
        self._claim(draw, "sum and squares")
        return _statistic(draw, "law_of_sum", self.count, "sum")

    def _spread_of(self, draw: Node) -> Expression:
        """The sum of squares about the mean of the rows."""
        self._claim(draw, "sum and squares")
        if self.count == 1:
            return algebra.of(draw).like(0)
        return _statistic(draw, "law_of_squares", self.count - 1, "sum_of_squares")

    def _single(self, source: Node) -> tuple[Expression, Expression, Node]:
        """a, b and the draw x, for a + b x."""
        form = self.forms[source]
        if len(form.terms) != 1 or not _is_alike(draw := next(iter(form.terms))):
            raise _NoLaw
        return form.offset, form.terms[draw], draw

    def _squares(self, term: Node) -> Expression | None:
        """Σ (a + b x)² = b² Σ (x − mean)² + n (a + b mean)²."""
        if arithmetic.function_of(term) is not arithmetic.power or algebra.of(term.args[1]).constant != 2:
            return None
        if all(map(is_discrete, term.draws)):
            return None
        shift, slope, draw = self._single(term.args[0])
        location = declared(draw, "location")
        if (
            self.centres
            and location
            and not _simplified(shift + slope * parameters(draw)[location]).numbers()
        ):
            self.centred = True
            self._claim(draw, "squares alone")
            return slope**2 * _statistic(draw, "law_of_squares", self.count, "sum_of_squares")
        centre = _simplified(shift + slope * self._sum_of(draw) / self.count).expression()
        return slope**2 * self._spread_of(draw) + self.count * centre**2

    def _on_lattice(self, terms: dict[Node, Expression]) -> Expression:
        """The sum of terms that share draws."""
        first = next(iter(terms.values()))
        ratios = {term: own.multiple_of(first) for term, own in terms.items()}
        if None in ratios.values():
            raise _NoLaw
        function = (
            Linear(first.like(0), {t: first.like(ratio) for t, ratio in ratios.items()}).expression().node
        )
        self._claim(function, function)
        if function not in self.totals:
            names = ", ".join(draw.detail.name for draw in draws_of([function]))
            name = f"sum({names})" if is_draw(function) and is_discrete(function) else f"a sum over {names}"
            self.totals[function] = lattice.total(function, name, self.setting)
        if (total := self.totals[function]) is None:
            raise _NoLaw
        return first * total

    def sum(self, source: Node) -> Expression:
        form = self.forms[source]
        total = form.offset * self.count
        for group in linked(form.terms, lambda term: term.draws):
            parts = [self._declared_sum(term, len(group) == 1) for term in group]
            if any(part is None for part in parts):
                total = total + self._on_lattice(group)
            else:
                total = sum((own * part for own, part in zip(group.values(), parts, strict=True)), total)
        return total

    def _declared_sum(self, term: Node, alone: bool) -> Expression | None:
        if _is_alike(term) and declared(term, "law_of_sum") and (alone or not is_discrete(term)):
            return self._sum_of(term)
        return self._squares(term)

    def quantile(self, source: Node, level: float | None) -> Expression:
        shift, slope, draw = self._single(source)
        if level is None or not 0 <= level <= 1 or not slope.constant:
            raise _NoLaw
        if is_discrete(draw) or not kind_of(draw).integrable() or draw.shape:
            raise _NoLaw
        self._claim(draw, "order")
        ranks = self.ranks.setdefault(draw, Ranks(draw, self.count))
        position = float(whole((self.count - 1) * (level if slope.constant > 0 else 1 - level)))
        low, high = (ranks.value(rank + 1) for rank in (math.floor(position), math.ceil(position)))
        if low is None or high is None:
            raise _NoLaw
        share = position % 1
        return shift + slope * (low * (1 - share) + high * share if share else low)

    def reduction(self, node: Node) -> Node | None:
        method = reductions.method_of(node)
        if method is None or reductions.rows_reduced(node.args[0]) != self.block:
            return None
        if len(node.args[0].args) > 1 or node.shape or self.count < reductions.FEWEST_ROWS[method]:
            raise _NoLaw
        source, options = node.args[0].args[0], dict(zip(node.detail[1], node.args[1:], strict=True))
        if method == "count":
            return arithmetic.constant(self.count, node.span)
        if method in ("sum", "mean"):
            return (self.sum(source) / (self.count if method == "mean" else 1)).node
        if method in ("var", "sd"):
            _, slope, draw = self._single(source)
            variance = self._spread_of(draw) * (slope**2 / (self.count - 1))
            return (variance if method == "var" else variance**0.5).node
        level = algebra.of(options["level"]).constant if method == "quantile" else _LEVELS[method]
        return self.quantile(source, level).node


def free_blocks(answer: Node, kept: frozenset[Node]) -> list[Block]:
    """Those whose rows nothing but the answer reads."""
    every = draws_of([answer])
    parents = kept.union(*({p for p in draw.args[0].draws if p.rows != draw.rows} for draw in every))
    held = {None, *(draw.rows for draw in parents)}
    return list(dict.fromkeys(d.rows for d in every if d.rows and d.rows not in held and has_fixed_rows(d)))


def without_rows(answer: Node, block: Block, change: Callable[[Node], Node | None]) -> Node | None:
    new = algebra.rewrite(answer, change)
    return None if any(node.rows == block for node in algebra.above_draws(new)) else new


def summarised(answer: Node, setting: Setting) -> Node:
    """A block for which that cannot be done is left as it is."""
    for block in free_blocks(answer, setting.kept):
        for centres in (True, False):
            summary = _Summary(block, setting, centres)
            try:
                with np.errstate(all="ignore"):
                    answer = without_rows(answer, block, summary.reduction) or answer
                break
            except _NoLaw:
                if not summary.centred:
                    break
    return answer


def sufficient(variable: Node) -> dict[str, Node] | None:
    """Independent single draws that tell all that the rows of `variable` do about the state, by the method of
    Column that gives each; None unless its family declares such statistics for every parameter that varies."""
    draw, count = variable.args[0], variable.rows and variable.rows.count
    if not count or not is_draw(draw) or draw.args[0].draws or not has_fixed_rows(draw):
        return None
    known = declared(draw, "sufficient")
    if known is None or not (
        unknown := [key for key, own in parameters(draw).items() if own.node.coordinates]
    ):
        return None
    if not known.keys() >= set(unknown):
        return None
    statistics = {"sum": _statistic(draw, "law_of_sum", count, "sum")}
    if count > 1 and any("sum_of_squares" in known[key] for key in unknown):
        statistics["sum_of_squares"] = _statistic(draw, "law_of_squares", count - 1, "sum_of_squares")
    return {method: named(statistic.node, variable) for method, statistic in statistics.items()}
