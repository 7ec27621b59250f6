"""Which predictors are dominated, and by which. The value is how many dominate each, so 0 is best."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe
from sdtframe import Criterion, Objective

if TYPE_CHECKING:
    import xarray as xr

_ROUNDING = 1e-9
_ERRORS = 2.5  # a simulated difference counts beyond this many standard errors


def _verdict(like: xr.DataArray, rivals: list[str], worse: Any) -> xr.Dataset:
    """`worse[r, p, …]`: there is a state in which predictor p is clearly worse than rival r."""
    labels = like["predictor"].values.tolist()
    positions = [labels.index(rival) for rival in rivals]
    dominated = np.zeros(worse.shape, bool)
    dominated[:, positions] = worse[:, positions] & ~worse[:, positions].swapaxes(0, 1)
    names = ["; ".join(np.array(rivals)[own]) for own in dominated.reshape(len(rivals), -1).T]
    competing = np.isin(labels, rivals).reshape(-1, *(1,) * (like.ndim - 1))
    value = like.copy(data=np.where(like.notnull().values & competing, dominated.sum(0), np.nan))
    return value.to_dataset(name="value").assign(
        se=0 * value, dominated_by=(like.dims, np.reshape(names, like.shape))
    )


def admissibility(cube: xr.Dataset) -> xr.Dataset:
    """A predictor is dominated by one whose risk is nowhere higher, and somewhere lower."""
    import xarray as xr

    rivals = sdtframe.competitors(cube)
    gaps = xr.concat([sdtframe.worst(cube, "regret", against=rival) for rival in rivals], "rival")
    scale = cube["regret"].where(np.isfinite(cube["regret"])).max("state").min("predictor")
    worse = (gaps["value"] > _ROUNDING * scale + _ERRORS * gaps["se"]).transpose(*gaps["value"].dims)
    itself = xr.DataArray(rivals, dims="rival") == gaps["predictor"]
    result = _verdict(gaps["value"].max("rival"), rivals, worse.values)
    # A count is certain once, in each pair, a state shows a predictor to be worse or a proof that it never is.
    settled = (gaps["value_lower"] > _ROUNDING * scale) | (gaps["value_upper"] <= _ROUNDING * scale) | itself
    settled |= gaps["value"].isnull()  # one of the two failed
    certain = settled.sel(predictor=rivals).all(["rival", "predictor"])
    return result.assign(
        searched=(gaps["searched"] | itself).all("rival"),
        value_lower=result["value"].where(certain, -np.inf),
        value_upper=result["value"].where(certain, np.inf),
    )


def _levels(levels: Any) -> list[float]:
    if levels not in range(1, 1000):
        raise sdtframe.SdtError("levels must be a whole number from 1 to 999")
    return [k / (levels + 1) for k in range(1, levels + 1)]


def stochastic_dominance(cube: xr.Dataset, levels: int = 99) -> xr.Dataset:
    """Dominance of the whole distribution of loss across samples, at evenly spaced quantiles in the cube's states."""
    rivals = sdtframe.competitors(cube)
    pairs = [sdtframe.cells(cube, "regret", level=level) for level in _levels(levels)]
    dims = pairs[0][0].transpose("state", "predictor", ...).dims
    value, se = (np.concatenate([pair[side].transpose(*dims).values for pair in pairs]) for side in (0, 1))
    labels = cube["predictor"].values.tolist()
    rounding = _ROUNDING * np.where(np.isfinite(value), np.abs(value), 0).max(0)
    # So many comparisons are made that chance alone would pass a lower bar.
    worse = [
        (value - value[:, [k]] > rounding + 4 * np.hypot(se, se[:, [k]])).any(0)
        for k in map(labels.index, rivals)
    ]
    return _verdict(cube["regret"].max("state").transpose(*dims[1:]), rivals, np.array(worse))


CRITERIA = [
    Criterion(
        admissibility,
        needs=lambda: [Objective("max", "regret", against="each")],
        title="dominating rivals",
        bounded=True,
    ),
    Criterion(
        stochastic_dominance,
        # The worst states of each difference join the cube, and are where dominance is likeliest to fail.
        needs=lambda levels=99: [
            Objective(against="each"),
            *(Objective(level=k, search=False) for k in _levels(levels)),
        ],
        title="dominating rivals",
    ),
]
