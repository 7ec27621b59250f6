"""Solutions as rows for programs, and as text for people."""

from __future__ import annotations

import decimal
import json
import math
from typing import Any

from sdtframe.graph.variables import assignments
from sdtframe.numerics.arrays import Array
from sdtframe.optimal.optima import Optima, Optimum, Standing, relative_gap
from sdtframe.report.formats import format_rows, with_error

_MOST_STATES, _MOST_PREDICTORS = 8, 25
_BOUNDS = ("lower", "upper", "gap", "closed", "certified")
_GROUNDS = ("evidence", "value_lower", "value_upper", "method", "trusted")


def _outwards(optimum: Optimum, tolerance: float) -> tuple[str, str]:
    """With digits enough to show the tolerance, rounded so that what is printed still holds the value between."""
    digits = min(max(7, 3 - math.floor(math.log10(tolerance))), 12)
    ends = ((optimum.lower, decimal.ROUND_FLOOR), (optimum.upper, decimal.ROUND_CEILING))
    lower, upper = (float(decimal.Context(digits, way).create_decimal(f"{end:.12g}")) for end, way in ends)
    return f"{lower + 0:.{digits}g}", f"{upper + 0:.{digits}g}"


def _distance(standing: Standing, optimum: Optimum, tolerance: float) -> str:
    if not standing.trusted:
        return "NOT TRUSTED"
    if not standing.eligible:
        return "not eligible"
    if (
        optimum.closed
        and not standing.se
        and (standing.above <= 2 * tolerance or standing.value <= optimum.upper)
    ):
        return "attains it"
    if not math.isfinite(standing.above):
        return f"{with_error(standing.value - optimum.lower, standing.se)} above"
    percent = 100 * standing.above
    text = f"{percent:,.1f}" if percent >= 1 else f"{percent:.2g}"
    if standing.se:
        text = with_error(percent, 100 * standing.se / abs(optimum.lower))
    return f"{'at most ' * (not optimum.closed)}{text}% above"


def cautions(solution: Optima) -> list[str]:
    """What a reader must know before quoting the numbers."""
    notes = [f"No rule can keep the constraints at {assignments(design)}." for design in solution.impossible]
    for optimum in solution.optima:
        where = f" at {assignments(optimum.design)}" * bool(optimum.design)
        if not optimum.closed:
            notes.append(
                f"The bounds{where} did not close: they are a relative {optimum.gap:.2g} apart, "
                f"and {solution.tolerance:g} was asked for."
            )
        elif optimum.attained.evidence == "found":
            proved = f" It is at most {optimum.value_upper:.7g}." * math.isfinite(optimum.value_upper)
            notes.append(
                f"The upper bound{where} is the largest found: a higher peak was not ruled out.{proved}"
            )
        if optimum.surely < optimum.lower and optimum.attained.evidence in ("proved", "found"):
            notes.append(
                f"The lower bound{where} is an estimate. A proof needs a loss that does not read the continuous "
                "draw and is bounded below, and a distribution that declares an enclosure of its density."
            )
        notes += [
            f"The rule{where} keeps {binding.label} in every state that was found, which is no proof."
            for binding in optimum.constraints.values()
            if binding.worst.evidence != "proved"
        ]
    return notes


def _computed(method: str, evidence: str) -> str:
    return evidence if evidence == "simulated" else f"{method}, {evidence.replace('found', 'largest found')}"


def _heaviest(heading: str, columns: dict[str, Array]) -> list[str]:
    """The last column holds the weights."""
    *_, weights = columns.values()
    heaviest = sorted((-weights).argsort(kind="stable")[:_MOST_STATES])
    rows = [{name: f"{values[row] + 0:.4g}" for name, values in columns.items()} for row in heaviest]
    some = f", the heaviest {len(rows)} of {len(weights)} states" * (len(rows) < len(weights))
    return [f"{heading}{some}:", *(f"  {line}" for line in format_rows(rows).splitlines())] if rows else []


