"""Shrunk values, shrinkage functions and SURE curves. They need the extra "plot"; see docs/plots.md."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

import sdtframe

from . import checks
from .many_means import METHODS, shrink
from .penalties import PENALTIES
from .recommendation import ALL_METHODS, AVERAGED, Recommendation, recommend
from .restrictions import Theory
from .to_theory import fit_theory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REFERENCE: dict[str, Any] = {"color": "#999999", "linewidth": 0.9, "zorder": 1}
_POINTS = 201
_MOST_BARS, _MOST_NAMES = 1000, 50


def _styles(methods: str | Sequence[str], known: Sequence[str]) -> dict[str, dict[str, Any]]:
    methods = [methods] if isinstance(methods, str) else methods or known
    for method in methods:
        checks.one_of(method, "method", tuple(known))
    styles = sdtframe.plot.line_styles(ALL_METHODS)
    return {method: styles[method] for method in methods}


def _vector(x: ArrayLike) -> checks.Array:
    estimates = checks.finite(x, "x")
    if estimates.ndim != 1:
        raise sdtframe.SdtError(
            "a figure takes a vector of estimates. For a panel, give it each unit's mean."
        )
    return estimates


def shrinkage_functions(
    x: ArrayLike | Recommendation,
    se: ArrayLike = 1.0,
    center: float | str = 0.0,
    methods: str | Sequence[str] = METHODS,
) -> Figure:
    """Each method's shrunk value against the estimate, as tuned to `x`; a panel for each method.

    With one standard error the values lie on a curve. Otherwise each is a dot, whose colour shows its standard
    error. `x` may be the result of `recommend`, which then brings the rest.
    """
    from matplotlib.colors import LogNorm

    styles = _styles(methods, ALL_METHODS)
    result = x if isinstance(x, Recommendation) else recommend(_vector(x), se, center=center)
    estimates, errors = np.asarray(result.estimates), np.asarray(result.se)
    lams = dict(zip(result.table["method"], result.table["lambda"], strict=True))
    order, titles, dots = np.argsort(estimates), [], None
    ends, curves = estimates[order[[0, -1]]], np.ptp(errors) == 0 and len(result.prior.coefficients) == 1
    figure, grid = sdtframe.plot.panels(len(styles), share_y=True, columns=4 if len(styles) > 6 else None)
    for axes, (method, style) in zip(grid, styles.items(), strict=True):
        if method not in result.by_method:
            raise sdtframe.SdtError(result.notes[0])
        axes.plot(ends, ends, **_REFERENCE)
        places, values = estimates[order], np.asarray(result.by_method[method])[order]
        if not curves:
            dots = axes.scatter(places, values, 4, errors[order], norm=LogNorm(), **_dots(len(order)))
        else:
            if (
                method in PENALTIES
            ):  # known between the estimates too, so a kink or a jump is where it belongs
                places = np.linspace(ends[0], ends[1], 4 * _POINTS)
                values = shrink(places, method, lams[method], se=errors[0], center=result.center[0]).values
            axes.plot(places, values, color=style["color"], linewidth=1.6)
        titles.append(method + (f", λ = {lams[method]:.3g}" if method in PENALTIES else ""))
    sdtframe.plot.finish(figure, "estimate", "shrunk value", titles, notes=["The grey line is no shrinkage."])
    if dots is not None and np.ptp(errors) > 0:
        _plain_ticks(figure.colorbar(dots, ax=grid, label="standard error", aspect=30).ax.yaxis)
    return figure


def _dots(count: int) -> dict[str, Any]:
    return {"linewidths": 0, "rasterized": count > 2000}


def _plain_ticks(axis: Any) -> None:
    """For a logarithmic axis: 0.1, 0.2, 0.5 rather than powers of ten."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def caterpillar(result: Recommendation, names: Sequence[str] | None = None) -> Figure:
    """The units in the order of their shrunk values, each with its interval, beside its estimate's own at that level.

    Without an `interval` in the result, the bars are ± 1 posterior standard deviation and ± 1 standard error.
    """
    order = np.argsort(np.asarray(result.values), kind="stable")
    if thinned := len(order) > _MOST_BARS:
        order = order[np.linspace(0, len(order) - 1, _MOST_BARS).round().astype(int)]
    x, se, values = (np.asarray(each)[order] for each in (result.estimates, result.se, result.values))
    if result.interval is not None:
        low, high, bars = (
            np.asarray(result.lower)[order],
            np.asarray(result.upper)[order],
            f"{100 * result.interval:g}% interval",
        )
        se, own_bars = se * NormalDist().inv_cdf((1 + result.interval) / 2), bars
    else:
        sd = 0 if result.sd is None else np.asarray(result.sd)[order]
        low, high, bars = values - sd, values + sd, "± 1 posterior sd"
        own_bars = "± 1 standard error"
    ranks, width = np.arange(1, len(order) + 1), float(np.clip(100 / len(order), 0.4, 1.5))
    figure, (axes,) = sdtframe.plot.panels(1)
    axes.vlines(ranks - 0.2, x - se, x + se, color="#d5d5d5", linewidth=width)
    axes.plot(ranks - 0.2, x, "o", color="#999999", markersize=2.4 * width, markeredgewidth=0)
    axes.vlines(ranks + 0.2, low, high, color=_colour(), linewidth=width, alpha=0.6, zorder=3)
    axes.plot(ranks + 0.2, values, "o", color=_colour(), markersize=3 * width, markeredgewidth=0, zorder=4)
    if names is None and hasattr(result.values, "index"):
        names = result.values.index
    if named := names is not None and len(order) <= _MOST_NAMES:
        labels = np.asarray(names, dtype=object)[order]
        axes.set_xticks(ranks, [str(label) for label in labels], rotation=90, fontsize=6, parse_math=False)
    raw, shrunk = (axes.plot([], [], "o", color=own, markersize=4)[0] for own in ("#999999", _colour()))
    legend = {
        f"estimate, {own_bars}": raw,
        "shrunk value" + f", {bars}" * bool(np.any(high > low)): shrunk,
    }
    notes = [f"{_MOST_BARS:,} evenly spaced units of {len(result.values):,} are drawn."] * thinned
    _limit_to_estimates(axes, np.r_[x, low, high], np.r_[x - se, x + se])
    return sdtframe.plot.finish(
        figure, "" if named else "units, by shrunk value", "effect", legend=legend, notes=notes
    )


