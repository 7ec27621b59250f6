"""Shrinkage estimators: for many means, and toward a theory. See docs/shrinkage.md."""

import sdtframe

from . import command, predictors
from .analytic import (
    best_estimator_map,
    compound_oracle_lambda,
    compound_risk,
    optimal_risk,
    oracle_lambda,
    spike_normal_posterior,
    spike_normal_risk,
)
from .many_means import (
    METHODS,
    Shrunk,
    empirical_bayes,
    james_stein,
    lasso,
    npeb,
    npmle,
    pretest,
    ridge,
    shrink,
)
from .nonparametric_prior import DiscretePrior
from .recommendation import Recommendation, recommend
from .restrictions import Theory
from .theories import (
    capm,
    ces,
    choice_frequencies,
    compensated_demand,
    revealed_preference,
    shrink_to_capm,
    shrink_to_ces,
    shrink_to_demand,
    shrink_to_revealed_preference,
)
from .to_theory import TheoryFit, fit_theory, shrink_to_theory

__all__ = [
    "DiscretePrior",
    "METHODS",
    "Recommendation",
    "Shrunk",
    "Theory",
    "TheoryFit",
    "best_estimator_map",
    "capm",
    "ces",
    "choice_frequencies",
    "compensated_demand",
    "compound_oracle_lambda",
    "compound_risk",
    "empirical_bayes",
    "fit_theory",
    "james_stein",
    "lasso",
    "npeb",
    "npmle",
    "optimal_risk",
    "oracle_lambda",
    "pretest",
    "recommend",
    "revealed_preference",
    "ridge",
    "shrink",
    "shrink_to_capm",
    "shrink_to_ces",
    "shrink_to_demand",
    "shrink_to_revealed_preference",
    "shrink_to_theory",
    "spike_normal_posterior",
    "spike_normal_risk",
]


@sdtframe.hookimpl
def sdt_predictors() -> list[sdtframe.Predictor]:
    return predictors.predictors()


@sdtframe.hookimpl
def sdt_functions() -> list[sdtframe.Function]:
    return predictors.functions()


@sdtframe.hookimpl
def sdt_commands() -> list[sdtframe.Command]:
    summary = "Shrink the estimates in a file, toward a point or toward a theory."
    return [sdtframe.Command("shrink", summary, command.configure, command.run)]
