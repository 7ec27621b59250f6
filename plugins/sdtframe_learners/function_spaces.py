"""State families whose members stand for regression functions, and the helpers that evaluate them."""

from collections.abc import Callable

import numpy as np

import sdtframe

from .rows import check_count

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda u: np.maximum(u, 0),
    "tanh": np.tanh,
    "abs": np.abs,
}
# Members that rounding has left this little outside a set stay where they are.
_SLACK = 1 + 1e-12


def interpolate(values: np.ndarray, x: np.ndarray, lo: float = 0, hi: float = 1) -> np.ndarray:
    """The piecewise-linear function through `values` at even knots from lo to hi, and flat beyond them."""
    knots = values.shape[-1]
    if knots < 2 or not np.all(lo < hi):
        raise sdtframe.SdtError("interpolate needs two values or more, and lo below hi")
    position = np.clip((x - lo) / (hi - lo), 0, 1) * (knots - 1)
    left = np.minimum(np.nan_to_num(position), knots - 2).astype(np.intp)
    flat = np.ravel(values)
    at = left + knots * np.arange(flat.size // knots).reshape(values.shape[:-1])
    return flat[at] + (position - left) * (flat[at + 1] - flat[at])


class _Knots(sdtframe.Region):
    """Values of a function at even knots, between two bounds."""

    def __init__(self, size: int, lo: float, hi: float) -> None:
        if size < 2 or not -np.inf < lo < hi < np.inf:
            raise sdtframe.SdtError("a family of functions needs two knots or more, and finite lo below hi")
        self.size, self.lower, self.upper = size, lo, hi

    def _levels(self) -> np.ndarray:
        return np.outer([self.lower, self.upper], np.ones(self.size))


class Lipschitz(_Knots):
    """Values in [lo, hi] at even knots over an interval of length `width`, with slopes of at most `slope`."""

    def __init__(self, size: int, slope: float, lo: float = 0, hi: float = 1, width: float = 1) -> None:
        super().__init__(size, lo, hi)
        if not (slope >= 0 and width > 0):
            raise sdtframe.SdtError("lipschitz needs a slope that is not negative, and a positive width")
        self.step = min(slope * width / (size - 1), hi - lo)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Midway between the least member above and the greatest below: nearest in the sup norm."""
        points = np.clip(points, self.lower, self.upper)
        above, below = points.copy(), points.copy()
        for order in (slice(None), slice(None, None, -1)):
            ramp = self.step * np.arange(self.size)
            above[:, order] = np.maximum.accumulate(above[:, order] + ramp, axis=1) - ramp
            below[:, order] = np.minimum.accumulate(below[:, order] - ramp, axis=1) + ramp
        inside = np.all(np.abs(np.diff(points)) <= self.step * _SLACK, axis=1, keepdims=True)
        return np.where(inside, points, np.clip((above + below) / 2, self.lower, self.upper))

    def vertices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Constants, then the steepest zigzags of every period, then steepest random walks."""
        edge = np.arange(self.size - 1)
        runs = np.unique(np.geomspace(1, self.size - 1, 8).round())[::-1, None]
        zigzags = 1 - 2 * (edge // runs % 2)
        signs = np.stack([zigzags, -zigzags], 1).reshape(-1, len(edge))
        signs = np.vstack([signs, rng.choice([-1.0, 1.0], (count, len(edge)))])
        walks = np.cumsum(np.column_stack([np.zeros(len(signs)), self.step * signs]), axis=1)
        walks += (self.lower + self.upper - walks.min(1, keepdims=True) - walks.max(1, keepdims=True)) / 2
        return np.vstack([self._levels(), np.clip(walks, self.lower, self.upper)])[:count]

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Uniform on the set, by Gibbs sweeps over alternate knots from an exact draw of a reflected walk."""
        span = self.upper - self.lower
        moves = rng.uniform(-self.step, self.step, (count, self.size))
        moves[:, 0] = rng.uniform(0, 2 * span, count)
        points = self.upper - np.abs(np.cumsum(moves, axis=1) % (2 * span) - span)
        for sweep in range(200):
            padded = np.pad(points, ((0, 0), (1, 1)), mode="reflect")
            low = np.maximum(np.maximum(padded[:, :-2], padded[:, 2:]) - self.step, self.lower)
            high = np.minimum(np.minimum(padded[:, :-2], padded[:, 2:]) + self.step, self.upper)
            points[:, sweep % 2 :: 2] = (low + (high - low) * rng.random(points.shape))[:, sweep % 2 :: 2]
        return points


class BoundedVariation(_Knots):
    """Values in [lo, hi] at even knots, whose absolute changes add up to at most `total`."""

    def __init__(self, size: int, total: float, lo: float = 0, hi: float = 1) -> None:
        super().__init__(size, lo, hi)
        if not total >= 0:
            raise sdtframe.SdtError("bounded_variation needs a total that is not negative")
        self.total = min(total, (size - 1) * (hi - lo))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Shrinks a function that varies too much towards its mean."""
        points = np.clip(points, self.lower, self.upper)
        variation = np.abs(np.diff(points)).sum(1, keepdims=True)
        mean = points.mean(1, keepdims=True)
        shrunk = mean + (points - mean) * self.total / np.where(variation > 0, variation, 1)
        return np.where(variation <= self.total * _SLACK, points, np.clip(shrunk, self.lower, self.upper))

    def vertices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Constants, then functions that spend all their variation on as few jumps as the bounds allow."""
        span = self.upper - self.lower
        fewest = max(1, int(np.ceil(self.total / span)))
        jumps = np.minimum(fewest + rng.integers(0, 2, (count, 1)), self.size - 1)
        flips = rng.random((count, self.size - 1)).argsort(1) < jumps
        high = np.cumsum(np.column_stack([rng.integers(0, 2, count), flips]), axis=1) % 2
        height = np.minimum(self.total / jumps, span)
        base = self.lower + (span - height) * rng.integers(0, 2, (count, 1))
        return np.vstack([self._levels(), np.clip(base + height * high, self.lower, self.upper)])[:count]


class Compositional(sdtframe.Region):
    """Weights of a layered network in which each unit reads at most `fan_in` of the layer before it.

    `layers` lists the widths from the inputs to the one output. No unit's weights are longer than `radius`.
    """

    def __init__(self, size: int, layers: np.ndarray, fan_in: int, radius: float = 1) -> None:
        self.widths = _widths(layers, size)
        self.fan_in = check_count("fan_in", fan_in)
        if not 0 < radius < np.inf:
            raise sdtframe.SdtError("compositional needs a positive, finite radius")
        self.size, self.lower, self.upper = size, -radius, radius

    def project(self, points: np.ndarray) -> np.ndarray:
        """The nearest member: each unit keeps its largest weights, and shortens them."""
        return self._trimmed(points, stretch=False)

    def vertices(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Networks with random wiring and weights of full length."""
        return self._trimmed(rng.standard_normal((count, self.size)), stretch=True)

    def _trimmed(self, points: np.ndarray, stretch: bool) -> np.ndarray:
        layers = []
        for weights in _matrices(points, self.widths):
            weights = weights * (np.argsort(-np.abs(weights), kind="stable").argsort() < self.fan_in)
            excess = np.linalg.norm(weights, axis=-1, keepdims=True) / self.upper
            layers.append(
                (weights / np.where(stretch | (excess > _SLACK), excess, 1)).reshape(len(points), -1)
            )
        return np.clip(np.hstack(layers), self.lower, self.upper)


def compose(weights: np.ndarray, x: np.ndarray, layers: np.ndarray, activation: str = "relu") -> np.ndarray:
    """The network with these weights at x. Hidden units apply "relu", "tanh" or "abs"; the last is linear."""
    widths = _widths(layers, weights.shape[-1])
    if activation not in _ACTIVATIONS:
        raise sdtframe.SdtError(f"activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}")
    if x.shape[-1] != widths[0]:
        raise sdtframe.SdtError(f"the first layer has {widths[0]} inputs, but x has {x.shape[-1]} elements")
    *hidden, last = _matrices(weights, widths)
    for matrix in hidden:
        x = _ACTIVATIONS[activation](np.einsum("...ui,...i->...u", matrix, x))
    return np.vecdot(last[..., 0, :], x)


def _widths(layers: np.ndarray, size: int) -> list[int]:
    widths = [check_count("a layer's width", width) for width in np.ravel(layers)]
    if len(widths) < 2 or widths[-1] != 1:
        raise sdtframe.SdtError(
            "layers must list the widths from the inputs to one output, as in [8, 4, 2, 1]"
        )
    needed = int(np.dot(widths[:-1], widths[1:]))
    if needed != size:
        raise sdtframe.SdtError(f"layers of widths {widths} have {needed} weights, not {size}")
    return widths


def _matrices(weights: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    """Each layer's weights as (..., units, inputs)."""
    ends = np.cumsum(np.multiply(widths[:-1], widths[1:]))
    parts = np.split(weights, ends[:-1], axis=-1)
    return [
        part.reshape(*weights.shape[:-1], units, -1) for part, units in zip(parts, widths[1:], strict=True)
    ]