def _limit_to_estimates(axes: Any, shown: checks.Array, bars: checks.Array) -> None:
    """A few huge standard errors may run off the figure, rather than flatten the rest."""
    low, high = min(shown.min(), np.quantile(bars, 0.02)), max(shown.max(), np.quantile(bars, 0.98))
    axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def _colour() -> Any:
    return sdtframe.plot.line_styles([AVERAGED])[AVERAGED]["color"]


def funnel(result: Recommendation) -> Figure:
    """Estimates and shrunk values against the standard error, which shows whether effects depend on precision."""
    se = np.asarray(result.se)
    size = float(np.clip(2000 / len(se), 2, 16))
    figure, (axes,) = sdtframe.plot.panels(1)
    legend: dict[str, Any] = {
        "estimate": axes.scatter(se, result.estimates, size, "#b0b0b0", **_dots(len(se))),
        "shrunk value": axes.scatter(se, result.values, size, _colour(), **_dots(len(se))),
    }
    if result.prior_mean is not None and len(result.prior.coefficients) == 1:
        order = np.argsort(se)
        (legend["the prior's mean"],) = axes.plot(
            se[order], np.asarray(result.prior_mean)[order], "k", linewidth=1
        )
    axes.set_xscale("log")
    _plain_ticks(axes.xaxis)
    return sdtframe.plot.finish(figure, "standard error", "effect", legend=legend)


def sure_curves(
    x: ArrayLike,
    se: ArrayLike = 1.0,
    center: ArrayLike = 0.0,
    methods: str | Sequence[str] = tuple(PENALTIES),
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
