"""Solutions as rows for programs, and as text for people."""

from __future__ import annotations

import decimal
import json
import math

from sdtframe.graph.variables import assignments
from sdtframe.optimal.optima import Optima, Optimum, Standing
from sdtframe.report.formats import format_rows, with_error

_MOST_STATES, _MOST_PREDICTORS = 8, 25


def _outwards(optimum: Optimum) -> tuple[str, str]:
    """Seven digits, rounded so that what is printed still holds the value between."""
    ends = ((optimum.lower, decimal.ROUND_FLOOR), (optimum.upper, decimal.ROUND_CEILING))
    lower, upper = (float(decimal.Context(7, way).create_decimal(f"{end:.12g}")) for end, way in ends)
    return f"{lower + 0:.7g}", f"{upper + 0:.7g}"


def _distance(standing: Standing, optimum: Optimum, tolerance: float) -> str:
    if not standing.trusted:
        return "NOT TRUSTED"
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
    notes = []
    for optimum in solution.optima:
        where = f" at {assignments(optimum.design)}" * bool(optimum.design)
        if not optimum.closed:
            notes.append(
                f"The bounds{where} did not close: they are a relative {optimum.gap:.2g} apart, "
                f"and {solution.tolerance:g} was asked for."
            )
        elif not optimum.certified and not solution.criterion.startswith("bayes"):
            notes.append(
                f"The upper bound{where} is the largest found: there were too many states to rule out a higher peak."
            )
    return notes


def _block(solution: Optima, optimum: Optimum) -> str:
    lower, upper = _outwards(optimum)
    state = f"relative gap {optimum.gap:.1e}" if optimum.gap < 0.5 or not optimum.closed else "0, to rounding"
    lines = [f"best possible: {lower} to {upper} ({state}{', NOT CLOSED' * (not optimum.closed)})"]
    ranked = sorted(optimum.predictors.items(), key=lambda item: item[1].value)
    lines += [
        f"{label}: {_distance(standing, optimum, solution.tolerance)} ({with_error(standing.value, standing.se)})"
        for label, standing in ranked[:_MOST_PREDICTORS]
    ]
    lines += [f"… and {len(ranked) - _MOST_PREDICTORS} more, which --format csv lists"] * (
        len(ranked) > _MOST_PREDICTORS
    )
    if not solution.criterion.startswith("bayes"):
        weights = optimum.support["weight"]
        heaviest = sorted((-weights).argsort(kind="stable")[:_MOST_STATES])
        rows = [
            {name: f"{values[row] + 0:.4g}" for name, values in optimum.support.items()} for row in heaviest
        ]
        some = f", the heaviest {len(rows)} of its {len(weights)} states" * (len(rows) < len(weights))
        lines += [f"least favourable prior{some}:", *(f"  {line}" for line in format_rows(rows).splitlines())]
    return f"{assignments(optimum.design)}\n" * bool(optimum.design) + "".join(
        f"  {line}\n" for line in lines
    )


def format_solution(solution: Optima, style: str = "table") -> str:
    """`style` is one of FORMATS."""
    if style == "table":
        heading = f"{solution.criterion}: the lowest {solution.title} that any rule can have\n"
        notes = [f"{note}\n" for note in cautions(solution)]
        return "\n".join([heading, *(_block(solution, optimum) for optimum in solution.optima), *notes])
    rows = []
    for optimum in solution.optima:
        # A design may bear the name of one of these columns.
        own = ("lower", "upper", "gap", "closed", "certified", "prior")
        row = {f"design {name}" if name in own else name: value for name, value in optimum.design.items()}
        if style in ("csv", "json"):
            row |= {name: getattr(optimum, name) for name in own[:-1]}
            for label, standing in optimum.predictors.items():
                row |= {f"value[{label}]": standing.value, f"percent_above[{label}]": 100 * standing.above}
        else:
            row |= dict(zip(own, _outwards(optimum), strict=False)) | {
                "closed": "yes" if optimum.closed else "NO"
            }
            row |= {
                f"{k} " * (k in row) or k: _distance(s, optimum, solution.tolerance)
                for k, s in optimum.predictors.items()
            }
        rows.append(row)
    if style != "json":
        return format_rows(rows, style)
    records = json.loads(format_rows(rows, style))
    for record, optimum in zip(records, solution.optima, strict=True):
        record["prior"] = {name: values.tolist() for name, values in optimum.support.items()}
    return json.dumps(records, indent=2, ensure_ascii=False) + "\n"
