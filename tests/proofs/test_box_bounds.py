"""No feasible point of a box is above its bound, or is cut away while it is above the threshold."""

import numpy as np
import pytest

from sdtframe.numerics.enclosure import Variables
from sdtframe.numerics.polygons import gauss_rule
from sdtframe.optimise.box_bounds import BoxBounds


@pytest.mark.parametrize(("count", "limits"), [(1, 1), (2, 0), (2, 1), (3, 2), (4, 3)])
def test_bounds_hold_for_random_cubics_within_random_limits(count, limits):
    rng, boxes = np.random.default_rng(count + limits), 300
    radius = 10.0 ** rng.uniform(-2, 0, (count, boxes))
    weights = rng.normal(size=(1 + limits, 4, 1 + count, boxes))

    def functions(x):
        forms = [[w[0] * 0.1 + sum(w[1 + k] * x[k] for k in range(count)) for w in own] for own in weights]
        return [a + b * c + 0.3 * b * c * d for a, b, c, d in forms]

    with np.errstate(all="ignore"):
        variables = Variables(count, 3)
        value, *edges = functions([variables.variable(k, -radius[k], radius[k]) for k in range(count)])
        bounds = BoxBounds(value, [(own[:, None], np.ones((boxes, 1), bool)) for own in edges], count)
        bounds.sharpen(np.arange(boxes))
        steps = np.clip(rng.uniform(-1.3, 1.3, (count, 2000, boxes)), -1, 1)
        heights, *margins = functions(steps * radius[:, None])
        heights = np.where(np.all(np.array(margins) >= 0, 0), heights, -np.inf)
        threshold = np.median(np.maximum(heights, -10), 0)
        low, high = bounds.kept(threshold)
    assert (heights <= bounds.upper).all()
    assert ((steps >= low[:, None]) & (steps <= high[:, None]))[:, heights > threshold].all()
    feasible = np.isfinite(heights).mean(0) > 0.2
    assert np.median(((bounds.upper - heights.max(0)) / value.model.reach)[feasible]) < 0.2


def test_gauss_rule_integrates_over_clipped_squares():
    planes = np.random.default_rng(0).normal(size=(40, 3, 3))
    planes[:10, 0, 2] = 0
    with np.errstate(all="ignore"):
        polygon, (u, v), shares = gauss_rule(planes, 3, 3)
    found = np.bincount(polygon, (shares * (1 + u * v * v)).sum(1), len(planes))
    x, y = np.meshgrid(*[(np.arange(600) + 0.5) / 300 - 1] * 2)
    inside = [np.all([a + b * x + c * y >= 0 for a, b, c in own], 0) for own in planes]
    assert found == pytest.approx([(own * (1 + x * y * y)).mean() for own in inside], abs=1.5e-3)
