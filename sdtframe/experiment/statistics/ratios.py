"""Where scaling two draws together leaves the answer as it is, only their ratio matters.

So a normal mean set against a multiple of its standard error is one noncentral t. Each operation has a rule
for the degree d of its result: scaling the draws by λ > 0 scales that by λ^d.
"""

from __future__ import annotations

import itertools
import math

from sdtframe.experiment.statistics import bins
from sdtframe.experiment.statistics.draws import Setting, declared, drawn, free_draws, parameters, replaced
from sdtframe.graph import actions, algebra, arithmetic, logic
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.node import Node

_NONE = math.nan  # the degree of what does not scale


def _common(node: Node, args: tuple[Node, ...], degrees: dict[Node, float]) -> float:
    """The degree that `args` share. The number 0 has any."""
    found = [degrees.get(arg, 0.0) for arg in args if not (arg.is_constant and not arg.detail.value.any())]
    return _NONE if any(own != found[0] for own in found) else next(iter(found), 0.0)


def _degree(node: Node, degrees: dict[Node, float]) -> float:
    own, function = [degrees.get(part, 0.0) for part in node.parts], arithmetic.function_of(node)
    if not any(own):
        return 0.0
    if node.present is not None:
        return _NONE
    if arithmetic.is_comparison(node) or actions.is_best(node):
        return 0 * _common(node, node.args, degrees)
    if function in (arithmetic.add_terms, arithmetic.absolute, arithmetic.lowest, arithmetic.highest):
        return _common(node, node.args, degrees)
    if function is logic.select and own[0] == 0:
        return _common(node, node.args[1:], degrees)
    if function is arithmetic.multiply_factors:
        return sum(degree * power for degree, power in zip(own, node.detail[1], strict=True))
    if function is arithmetic.power and (exponent := algebra.of(node.args[1]).constant) is not None:
        return own[0] * exponent
    return _NONE


def _ignores_scale(answer: Node, degrees: dict[Node, float]) -> bool:
    for node in algebra.above_draws(answer):
        if node not in degrees:
            degrees[node] = _degree(node, degrees)
    return degrees[answer] == 0


def divided(answer: Node, setting: Setting) -> Node:
    kept = setting.kept
    able = [d for d in free_draws(answer, kept) if d.rows is None and declared(d, "law_of_ratio")]
    for above, below in itertools.permutations(able, 2):
        found = declared(above, "law_of_ratio")(kind_of(below), parameters(below), **parameters(above))
        if found is None:
            continue
        law, power = found
        if not _ignores_scale(answer, {above: power, below: 1}):
            continue
        if not all(setting.is_positive(own.node) for own in law.positive):
            continue
        ratio = drawn(law, f"the ratio of {above.detail.name} to {below.detail.name}", [above, below])
        new = replaced(answer, {above: ratio.node, below: ratio.like(1).node})
        if not law.kind.integrable():  # its cdf must do
            new = bins.binned(new, kept)
        if law.kind.integrable() or all(kind_of(draw) is not law.kind for draw in new.draws):
            return divided(new, setting)
    return answer
