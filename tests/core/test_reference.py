"""exact_values.csv was computed by direct summation and a polished search, by two independent programs."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest

import sdtframe

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = list(csv.DictReader((Path(__file__).parent / "exact_values.csv").read_text().splitlines()))
CASES = {key: list(rows) for key, rows in itertools.groupby(ROWS, lambda row: (row["model"], row["set"]))}


@pytest.mark.parametrize("model, settings", CASES)
def test_exact_values(model, settings):
    overrides = {name: float(value) for name, value in (pair.split("=") for pair in settings.split())}
    cube = sdtframe.evaluate(sdtframe.load(EXAMPLES / f"{model}.sdt", overrides))
    for row in CASES[model, settings]:
        verdict = sdtframe.reduce(cube, row["criterion"]).sel(predictor=row["predictor"])
        assert verdict["value"].item() == pytest.approx(float(row["value"]), rel=1e-7)
        assert verdict["se"].item() == 0
        assert verdict["evidence"].item() == ("estimated" if "bayes" in row["criterion"] else "proved")


def test_missing_continuous_matches_its_closed_form():
    model = sdtframe.load(EXAMPLES / "missing_continuous.sdt")
    closed_form = np.array([[0.2271137, 0.2267843], [0.0642857, 0.0626374], [0.0580212, 0.0567917]])
    assert sdtframe.reduce(sdtframe.evaluate(model))["value"].values == pytest.approx(closed_form, abs=1e-7)
    verdict = sdtframe.reduce(sdtframe.evaluate(model, method="simulate"))
    assert (np.abs(verdict["value"] - closed_form) < 3 * verdict["se"]).all()
    assert (verdict["se"] < 0.01 * verdict["value"]).all()
    assert verdict["best"].sel(predictor="monotone_midpoint").all()
