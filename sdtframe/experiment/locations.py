"""The expectation of a step function of a draw that the state only shifts, as a short polynomial in the shift.

At a complex location u + iv the expectation is at most the integral of the density's modulus, times the
function's largest value, however many steps that has. A family declares that integral: exp(v² / 2σ²) for a normal.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sdtframe.experiment.binned import ContinuousNumber
from sdtframe.experiment.interpolant import ELLIPSES, ERROR, Share
from sdtframe.graph.boxes import Boxes
from sdtframe.graph.distributions import kind_of
from sdtframe.graph.frame import Frame
from sdtframe.graph.node import Node
from sdtframe.numerics import chebyshev
from sdtframe.numerics.arrays import Array, chunks
from sdtframe.numerics.enclosure import Enclosure, ranges
from sdtframe.plugin.operation import rules_of

_HIGHEST_DEGREE = 4000  # about 900 standard deviations
# Normal scores: the probability beyond is far below the interpolant's error.
_FARTHEST = np.array([-9.0, 9.0])
_NODES_AT_ONCE = 32


@dataclass(frozen=True)
class Location(Share):
    """Where a line is centred, from `low` to `high`.

    `bands` holds, for a few Chebyshev nodes at a time, the bins that matter and their chances (bin × node).
    """

    line: ContinuousNumber
    parameter: Node
    bands: list[tuple[slice, Array]]

    def means(self, table: Array) -> Array:
        return np.concatenate([table[..., run] @ chances for run, chances in self.bands], -1)

    def of(self, boxes: Boxes) -> Enclosure:
        return _centre(self.line, self.parameter, boxes)[0]


def _centre(line: ContinuousNumber, parameter: Node, boxes: Boxes) -> tuple[Enclosure, Any]:
    """The location of what is seen, and the scale of the draw in it."""
    frame = Frame(boxes)
    shift, scale = line.shift_and_scale(frame)
    return boxes.enclose(shift + scale * frame[parameter]), scale


def location(line: ContinuousNumber, edges: Array, whole: Boxes) -> Location | None:
    """None unless the states of `whole` move only the line's location, and not too far."""
    law, rules = line.draw.args[0], rules_of(kind_of(line.draw))
    if line.draw.core or rules.location is None or rules.log_norm_off_axis is None:
        return None
    others = dict(zip(law.detail.parameters, law.args, strict=True))
    parameter = others.pop(rules.location)
    if not all(node.is_constant for node in others.values()):
        return None
    centre, scale = _centre(line, parameter, whole)
    (least, most), low, high = ranges(scale), float(centre.low.min()), float(centre.high.max())
    if not (least.min() == most.max() != 0 and np.isfinite(high - low) and low < high):
        return None
    given, scale = {name: np.asarray(node.value, float) for name, node in others.items()}, float(least.min())
    growth = rules.log_norm_off_axis((high - low) / 2 * np.sinh(ELLIPSES) / scale, **given)
    if (degree := chebyshev.degree_for(growth, ELLIPSES, ERROR)) > _HIGHEST_DEGREE:
        return None
    nodes = low + (high - low) * (1 + chebyshev.nodes(degree)) / 2
    about_zero = kind_of(line.draw)(**given, **{rules.location: np.zeros(())})
    cuts, reach, bands = edges[1:-1], np.sort(scale * about_zero.from_score(_FARTHEST)), []
    for part in chunks(len(nodes), _NODES_AT_ONCE):
        first, last = np.searchsorted(cuts, reach + [nodes[part].min(), nodes[part].max()])
        below = about_zero.cdf((cuts[first:last, None] - nodes[part]) / scale)
        chances = np.diff(below if scale > 0 else 1 - below, axis=0, prepend=0, append=1)
        bands.append((slice(first, last + 1), chances))
    return Location(0, (), low, high, degree, line, parameter, bands)
