"""A comparison for people: what K-fold claimed, the true risk, the worst case, and what the worst shift favours."""

from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

import sdtframe

from .fits import SPLITS
from .record import STANDS_IN

if TYPE_CHECKING:
    import xarray as xr


def checked_comparison(cube: Any) -> "xr.Dataset":
    """With its verdicts, and with a dimension of length 1 for whatever was picked out."""
    if "kfold_claim" not in getattr(cube, "data_vars", ()):
        raise sdtframe.SdtError("expected a cube from compare")
    verdicts = {
        "worst_risk": sdtframe.reduce(cube, "minimax"),
        "worst_regret": sdtframe.reduce(cube, "minimax_regret"),
    }
    for dim in ("predictor", "n", "shift"):
        cube = cube if dim in cube.dims else cube.expand_dims(dim)
    fields = {"": "value", "_se": "se", "_best": "best"}
    return cube.assign(
        {name + end: own[field].variable for name, own in verdicts.items() for end, field in fields.items()}
    )


def favours(cell: "xr.Dataset") -> str:
    """For one learner, size and shift."""
    names, shares, weights = (cell[f"favoured{end}"].values for end in ("", "_share", "_weight"))
    if moved := cell["moved"].item():
        return f"{moved}; most of all {names[0]} ({weights[0] / shares[0]:.3g}×)"
    gains = zip(names, shares, weights, strict=True)
    return "; ".join(
        f"{name} ({100 * share:.3g}% → {100 * weight:.3g}%)" for name, share, weight in gains if name
    )


def comparison_rows(cube: "xr.Dataset") -> list[dict[str, Any]]:
    """One row for each size, shift and learner."""
    cube, rows = checked_comparison(cube), []
    cube = cube.drop_dims(["state", "row", "objective"])
    for size, shift, learner in np.ndindex(*(cube.sizes[dim] for dim in ("n", "shift", "predictor"))):
        cell = cube.isel(n=size, shift=shift, predictor=learner)
        numbers = [
            name + end
            for name in ("kfold_claim", "table_risk", "worst_risk", "worst_regret")
            for end in ("", "_se")
        ]
        names = [
            "predictor",
            "n",
            "shift",
            *numbers,
            "worst_risk_best",
            "worst_regret_best",
            "draws",
            "method",
            "trusted",
        ]
        row = {name: cell[name].item() for name in names}
        failure = cell["failure"].item()
        evidence = {"evidence": "" if failure else "simulated", "failure": failure}
        rows.append(row | {"favours": "" if failure else favours(cell)} | evidence)
    return rows


def _conclusion(rows: list[dict[str, Any]]) -> str:
    def leaders(name: str) -> str:
        labels = [row["predictor"] for row in rows if row[f"{name}_best"]]
        return " and ".join(labels) + ", tied" * (len(labels) > 1)

    return f"Lowest worst risk: {leaders('worst_risk')}. Lowest worst regret: {leaders('worst_regret')}."


def readable(row: dict[str, Any]) -> dict[str, str]:
    titles = {
        "kfold_claim": f"{SPLITS}-fold claims",
        "table_risk": "true risk",
        "worst_risk": "worst risk",
        "worst_regret": "worst regret",
    }
    numbers = {
        title: "" if np.isnan(row[name]) else sdtframe.with_error(row[name], row[f"{name}_se"])
        for name, title in titles.items()
    }
    return {"learner": row["predictor"], **numbers} | (
        {"the worst shift favours": row["favours"]} if row["favours"] else {}
    )


class Comparison:
    """Prints as `sdt compare` does. `rows` has the same numbers for programs."""

    def __init__(self, cube: "xr.Dataset") -> None:
        self.rows, self.loss = comparison_rows(cube), cube.attrs["loss"]
        failed = (row for row in self.rows if row["failure"])
        said = (f"{row['predictor']} fails at n = {row['n']}: {row['failure']}" for row in failed)
        self.failures = list(dict.fromkeys(said))

    def __repr__(self) -> str:
        blocks: dict[str, list[dict[str, Any]]] = {}
        for row in (row for row in self.rows if not row["failure"]):
            blocks.setdefault(f"n = {row['n']} ({row['draws']} samples), shift = {row['shift']}", []).append(
                row
            )
        parts = [f"Risk under {self.loss} loss, lower is better"]
        for title, rows in blocks.items():
            ranked = sorted(rows, key=lambda row: row["worst_risk"])
            table = sdtframe.format_rows(
                [{"": "*" * row["worst_risk_best"]} | readable(row) for row in ranked]
            )
            parts.append("\n  ".join([title, *table.splitlines(), _conclusion(ranked)]))
        notes = ["± is one standard error. Regret is against the best of the learners.", STANDS_IN]
        return "\n\n".join([*parts, "\n".join([*self.failures, *notes])])

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(repr(self))}</pre>'


def summarise(cube: "xr.Dataset") -> Comparison:
    """A cube from `compare`, for display."""
    return Comparison(cube)
