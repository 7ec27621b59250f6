"""A distribution."""

import numpy as np

import sdtframe


class Contaminated(sdtframe.Distribution):
    """A normal with standard deviation 1, but for a `share` of draws in which it is `spread`."""

    name = "contaminated"
    requirement = "a share from 0 to 1, and a positive spread"

    def __init__(self, centre: np.ndarray, share: np.ndarray, spread: np.ndarray) -> None:
        self.centre, self.share, self.spread = centre, share, spread

    def valid(self) -> np.ndarray:
        return (self.share >= 0) & (self.share <= 1) & (self.spread > 0)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.centre + rng.standard_normal(shape) * np.where(
            rng.random(shape) < self.share, self.spread, 1
        )

    def mean(self) -> np.ndarray:
        return self.centre

    def var(self) -> np.ndarray:
        return 1 + self.share * (self.spread**2 - 1)
