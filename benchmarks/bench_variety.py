"""Twelve models unlike the examples, through each interface, beside an expert's script and at ten times the size."""

import sys
import tempfile
from pathlib import Path

import expert_scripts
import numpy as np
from distributed import Client, LocalCluster
from harness import ROOT, SDT, cells, command, heading, peak_memory, shown, timed

import sdtframe

MODELS = ROOT / "benchmarks" / "models"
PLUGINS = MODELS / "plugins.py"
SIMULATING_SCRIPTS = ("fifty_predictors",)  # their errors are about those of our simulation
TEN_TIMES = {
    "five_designs": "m=200,800",
    "twenty_unknowns": "k=100",
}  # otherwise ten times n; 100 unknowns is the limit


def verdict(path, client=None, **options):
    return sdtframe.reduce(
        sdtframe.evaluate(sdtframe.load(path, plugins=[PLUGINS]), client=client, **options)
    )


def compare(path, client):
    theirs, expected = timed(getattr(expert_scripts, path.stem), 2)
    seconds, found = timed(lambda: verdict(path), 2)
    value, se = (found[name].values.ravel() for name in ("value", "se"))
    if path.stem in SIMULATING_SCRIPTS and not se.any():
        se = verdict(path, method="simulate")["se"].values.ravel()
    # A script's single zoom may stop on a lower peak, and its simulated maximum has errors of its own.
    assert (value >= np.array(expected) * (1 - 1e-5) - 8 * se).all() and (
        value <= np.array(expected) * 1.02 + 8 * se
    ).all()
    run = [*SDT, "run", path, *(["--plugin", PLUGINS] if path.stem.endswith("plugin") else [])]
    whole, memory = timed(lambda: peak_memory(*run), 2)
    larger = TEN_TIMES.get(path.stem) or f"n={10 * found['n'].item()}"
    larger_time, larger_memory = timed(lambda: peak_memory(*run, "--set", larger))
    on_cluster, _ = timed(lambda: verdict(path, client))
    growth = f"{larger_time / whole:.1f}× time, {larger_memory / memory:.1f}× memory"
    method = found["method"].values.flat[-1]
    cells(
        f"`{path.stem}`",
        method,
        shown(theirs),
        shown(seconds),
        f"{theirs / seconds:.2g}×",
        shown(whole),
        shown(on_cluster),
        growth,
    )


def other_commands():
    heading("Command", "Whole process", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        cube = Path(folder) / "cube.nc"
        command(*SDT, "run", MODELS / "thousand_members.sdt", "--out", cube)
        commands = {
            "`show`, a thousand predictors": ["show", cube],
            "`report`, the same": ["report", cube, "--out", Path(folder) / "report.html"],
            "`solve three_valued`, n = 30": ["solve", MODELS / "three_valued.sdt", "--set", "n=30"],
            "`solve unequal_blocks`, n = 200": ["solve", MODELS / "unequal_blocks.sdt", "--set", "n=200"],
            "`size tiny_sample --below 0.03`": [
                "size",
                MODELS / "tiny_sample.sdt",
                "--over",
                "n",
                "--below",
                "0.03",
            ],
            "`run two_arm_trial`, exact at n = 100,000": [
                "run",
                ROOT / "examples" / "two_arm_trial.sdt",
                "--set",
                "n=100000",
                "--method",
                "exact",
            ],
        }
        for title, arguments in commands.items():
            seconds, memory = timed(lambda arguments=arguments: peak_memory(*SDT, *arguments))
            cells(title, shown(seconds), f"{memory / 1e9:.2f} GB")


if __name__ == "__main__":
    verdict(MODELS / "tiny_sample.sdt")
    heading(
        "Model", "Method", "Script", "Python", "Ratio", "Command line", "Two workers", "At ten times the size"
    )
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        verdict(MODELS / "counts.sdt", client)
        for path in sorted(MODELS.glob("*.sdt")):
            # The folder also holds other benchmarks' models, which have no script.
            if hasattr(expert_scripts, path.stem) and path.stem in (sys.argv[1:] or [path.stem]):
                compare(path, client)
    if not sys.argv[1:]:
        other_commands()
