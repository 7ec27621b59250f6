"""How much rounding each operation forgives.

Ties among counts and states are real, and must survive a long calculation. A continuous draw ties with nothing,
and there a generous tolerance only moves thresholds: by 1e-4 standard errors, if those are 1e-8 of the mean.
"""

from __future__ import annotations

from sdtframe.graph import logic
from sdtframe.graph.node import Draw, Node
from sdtframe.numerics.rounding import LAST_PLACES, TOLERANCE
from sdtframe.plugin.operation import rules_of

_COUNTING = (*logic.COMPARISONS.values(), logic.both, logic.either, logic.negate, logic.truth, "count")


def tolerance_in(node: Node) -> float | None:
    """None within a written loss, which takes that of the answer that it is given."""
    known = vars(node)
    if "tolerance" not in known:
        own = tolerance_for(*node.args) if node.draws else TOLERANCE
        known["tolerance"] = None if "placeholder" in node.roles else own
    return known["tolerance"]


def tolerance_for(*operands: Node) -> float:
    return LAST_PLACES if any(map(_is_diffuse, operands)) else TOLERANCE


def _is_diffuse(node: Node) -> bool:
    """Its value moves with a continuous draw, through nothing that rounds, caps or compares."""
    known = vars(node)
    if "diffuse" not in known:
        known["diffuse"] = bool(node.draws) and _moves(node)
    return bool(known["diffuse"])


def _moves(node: Node) -> bool:
    if isinstance(node.detail, Draw):
        return _is_continuous(node.args[0])
    operation = node.detail[0] if isinstance(node.detail, tuple) and node.detail else None
    offer = getattr(node.detail, "offer", None)
    if node.kind not in ("number", "column") or any(operation == own for own in _COUNTING):
        return False
    if offer is not None and not (rules_of(offer.function).continuous or getattr(offer, "affine", False)):
        return False
    # A cap or a branch gives one value a probability of its own, unless all its alternatives move too.
    picks = offer is not None or getattr(operation, "__name__", "") in ("lowest", "highest", "select")
    return (all if picks else any)(map(_is_diffuse, node.args[operation is logic.select :]))


def _is_continuous(law: Node) -> bool:
    if parts := [arg for arg in law.args if arg.kind == "distribution"]:
        return any(map(_is_continuous, parts))
    kind = getattr(law.detail, "kind", None)
    return kind is not None and kind.integrable() and not kind.offers("support")
