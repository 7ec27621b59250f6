from pathlib import Path

import numpy as np
import pytest
import sdt_robust

import sdtframe
from sdtframe.testing import check_plugin

MODEL = Path(__file__).parents[1] / "contaminated.sdt"


def test_it_keeps_its_promises():
    checked = check_plugin(sdt_robust, contaminated={"centre": 1, "share": 0.1, "spread": 5})
    assert sorted(checked) == ["bagged_median", "contaminated", "trimmed_mean"]


def test_the_trimmed_mean_skips_what_is_missing():
    assert sdt_robust.trimmed_mean(np.array([[np.nan, 100, 1, 2, 6, -100]]), 0.2) == [3]


def test_the_installed_package_runs_its_model():
    verdict = sdtframe.reduce(sdtframe.evaluate(sdtframe.load(MODEL), draws=1000))
    average = verdict.sel(predictor="average")
    assert not average["best"]
    # A row's variance is at most 0.8 + 0.2 × 25, and the cap all but never binds.
    assert float(average["value"]) == pytest.approx((5.8 / 20) ** 0.5, abs=4 * float(average["se"]))
