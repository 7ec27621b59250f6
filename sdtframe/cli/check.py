"""sdt check"""

from __future__ import annotations

import argparse

from sdtframe.cli import options as shared
from sdtframe.graph.variables import assignments, shown
from sdtframe.model.problem import Unknown
from sdtframe.plugin.offers import Command
from sdtframe.report.formats import format_rows
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.progress import Progress
from sdtframe.study.outlook import Outlook
from sdtframe.study.run import checked_effort, plan_studies
from sdtframe.study.study import Study

_MOST_ROWS = 40


def _configure(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_method(parser)


def _range(unknown: Unknown) -> str:
    name = unknown.name + "".join(f"[{size}]" for size in unknown.shape)
    if unknown.family:
        return f"{name} in {unknown.family}"
    if unknown.values is not None:
        return f"{name} in {{{shown(unknown.values, 8)[1:-1]}}}"
    return f"{name} in [{shown(unknown.lower.min())}, {shown(unknown.upper.max())}]"


def _plan(study: Study) -> list[dict[str, str]]:
    families: dict[tuple[str, str], int] = {}
    for rule in study.rules:
        plan = study.risk.evaluator.plan(study.risk.integrand(rule))
        key = (rule.name, f"{plan.engine.method}: {plan.reason}")
        families[key] = families.get(key, 0) + 1
    design = {"design": assignments(study.problem.design)} if study.problem.design else {}
    return [
        design
        | {
            "predictor": name + f" ({count} members)" * (count > 1),
            "grid states": f"{len(study.grid.points):,}",
            "method": how,
        }
        for (name, how), count in families.items()
    ]


def _run(options: argparse.Namespace) -> None:
    model = shared.load_model(options)
    effort = checked_effort(model, options.draws, options.seed, options.method, None, chooses=True)
    rows, outlook = [], Outlook()
    with Executor(workers=1) as executor:
        for _, study in plan_studies(model, options.method, effort, executor, Progress(False)):
            rows += _plan(study)
            outlook.add(study)
        work = outlook.text(timed=not model.registry.files)  # a plugin's functions may take any time
    print(f"{model.file} is a valid model.\n")
    print(f"Unknowns: {', '.join(map(_range, model.first.unknowns)) or 'none'}")
    for name, (low, high) in model.intervals.items():
        print(
            f"Chosen first: {name} in [{shown(low)}, {shown(high)}], from some tens of studies like those below"
        )
    print(f"Criteria: {', '.join(use.label for use in model.first.criteria)}\n")
    print(
        format_rows(rows[:_MOST_ROWS]) + f"… and {len(rows) - _MOST_ROWS} more\n" * (len(rows) > _MOST_ROWS)
    )
    print(work)


COMMAND = Command("check", "Validate a model, and say what a run would do.", _configure, _run)
