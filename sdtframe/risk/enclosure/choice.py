"""Picks the way to enclose a risk, from the engine that computes it."""

from __future__ import annotations

import math

from sdtframe.graph.boxes import Boxes
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.integrated import IntegratedRisk
from sdtframe.risk.enclosure.samplewise import SamplewiseRisk
from sdtframe.risk.enclosure.tabulated import InterpolatedRisk, SummedRisk
from sdtframe.risk.integration import IntegrationEngine
from sdtframe.risk.plan import Plan


def enclosed_risk(plan: Plan, whole: Boxes, level: float | None) -> EnclosedRisk:
    """`whole` covers all the states."""
    engine, integrand = plan.engine, plan.integrand
    if type(engine) is CountsEngine:
        integrand = engine.own(integrand)
        if level is not None or not integrand.separable:
            if integrand is not plan.integrand:
                raise NoEnclosure("its means and variances have no table")
            return SamplewiseRisk(integrand, engine, level)
        if InterpolatedRisk.suits(engine.factors):
            interpolated = InterpolatedRisk(integrand, engine, whole)
            if math.isfinite(interpolated.setup):
                return interpolated
        return SummedRisk(integrand, engine)
    if isinstance(engine, IntegrationEngine):
        if level is not None:
            raise NoEnclosure("a quantile of the loss over continuous draws has no enclosure")
        return IntegratedRisk(integrand)
    if engine.method == "simulated":
        raise NoEnclosure(f"it is simulated, since {plan.reason}")
    raise NoEnclosure(f"its engine, which {plan.reason}, gives no bounds")
