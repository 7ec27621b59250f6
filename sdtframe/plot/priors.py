"""The least favourable prior of a solution."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sdtframe.errors import SdtError
from sdtframe.plot import selection
from sdtframe.plot.canvas import COLOURS, finish, panels, plain
from sdtframe.plot.selection import At
from sdtframe.plot.surfaces import chosen_axes

_LARGEST_DISC = 15.0  # points across


def prior(solution: Any, x: str | None = None, y: str | None = None, *, at: At = None) -> Figure:
    """The weights along the state variable `x`, or as discs over `x` and `y`, summed over the rest."""
    import pandas as pd

    if not hasattr(solution, "optima"):
        raise SdtError("expected the result of sdtframe.solve")
    designs, left_out = selection.spaced(selection.allowed_designs(solution.lower.notnull(), at), 6, at)
    priors = [solution.at(**design).prior for design in designs]
    columns = {str(name): own.to_numpy() for name, own in pd.concat(priors).drop(columns="weight").items()}
    names = chosen_axes(columns, [x] if x and not y else [x, y], 1 + bool(y))
    # States that differ by a rounding error are one point of the picture.
    steps = {name: np.ptp(columns[name]) / 2000 or 1 for name in names}
    margins = [
        own.groupby([(own[name] / steps[name]).round().to_numpy() for name in names]).agg(
            dict.fromkeys(names, "mean") | {"weight": "sum"}
        )
        for own in priors
    ]
    heaviest = max(margin["weight"].max() for margin in margins)
    figure, grid = panels(len(designs), share_y=len(names) == 2, square=len(names) == 2)
    disc: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.65}
    for axes, margin in zip(grid, margins, strict=True):
        places, weight = margin[names[0]], margin["weight"]
        if len(names) == 2:
            axes.scatter(places, margin[names[1]], _LARGEST_DISC**2 * weight / heaviest, linewidths=0, **disc)
            axes.margins(0.08)
        else:
            axes.vlines(places, 0, weight, color=COLOURS[0], linewidth=1)
            axes.plot(places, weight, "o", color=COLOURS[0], markersize=3)
            axes.set_ylim(0, 1.08 * weight.max())
    keys = [float(f"{heaviest * share:.1g}") for share in (0.04, 0.25, 0.9)] if len(names) == 2 else []
    legend = {
        f"weight {key:g}": Line2D(
            [], [], ls="", marker="o", mew=0, ms=_LARGEST_DISC * (key / heaviest) ** 0.5, **disc
        )
        for key in keys
    }
    fixed = {name: own[0] for name, own in columns.items() if not np.ptp(own) and name not in names}
    which = "prior" if solution.criterion.startswith("bayes") else "least favourable prior"
    notes = [
        f"The {which}{', summed over the other state variables' * (len(columns) > len(names) + len(fixed))}.",
        f"All its weight is at {selection.design_title(fixed)}." * (0 < len(fixed) <= 3),
        "The solver's bounds did not close." * (not all(solution.at(**design).closed for design in designs)),
        left_out,
    ]
    titles = [selection.design_title(design) for design in designs]
    return finish(
        figure, plain(names[0]), plain(names[1]) if len(names) == 2 else "weight", titles, legend, notes
    )
