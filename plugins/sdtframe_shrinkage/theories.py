"""Four economic theories to shrink toward, and the estimators built on them (Fessler and Kasy, 2019)."""

from __future__ import annotations

import itertools

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .checks import Array
from .restrictions import Theory
from .to_theory import fit_theory

MAX_ALTERNATIVES = 8


def compensated_demand(
    goods: int, points: int = 1, symmetric: bool = False, quantities: ArrayLike | None = None
) -> Theory:
    """At each of `points` price and income levels, the Slutsky matrix is negative semi-definite.

    The coefficients are the matrices ∂hᵢ/∂pⱼ, each by rows. With `quantities` (points × goods) they are
    uncompensated instead: row i holds ∂xᵢ/∂pⱼ for each j, then ∂xᵢ/∂income. Symmetry is not imposed by
    default, because it need not survive heterogeneous preferences (Dette, Hoderlein and Neumeyer, 2016).
    """
    goods, points = checks.whole(goods, "goods", 1), checks.whole(points, "points", 1)
    columns = goods + (quantities is not None)
    entries = np.eye(points * goods * columns).reshape(points, goods, columns, -1)
    slutsky = entries[:, :, :goods]
    if quantities is not None:
        bought = checks.finite(quantities, "quantities")
        if bought.size != points * goods or (bought.ndim == 2 and bought.shape != (points, goods)):
            raise sdtframe.SdtError(
                f"quantities must be {points} × {goods}, points by goods, not {bought.shape}"
            )
        slutsky = slutsky + entries[:, :, goods:] * bought.reshape(points, 1, goods, 1)
    i, j = np.triu_indices(goods, 1)
    asymmetry = (slutsky[:, i, j] - slutsky[:, j, i]).reshape(-1, slutsky.shape[-1])
    return Theory(negative_semidefinite=slutsky, equal=asymmetry if symmetric else None)


def ces(types: int, relative_to: int | None = None) -> Theory:
    """Log wages respond to log supplies by a multiple of the demeaning matrix, −1/σ times it.

    The coefficients are the J × J matrix by rows, one row a wage. Each wage is differenced from the mean
    across types, or from the type `relative_to`. With D that differencing, the theory is θ·D, and
    independent departures before differencing have covariance τ²·DD' ⊗ I.
    """
    types = checks.whole(types, "types", 2)
    identity = np.eye(types)
    if relative_to is not None and checks.whole(relative_to, "relative_to", 0) >= types:
        raise sdtframe.SdtError(f"relative_to must be a type from 0 to {types - 1}, not {relative_to}")
    differencing = identity - (1 / types if relative_to is None else identity[int(relative_to)])
    direction = differencing.ravel() / np.linalg.norm(differencing)
    return Theory(
        equal=np.eye(types**2) - np.outer(direction, direction),
        prior_covariance=np.kron(differencing @ differencing.T, identity),
    )


def _menus(menus: ArrayLike) -> Array:
    offered = checks.finite(menus, "menus")
    if offered.ndim != 2 or not np.isin(offered, (0, 1)).all() or np.any(offered.sum(axis=1) < 2):
        raise sdtframe.SdtError(
            "menus must have a row for each menu and a column for each alternative, "
            "with 1 for the two or more on offer and 0 for the others"
        )
    return offered


def revealed_preference(menus: ArrayLike) -> Theory:
    """Choice probabilities are those of some population of rankings (McFadden and Richter, 1990).

    That is the stochastic axiom of revealed preference. `menus` is menus × alternatives, with 1 where an
    alternative is on offer. The coefficients are the probabilities of those alternatives, menu by menu.
    """
    offered = _menus(menus)
    count = offered.shape[1]
    if count > MAX_ALTERNATIVES:
        raise sdtframe.SdtError(
            f"revealed preference takes at most {MAX_ALTERNATIVES} alternatives, not {count}"
        )
    utilities = np.array(list(itertools.permutations(range(1, count + 1))), dtype=np.int8)
    choices = np.unique(np.argmax(utilities[:, None] * offered.astype(np.int8), axis=2), axis=0)
    menu, alternative = np.nonzero(offered)
    same_menu = menu[:, None] == menu
    return Theory(
        vertices=choices[:, menu] == alternative,
        prior_covariance=np.eye(len(menu)) - same_menu / same_menu.sum(axis=1),  # each menu still sums to 1
    )


