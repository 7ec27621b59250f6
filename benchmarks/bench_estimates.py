"""The times that `sdt check` and the line of progress promise, beside the times then taken.

As they stand, the examples' grids are too quick to get an estimate. So each model is simulated, with its draws
doubled until `check` times it. Only the grid is run, since nothing else gets a time.
Some exact models are then made large enough for the line of progress to time them. Name models, such as
`two_arm_trial`, to run only those.
"""

import contextlib
import io
import re
import sys
import time

from harness import ROOT, cells, heading, shown

import sdtframe
from sdtframe.runtime import progress
from sdtframe.runtime.context import running
from sdtframe.study.outlook import WORTH_TELLING, Outlook
from sdtframe.study.run import checked_effort, plan_studies

FOLDERS = ["examples", "examples/trials", "examples/sampling", "benchmarks/models"]
PLUGINS = [ROOT / "benchmarks" / "models" / "plugins.py"]
LONGEST = 4 * WORTH_TELLING
EXACT = {"three_valued": 6000, "custom_loss": 2500, "thousand_members": 50_000}  # and their n


class Stamped(io.StringIO):
    """Keeps, for each line of progress that promises a time, when it came and what it promised."""

    def __init__(self):
        super().__init__()
        self.promises = []

    def write(self, text):
        if found := re.search(r"(\d+)% of a pass that ends in about (\d+) (s|min)", text):
            self.promises.append((time.perf_counter(), int(found[2]) * (60 if found[3] == "min" else 1)))
        return len(text)


@contextlib.contextmanager
def planned(path, draws, method="simulate", **settings):
    """The study of the model's last design."""
    designs = sdtframe.load(path, plugins=PLUGINS).designs
    model = sdtframe.load(
        path, {name: values[-1] for name, values in designs.items()} | settings, plugins=PLUGINS
    )
    effort = checked_effort(model, draws, 0, method, 1)
    with running(model, 0, None, 1, True, False) as (executor, display):
        yield next(plan_studies(model, method, effort, executor, display))[1], executor


def grid(study, executor, lines):
    """The time taken, and each ratio of a pass's true rest to the promised one."""
    ends, advance = [], executor.progress

    def watch(share):
        advance(share)
        ends.extend([time.perf_counter()] * (share > 1 - 1e-9))

    executor.progress, began = watch, time.process_time()
    study._fill_grid(study.rules)
    took, ends = time.process_time() - began, [*ends, time.perf_counter()]
    return took, [(min(end for end in ends if end >= at) - at) / left for at, left in lines.promises]


def measure_exact(path):
    with (
        contextlib.redirect_stderr(Stamped()) as lines,
        planned(path, None, "exact", n=EXACT[path.stem]) as made,
    ):
        return grid(*made, lines)


def measure(path):
    """The draws, check's estimate, and what `grid` gives."""
    for draws in (250 * 2**power for power in range(17)):
        with contextlib.redirect_stderr(Stamped()) as lines, planned(path, draws) as (study, executor):
            (outlook := Outlook()).add(study)
            if not outlook.guess < LONGEST:
                return None
            if (guess := outlook.seconds()) is None:
                continue
            return draws, guess, *grid(study, executor, lines)
    return None


def within(ratios):
    return f"{sum(1 / 3 <= ratio <= 3 for ratio in ratios)} of {len(ratios)}"


if __name__ == "__main__":
    progress._QUIET_SECONDS, progress._LOG_SECONDS = 0, 0.5
    paths = [path for folder in FOLDERS for path in sorted((ROOT / folder).glob("*.sdt"))]
    checks, passes = [], []
    heading("Model", "Draws", "`check` says", "The grid took", "Progress within 3×")
    paths = [path for path in paths if path.stem in sys.argv[1:] or not sys.argv[1:]]
    for path in paths:
        if found := measure(path):
            draws, guess, took, ratios = found
            checks, passes = [*checks, took / guess], passes + ratios
            cells(f"`{path.stem}`", f"{draws:,}", shown(guess), shown(took), within(ratios))
    for path in (path for path in paths if path.stem in EXACT):
        took, ratios = measure_exact(path)
        passes += ratios
        cells(f"`{path.stem}`, n = {EXACT[path.stem]:,}", "exact", "nothing", shown(took), within(ratios))
    print(
        f"\nWithin a factor of three: {within(checks)} from `check`, {within(passes)} from the line of progress."
    )
