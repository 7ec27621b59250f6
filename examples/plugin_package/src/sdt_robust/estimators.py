"""Two predictors: one that takes a batch of samples, and a random one that takes a single sample."""

import numpy as np

import sdtframe


def trimmed_mean(y: np.ndarray, share: float = 0.1) -> np.ndarray:
    """The mean of the observed rows, less the lowest and the highest `share` of them."""
    if not 0 <= share < 0.5:
        raise sdtframe.SdtError("share must be at least 0, and below 0.5")
    observed = (~np.isnan(y)).sum(-1, keepdims=True)
    cut = np.floor(sdtframe.whole(share * observed))
    rank = np.arange(y.shape[-1])  # sorting puts what is missing last
    return np.sort(y).mean(-1, where=(cut <= rank) & (rank < observed - cut))


def bagged_median(y: np.ndarray, rng: np.random.Generator, resamples: int = 20) -> float:
    """The average of the medians of bootstrap resamples."""
    observed = y[~np.isnan(y)]
    return float(np.median(rng.choice(observed, (resamples, len(observed))), axis=1).mean())
