"""Shrinkage functions and SURE curves. They need the extra "plot"; see docs/plots.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .many_means import METHODS, shrink
from .penalties import PENALTIES
from .restrictions import Theory
from .to_theory import fit_theory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCE: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 1}
_POINTS = 201


def _styles(methods: str | Sequence[str], known: Sequence[str]) -> dict[str, dict[str, Any]]:
    methods = [methods] if isinstance(methods, str) else methods or known
    for method in methods:
        checks.one_of(method, "method", tuple(known))
    styles = sdtframe.plot.line_styles(METHODS)
    return {method: styles[method] for method in methods}


def _vector(x: ArrayLike) -> checks.Array:
    estimates = checks.finite(x, "x")
    if estimates.ndim != 1:
        raise sdtframe.SdtError(
            "a figure takes a vector of estimates. For a panel, give it each unit's mean."
        )
    return estimates


def shrinkage_functions(
    x: ArrayLike, se: ArrayLike = 1.0, center: float = 0.0, methods: str | Sequence[str] = METHODS
) -> Figure:
    """Each method's shrunk value against the estimate, as tuned to `x`; a panel for each method.

    With one standard error the values lie on a curve. With several they do not, and each is a dot.
    """
    estimates, styles = _vector(x), _styles(methods, METHODS)
    order, titles = np.argsort(estimates), []
    figure, grid = sdtframe.plot.panels(len(styles), share_y=True)
    for axes, (method, style) in zip(grid, styles.items(), strict=True):
        fit = shrink(
            estimates, method, se=se, center=0.0 if method in ("empirical_bayes", "npeb") else center
        )
        ends = estimates[order[[0, -1]]]
        axes.plot(ends, ends, **_REFERENCE)
        places, values = estimates[order], fit.values[order]
        if np.ptp(checks.numbers(se, "se")) > 0:
            axes.plot(places, values, ".", color=style["color"], markersize=2.5, rasterized=len(order) > 2000)
        else:
            if (
                method in PENALTIES
            ):  # known between the estimates too, so a kink or a jump is where it belongs
                places = np.linspace(ends[0], ends[1], 4 * _POINTS)
                values = shrink(places, method, fit.lam, se=np.ravel(se)[0], center=center).values
            axes.plot(places, values, color=style["color"], linewidth=1.6)
        titles.append(method + (f", λ = {fit.lam:.3g}" if method in PENALTIES else ""))
    return sdtframe.plot.finish(
        figure, "estimate", "shrunk value", titles, notes=["The grey line is no shrinkage."]
    )


def sure_curves(
    x: ArrayLike, se: ArrayLike = 1.0, center: float = 0.0, methods: str | Sequence[str] = tuple(PENALTIES)
) -> Figure:
    """Stein's unbiased estimate of risk against λ, in units of the unshrunk estimates' risk."""
    estimates, styles = _vector(x), _styles(methods, tuple(PENALTIES))
    fits = {method: shrink(estimates, method, se=se, center=center) for method in styles}
    chosen = [fit.lam for fit in fits.values() if fit.lam is not None and np.isfinite(fit.lam)]
    lams = np.union1d(np.linspace(0, max(4, 1.3 * max(chosen, default=0)), _POINTS), chosen)
    figure, (axes,) = sdtframe.plot.panels(1)
    axes.axhline(1, **_REFERENCE)
    legend = {}
    for method, fit in fits.items():
        risks = [shrink(estimates, method, lam, se=se, center=center).risk for lam in lams]
        at = np.flatnonzero(lams == fit.lam).tolist()
        style: dict[str, Any] = dict(styles[method], markersize=6.5, markevery=at)
        (legend[f"{method}, λ = {fit.lam:.3g}"],) = axes.plot(lams, np.array(risks), **style)
    low, high = axes.get_ylim()
    axes.set_ylim(low if high <= 2 else min(0, *(fit.risk or 0 for fit in fits.values())), min(high, 2))
    notes = ["A marker is the λ chosen. The grey line is no shrinkage."]
    return sdtframe.plot.finish(figure, "λ", "estimated risk (SURE)", legend=legend, notes=notes)


def theory_sure_curve(estimate: ArrayLike, covariance: ArrayLike, theory: Theory) -> Figure:
    """SURE against τ², when shrinking toward `theory`, with the τ² that each way of tuning chooses."""
    fits = {tune: fit_theory(estimate, covariance, theory, tune) for tune in ("sure", "likelihood")}
    variances = np.diag(covariance) if np.ndim(covariance) == 2 else np.asarray(covariance)
    chosen = [fit.tau2 for fit in fits.values()]
    tau2s = np.union1d(np.linspace(0, 1, 61) ** 2 * 4 * (max(chosen) or np.mean(variances)), chosen)
    styles = sdtframe.plot.line_styles(["curve", *fits])
    figure, (axes,) = sdtframe.plot.panels(1)
    axes.axhline(1, **_REFERENCE)
    risks = [fit_theory(estimate, covariance, theory, tau2=tau2).risk for tau2 in tau2s]
    axes.plot(tau2s, risks, color=styles["curve"]["color"], linewidth=1.6)
    legend = {}
    for tune, fit in fits.items():
        style: dict[str, Any] = dict(styles[tune], linestyle="", markersize=6.5)
        (legend[f"by {tune}, τ² = {fit.tau2:.3g}"],) = axes.plot(fit.tau2, fit.risk, **style)
    axes.set_ylim(top=min(axes.get_ylim()[1], max(2, *(1.1 * fit.risk for fit in fits.values()))))
    axes.set_ylim(bottom=min(1, *risks) - 0.05 * (axes.get_ylim()[1] - min(1, *risks)))
    notes = ["τ² = 0 imposes the theory. The grey line is no shrinkage."]
    return sdtframe.plot.finish(figure, "τ²", "estimated risk (SURE)", legend=legend, notes=notes)
