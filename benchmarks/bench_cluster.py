"""Scaling on a dask cluster, what scheduling and checkpoints cost, and the memory of a streamed cube.

    python benchmarks/bench_cluster.py                   # 1 and 2 workers
    python benchmarks/bench_cluster.py 1 2 4 8 16

The job fits a robust regression to each sample in Python, and searches for its worst state at four sample
sizes. Every worker is a process with one thread, and all listen on loopback only. The baseline is the same
job in one process, with neither scheduler nor checkpoint.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import logging
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster, get_task_stream
from harness import cells, heading, row, shown
from loky import get_reusable_executor

import sdtframe
from sdtframe.runtime.checkpoints import open_checkpoint
from sdtframe.runtime.executor import Executor
from sdtframe.runtime.jobs import Job

MODEL = """
state slope in [-1, 1] grid 7
state outliers in [0, 0.3] grid 5
design n in {10, 20, 30, 40}
sample n {
  x ~ normal(0, 1)
  hidden wild ~ bernoulli(outliers)
  y ~ normal(slope * x, if wild then 5 else 1)
}
estimate slope
loss squared
predictor huber = 0.8 * huber_slope(x, y)
"""

# 100 million cells. It runs in a process of its own, which reports its peak memory.
STREAMED = """
import resource, sys
import numpy as np
import sdtframe
cube = sdtframe.evaluate(sdtframe.parse('''
state p in [0, 1] grid 1000
state drift in [0, 0.1] grid 1000
design n in {4, 9}
sample n { y ~ bernoulli(p) }
estimate p + drift
loss squared
predictor shrunk(w in linspace(0.5, 0.99, 50)) = w * mean(y) + (1 - w) / 2
'''), out=sys.argv[1], workers=2, checkpoint=False)
verdict = sdtframe.reduce(cube)
w, n, p = np.linspace(0.5, 0.99, 50)[:, None], np.array([4, 9]), np.linspace(0.5, 1, 20001)[:, None, None]
risk = w**2 * p * (1 - p) / n + ((1 - w) * (p - 0.5) + 0.1) ** 2
np.testing.assert_allclose(verdict["value"], risk.max(0), rtol=1e-7)
print(cube["risk"].size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def huber_slope(x, y):
    slope = 0.0
    for _ in range(8):
        weights = x / np.maximum(1, np.abs(y - slope * x) / 1.345)
        slope = weights @ y / (weights @ x)
    return slope


def sleeping_slope(x, y):
    """Takes a quarter of a millisecond on average, and hardly any of it on a core."""
    if int(abs(y[0]) * 1e6) % 16 == 0:
        time.sleep(0.004)
    return x.dot(y) / x.dot(x)


def timed(model, draws, **options):
    started = time.perf_counter()
    cube = sdtframe.evaluate(model, draws, progress=False, **options)
    return cube, time.perf_counter() - started


def task_cost(model, client, folder):
    """Of the client's time and the scheduler's, for one task that carries this model and does nothing."""
    scores, count = [model.first.integrand(rule) for rule in model.first.rules], 300

    def idle(scores, number):
        time.sleep(0.021)  # just too long to be packed with another
        return np.full((35, 9), number)

    checkpoint = open_checkpoint(model, 0, folder)
    before = time.process_time()  # a LocalCluster's scheduler runs in this process
    with Executor(client=client, checkpoint=checkpoint) as run:
        for start in range(0, count, 2):
            run([Job(idle, (scores, number), 0.021, True) for number in (start, start + 1)])
    return (time.process_time() - before) / count


@contextlib.contextmanager
def cluster_of(count, folder, model):
    private = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,  # a worker that is closed in mid-heartbeat prints a traceback
    }
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, local_directory=folder, **private) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        timed(model, 2, client=client, checkpoint=False)  # the workers import what they need
        yield client


