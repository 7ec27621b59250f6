"""Constraints and reports in words, and as cells of a table."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sdtframe.cube.entries import Entry, Worst
from sdtframe.graph.variables import shown
from sdtframe.report.formats import with_error

ANSWERS = {"met": "yes", "open": "open", "violated": "no"}  # to whether a predictor is eligible
_MOST_REPORT_COLUMNS = 8


def rounded(value: Any, digits: int) -> Any:
    if np.asarray(value).dtype.kind != "f":
        return value
    return np.vectorize(lambda x: float(f"{x:.{digits}g}") if abs(x) < 1e4 else round(x, 2))(value)


def listed(labels: list[str], last: str = ", ") -> str:
    if len(labels) > 8:
        return f"{', '.join(labels[:8])} and {len(labels) - 8} more"
    return last.join(filter(None, [", ".join(labels[:-1]), *labels[-1:]]))


def state_words(values: dict[str, Any], digits: int = 10) -> str:
    return ", ".join(f"{name} = {shown(rounded(value, digits), 8)}" for name, value in values.items())


def constraint_cells(entry: Entry, digits: int | None = None) -> dict[str, str]:
    """Whether it is eligible, and each worst value with its evidence."""
    cells = {"eligible": ANSWERS[entry.eligibility]} if entry.worst else {}
    return cells | {
        worst.name.replace("_", " "): f"{with_error(worst.value, worst.se, digits)} ({worst.evidence})"
        for worst in entry.worst
        if not math.isnan(worst.value)
    }


def report_cells(entry: Entry, digits: int | None = None) -> dict[str, str]:
    """The reports at the entry's worst state."""
    first = list(entry.reports.items())[:_MOST_REPORT_COLUMNS]
    return {
        f"{name} there": with_error(value, se, digits) for name, (value, se) in first if not math.isnan(value)
    }


def breach(worst: Worst) -> str:
    """As in "coverage >= 0.95, with 0.794614 at p = 0.0546"."""
    value = with_error(worst.value, worst.se)
    if not worst.se and value == with_error(worst.bound):
        value = f"{worst.value:.12g}"
    return f"{worst.label}, with {value}" + f" at {state_words(worst.state, 6)}" * bool(worst.state)


def eligibility_lines(entry: Entry) -> list[str]:
    """Where a predictor breaks a constraint, or may."""
    opening = (
        f"{entry.label} breaks"
        if entry.eligibility == "violated"
        else f"Noise leaves open whether {entry.label} keeps"
    )
    return [
        f"{opening} {breach(worst)}." for worst in entry.worst if worst.standing == entry.eligibility != "met"
    ]


def constraint_cautions(every: list[Entry]) -> list[str]:
    eligible = [entry for entry in every if entry.eligible and not entry.is_oracle]
    doubts = {
        "Simulation noise leaves open whether a constraint is kept by {}. More --draws may settle it.": (
            entry.label for entry in eligible if entry.eligibility == "open"
        ),
        "No state was found in which {} breaks a constraint, but one was not ruled out. --prove goes on.": (
            entry.label for entry in eligible if any(worst.unsettled for worst in entry.worst)
        ),
    }
    return [
        note.format(listed(own)) for note, labels in doubts.items() if (own := list(dict.fromkeys(labels)))
    ]
