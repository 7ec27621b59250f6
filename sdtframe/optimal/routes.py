"""Solves one design, by the shortest route on which the bounds close."""

from __future__ import annotations

from sdtframe.errors import SdtError
from sdtframe.optimal.exchange import Exchange
from sdtframe.optimal.location import on_wide_range
from sdtframe.optimal.projection import projection
from sdtframe.optimal.question import DecisionProblem
from sdtframe.optimal.solved import Solved
from sdtframe.optimal.solver import Solver


def solve_question(question: DecisionProblem, tolerance: float) -> Solved | None:
    """None if it is proved that no rule keeps the constraints."""
    if smaller := projection(question):
        solved = solve_question(smaller.question, tolerance)
        if solved := solved and smaller.lifted(solved):
            return solved
    if solved := on_wide_range(question, tolerance):
        return solved
    solver = (Solver if question.is_bayes and len(question.terms) == 1 else Exchange)(question, tolerance)
    solved = solver.solve()
    if any(adversary.judge.risk.unsettled for adversary in solver.adversaries):
        raise SdtError("the integral for the risk of the best possible rule does not converge")
    return solved