def on_cluster(count, model, draws, folder, beside=lambda: None):
    """The cube, its seconds, the share of them that workers spent outside tasks, and what `beside` started."""
    with cluster_of(count, folder, model) as client, get_task_stream(client) as stream:
        started = beside()
        cube, spent = timed(model, draws, client=client, checkpoint=folder)
    steps = [step for task in stream.data for step in task["startstops"] if step["action"] == "compute"]
    return cube, spent, 1 - sum(step["stop"] - step["start"] for step in steps) / spent / count, started


def scaling(counts, seconds, folder):
    model = sdtframe.parse(MODEL, plugins=[sdtframe.Predictor(huber_slope)])
    timed(model, 2, workers=1, checkpoint=False)
    each = timed(model, 1000, workers=1, checkpoint=False)[1] / 1000
    draws = 125 * max(1, round(seconds / each / 125))
    # A shared machine's speed drifts by more than 5%, so the baseline runs at the same time, on another core.
    with get_reusable_executor(1) as process:
        run = partial(process.submit, timed, model, workers=1, checkpoint=False)
        run(2).result()
        _, own, _, baseline = on_cluster(1, model, draws, Path(folder, "beside"), partial(run, draws))
        expected, alone = baseline.result()
    extra = f"{own / alone - 1:+.1%}"
    row(f"{draws} draws on one dask worker", "one process, no checkpoint", alone, own, "under +5%", extra)
    spent = {}
    for count in counts:
        kept = Path(folder, str(count))
        cube, spent[count], idle, _ = on_cluster(count, model, draws, kept)
        assert cube.identical(expected), "the cube is not the same, bit for bit"
        if count > 1:
            target = {2: "1.8×", 16: "13×"}.get(count, "")
            row(f"{count} workers, idle for {idle:.1%}", "one worker", spent[1], spent[count], target)
    cube, resumed = timed(model, draws, workers=1, checkpoint=kept)
    assert cube.identical(expected), "the resumed cube is not the same, bit for bit"
    row("The same from its checkpoint", "one process", alone, resumed, "")
    with cluster_of(counts[-1], folder, model) as client:
        cost = task_cost(model, client, Path(folder, "tasks"))
    cells("CPU time of one task, client and scheduler together", "", "", shown(cost), "", "")


def stand_in(folder, count=16):
    """On few cores, this shows whether the jobs could keep many workers busy. It is no measure of speed."""
    model = sdtframe.parse(MODEL, plugins=[sdtframe.Predictor(sleeping_slope, "huber_slope")])
    _, spent, idle, _ = on_cluster(count, model, 1000, Path(folder, "stand-in"))
    row(
        f"{count} workers whose plugin sleeps",
        "the sum of their tasks",
        (1 - idle) * count * spent,
        spent,
        "",
    )


def streaming(folder):
    if importlib.util.find_spec("zarr") is None:
        print("The streamed cube is skipped: zarr is not installed.")
        return
    started = time.perf_counter()
    command = [sys.executable, "-c", STREAMED, os.path.join(folder, "cube.zarr")]
    count, peak = map(int, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split())
    spent = time.perf_counter() - started
    cells(
        f"{count:,} cells to Zarr and reduced",
        "the cube's size",
        f"{32 * count / 1e9:.1f} GB",
        f"{peak / 1e9:.2f} GB, {spent:.0f} s",
        f"{32 * count / peak:.1f}×",
        "under 2 GB",
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workers", type=int, nargs="*", default=[1, 2], help="the worker counts to time")
    parser.add_argument("--seconds", type=float, default=60, help="roughly, of the job in one process")
    parser.add_argument("--only", choices=["scaling", "streaming", "stand-in"])
    options = parser.parse_args()
    heading()
    with tempfile.TemporaryDirectory() as folder:
        # First, since a child's peak memory starts from what its parent holds.
        if options.only in (None, "streaming"):
            streaming(folder)
        if options.only in (None, "scaling"):
            scaling(sorted({1, *options.workers}), options.seconds, folder)
        if options.only in (None, "stand-in"):
            stand_in(folder)


if __name__ == "__main__":
    main()
