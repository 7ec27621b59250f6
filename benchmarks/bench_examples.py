"""The examples that 0.1.0 had, beside that release, and how many of their exact maxima are proved.

    python benchmarks/bench_examples.py RELEASE [--commands] [FILE …]

RELEASE is a checkout of commit 3745ed1, installed in its own `.venv`. Both versions run its files, in turns.
Python times are processor time on one worker, after imports and a first run; `--commands` times whole processes.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from harness import cells, command, heading, shown, timed

FOLDERS = (".", "design", "dominitz_manski", "trials", "sampling")
RUNNER = """
import json, sys, time, sdtframe
for line in sys.stdin:
    start = time.process_time()
    cube = sdtframe.evaluate(sdtframe.load(line.strip()), workers=1)
    verdict = sdtframe.reduce(cube)
    seconds = time.process_time() - start
    evidence = verdict["evidence"].values.ravel().tolist() if "evidence" in verdict else []
    print(json.dumps([seconds, evidence.count("proved"), evidence.count("found")]), flush=True)
"""


def runner(python):
    process = subprocess.Popen(
        [python, "-P", "-c", RUNNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def run(path):
        print(path, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    return run


def whole_process(python):
    return lambda path: [timed(lambda: command(python, "-P", "-m", "sdtframe", "run", path))[0], 0, 0]


if __name__ == "__main__":
    release, *files = (Path(word) for word in sys.argv[1:] if word != "--commands")
    paths = files or [path for own in FOLDERS for path in sorted((release / "examples" / own).glob("*.sdt"))]
    timer = whole_process if "--commands" in sys.argv else runner
    old, new = timer(release / ".venv/bin/python"), timer(sys.executable)
    old(paths[0]), new(paths[0])
    heading("Example", "0.1.0", "Now", "Times as long", "Proved", "Found")
    ratios, counts = [], []
    for path in paths:
        (before, *_), (now, *evidence) = old(path), new(path)
        ratios.append(now / before)
        counts.append(evidence)
        cells(f"`{path.stem}`", shown(before), shown(now), f"{now / before:.2f}", *evidence)
    cells(
        "Median, and totals", "", "", f"{statistics.median(ratios):.2f}", *map(sum, zip(*counts, strict=True))
    )
