"""What a run gives when a predictor fails: no numbers for that one at that design, and all the others'."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sdtframe.cube.findings import Findings
from sdtframe.errors import PredictorFailure
from sdtframe.risk.engine import Estimate

if TYPE_CHECKING:
    import xarray as xr

_MOST_LISTED = 8


def blanked(findings: Findings, failed: Collection[str]) -> Findings:
    """With NaN in every cell of the predictors whose labels are in `failed`, and "failed" for their method."""
    places = [index for index, rule in enumerate(findings.rules) if rule.label in failed]
    if not places:
        return findings

    def cells(estimates: Sequence[Estimate]) -> list[Estimate]:
        return [
            Estimate(*np.full((2, *own.value.shape), np.nan)) if index in places else own
            for index, own in enumerate(estimates)
        ]

    for recorded in findings.statistics.values():
        recorded.value[:, places] = np.nan
    return dataclasses.replace(
        findings,
        estimates=cells(findings.estimates),
        quantiles=cells(findings.quantiles),
        summaries={key: summary for key, summary in findings.summaries.items() if key[1] not in failed},
        methods=["failed" if index in places else own for index, own in enumerate(findings.methods)],
    )


def despite_failure(run: Callable[[], xr.Dataset]) -> tuple[xr.Dataset, PredictorFailure | None]:
    """The cube of a run in which some predictor did not fail, and the failure if there was one."""
    try:
        return run(), None
    except PredictorFailure as failure:
        if failure.cube is None:
            raise
        return failure.cube, failure


def first_of(failures: Sequence[PredictorFailure], cube: xr.Dataset | None) -> PredictorFailure:
    """The first failure, which also names the other predictors that failed, and carries what was computed."""
    first = failures[0]
    first.failures, first.cube = tuple(failures), cube
    if others := list(dict.fromkeys(own.predictor for own in failures if own.predictor != first.predictor)):
        rest = f" and {len(others) - _MOST_LISTED} more" * (len(others) > _MOST_LISTED)
        first.args = (f"{first}\nThese fail too: {', '.join(others[:_MOST_LISTED])}{rest}.",)
    return first
