"""Risk in each listed state of a model, without the search and confirmation that a verdict needs."""

from pathlib import Path

import sdtframe

CELLS_ONLY = sdtframe.Criterion(lambda cube: cube["risk"].mean("state"), "cells_only", needs=list)


def risk_cube(name, draws, seed=0, predictors=("",), overrides=None):
    """For the predictors of the example `name` whose labels start with one of `predictors`."""
    text = Path(__file__).with_name(f"{name}.sdt").read_text(encoding="utf-8")
    wanted = tuple(f"predictor {start}" for start in predictors)
    verdict = ("criterion ", "predictor ", "oracle ")
    lines = [line for line in text.splitlines() if line.startswith(wanted) or not line.startswith(verdict)]
    model = sdtframe.parse("\n".join([*lines, "criterion cells_only"]), overrides, plugins=[CELLS_ONLY])
    return sdtframe.evaluate(model, draws=draws, seed=seed)
