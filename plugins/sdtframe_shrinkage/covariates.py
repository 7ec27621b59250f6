"""The regressors of a prior's mean, from a user's covariates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

import sdtframe

from . import checks
from .checks import Array
from .parametric_priors import orthogonal

MAX_REGRESSORS = 200


def aligned(value: Any, index: Any, name: str) -> Any:
    """A Series or DataFrame in the order of the estimates' `index`, if they have one. Anything else as it is."""
    if index is None or not hasattr(value, "reindex") or value.index.equals(index):
        return value
    if not value.index.is_unique or not index.isin(value.index).all():
        raise sdtframe.SdtError(
            f"{name} is not labelled as x is. Give it x's index, or pass its plain values."
        )
    return value.reindex(index)


def regressors(covariates: Any, units: int, index: Any = None) -> tuple[list[str], Array]:
    """Names and columns, the constant first. A covariate of words gets an indicator for each value but its first."""
    names, columns = ["intercept"], [np.ones(units)]
    for name, column in _named(covariates):
        column = aligned(column, index, f"the covariate {name}")
        if np.shape(column) != (units,):
            raise sdtframe.SdtError(
                f"the covariate {name} must have one value for each of the {units:,} estimates"
            )
        cells = pd.Series(column).infer_objects()
        if pd.api.types.is_numeric_dtype(cells):
            names.append(name)
            columns.append(checks.finite(cells.to_numpy(dtype=float, na_value=np.nan), name))
            continue
        if cells.isna().any():
            raise sdtframe.SdtError(f"{name} must not be missing, but {name}[{np.argmax(cells.isna())}] is")
        codes, levels = pd.factorize(cells, sort=True)
        if len(names) + len(levels) - 1 > MAX_REGRESSORS:
            raise sdtframe.SdtError(
                f"the covariate {name} has {len(levels):,} different words, which is too many"
            )
        names += [f"{name}={level}" for level in levels[1:]]
        columns += [(codes == code).astype(float) for code in range(1, len(levels))]
    matrix = np.column_stack(columns)
    if len(names) > 1:
        _refuse_unidentified(names, matrix)
    return names, matrix


def _named(covariates: Any) -> list[tuple[str, Any]]:
    if covariates is None:
        return []
    if isinstance(covariates, Mapping) or hasattr(covariates, "columns"):
        return [(str(name), column) for name, column in covariates.items()]
    if hasattr(covariates, "reindex"):
        return [("x1" if covariates.name is None else str(covariates.name), covariates)]
    if np.asarray(covariates, dtype=object).ndim == 1:
        return [("x1", covariates)]
    matrix = np.atleast_2d(checks.numbers(covariates, "covariates"))
    return [(f"x{place}", column) for place, column in enumerate(matrix.T, 1)]


def _refuse_unidentified(names: list[str], matrix: Array) -> None:
    if len(names) > (most := min(len(matrix) - 1, MAX_REGRESSORS)):
        raise sdtframe.SdtError(
            f"the prior's mean has {len(names)} coefficients, and with {len(matrix):,} estimates may have {most} at most"
        )
    if orthogonal(matrix) is None:
        name = next(name for place, name in enumerate(names, 1) if orthogonal(matrix[:, :place]) is None)
        raise sdtframe.SdtError(
            f"the covariate {name} is constant, or follows from those before it. Leave it out."
        )