def choice_frequencies(counts: ArrayLike, menus: ArrayLike) -> tuple[Array, Array]:
    """Frequencies and their multinomial covariance, from how often each alternative was chosen.

    The covariance adds half a choice to every count, so that a frequency of 0 is not taken as certain.
    """
    menu = np.nonzero(_menus(menus))[0]
    chosen = checks.non_negative(checks.finite(counts, "counts"), "counts")
    if chosen.shape != menu.shape:
        raise sdtframe.SdtError(
            f"counts must have {len(menu)} numbers, one for each alternative of each menu"
        )
    checks.demand(chosen == np.round(chosen), chosen, "counts", "whole numbers of choices")
    totals = checks.positive(np.bincount(menu, chosen), "each menu's total")[menu]
    smoothed = (chosen + 0.5) / np.bincount(menu, chosen + 0.5)[menu]
    covariance = (np.diag(smoothed) - (menu[:, None] == menu) * np.outer(smoothed, smoothed)) / totals
    return chosen / totals, covariance


def capm(betas: ArrayLike) -> Theory:
    """Each asset's expected excess return is its beta times the market's, which is the last coefficient."""
    loadings = checks.finite(betas, "betas").ravel()
    return Theory(
        equal=np.column_stack([np.eye(len(loadings)), -loadings]),
        prior_covariance=np.r_[np.ones(len(loadings)), 0],  # only the alphas depart from the theory
    )


def shrink_to_demand(
    estimate: ArrayLike,
    covariance: ArrayLike,
    goods: int,
    symmetric: bool = False,
    quantities: ArrayLike | None = None,
    tune: str | None = None,
    tau2: float | None = None,
) -> Array:
    """Demand derivatives at one or more points, shrunk toward negative semi-definite Slutsky matrices."""
    b = checks.finite(estimate, "estimate")
    goods = checks.whole(goods, "goods", 1)
    each = goods * (goods + (quantities is not None))
    if b.size % each or not b.size:
        raise sdtframe.SdtError(f"estimate must have {each} coefficients for each point, but it has {b.size}")
    theory = compensated_demand(goods, b.size // each, symmetric, quantities)
    return fit_theory(b.ravel(), covariance, theory, tune, tau2).values.reshape(b.shape)


def shrink_to_ces(
    estimate: ArrayLike,
    covariance: ArrayLike,
    relative_to: int | None = None,
    tune: str | None = None,
    tau2: float | None = None,
) -> Array:
    """A J × J matrix of inverse labor demand elasticities, differenced across types, shrunk toward CES."""
    b = checks.finite(estimate, "estimate")
    types = round(np.sqrt(b.size))
    if b.shape not in ((types, types), (types**2,)):
        raise sdtframe.SdtError(f"estimate must be a square matrix, or one by rows, not of shape {b.shape}")
    return fit_theory(b.ravel(), covariance, ces(types, relative_to), tune, tau2).values.reshape(b.shape)


def shrink_to_revealed_preference(
    counts: ArrayLike, menus: ArrayLike, tune: str | None = None, tau2: float | None = None
) -> Array:
    """Choice probabilities from counts of choices, shrunk toward stochastic revealed preference."""
    frequencies, covariance = choice_frequencies(counts, menus)
    values = fit_theory(frequencies, covariance, revealed_preference(menus), tune, tau2).values
    menu = np.nonzero(_menus(menus))[0]
    return np.concatenate([_nearest_probabilities(values[menu == each]) for each in range(menu[-1] + 1)])


def _nearest_probabilities(values: Array) -> Array:
    """The projection on the simplex. Normal theory can leave it, and returning never adds to the error."""
    running = (np.cumsum(np.sort(values)[::-1]) - 1) / np.arange(1, len(values) + 1)
    return np.maximum(values - running.max(), 0)


def shrink_to_capm(
    returns: ArrayLike, market: ArrayLike, tune: str | None = None, tau2: float | None = None
) -> Array:
    """Expected excess returns from periods × assets of them and the market's, shrunk toward the CAPM.

    Betas come from least squares and are then taken as known.
    """
    assets, index = checks.finite(returns, "returns"), checks.finite(market, "market")
    if assets.ndim != 2 or index.shape != assets.shape[:1]:
        raise sdtframe.SdtError("returns must be periods × assets, and market must have one return a period")
    periods, count = assets.shape
    if periods < count + 2:
        raise sdtframe.SdtError(f"the covariance of {count} assets needs {count + 2} periods, not {periods}")
    if np.ptp(index) == 0:
        raise sdtframe.SdtError("the market's return never varies, so there are no betas")
    both = np.column_stack([assets, index])
    covariance = np.cov(both, rowvar=False)
    theory = capm(covariance[-1, :-1] / covariance[-1, -1])
    return fit_theory(both.mean(axis=0), covariance / periods, theory, tune, tau2).values[:-1]
