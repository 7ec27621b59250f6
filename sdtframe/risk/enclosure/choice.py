"""Picks the way to enclose a risk, from the engine that computes it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import sdtframe.risk.enclosure.row_moments  # noqa: F401  (declares a rule)
from sdtframe.graph.boxes import Boxes
from sdtframe.model.tasks import Integrand
from sdtframe.numerics.enclosure import NoEnclosure
from sdtframe.risk.counts.engine import CountsEngine
from sdtframe.risk.enclosure.base import EnclosedRisk
from sdtframe.risk.enclosure.far_tails import with_far_tails
from sdtframe.risk.enclosure.integrated import IntegratedRisk
from sdtframe.risk.enclosure.located import located_risk
from sdtframe.risk.enclosure.samplewise import SamplewiseRisk
from sdtframe.risk.enclosure.staged import staged_risk
from sdtframe.risk.enclosure.stepped import SteppedRisk
from sdtframe.risk.enclosure.tabulated import InterpolatedRisk, SummedRisk
from sdtframe.risk.enclosure.walked import WalkedRisk
from sdtframe.risk.independent_arms import IndependentArmsEngine
from sdtframe.risk.integration import IntegrationEngine
from sdtframe.risk.moments import MomentsEngine
from sdtframe.risk.plan import Plan
from sdtframe.risk.stage_integrals import StageIntegrals
from sdtframe.risk.stage_sums import StageSums
from sdtframe.risk.steps import StepsEngine

_FEWEST_BOXES = 500  # that a proof takes, over which the work of interpolating must pay
_TABULATING = (CountsEngine, MomentsEngine)


def is_tabulated(plan: Plan) -> bool:
    """Its answers are listed once for all states, so an enclosure is as close as it can be whatever is asked of it."""
    engine = plan.engine
    if isinstance(engine, StageSums) and engine.terms(plan.integrand):
        return True
    if isinstance(engine, StageIntegrals):
        return engine.walk.is_normal and engine.steps(plan.integrand) is not None
    return isinstance(engine, CountsEngine) and engine.own(plan.integrand).separable


def company(plan: Plan) -> tuple[Hashable, float] | None:
    """Plans that agree in the first can be enclosed together; the second is the size of each one's table."""
    engine = plan.engine
    if type(engine) not in _TABULATING:
        return None
    assert isinstance(engine, CountsEngine)
    own = engine.own(plan.integrand)
    if not own.separable or (engine.factors and not InterpolatedRisk.suits(engine.factors)):
        return None
    cells = math.prod((factor.rows + 1.0) ** min(20, len(factor.atoms) - 1) for factor in engine.factors)
    return (id(engine), id(own.task), own.feature_shape, own.answer.kind, own.coordinates), cells


def enclosed_risk(plans: Sequence[Plan], whole: Boxes, level: float | None) -> EnclosedRisk:
    """For one plan, or several of one company. `whole` covers all the states."""
    plan = plans[0]
    engine, integrand = plan.engine, plan.integrand
    if isinstance(engine, IndependentArmsEngine):  # it has no table of its own
        engine = CountsEngine(engine.factors)
    if type(engine) in _TABULATING:
        assert isinstance(engine, CountsEngine)
        integrands = [engine.own(own.integrand) for own in plans]
        integrand = integrands[0]
        if level is None and not integrand.separable and not engine.factors:
            return EnclosedRisk(integrand)
        if level is not None or not integrand.separable:
            if integrand is not plan.integrand:
                raise NoEnclosure("its means and variances have no table")
            return SamplewiseRisk(integrand, engine, level)
        if len(plans) > 1 and InterpolatedRisk.suits(engine.factors):
            return InterpolatedRisk(integrands, engine, whole)
        return _cheapest(integrands, engine, whole, integrand is plan.integrand)
    if isinstance(engine, StageIntegrals) and level is None:
        return WalkedRisk(integrand, engine, whole)
    if isinstance(engine, StageSums):
        return staged_risk(integrand, engine, whole, level)
    if isinstance(engine, StepsEngine) and level is None:
        return SteppedRisk(engine, whole)
    if isinstance(engine, IntegrationEngine):
        if level is not None:
            raise NoEnclosure("a quantile of the loss over continuous draws has no enclosure")
        located = located_risk(integrand, whole) or (plan.asked and located_risk(plan.asked, whole))
        return with_far_tails(located or IntegratedRisk(integrand, whole), whole)
    raise NoEnclosure(f"its engine, which {plan.reason}, gives no bounds")


def _cheapest(
    integrands: list[Integrand], engine: CountsEngine, whole: Boxes, by_sample: bool
) -> EnclosedRisk:
    """A polynomial costs much at first and little a box; a sum, over all samples or the likely ones, the reverse."""

    def work(risk: EnclosedRisk) -> float:
        return risk.setup + _FEWEST_BOXES * risk.work_per_box(whole.variables.terms)

    risks: list[EnclosedRisk] = [SummedRisk(integrands, engine)]
    if by_sample and any((windowed := SamplewiseRisk(integrands[0], engine, None)).windowed):
        risks.append(windowed)
    summed = min(risks, key=work)
    if InterpolatedRisk.suits(engine.factors, whole if math.isfinite(summed.setup) else None):
        interpolated = InterpolatedRisk(integrands, engine, whole)
        return interpolated if interpolated.setup < work(summed) and interpolated.is_sharp else summed
    return summed
