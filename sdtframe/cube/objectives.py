"""The names under which a cube records what was searched for."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from sdtframe.errors import SdtError, describe
from sdtframe.plugin.offers import Criterion, Objective

_BY_DEFAULT = [Objective("max", "regret"), Objective("max", "risk")]


def objectives_of(criterion: Criterion, arguments: Mapping[str, Any]) -> list[Objective]:
    try:
        return list(_BY_DEFAULT if criterion.needs is None else criterion.needs(**arguments))
    except Exception as error:
        raise SdtError(f"{criterion.name} cannot be used so: {describe(error)}") from error


def argument_name(key: str) -> str:
    return f"argument_{key[:8]}"


def objective_key(
    objective: Objective, competitors: Sequence[str] = (), cell: Sequence[float] | None = None
) -> str:
    """Such as "max regret against rival". Here `within` and `where` name variables of the cube."""
    words: list[str] = [objective.summary, objective.measure]
    if objective.level is not None:
        words.append(f"quantile {objective.level:.12g}")
    if objective.against is not None:
        words.append(f"against {objective.against}")
    if objective.against == "best":  # the best of other predictors is another objective
        words.append(hashlib.sha256(repr(sorted(map(str, competitors))).encode()).hexdigest()[:8])
    if objective.prior is not None:
        words.append(f"under {objective.prior}")
    if cell is not None:
        words.append(f"where {objective.within} is {' '.join(f'{value:g}' for value in cell)}")
    if objective.where is not None:
        words.append(f"where {objective.where}")
    return " ".join(words)


def constraint_key(name: str) -> str:
    return f"subject to {name}"


def weights_key(prior: str, where: object) -> str:
    """Of the weights of a prior, given the condition that the variable `where` holds."""
    return prior if where is None else f"{prior} where {where}"
