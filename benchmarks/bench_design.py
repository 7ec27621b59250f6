"""Simon's two-stage design among 8,624, beside a tiny run and beside R's clinfun::ph2simon.

    python benchmarks/bench_design.py [--agree]

The second row needs `Rscript` on the path, or in the variable RSCRIPT, with the package clinfun.
`--agree` also compares the optimal designs of other problems with R's.
"""

import csv
import os
import shutil
import sys

from harness import ROOT, SDT, cells, command, heading, row, timed

import sdtframe

SIMON = ROOT / "examples/design/simon.sdt"
RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")
PROBLEMS = [
    (0.05, 0.25, 0.05, 0.8),
    (0.1, 0.3, 0.05, 0.9),
    (0.3, 0.5, 0.1, 0.9),
    (0.5, 0.7, 0.05, 0.8),
    (0.7, 0.9, 0.1, 0.9),
]


def ph2simon(poor, good, alpha, power, most=100):
    """r1, n1, r, n, the patients expected, and the seconds that one call takes."""
    call = f"clinfun::ph2simon({poor}, {good}, {alpha}, {1 - power:g}, nmax = {most})"
    script = f"x <- {call}$out; t <- system.time(for (i in 1:20) {call})[[3]] / 20; "
    script += "cat(format(c(x[which.min(x[, 5]), 1:5], t), digits = 15))"
    return [float(word) for word in command(RSCRIPT, "-e", script).split()]


def agree():
    heading("poor, good, size, power", "ph2simon: r1, n1, r, n", "Ours", "Patients expected", "Difference")
    for problem in PROBLEMS:
        *design, patients, _ = ph2simon(*problem)
        r1, n1, r, n = theirs = [int(value) for value in design]
        ranges = {"r1": (r1, 3, 0), "n1": (n1, 4, 1), "r": (r, 4, 0), "n": (n, 5, 2)}
        around = {
            name: range(max(low, at - reach), at + reach + 1) for name, (at, reach, low) in ranges.items()
        }
        constants = dict(zip(("poor", "good", "alpha", "power"), problem, strict=True))
        best = sdtframe.best_design(sdtframe.load(SIMON, constants | around), workers=1).iloc[0]
        ours = [int(best[name]) for name in ranges]
        cells(problem, theirs, ours, f"{best['value']:.7f}", f"{best['value'] - patients:.1e}")
        assert ours == theirs and abs(best["value"] - patients) < 1e-9


if __name__ == "__main__":
    heading()
    tiny = timed(lambda: command(*SDT, "run", ROOT / "benchmarks/models/tiny_sample.sdt"), 3)[0]
    ours, table = timed(lambda: command(*SDT, "design", SIMON, "--format", "csv"), 2)
    best = next(csv.DictReader(table.splitlines()))
    assert [best[name] for name in ("n1", "r1", "n", "r", "evidence")] == ["13", "3", "43", "12", "proved"]
    work = "`sdt design` on Simon's 8,624 designs"
    row(
        f"{work}, whole process",
        "a tiny `sdt run`",
        tiny,
        ours,
        "≤ 10× the time",
        f"{ours / tiny:.2g}× the time",
    )
    if RSCRIPT:
        theirs = ph2simon(0.2, 0.4, 0.05, 0.8, 45)[-1]
        inside = timed(lambda: sdtframe.best_design(sdtframe.load(SIMON)), 2)[0]
        row(
            f"{work}, in Python",
            "`ph2simon`, up to n = 45",
            theirs,
            inside,
            "none",
            f"{inside / theirs:.3g}× the time",
        )
        if "--agree" in sys.argv:
            agree()
