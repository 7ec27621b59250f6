"""What the benchmarks share: a clock, and a row of the table in docs/performance.md."""

import os
import subprocess
import sys
import tempfile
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


def command(*arguments):
    """Runs a process, and gives its peak memory in bytes."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([str(argument) for argument in arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def shown(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"


def cells(*values):
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def heading(*names):
    print()
    cells(*names)
    cells(*["---"] * len(names))


def row(work, baseline, theirs, ours, target, ratio=None):
    cells(work, baseline, shown(theirs), shown(ours), ratio or f"{theirs / ours:.3g}×", target)
