"""Verdicts as rows for programs, and as tables for people."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdtframe.cube.cuts import checked_verdict
from sdtframe.cube.eligibility import constraints_of
from sdtframe.cube.entries import Entry, elements, entries
from sdtframe.graph.variables import shown
from sdtframe.report.constraints import (
    constraint_cautions,
    constraint_cells,
    eligibility_lines,
    listed,
    report_cells,
    rounded,
    state_words,
)
from sdtframe.report.formats import Strong, format_rows, rounded_outwards, with_error

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = 25
_MOST_STATE_COLUMNS = 5
RUN_AGAIN = "This was saved by sdtframe 0.1, which proved nothing and gave wrong numbers for some models. Run it again."
HOW = "how computed"  # with a space, so that no state or design has this name


def _names(verdicts: Sequence[xr.Dataset]) -> list[str]:
    """The bare name of each criterion, unless two share it."""
    labels = [verdict.attrs["criterion"] for verdict in verdicts]
    uses = Counter(label.split("(")[0].strip() for label in labels)
    return [bare if uses[bare := label.split("(")[0].strip()] == 1 else label for label in labels]


def verdict_rows(verdicts: Sequence[xr.Dataset], everything: bool = False) -> list[dict[str, Any]]:
    """One row for each criterion, predictor and design; with `everything`, also what was tuned and searched."""
    rows = []
    for name, verdict in zip(_names(verdicts), verdicts, strict=True):
        for entry in entries(verdict, failed=True):
            row = {
                "criterion": name,
                "predictor": entry.label,
                **entry.design,
                "value": entry.value,
                "se": entry.se,
                "best": entry.best,
            }
            for state, value in entry.state.items():
                row |= elements(state, value)
            flags = {"method": entry.method, "trusted": entry.trusted}
            flags |= {"searched": entry.searched, "certified": entry.certified}
            row |= (entry.details | flags if everything else {}) | entry.grounds | entry.constraint_columns
            row |= {"eligible": False} if entry.failed and constraints_of(verdict) else {}
            for report, (value, se) in entry.reports.items():
                row |= {report: value, f"{report}_se": se}
            rows.append(row)
    return rows


def how_computed(entry: Entry) -> str:
    """Its method, its evidence and whether it is trusted, as in "exact, proved"."""
    if entry.failed:
        return "FAILED"
    words = [entry.method] if entry.evidence != "simulated" else []
    if entry.evidence == "found":
        words.append("largest found" if entry.has_state else "found")
        words += [f"at most {rounded_outwards(entry.upper, up=True)}"] * math.isfinite(entry.upper)
    else:
        words.append(entry.evidence)
    return ", ".join(words + ["not searched"] * (not entry.searched) + ["NOT TRUSTED"] * (not entry.trusted))


def _readable(entry: Entry, title: str, digits: int | None) -> dict[str, str]:
    tuned = f" [{state_words(entry.tuned, 6)}]" if entry.tuned else ""
    label = entry.label + tuned + " (oracle)" * entry.is_oracle
    row = {
        "predictor": label,
        title: with_error(entry.value, entry.se, digits),
        "computed": how_computed(entry),
    }
    row |= constraint_cells(entry, digits)
    row |= {name.replace("_", " "): value for name, value in entry.details.items() if isinstance(value, str)}
    return row | ({"worst state": state_words(entry.state, 4)} if entry.has_state else {})


def _doubted(group: list[Entry]) -> list[str]:
    return [entry.label for entry in group if entry.eligible and not entry.trusted and not entry.is_oracle]


def _in_doubt(group: list[Entry]) -> bool:
    return any(entry.best and entry.eligibility == "open" for entry in group)


def _conclusion(group: list[Entry]) -> str:
    winners = [entry.label for entry in group if entry.best]
    if all(entry.failed or entry.is_oracle for entry in group) and any(entry.failed for entry in group):
        return "No winner."
    if not any(entry.eligible or entry.is_oracle for entry in group):
        return "No winner: no predictor keeps the constraints."
    if doubted := _doubted(group):
        return f"No winner: the estimate for {listed(doubted)} cannot be trusted."
    if len(winners) == 1:
        return f"Winner: {winners[0]}" + ", if it is eligible" * _in_doubt(group)
    if any("dominated_by" in entry.details for entry in group):
        return f"Not dominated: {listed(winners)}"
    noisy = any(entry.se > 0 for entry in group if entry.best)
    return f"Tie{' within simulation error' * noisy}: {listed(winners)}" if winners else "No winner."


def cautions(verdicts: Sequence[xr.Dataset]) -> list[str]:
    """What a reader must know before quoting the numbers."""
    every = [entry for verdict in verdicts for entry in entries(verdict)]
    outdated = any(verdict.attrs.get("schema") == 1 for verdict in verdicts)
    notes = {
        "cannot be trusted: a few rare samples carry the loss, and the true risk may be far higher or infinite. "
        "No winner is named. If the risk is finite, more --draws may settle it.": (
            lambda e: not e.trusted and e.method == "simulated"
        ),
        "cannot be trusted: an integral, or the search for its parameters, did not converge, a denominator may be 0, or "
        "the loss may grow so fast that samples too rare to sum over carry the risk. No winner is named. If the integral "
        "is too rough, try --method simulate; otherwise clip the answer or the denominator, or narrow the states.": lambda e: (
            not e.trusted and e.method != "simulated"
        ),
        "is infinite. So is the risk of any ratio whose denominator can be 0, however rarely, unless it is "
        "clipped or the loss is bounded.": lambda e: e.value == math.inf and e.trusted,
        "was not searched for, so it holds only for the states in the cube.": lambda e: not e.searched,
        "is the largest found: a higher one was not ruled out. --prove goes on, or says what prevents a proof.": (
            lambda e: (
                e.searched and e.evidence == "found" and e.has_state and e.value < math.inf and not outdated
            )
        ),
    }
    marked = {
        note: list(dict.fromkeys(entry.label for entry in every if applies(entry)))
        for note, applies in notes.items()
    }
    lines = [f"The value for {listed(labels)} {note}" for note, labels in marked.items() if labels]
    if failed := [e.label for verdict in verdicts for e in entries(verdict, failed=True) if e.failed]:
        labels = listed(list(dict.fromkeys(failed)))
        lines.append(
            f"There is no value for {labels}, which failed on a sample that can occur, and cannot win."
        )
    return lines + constraint_cautions(every) + _fallbacks(verdicts) + [RUN_AGAIN] * outdated


def _fallbacks(verdicts: Sequence[xr.Dataset]) -> list[str]:
    if not verdicts or "highest_fallback_rate" not in (verdict := checked_verdict(verdicts[0])):
        return []
    rates = verdict["highest_fallback_rate"].fillna(0).transpose("predictor", ...).values
    labelled = zip(verdict["predictor"].values, rates.reshape(len(rates), -1).max(1), strict=True)
    used = [f"{label} {100 * rate:.3g}%" for label, rate in labelled if rate > 0]
    return [f"The highest share of samples that fall back, over the cube's states: {listed(used)}."] * bool(
        used
    )


def _for_people(verdicts: Sequence[xr.Dataset], digits: int | None) -> str:
    blocks = []
    for verdict in verdicts:
        title = verdict.attrs["title"]
        blocks.append(f"{verdict.attrs['criterion']}: {title}, lower is better\n")
        for design, own in itertools.groupby(entries(verdict, failed=True), lambda entry: entry.design):
            group = sorted(own, key=lambda e: (e.is_oracle, e.failed, not e.eligible, e.value))
            kept = [entry for rank, entry in enumerate(group) if rank < _MOST_SHOWN or entry.is_oracle]
            rows = [
                {"": "*" * entry.best} | _readable(entry, title, digits) | report_cells(entry, digits)
                for entry in kept
            ]
            more = [f"   … and {len(group) - len(kept)} more, which --format csv lists"] * (
                len(kept) < len(group)
            )
            lines = [
                *format_rows(rows).splitlines(),
                *more,
                *itertools.chain(*map(eligibility_lines, kept)),
                _conclusion(group),
            ]
            blocks.append(
                "".join([f"{state_words(design)}\n" * bool(design), *(f"  {line}\n" for line in lines)])
            )
    notes = cautions(verdicts)
    if any(entry.se > 0 and math.isfinite(entry.se) for verdict in verdicts for entry in entries(verdict)):
        notes.insert(0, "± is one standard error. --precision or --draws makes it smaller.")
    return "\n".join([*blocks, *(["\n".join(notes) + "\n"] if notes else [])])


def printed_rows(verdicts: Sequence[xr.Dataset], digits: int | None = None) -> list[dict[str, Any]]:
    """For a table in a document: the best is bold, and a column that says nothing is left out."""
    rows: list[dict[str, Any]] = []
    heading = "value" if len(verdicts) > 1 else verdicts[0].attrs["title"]
    for name, verdict in zip(_names(verdicts), verdicts, strict=True):
        for entry in entries(verdict, failed=True):
            row: dict[str, Any] = {"criterion": name} if len(verdicts) > 1 else {}
            row |= {design: shown(value) for design, value in entry.design.items()} | _readable(
                entry, heading, digits
            )
            how = row.pop("computed")
            row |= {key: Strong(row[key]) for key in ("predictor", heading) if entry.best}
            if (
                sum(np.size(value) for value in entry.state.values()) <= _MOST_STATE_COLUMNS
                and entry.has_state
            ):
                del row["worst state"]
                for state, value in entry.state.items():
                    row |= {key: shown(rounded(x, 4)) for key, x in elements(state, value).items()}
            failed = (worst for worst in entry.worst if worst.standing == "violated" and worst.state)
            failures = {"fails at": "; ".join(state_words(worst.state, 4) for worst in failed)}
            rows.append(row | report_cells(entry, digits) | failures | {HOW: how})
    columns = dict.fromkeys(key for row in rows for key, cell in row.items() if cell or key == heading)
    return [{key: row.get(key, "") for key in sorted(columns, key=lambda key: key == HOW)} for row in rows]


def sentence(verdict: xr.Dataset) -> str:
    """The verdict in words."""
    groups = [list(own) for _, own in itertools.groupby(entries(verdict), lambda entry: entry.design)]
    title, outcomes = verdict.attrs["title"], dict[str, list[str]]()
    for group in groups:
        winners = [entry for entry in group if entry.best]
        names = listed([entry.label for entry in winners], " and ")
        if not any(entry.eligible or entry.is_oracle for entry in group):
            outcome = "no predictor keeps the constraints"
        elif not winners:
            doubted = _doubted(group)
            outcome = (
                "no winner is named"
                + f" (the estimate for {listed(doubted)} cannot be trusted)" * bool(doubted)
            )
        elif "dominated_by" in winners[0].details:
            outcome = f"{names} {'are' if len(winners) > 1 else 'is'} not dominated"
        elif len(winners) > 1:
            outcome = f"{names} tie{' within simulation error' * any(entry.se > 0 for entry in winners)}"
        else:
            outcome = (
                f"{names} is {'best' if sum(not e.is_oracle for e in group) > 1 else 'the only predictor'}"
            )
            outcome += f", at {with_error(winners[0].value, winners[0].se)}" * (len(groups) == 1)
            outcome += ", among those that keep the constraints" * any(not entry.eligible for entry in group)
        outcome += " (noise leaves eligibility open)" * _in_doubt(group)
        outcomes.setdefault(outcome, []).append(state_words(group[0].design))
    if not groups:
        return f"No predictor has a {title}."

    def where(designs: list[str]) -> str:
        names = list(groups[0][0].design)
        if len(designs) == len(groups) > 1:
            return f" for every {listed(names, ' and ')} that was run"
        if len(designs) > 4 or (len(names) > 1 and len(designs) > 2):
            return f" in {len(designs)} of {len(groups)} designs"
        if len(names) == 1:
            return f" for {names[0]} = {listed([design.partition(' = ')[2] for design in designs], ' and ')}"
        return f" for {' and for '.join(designs)}" * bool(names)

    ranked = (
        list(outcomes) if len(outcomes) <= 4 else sorted(outcomes, key=lambda key: -len(outcomes[key]))[:3]
    )
    clauses = [outcome + where(outcomes[outcome]) for outcome in ranked]
    label = verdict.attrs["criterion"]
    basis = (
        label
        if "dominated_by" in verdict
        else title + label[len(label.split("(")[0]) :].replace("(", " (", 1)
    )
    return f"By {basis}, {'; '.join(clauses)}{'; the table has the rest' * (len(ranked) < len(outcomes))}."


def as_verdicts(verdicts: xr.Dataset | Sequence[xr.Dataset]) -> list[xr.Dataset]:
    several = isinstance(verdicts, list | tuple) and len(verdicts) > 0
    return [checked_verdict(verdict) for verdict in (verdicts if several else [verdicts])]


def format_verdicts(
    verdicts: xr.Dataset | Sequence[xr.Dataset], style: str = "table", *, digits: int | None = None
) -> str:
    """One verdict or several, as text. `style` is one of FORMATS; those for reading round to `digits` decimals."""
    verdicts = as_verdicts(verdicts)
    if style == "table":
        return _for_people(verdicts, digits)
    if style in ("csv", "json"):
        return format_rows(verdict_rows(verdicts, everything=style == "json"), style)
    return format_rows(printed_rows(verdicts, digits), style)
