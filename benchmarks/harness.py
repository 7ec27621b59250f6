"""What the benchmarks share: a clock, and a row of the table in docs/performance.md."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SDT = [sys.executable, "-m", "sdtframe"]

# A checkpoint left by one run would make the next look fast.
os.environ["SDT_CHECKPOINTS"] = "off"


def timed(work, repeats=1):
    """The shortest of some runs, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def in_turns(*works, turns=9, seconds=0.3):
    """The median time of each piece of short work. They take turns of equal length, and so meet the same load."""
    times = [[] for _ in works]
    for _ in range(turns):
        for work, own in zip(works, times, strict=True):
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                own.append(timed(work)[0])
    return [statistics.median(own) for own in times]


def command(*arguments):
    finished = subprocess.run([str(argument) for argument in arguments], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def peak_memory(*arguments):
    """Of a process, in bytes. A small launcher starts it, since a child's peak starts from its parent's."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(command(sys.executable, "-c", launcher, *arguments)) * (
        1 if sys.platform == "darwin" else 1024
    )


def shown(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"


def cells(*values):
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def heading(*names):
    names = names or ("Work", "Baseline", "Baseline time", "Our time", "Ratio", "Target")
    print()
    cells(*names)
    cells(*["---"] * len(names))


def row(work, baseline, theirs, ours, target, ratio=None):
    cells(work, baseline, shown(theirs), shown(ours), ratio or f"{theirs / ours:.3g}×", target)
