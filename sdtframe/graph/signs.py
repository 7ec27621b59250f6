"""What the form of an expression tells of its sign, whatever its variables are."""

from __future__ import annotations

from sdtframe.graph import arithmetic, logic, reductions
from sdtframe.graph.node import Node


def never_negative(node: Node) -> bool:
    function, args = arithmetic.function_of(node), node.args
    if node.is_constant:
        return node.kind == "number" and bool((node.detail.value >= 0).all())
    if function is arithmetic.absolute or function in logic.CONDITIONS:
        return True
    if function is arithmetic.power:
        return never_negative(args[0]) or (args[1].is_constant and not (args[1].detail.value % 2).any())
    if function is arithmetic.add_terms:
        return min(node.detail[1]) > 0 and all(map(never_negative, args))
    if function in (arithmetic.multiply_factors, arithmetic.lowest):
        return all(map(never_negative, args))
    if function is arithmetic.highest:
        return any(map(never_negative, args))
    if function is logic.select:
        return all(map(never_negative, args[1:]))
    if node.kind == "column" or reductions.method_of(node):
        return all(map(never_negative, args))
    return False
