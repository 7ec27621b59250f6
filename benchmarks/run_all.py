"""Runs every benchmark in turn, and prints the tables of docs/performance.md. Keep the machine idle meanwhile.

    python benchmarks/run_all.py [RELEASE]

RELEASE is as for bench_examples.py, which is left out without it.
"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    commands = {script.name: [script] for script in sorted(Path(__file__).parent.glob("bench_*.py"))}
    examples = commands.pop("bench_examples.py") + sys.argv[1:]
    runs = [*commands.values(), *[examples] * (len(examples) > 1)]
    sys.exit(max(subprocess.run([sys.executable, *run]).returncode for run in runs))
