"""Two more tables for reading: designs by predictors, and what holds in a state that was named."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sdtframe.cube.entries import entries
from sdtframe.errors import SdtError
from sdtframe.graph.variables import shown
from sdtframe.report.constraints import listed
from sdtframe.report.formats import Strong, format_rows, with_error
from sdtframe.report.verdicts import HOW, as_verdicts, how_computed

if TYPE_CHECKING:
    import xarray as xr


def format_wide(
    verdicts: xr.Dataset | Sequence[xr.Dataset], style: str = "table", *, digits: int | None = None
) -> str:
    """For each verdict, a row for each design and a column for each predictor, with the best marked."""
    if style in ("csv", "json"):
        raise SdtError(f"a wide table is for reading: {style} keeps a row for each predictor and design")
    verdicts, tables = as_verdicts(verdicts), []
    for verdict in verdicts:
        heading = f"{verdict.attrs['criterion']}: {verdict.attrs['title']}, lower is better\n\n"
        rows = _wide_rows(verdict, digits, star=style == "table")
        if style != "table" and len(verdicts) > 1:
            rows = [{"criterion": verdict.attrs["criterion"]} | row for row in rows]
        tables.append(heading * (style == "table") + format_rows(rows, style))
    return "\n".join(tables)


def _wide_rows(verdict: xr.Dataset, digits: int | None, star: bool) -> list[dict[str, Any]]:
    rows = []
    for design, own in itertools.groupby(entries(verdict, failed=True), lambda entry: entry.design):
        row: dict[str, Any] = {name: shown(value) for name, value in design.items()}
        ways: dict[str, list[str]] = {}
        for entry in own:
            cell = with_error(entry.value, entry.se, digits) + " *" * (star and entry.best)
            cell += {"violated": " (not eligible)", "open": " (eligibility open)"}.get(entry.eligibility, "")
            # A design may have a predictor's name.
            column = entry.label + " (oracle)" * entry.is_oracle + " " * (entry.label in design)
            row[column] = Strong(cell) if entry.best else cell
            ways.setdefault(how_computed(entry), []).append(entry.label)
        how = (f"{listed(labels)}: " * (len(ways) > 1) + way for way, labels in ways.items())
        rows.append(row | {HOW: "; ".join(how)})
    return rows


def readable_state_rows(rows: Sequence[dict[str, Any]], digits: int | None) -> list[dict[str, Any]]:
    """Rows of `at_state`, with each value beside its standard error."""
    readable = []
    for row in rows:
        errors = {key for key in row if key.removesuffix("_se") in row and key.endswith("_se")}
        cells = {
            key: with_error(value, row[f"{key}_se"], digits) if f"{key}_se" in errors else value
            for key, value in row.items()
            if key not in (*errors, "evidence", "method", "trusted")
        }
        readable.append(cells | {HOW: row["method"] + ", NOT TRUSTED" * (not row["trusted"])})
    return readable
