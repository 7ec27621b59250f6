import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import sdtframe

MODEL = """
state mu in {0, 2}
design n in {4, 6}
sample n { y ~ normal(mu, 1) }
estimate mu
loss squared
predictor average = mean(y) / 2
predictor slow = slow(y)
"""

# Each call adds a byte to a file, in whichever process it is made. TRIP_AT makes one call of one run send a signal.
PLUGIN = """
import os, time
import numpy as np
import sdtframe

FOLDER = {folder!r}
SHRINK = 0.5

def count(name):
    with open(os.path.join(FOLDER, name + ".calls"), "ab", 0) as calls:
        calls.write(b".")
        return calls.tell()

def slow(y):
    if (calls := count("slow")) == int(os.environ.get("TRIP_AT", -1)) and count("trips") == 1:
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        os.kill(os.getpid(), int(os.environ["TRIP_SIGNAL"]))
    if calls % 100 == 0:
        time.sleep(100 * float(os.environ.get("PAUSE", 0)))
    return SHRINK * np.fmax(y[0], y[1])

@sdtframe.hookimpl
def sdt_predictors():
    return [sdtframe.Predictor(f) for name, f in globals().items() if name in ("slow", "other")]
"""


class Project:
    """A folder with a model and a plugin file."""

    def __init__(self, folder):
        self.folder, self.checkpoints = folder, folder / "kept"
        self.model, self.plugin = folder / "model.sdt", folder / "plugin.py"
        self.model.write_text(MODEL)
        self.plugin.write_text(PLUGIN.format(folder=str(folder)))

    def edit(self, file, old, new):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def add(self, file, text):
        file.write_text(file.read_text() + textwrap.dedent(text))

    def calls(self, name="slow"):
        """Since they were last asked for."""
        file = self.folder / f"{name}.calls"
        count = file.stat().st_size if file.exists() else 0
        file.unlink(missing_ok=True)
        return count

    def load(self, **overrides):
        return sdtframe.load(self.model, overrides, [self.plugin])

    def run(self, draws=250, overrides=None, **options):
        model = self.load(**overrides or {})
        self.calls()
        return sdtframe.evaluate(model, draws, **{"workers": 1, "checkpoint": self.checkpoints} | options)

    def fresh(self, draws=250, overrides=None, **options):
        return self.run(draws, overrides, checkpoint=False, **options)

    def command(self, *arguments, **environment):
        command = [sys.executable, "-m", "sdtframe", "run", "model.sdt", "--plugin", "plugin.py", *arguments]
        environment = os.environ | {"SDT_CHECKPOINTS": str(self.checkpoints)} | environment
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120
        )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def same():
    def check(cube, other):
        assert cube.variables.keys() == other.variables.keys()
        for name, variable in cube.variables.items():
            assert variable.dims == other.variables[name].dims, name
            ours, theirs = variable.values, other.variables[name].values
            assert (
                ours.tolist() == theirs.tolist()
                if ours.dtype.kind == "U"
                else ours.tobytes() == theirs.tobytes()
            ), name

    return check


class Cluster:
    """Real scheduler and worker processes, on loopback, in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(self.file))

    def _start(self, role, *arguments, **environment):
        private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", role, *private, *arguments],
            cwd=self.folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process

    def add_worker(self, **environment):
        arguments = ["--scheduler-file", str(self.file), "--nthreads", "1", "--no-nanny"]
        return self._start("worker", *arguments, "--local-directory", str(self.folder), **environment)

    @property
    def address(self):
        for _ in range(1200):
            try:
                return json.loads(Path(self.file).read_text())["address"]
            except (OSError, ValueError):
                time.sleep(0.05)
        raise TimeoutError("the scheduler did not start")

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture
def lone_worker(tmp_path_factory):
    """A cluster for one test to break."""
    own = Cluster(tmp_path_factory.mktemp("elsewhere"))
    try:
        own.add_worker()
        yield own
    finally:
        own.stop()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    own = Cluster(tmp_path_factory.mktemp("elsewhere"))
    try:
        own.workers = [own.add_worker(), own.add_worker()]
        yield own
    finally:
        own.stop()
