"""Finds what an expression divides by."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from sdtframe.graph import arithmetic, reductions
from sdtframe.graph.node import Draw, Node, walk
from sdtframe.graph.singular import declared_zero
from sdtframe.graph.varying import varies
from sdtframe.plugin.operation import rules_of


def divisors(node: Node) -> list[Node]:
    """What this one operation divides by, taken apart into factors: for a / (2 * x^2), the 2 and the x."""
    if declared := declared_zero(node, "divides_by"):
        return [declared]
    function = arithmetic.function_of(node)
    if function is arithmetic.multiply_factors:
        below = [arg for arg, power in zip(node.args, node.detail[1], strict=True) if power < 0]
    elif function is arithmetic.power and node.args[1].is_constant and (node.args[1].detail.value < 0).any():
        below = [node.args[0]]
    else:
        below = []
    return [factor for part in below for factor in _factors(part)]


def denominators(nodes: Iterable[Node]) -> list[Node]:
    """The divisors of all operations behind `nodes`, but for constants."""
    found = (factor for node in walk(nodes, through_variables=True) for factor in divisors(node))
    return [factor for factor in dict.fromkeys(found) if not factor.is_constant]


def is_increasing(node: Node) -> bool:
    """It calls a function of one number that is declared to be."""
    offer = getattr(node.detail, "offer", None)
    return offer is not None and len(node.args) == 1 and rules_of(offer.function).increasing


def _keeps_zero(node: Node) -> bool:
    """It is 0 just where its argument is, as a square root is."""
    with np.errstate(all="ignore"):
        return is_increasing(node) and bool(node.detail.invoke([np.zeros(())]) == 0)


def _factors(node: Node) -> list[Node]:
    function = arithmetic.function_of(node)
    if function is arithmetic.multiply_factors:
        above = [arg for arg, power in zip(node.args, node.detail[1], strict=True) if power > 0]
        return [factor for arg in above for factor in _factors(arg)]
    if function in (arithmetic.absolute, arithmetic.power) or _keeps_zero(node):
        return _factors(node.args[0])
    return [node]


def factors_of(node: Node, power: int = 1) -> Counter[Node]:
    """With their powers."""
    if node.variable and len(node.args) == 1 and not isinstance(node.args[0].detail, Draw):
        return factors_of(node.args[0], power)
    if arithmetic.function_of(node) is not arithmetic.multiply_factors:
        return Counter({node: power})
    found = Counter[Node]()
    for arg, own in zip(node.args, node.detail[1], strict=True):
        found.update(factors_of(arg, own * power))
    return found


def power_of(node: Node) -> float:
    """The size of `node` is that of its first argument to this power; 0 if it is no such thing."""
    if (
        arithmetic.function_of(node) is arithmetic.power
        and node.args[1].is_constant
        and not node.args[1].shape
    ):
        return node.args[1].value
    return 1.0 * (arithmetic.function_of(node) is arithmetic.absolute)


def sizes_of(node: Node, power: float = 1) -> dict[Node, float]:
    """The size of `node` to a power, as a product of powers of sizes: for x / sqrt(x^2), x to the power 0."""
    if (parts := factors_of(node)).keys() != {node}:
        return joined(*(sizes_of(part, power * own) for part, own in parts.items()))
    inner = 0.5 if _is_root(node) else power_of(node)
    return sizes_of(node.args[0], power * inner) if inner else {node: power}


def joined(*products: dict[Node, float]) -> dict[Node, float]:
    return {node: sum(own.get(node, 0) for own in products) for product in products for node in product}


def _is_root(node: Node) -> bool:
    return is_increasing(node) and node.detail.is_bundled and node.detail.offer.name == "sqrt"


def swapped(factors: Counter[Node], old: Node, new: Node) -> Counter[Node]:
    """With the factors of `new` in place of `old`."""
    rest = Counter({node: power for node, power in factors.items() if node != old})
    rest.update(factors_of(new, factors[old]))
    return rest


def terms_of(node: Node) -> list[tuple[Node, int]]:
    """Of a sum of numbers that read the sample: each, and how often it is added."""
    if node.draws and arithmetic.function_of(node) is arithmetic.add_terms:
        return list(zip(node.args, node.detail[1], strict=True))
    if node.draws and (source := reductions.reduced(node, "sum")) is not None and not varies(source.rows):
        return [(source, math.prod(source.full_shape) // math.prod(node.full_shape))]
    return []
