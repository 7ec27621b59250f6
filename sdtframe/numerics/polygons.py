"""Gauss's rule on what some half-planes leave of the square [−1, 1]²."""

from __future__ import annotations

import numpy as np

from sdtframe.numerics.arrays import Array


def gauss_rule(planes: Array, count: int, across: int) -> tuple[Array, Array, Array]:
    """`planes` run polygon × plane × (a, b, c), and keep a + b u + c v ≥ 0.

    Between the values of u at its corners, a polygon is a trapezoid, which gets `count` nodes in u and `across` in v.
    Gives each trapezoid's polygon, its nodes (2 × trapezoid × node), and their weights as shares of the square.
    """
    sides = np.broadcast_to([[1.0, 0, 1], [1, 0, -1]], (len(planes), 2, 3))
    lines = np.concatenate([planes, sides], 1)
    one, other = np.triu_indices(lines.shape[1], 1)
    corners = np.cross(lines[:, one], lines[:, other])
    edges = np.clip(np.nan_to_num(corners[..., 1] / corners[..., 0], nan=1), -1, 1)
    edges = np.sort(np.pad(edges, [(0, 0), (1, 1)], constant_values=(-1, 1)))
    polygon, place = (np.diff(edges) > 0).nonzero()
    left, right = edges[polygon, place, None], edges[polygon, place + 1, None]
    kept = np.subtract(*_extent(lines[polygon], (left + right) / 2))[:, 0] < 0
    polygon, left, right = polygon[kept], left[kept], right[kept]
    (along, weights), (up, heights) = (np.polynomial.legendre.leggauss(own) for own in (count, across))
    u = (left + right) / 2 + (right - left) / 2 * along
    low, high = (end[..., None] for end in _extent(lines[polygon], u))
    nodes = np.array(np.broadcast_arrays(u[..., None], (low + high) / 2 + (high - low) / 2 * up))
    shares = ((right - left) * weights)[..., None] * np.maximum(high - low, 0) * heights / 16
    return (
        polygon,
        nodes.reshape(2, len(polygon), count * across),
        shares.reshape(len(polygon), count * across),
    )


def _extent(lines: Array, u: Array) -> tuple[Array, Array]:
    """The least and the most v at each u. A line with c = 0 leaves all or none."""
    a, b, c = lines.T[..., None]
    v = -(a + b * u) / (c + 0.0)
    return np.fmax.reduce(np.where(c >= 0, v, -1)).clip(-1, 1), np.fmin.reduce(np.where(c < 0, v, 1)).clip(
        -1, 1
    )
