"""Decision criteria: ways to reduce a cube to one value for each predictor. Lower is better."""

import sdtframe

from . import classical, dominance, gamma


@sdtframe.hookimpl
def sdt_criteria() -> list[sdtframe.Criterion]:
    return [*classical.CRITERIA, *gamma.CRITERIA, *dominance.CRITERIA]
