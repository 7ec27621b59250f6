"""Proofs, statistics, constraints, stages, size, solve and simulators: each beside an expert's script.

    python benchmarks/bench_features.py [MODEL …] [--small | --large] [--python]

Every model runs small and at ten times the size, through Python, the command line and a cluster of two workers, and
every answer must agree with the script's. `--python` leaves out the last two interfaces, and counts the processor
time of one worker, which a busy machine disturbs less.
"""

import argparse
import contextlib
import csv
import time
from dataclasses import dataclass, field

import feature_scripts
import numpy as np
from distributed import Client, LocalCluster
from harness import ROOT, SDT, cells, command, heading, shown

import sdtframe

MODELS = ROOT / "benchmarks" / "features"
REPEATED_BELOW = 0.5  # seconds; a first run also loads code


@dataclass
class Case:
    covers: str
    sizes: tuple[float, float]
    command: str = "run"
    options: dict = field(default_factory=dict)
    columns: tuple[str, ...] = ("value",)
    setting: str = "n"
    plugins: tuple = ()
    tolerance: float = 2e-6


CASES = {
    "costly_treatment": Case("a proof", (25, 250), options={"prove": True}),
    "unequal_normal_trial": Case("normal statistics", (30, 300)),
    "pooled_counts": Case("Poisson totals", (10, 100)),
    "agresti_coull": Case("an interval", (60, 600), columns=("value", "worst_coverage")),
    "non_inferiority": Case("tuning to a size", (15, 150)),
    "single_arm_size": Case("`size`", (0.19, 0.06), "size", {"below": 0.1}, ("n", "value"), "gap"),
    "paired_lead": Case("discrete stages", (20, 200)),
    "futility": Case("normal stages", (4, 40)),
    # Each side's upper bound is within 1e-4 of the truth.
    "bounded_share": Case("`solve`, estimation", (12, 120), "solve", columns=("upper",), tolerance=2e-4),
    "best_choice": Case("`solve`, a choice", (3, 30), "solve", columns=("upper",), tolerance=2e-4),
    "drifting_series": Case("a simulator", (50, 500), plugins=(MODELS / "plugins.py",)),
    "batched_series": Case("a batched simulator", (50, 500), plugins=(MODELS / "plugins.py",)),
}


def in_python(name, case, size, **where):
    """The figures, their standard errors, and the evidence for them."""
    model = sdtframe.load(MODELS / f"{name}.sdt", {case.setting: size}, plugins=case.plugins)
    if case.command == "solve":
        (optimum,) = sdtframe.solve(model, **where).optima
        return [optimum.upper], 0, "proved" if optimum.certified else "found"
    if case.command == "size":
        found = sdtframe.size(model, "n", **case.options, **where)
    else:
        found = sdtframe.reduce(sdtframe.evaluate(model, **case.options, **where))
    figures = np.concatenate([np.ravel(found[column]) for column in case.columns])
    return figures, np.max(np.ravel(found["se"])), ", ".join(np.unique(found["evidence"]))


def from_the_shell(name, case, size):
    flags = [f"--{key}" + f"={value}" * (value is not True) for key, value in case.options.items()]
    flags += ["--over=n"] * (case.command == "size") + [f"--plugin={path}" for path in case.plugins]
    asked = [case.command, MODELS / f"{name}.sdt", f"--set={case.setting}={size}", "--format=csv", *flags]
    rows = list(csv.DictReader(command(*SDT, *asked).splitlines()))
    return [float(row[column]) for column in case.columns for row in rows]


def clocked(work, clock):
    """The best of up to three runs, and the result. Work too short for the clock is repeated within a run."""
    times = []
    while len(times) < 3 and (not times or min(times) < REPEATED_BELOW):
        began, result, count = clock(), work(), 1
        while (spent := clock() - began) < 0.05:
            result, count = work(), count + 1
        times.append(spent / count)
    return min(times), result


def compare(name, case, size, client):
    """Prints a row, and tells whether all the answers agree."""
    clock, where = (time.perf_counter, {}) if client else (time.process_time, {"workers": 1})
    theirs, expected = clocked(lambda: getattr(feature_scripts, name)(size), clock)
    ours, (figures, se, evidence) = clocked(lambda: in_python(name, case, size, **where), clock)
    others = []
    if client:
        others.append(clocked(lambda: from_the_shell(name, case, size), clock))
        others.append(clocked(lambda: in_python(name, case, size, client=client)[0], clock))
    # A simulated script has an error like ours.
    agree = np.allclose(figures, expected, case.tolerance, 4 * np.sqrt(2) * se)
    agree &= all(np.allclose(own, figures, 1e-9, 0) for _, own in others)
    cells(
        *(f"`{name}`", case.covers, f"{case.setting} = {size}", evidence),
        *(shown(theirs), shown(ours), f"{theirs / ours:.2g}×"),
        *(shown(seconds) for seconds, _ in others),
        "yes" if agree else f"NO: {figures}, {[own for _, own in others]} against {expected}",
    )
    return agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--small", dest="sizes", action="store_const", const=[0], default=[0, 1])
    parser.add_argument("--large", dest="sizes", action="store_const", const=[1])
    parser.add_argument("--python", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        client, interfaces = None, []
        if not options.python:
            cluster = LocalCluster(
                n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            interfaces = ["Command line", "Two workers"]
        for where in ({"workers": 1}, {"client": client}):  # loads the code that every model needs
            in_python("agresti_coull", CASES["agresti_coull"], 5, **where)
        heading("Model", "Covers", "Size", "Evidence", "Script", "Python", "Ratio", *interfaces, "Agree")
        agreed = [
            compare(name, CASES[name], CASES[name].sizes[which], client)
            for name in options.models or CASES
            for which in options.sizes
        ]
    raise SystemExit(not all(agreed))
