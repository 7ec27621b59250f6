"""However a command is ended, it ends, says why without a traceback, and leaves nothing running."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from dask.system import CPU_COUNT

STUCK = """
import os, sys, time
import sdtframe
from sdtframe.runtime import executor, interrupts

executor._INLINE_SECONDS, interrupts._GRACE_SECONDS = 0, 2
executor._PROCESS_SECONDS = {process_seconds}
sdtframe.risk.simulation.engine._JOB_SECONDS = 1e-9

def slow(y):
    if len(y) < 4:
        return y[:, 0]
    open(str(os.getpid()) + ".stuck", "w").close()
    while True:
        try:
            time.sleep(1)
        except {swallowed}:
            pass

@sdtframe.hookimpl
def sdt_predictors():
    return [sdtframe.Predictor(slow, batched={batched}, returns="scalar")]
"""


def started(project, *arguments):
    command = [sys.executable, "-m", "sdtframe", "run", "model.sdt", "--plugin", "plugin.py", *arguments]
    return subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("workers", "swallowed"), [("2", "ValueError"), ("1", "BaseException")])
def test_a_stuck_plugin_does_not_outlive_an_interrupt(project, workers, swallowed):
    project.plugin.write_text(STUCK.format(swallowed=swallowed, batched=True, process_seconds=1e9))
    run = started(project, "--workers", workers)
    try:
        wait_for(lambda: any(project.folder.glob("*.stuck")))
        run.send_signal(signal.SIGTERM)
        error = run.communicate(timeout=60)[1]
    finally:
        run.kill()
    assert run.returncode == 130 and "interrupted" in error and "Traceback" not in error


def test_workers_do_not_outlive_a_killed_command(project):
    project.plugin.write_text(STUCK.format(swallowed="ValueError", batched=False, process_seconds=-1))
    run = started(project, "--workers", "2")
    try:
        wait_for(lambda: any(project.folder.glob("*.stuck")))
        worker = psutil.Process(int(next(project.folder.glob("*.stuck")).stem))
    finally:
        run.kill()
    assert worker.pid != run.pid
    run.communicate(timeout=60)  # which ends once no process holds its standard error
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_a_lost_scheduler_prints_no_traceback(project, lone_worker):
    project.plugin.write_text(STUCK.format(swallowed="ValueError", batched=True, process_seconds=1e9))
    lone_worker.processes.append(run := started(project, "--scheduler", lone_worker.address))
    wait_for(lambda: any(lone_worker.folder.glob("*.stuck")))
    lone_worker.scheduler.kill()
    error = run.communicate(timeout=100)[1]
    assert run.returncode == 2 and "scheduler" in error and "Traceback" not in error, error


def test_a_library_that_loads_during_a_run_keeps_to_one_thread():
    script = """
import sdtframe, sys, threadpoolctl
def threads():
    import scipy.linalg
    return [library["num_threads"] for library in threadpoolctl.threadpool_info()]
text = "state p in {0}\\nsample 1 { y ~ bernoulli(p) }\\nestimate p\\npredictor a = f(y)"
model = sdtframe.parse(text, plugins=[sdtframe.Predictor(lambda y: max(threads()), "f", returns="scalar")])
assert "scipy.linalg" not in sys.modules
print(sdtframe.evaluate(model, 2, workers=1)["risk"].item(), min(threads()))
"""
    if CPU_COUNT < 2:
        pytest.skip("one core")
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [b"1.0", b"2"]


def test_kernels_load_where_no_cache_can_be_written(monkeypatch):
    from numba.core import caching

    import sdtframe

    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert sdtframe.compiled(nogil=True)(lambda x: x + 1)(1) == 2
    root = Path(__file__).parents[2]
    sources = [path for folder in ("sdtframe", "plugins") for path in (root / folder).rglob("*.py")]
    assert [path.name for path in sources if "cache=True" in path.read_text("utf-8")] == ["kernels.py"]
