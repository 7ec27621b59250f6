"""Whether an expression stays as it is when some of its leaves all move by the same amount."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from sdtframe.graph import arithmetic, logic
from sdtframe.graph.node import Node, walk


def ignores_shifts(root: Node, leaves: Collection[Node]) -> bool:
    """True for a function of `answer - outcome` alone, such as `answer > outcome + 1`."""
    rates: dict[
        Node, float
    ] = {}  # how far each part moves for a shift of 1; NaN where that is not a fixed amount
    for node in walk([root], through_variables=True):
        rates[node] = 1 if node in leaves else _rate(node, [rates[arg] for arg in node.args])
    return rates[root] == 0


def _rate(node: Node, rates: list[float]) -> float:
    function = arithmetic.function_of(node)
    if not any(rates):
        return 0
    if function is arithmetic.add_terms:
        return float(np.dot(rates, node.detail[1]))
    if function is np.subtract:
        return rates[0] - rates[1]
    if function is logic.select and rates[0] == 0:
        rates = rates[1:]
    elif not (arithmetic.is_comparison(node) or function in (arithmetic.lowest, arithmetic.highest)):
        return math.nan
    if any(rate != rates[0] for rate in rates):
        return math.nan
    return 0 if arithmetic.is_comparison(node) else rates[0]
