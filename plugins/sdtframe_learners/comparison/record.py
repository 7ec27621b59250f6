"""Hands a comparison's worst cases to the cube, and lists what the cube holds besides."""

from typing import Any

import numpy as np

import sdtframe
from sdtframe import Objective

from .favoured import Favoured
from .fits import SPLITS, Tally
from .table import Table
from .worst import Estimates, Risks, WorstCases, widening

STANDS_IN = (
    "The table stands in for the population. Standard errors cover the choice of training samples, "
    "and not how another table would differ."
)
NOTES = (
    STANDS_IN,
    "A training sample is n rows of the table, drawn without replacement. A row's risk is its mean loss under the "
    "fits that did not see it. Regret is risk less that of the best of the learners, under the same weights.",
    "A shift is a set of weights on the rows, and its worst member is computed from its dual. The worst of noisy "
    "risks is biased up, which is corrected by choosing the weights on some samples and judging them on others. "
    "Learners whose paired difference is within about two standard errors are tied.",
    f"What {SPLITS}-fold validation claims is its mean over training samples, which is the risk of a fit on "
    f"{SPLITS - 1}/{SPLITS} of the rows.",
)


def _summarise(study: sdtframe.ExternalStudy, design: tuple[int, int], found: WorstCases) -> None:
    labels, states, risk, regret = study.predictors, found.states, found.risk, found.regret()
    highest_regret, regret_states = found.highest_regret()
    working = np.flatnonzero(found.working)
    cells = {"risk": (risk.value, risk.se), "regret": (regret.value, regret.se)}
    study.record(design, cells, [label for k, label in enumerate(labels) if k not in working])
    for k in working:
        entries: list[tuple[Objective, Estimates, int | None]] = [
            (Objective("max", "risk"), risk[states.highest[k], k], states.highest[k]),
            (Objective("min", "risk"), risk[states.lowest[k], k], states.lowest[k]),
            (Objective("mean", "risk", prior="default"), risk[0, k], None),
        ]
        for against in (None, "best"):
            entries += [
                (Objective("max", "regret", against=against), highest_regret[k], regret_states[k]),
                (Objective("mean", "regret", against=against, prior="default"), regret[0, k], None),
            ]
        for rival, state in zip(working, states.against[k, working], strict=True):
            against = labels[rival]
            entries += [
                (Objective("max", "regret", against=against), risk[state, k] - risk[state, rival], state),
                (
                    Objective("mean", "regret", against=against, prior="default"),
                    risk[0, k] - risk[0, rival],
                    None,
                ),
            ]
        for objective, own, at in entries:
            study.summarise(design, objective, labels[k], (float(own.value), float(own.se), own.errors), at)


def _of_size(tally: Tally) -> dict[str, Any]:
    """By learner."""
    risks = Risks.of_rows(tally)
    risk, se = risks.whole.mean(1), np.linalg.norm(risks.errors.mean(2), axis=0)
    excess = [np.array(own if len(own) > 1 else [np.nan] * 2) for own in tally.excess]
    numbers = {
        "table_risk": risk,
        "table_risk_se": se,
        "kfold_claim": risk + [own.mean() for own in excess],
        "kfold_claim_se": np.hypot(
            se, [widening(len(own)) * own.std(ddof=1) / np.sqrt(len(own)) for own in excess]
        ),
    }
    return {name: np.where(tally.working, own, np.nan) for name, own in numbers.items()} | {
        "row_risk": np.where(tally.working[:, None], risks.whole, np.nan),
        "failure": [tally.failures.get(k, "") for k in range(len(risk))],
    }


def _of_shift(found: WorstCases, favoured: Favoured) -> dict[str, Any]:
    """By learner: the weights under which its risk is highest."""
    weights, grouping = found.weights[found.states.highest], found.shift.grouping
    each = [favoured.describe(found.shift, *own) for own in zip(weights, found.unit_risks, strict=True)]
    by_row = weights if grouping is None else grouping.by_row(weights)
    worst_weight = np.where(found.working[:, None], by_row, np.nan)
    return {name: [own[name] for own in each] for name in each[0]} | {"worst_weight": worst_weight}


def record(
    study: sdtframe.ExternalStudy,
    tallies: dict[int, Tally],
    found: dict[int, list[WorstCases]],
    table: Table,
    outcome: str,
) -> dict[str, Any]:
    """The variables that the cube gains."""
    for size, n in enumerate(tallies):
        for shift, own in enumerate(found[n]):
            _summarise(study, (size, shift), own)
    favoured = Favoured(table, outcome)
    by_size = list(map(_of_size, tallies.values()))
    by_shift = [[_of_shift(own, favoured) for own in found[n]] for n in tallies]
    arrays = {name: (("n",), np.array([own[name] for own in by_size])) for name in by_size[0]}
    arrays |= {
        name: (("n", "shift"), np.array([[own[name] for own in shifts] for shifts in by_shift]))  # type: ignore[misc]
        for name in by_shift[0][0]
    }
    variables = {"draws": (("n",), np.array([tally.draws for tally in tallies.values()]))}
    for name, (designs, values) in arrays.items():
        inner = ("rank" if name.startswith("favoured") else "row",) * (values.ndim - len(designs) - 1)
        variables[name] = (
            ("predictor", *inner, *designs),
            np.moveaxis(values, range(len(designs)), range(-len(designs), 0)),
        )  # type: ignore[assignment]
    return variables
