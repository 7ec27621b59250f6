"""Arithmetic on true bounds: what a function can be anywhere in a box, for many boxes at once."""

from sdtframe.numerics.enclosure.branches import Branches
from sdtframe.numerics.enclosure.elementary import from_derivative, monotone
from sdtframe.numerics.enclosure.number import Enclosure, NoEnclosure, Variables, ranges, within
from sdtframe.numerics.enclosure.piecewise import above, select, snapped
from sdtframe.numerics.enclosure.shapes import stack

__all__ = [
    "Branches",
    "Enclosure",
    "NoEnclosure",
    "Variables",
    "above",
    "from_derivative",
    "monotone",
    "ranges",
    "select",
    "snapped",
    "stack",
    "within",
]
