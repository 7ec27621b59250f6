"""Tuning an oracle in many states at once, beside SciPy's minimiser in one state at a time."""

import numpy as np
from harness import heading, row, timed
from scipy import optimize

import sdtframe
from sdtframe.risk.engine import Effort
from sdtframe.risk.evaluator import Evaluator
from sdtframe.risk.oracles import best_parameters
from sdtframe.runtime.executor import Executor

MODEL = """state m in [1, 10]
sample { x ~ normal(m, 1); y ~ normal(m, 3) }
estimate m
oracle weighted(a in [0, 1], b in [0, 1]) = a * x + b * y
predictor first = x"""

if __name__ == "__main__":
    problem, states = sdtframe.parse(MODEL).first, np.linspace(1, 10, 50)[:, None]
    rule, evaluator = problem.rules[0], Evaluator(problem, "auto", Executor(workers=1))
    integrand = problem.integrand(rule)

    def risk(parameters, state):
        return evaluator.evaluate(np.append(state, parameters)[None], [integrand])[0].value[0, 0]

    def one_by_one():
        return [optimize.minimize(risk, [0.5, 0.5], (state,), bounds=[(0, 1)] * 2).fun for state in states]

    ours, found = timed(lambda: best_parameters(evaluator, rule, integrand, states, Effort()).value, 3)
    theirs, expected = timed(one_by_one)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    heading()
    row(
        "An oracle's two weights in 50 states", "SciPy's L-BFGS-B on the same risk function", theirs, ours, ""
    )
