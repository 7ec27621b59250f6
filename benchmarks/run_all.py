"""Runs every benchmark in turn, and prints the tables of docs/performance.md. Keep the machine idle meanwhile."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    scripts = sorted(Path(__file__).parent.glob("bench_*.py"))
    sys.exit(max(subprocess.run([sys.executable, script]).returncode for script in scripts))