def _block(solution: Optima, optimum: Optimum) -> str:
    lower, upper = _outwards(optimum, solution.tolerance)
    state = (
        "0, to rounding"
        if optimum.vanishes
        else f"relative gap {relative_gap(float(lower), float(upper)):.1e}"
    )
    lines = [f"best possible: {lower} to {upper} ({state}{', NOT CLOSED' * (not optimum.closed)})"]
    lines += [f"computed: {_computed(optimum.method, optimum.evidence)}"]
    ranked = sorted(optimum.predictors.items(), key=lambda item: item[1].value)
    lines += [
        f"{label}: {_distance(standing, optimum, solution.tolerance)} ({with_error(standing.value, standing.se)}), "
        f"{_computed(standing.method, standing.evidence)}"
        for label, standing in ranked[:_MOST_PREDICTORS]
    ]
    lines += [f"… and {len(ranked) - _MOST_PREDICTORS} more, which --format csv lists"] * (
        len(ranked) > _MOST_PREDICTORS
    )
    if not solution.criterion.startswith("bayes"):
        lines += _heaviest("least favourable prior", optimum.support)
    for binding in optimum.constraints.values():
        lines.append(
            f"subject to {binding.label}: at worst {binding.worst.value:.7g}, {binding.worst.evidence}"
        )
        lines += _heaviest("least favourable multipliers", binding.support)
    return f"{assignments(optimum.design)}\n" * bool(optimum.design) + "".join(
        f"  {line}\n" for line in lines
    )


def format_solution(solution: Optima, style: str = "table") -> str:
    """`style` is one of FORMATS."""
    if style == "table":
        heading = f"{solution.criterion}: the lowest {solution.title} that any rule can have\n"
        notes = [f"{note}\n" for note in cautions(solution)]
        return "\n".join([heading, *(_block(solution, optimum) for optimum in solution.optima), *notes])
    rows = [_row(solution, optimum, style in ("csv", "json")) for optimum in solution.optima]
    if style != "json":
        return format_rows(rows, style)
    records = json.loads(format_rows(rows, style))
    for record, optimum in zip(records, solution.optima, strict=True):
        record["prior"] = _listed(optimum.support)
        if optimum.constraints:
            record["multipliers"] = {name: _listed(own.support) for name, own in optimum.constraints.items()}
    return json.dumps(records, indent=2, ensure_ascii=False) + "\n"


def _listed(columns: dict[str, Array]) -> dict[str, list[float]]:
    return {name: values.tolist() for name, values in columns.items()}


def _row(solution: Optima, optimum: Optimum, for_programs: bool) -> dict[str, Any]:
    taken = (*_BOUNDS, *_GROUNDS, "prior", "multipliers", "computed")  # a design may bear one of these names
    row = {f"design {name}" if name in taken else name: value for name, value in optimum.design.items()}
    if not for_programs:
        row |= dict(zip(_BOUNDS, _outwards(optimum, solution.tolerance), strict=False))
        row |= {
            "closed": "yes" if optimum.closed else "NO",
            "computed": _computed(optimum.method, optimum.evidence),
        }
        return row | {
            f"{label} " * (label in row)
            or label: f"{_distance(own, optimum, solution.tolerance)} ({_computed(own.method, own.evidence)})"
            for label, own in optimum.predictors.items()
        }
    row |= {name: getattr(optimum, name) for name in _BOUNDS}
    for label, own in optimum.predictors.items():
        row |= {f"value[{label}]": own.value, f"percent_above[{label}]": 100 * own.above}
    row |= {name: getattr(optimum, name) for name in _GROUNDS}
    row |= {name: binding.worst.value for name, binding in optimum.constraints.items()}
    fields = ["evidence", "method", "trusted", *["eligible"] * bool(optimum.constraints)]
    return row | {
        f"{name}[{label}]": getattr(own, name) for label, own in optimum.predictors.items() for name in fields
    }
