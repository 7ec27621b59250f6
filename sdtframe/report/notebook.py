"""Verdicts as HTML, for a notebook and for the report."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from sdtframe.report.formats import Strong, html_table
from sdtframe.report.verdicts import as_verdicts, cautions, format_verdicts, printed_rows, sentence

if TYPE_CHECKING:
    import xarray as xr

_MOST_ROWS = 40


def verdict_table(verdict: xr.Dataset) -> str:
    """A long table shows its winners, and folds the whole away."""
    rows = printed_rows([verdict])
    notes = ["Lower is better, and the best is bold."]
    notes += ["± is one standard error."] * bool((verdict["se"] > 0).any())
    notes += ["Columns named after state variables give the worst state."] * bool(
        "state" in verdict and (verdict["state"] >= 0).any()
    )

    def scrolling(table: str) -> str:
        return f'<div class="wide" style="overflow-x:auto" tabindex="0">{table}</div>'

    table = scrolling(html_table(rows))
    if len(rows) > _MOST_ROWS:
        best = [row for row in rows if isinstance(row["predictor"], Strong)]
        whole = f"<details><summary>All {len(rows):,} rows</summary>{table}</details>"
        table = (scrolling(html_table(best)) if 0 < len(best) <= _MOST_ROWS else "") + whole
    return f'{table}<p class="note"><small>{" ".join(notes)}</small></p>'


def caution_lines(verdicts: Sequence[xr.Dataset]) -> str:
    return "".join(
        f'<p class="caution"><strong>Caution.</strong> {escape(x)}</p>' for x in cautions(verdicts)
    )


class Summary:
    """Prints as `sdt run` does, and in a notebook shows as a sentence and a table."""

    def __init__(self, verdicts: list[xr.Dataset]) -> None:
        self.verdicts = verdicts

    def __repr__(self) -> str:
        return format_verdicts(self.verdicts).rstrip()

    def _repr_html_(self) -> str:
        parts = (f"<p>{escape(sentence(verdict))}</p>{verdict_table(verdict)}" for verdict in self.verdicts)
        # A notebook would read $…$ in a label as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{caution_lines(self.verdicts)}</div>'
        )


def summary(verdicts: xr.Dataset | Sequence[xr.Dataset]) -> Summary:
    """One verdict or several, for display."""
    return Summary(as_verdicts(verdicts))
