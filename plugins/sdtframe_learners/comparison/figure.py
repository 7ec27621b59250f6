"""The figure of a comparison: a row of two panels for each sample size."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe

from .fits import SPLITS
from .record import STANDS_IN
from .summary import checked_comparison

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


def _text(label: str) -> str:
    """A user's words, which are not mathematics."""
    return textwrap.fill(label, 26, max_lines=2, placeholder="…").replace("$", r"\$")


def _offsets(learners: int) -> np.ndarray:
    return np.linspace(-0.55, 0.55, learners + 2)[1:-1]


def _dots(
    axes: Any, names: list[str], values: np.ndarray, errors: np.ndarray, styles: list[dict[str, Any]]
) -> list[Any]:
    """`values` run learner × name. Each learner has a line of its own within a name's band."""
    handles = [
        axes.errorbar(
            own, np.arange(len(names)) + offset, xerr=2 * se, **style | {"linestyle": "none", "linewidth": 1}
        )
        for own, se, offset, style in zip(values, errors, _offsets(len(styles)), styles, strict=True)
    ]
    for band in range(0, len(names), 2):
        axes.axhspan(band - 0.5, band + 0.5, color="#f2f2f2", zorder=0)
    axes.set_yticks(range(len(names)), list(map(_text, names)))
    axes.set_ylim(max(1, len(names)) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    return [handle.lines[0] for handle in handles]


def _risks(axes: Any, cube: "xr.Dataset", styles: list[dict[str, Any]]) -> list[Any]:
    shifted = cube.isel(shift=cube["shift"].values != "none").transpose("predictor", ...)
    values, errors = (
        np.column_stack([shifted[name + end].values for name in ("kfold_claim", "table_risk", "worst_risk")])
        for end in ("", "_se")
    )
    names = [
        f"{SPLITS}-fold claims",
        "true risk",
        *(f"worst of {shift}" for shift in shifted["shift"].values),
    ]
    return _dots(axes, names, values, errors, styles)


def _favoured(axes: Any, cube: "xr.Dataset", styles: list[dict[str, Any]]) -> None:
    own = cube.transpose("predictor", "rank", ...)
    favoured = np.where((own["failure"] == "").values[:, None], own["favoured"].values, "")
    gains = (own["favoured_weight"] / own["favoured_share"]).values
    names = [name for name in dict.fromkeys(favoured.T.ravel().tolist()) if name]
    values, places = np.full((len(styles), len(names)), np.nan), _offsets(len(styles))
    for learner, rank in np.argwhere(favoured != ""):
        band = names.index(favoured[learner, rank])
        risk = values[learner, band] = own["favoured_risk"].values[learner, rank]
        beside = {"xytext": (5, 0), "textcoords": "offset points", "va": "center", "fontsize": 6.5}
        axes.annotate(f"{gains[learner, rank]:.3g}×", (risk, band + places[learner]), **beside)
    _dots(axes, names, values, 0 * values, styles)
    axes.set_xlim(0, 1.2 * np.nanmax(values, initial=0) or 1)


def plot_comparison(cube: "xr.Dataset") -> "Figure":
    """Claims, risks and worst cases; and beside them, what is favoured by the shift that hurts most."""
    cube, plot = checked_comparison(cube), sdtframe.plot
    labels, sizes = cube["predictor"].values.tolist(), cube["n"].values.tolist()
    styles = list(plot.line_styles(labels).values())
    figure, grid = plot.panels(2 * len(sizes), share_x=False, columns=2)
    titles = []
    for n, left, right in zip(sizes, grid[::2], grid[1::2], strict=True):
        own = cube.sel(n=n)
        handles = _risks(left, own, styles)
        harshest = own.isel(shift=int(own["worst_risk"].fillna(0).sum("predictor").values.argmax()))
        _favoured(right, harshest, styles)
        titles += [f"n = {n}", _text(f"{harshest['shift'].item()} favours")]
    bands = max(len(axes.get_yticks()) for axes in grid)
    figure.set_size_inches(
        figure.get_figwidth(), len(sizes) * (0.7 + bands * (0.14 + 0.06 * len(labels))) + 0.4
    )
    notes = ["Bars are two standard errors each way.", STANDS_IN]
    plot.finish(
        figure,
        _text(f"risk, {cube.attrs['loss']} loss"),
        "",
        titles,
        dict(zip(labels, handles, strict=True)),
        notes,
    )
    grid[-1].set_xlabel("risk there, and the gain in weight")
    return figure
