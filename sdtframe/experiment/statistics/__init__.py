"""Exact through statistics: a rule that reads the sample through a few statistics needs only their distribution.

Each step here turns an answer into another with the same distribution in every state, and fewer or simpler
draws. The steps know no family of distributions: they apply what families, functions and predictors declare.
"""

from __future__ import annotations

from collections.abc import Iterator

import sdtframe.experiment.statistics.enclosures  # noqa: F401  (declares the rules)
from sdtframe.experiment.statistics import bins, combinations, formulas, ratios, recursion, rows, winners
from sdtframe.experiment.statistics.draws import Setting, named
from sdtframe.experiment.statistics.lattice import convolving_seconds
from sdtframe.experiment.statistics.moments import by_moments
from sdtframe.experiment.statistics.rows import sufficient
from sdtframe.graph.node import Node, walk

__all__ = ["Setting", "by_statistics", "convolving_seconds", "equal_answers", "sufficient"]


def _reads_rows_whole(answer: Node) -> bool:
    return any(
        node.own_traits & {"order", "rng", "plugin rows"} for node in walk([answer], through_variables=True)
    )


def by_statistics(answer: Node, setting: Setting) -> Node:
    """With statistics drawn in place of the rows, and otherwise as it was written."""
    if _reads_rows_whole(answer):
        return answer
    return named(rows.summarised(formulas.written_out(answer), setting), answer)


def equal_answers(answer: Node, setting: Setting, two_moments: bool) -> Iterator[Node]:
    """Answers with the distribution of this one, jointly with the draws that are kept; the quickest kind first.

    With `two_moments`, one that only has the same mean and variance will do.
    """
    if _reads_rows_whole(answer):
        return
    kept = setting.kept
    new = combinations.combined(combinations.centred(formulas.written_out(answer), kept), kept)
    if two_moments and (moments := by_moments(new, setting)) is not None:
        yield named(moments, answer)
    new = rows.summarised(bins.binned(new, kept), setting)
    new = bins.binned(ratios.divided(combinations.combined(new, kept), setting), kept)
    if two_moments and (moments := by_moments(new, setting)) is not None:
        yield named(moments, answer)
    new = winners.decided(new, kept)
    new = named(bins.binned_given_others(new, setting), answer)
    if new.draws != answer.draws:
        yield new
    if (scored := recursion.with_scores(new, kept)) is not None:
        yield scored
