"""`sdt size`, as a whole process, against one `sdt run` at the size that it finds."""

import csv

from harness import ROOT, SDT, command, heading, row, timed

QUESTIONS = {"examples/two_arm_trial.sdt": 0.01, "benchmarks/models/conversion_test.sdt": 0.2}

if __name__ == "__main__":
    heading()
    for name, target in QUESTIONS.items():
        asked = ["size", ROOT / name, "--below", target, "--up-to", 10**6, "--format", "csv"]
        ours, printed = timed(lambda asked=asked: command(*SDT, *asked))
        n = max(int(found["n"]) for found in csv.DictReader(printed.splitlines()))
        once, _ = timed(lambda name=name, n=n: command(*SDT, "run", ROOT / name, "--set", f"n={n}"), 3)
        work = f"`sdt size {name.rpartition('/')[2]} --below {target}`"
        row(work, f"`sdt run` at n = {n:,}", once, ours, "at most 10×", f"{ours / once:.2g}× as long")
