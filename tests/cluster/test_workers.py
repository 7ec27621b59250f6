"""The tests of the cluster share its processes, and the last of them kill those."""

import socket
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, get_worker

import sdtframe
from sdtframe.cli import main
from sdtframe.plugin import sources
from sdtframe.runtime import checkpoints, executor
from sdtframe.runtime.jobs import Job

SMALL = "state mu in {0, 1}\nsample 4 { y ~ normal(mu, 1) }\nestimate mu\nloss squared\npredictor a = f(y)"
MIXED = """
state p in [0, 1] grid 7
design n in {5, 40}
sample n {
  y ~ bernoulli(p)
  z ~ beta(1 + p, 2)
}
sample { x ~ normal(p, 1) }
estimate p
loss absolute
predictor counted = median(y)
predictor integrated = x / 2
predictor simulated = (median(z) + mean(z)) / 2
"""


def small(function):
    return sdtframe.parse(SMALL, plugins=[sdtframe.Predictor(function, "f")])


@pytest.fixture(scope="module")
def client(cluster):
    with Client(cluster.address, timeout=5, set_as_default=False) as client:
        client.wait_for_workers(2, 60)
        yield client


def test_a_worker_is_quiet_only_during_a_task(client):
    def interval(dask_worker=None):
        return (dask_worker or get_worker()).periodic_callbacks["memory_monitor"].callback_time

    with executor.Executor(client=client) as run:
        assert run([Job(interval, (), 1.0)]) == [1000]
    assert set(client.run(interval).values()) == {100}


def test_threads_and_processes_give_the_same_cube(cluster, project, same, monkeypatch):
    monkeypatch.setattr(executor, "_PROCESS_SECONDS", 0)
    monkeypatch.setattr(executor, "_INLINE_SECONDS", 0)
    project.edit(project.plugin, "def slow(y):", "def slow(y):\n    count(str(os.getpid()))")
    same(project.fresh(workers=2), project.fresh(workers=1))
    assert len(list(project.folder.glob("[0-9]*.calls"))) > 1


def test_long_vectorised_work_moves_from_threads_to_processes(same, monkeypatch):
    model, sent = sdtframe.parse(MIXED), []
    expected = sdtframe.evaluate(model, 20_000, workers=1, checkpoint=False)
    submit = executor.Processes.submit
    monkeypatch.setattr(executor.Processes, "submit", lambda *given: sent.append(1) or submit(*given))
    monkeypatch.setattr(executor, "_PROCESS_SECONDS", 0)
    monkeypatch.setattr(executor, "_SHORTEST_TASK_SECONDS", 0)
    same(sdtframe.evaluate(model, 20_000, workers=2), expected)
    assert sent


class Unloadable:
    def __call__(self, y):
        return y[0]

    def __reduce__(self):
        return int, ("not here",)


LOCK = threading.Lock()


@pytest.mark.parametrize("function", [Unloadable(), lambda y, lock=LOCK: y[0]])
def test_a_plugin_that_cannot_travel(client, same, monkeypatch, function):
    monkeypatch.setattr(executor, "_PROCESS_SECONDS", 0)
    same(
        sdtframe.evaluate(small(function), 500, workers=2), sdtframe.evaluate(small(function), 500, workers=1)
    )
    with pytest.raises(sdtframe.SdtError, match="a plugin cannot be (sent|loaded)"):
        sdtframe.evaluate(small(function), 500, client=client, checkpoint=False)
    assert len(client.nthreads()) == 2


def test_every_engine_gives_the_same_cube_on_a_cluster(client, same, monkeypatch):
    model = sdtframe.parse(MIXED)
    same(
        *(
            sdtframe.evaluate(model, 300, checkpoint=False, **where)
            for where in ({"client": client}, {"workers": 1})
        )
    )


def test_exact_tables_are_made_on_the_cluster(client, monkeypatch):
    submit, sent = executor.Cluster.submit, []
    monkeypatch.setattr(executor.Cluster, "submit", lambda *given: sent.append(1) or submit(*given))
    model = sdtframe.parse(
        "state p in [0, 1]\nsample 9 { y ~ bernoulli(p) }\nestimate p\npredictor m = mean(y)"
    )
    cube = sdtframe.evaluate(model, client=client, checkpoint=False)
    assert cube["regret"].max() == pytest.approx(1 / 36) and len(sent) == 1


def test_a_plugin_file_reaches_the_workers(cluster, client, project, same):
    project.edit(project.plugin, "def slow(y):", "def slow(y):\n    count(str(os.getpid()))")
    arguments = ["--draws", "250", "--scheduler", str(cluster.file), "--out", "cube.nc"]
    assert project.command(*arguments).returncode == 0
    assert all(project.calls(str(worker.pid)) for worker in cluster.workers)
    same(sdtframe.load_cube(project.folder / "cube.nc"), project.fresh())


def test_a_notebook_and_its_own_modules_reach_the_workers(client, same, tmp_path, monkeypatch):
    (tmp_path / "beside_notebook.py").write_text(
        "import functools\nK = 1\n@functools.cache\ndef weight(n): return K / n\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cell = {"__name__": "__main__"}
    exec("import beside_notebook as b\nb.K = 0.5\ndef f(y): return b.weight(len(y)) * y.sum()", cell)
    del sys.path[0]
    same(
        sdtframe.evaluate(small(cell["f"]), 300, client=client),
        sdtframe.evaluate(small(cell["f"]), 300, workers=1),
    )


def test_a_failure_on_a_worker_is_the_one_found_here(client):
    messages = []
    for where in ({"client": client}, {"workers": 1}):
        with pytest.raises(sdtframe.PredictorFailure) as failure:
            sdtframe.evaluate(small(lambda y: [0.0][int(y.max() > 2.5)]), **where)
        with pytest.raises(IndexError):
            sdtframe.replay(failure.value)
        messages.append(str(failure.value))
    assert messages[0] == messages[1]


def test_an_installed_plugin_must_be_the_same_on_the_workers(client, project, monkeypatch):
    folder = project.folder / "site"
    (folder / "only_here-1.0.dist-info").mkdir(parents=True)
    (folder / "only_here-1.0.dist-info" / "METADATA").write_text("Name: only_here\nVersion: 1.0\n")
    (folder / "only_here-1.0.dist-info" / "entry_points.txt").write_text(
        "[sdtframe]\nonly_here = only_here\n"
    )
    (folder / "only_here.py").write_text(project.plugin.read_text())
    monkeypatch.syspath_prepend(folder)
    model = sdtframe.load(project.model)
    project.calls()
    with pytest.raises(
        sdtframe.SdtError, match="worker tcp://127.0.0.1.* the plugin only_here is not installed"
    ):
        sdtframe.evaluate(model, client=client)
    assert project.calls() == 0

    model = sdtframe.parse(SMALL.replace("f(y)", "midpoint(y, bounds = [-99, 99])"))
    sdtframe.evaluate(model, 50, client=client)  # which does not need the missing plugin
    monkeypatch.setitem(sources.packages(), "sdtframe_means", "9.9")
    with pytest.raises(sdtframe.SdtError, match="sdtframe_means is at version .*, and here at 9.9"):
        sdtframe.evaluate(model, client=client)


def test_tasks_follow_the_work_and_not_the_jobs(client):
    with executor.Executor(client=client) as run:
        sizes, submit = [], run._cluster.submit
        run._cluster.submit = lambda packs, plugins: sizes.append(len(packs)) or submit(packs, plugins)
        assert run([Job(np.square, (k,), 0.03, True) for k in range(2000)]) == [k * k for k in range(2000)]
    assert sum(sizes) < 100


def test_solve_and_size_run_on_a_cluster(client):
    text = "state p in [0, 1]\ndesign n in {4, 9}\nsample n { y ~ bernoulli(p) }\nestimate p\nloss squared\npredictor a = mean(y)"
    model = sdtframe.parse(text)
    for optimum, n in zip(sdtframe.solve(model, client=client).optima, (4, 9), strict=True):
        assert optimum.upper == pytest.approx(1 / (4 * (1 + n**0.5) ** 2), rel=2e-3)
    assert sdtframe.size(model, over="n", below=0.0201, client=client)["n"].tolist() == [13]


def test_an_unreachable_scheduler_is_an_error(project, monkeypatch, capsys):
    monkeypatch.setattr("sdtframe.runtime.workers._CONNECT_SECONDS", 0.3)
    command = ["run", str(project.model), "--plugin", str(project.plugin), "--scheduler"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert main([*command, f"tcp://127.0.0.1:{silent.getsockname()[1]}"]) == 2
    assert "cannot reach a dask scheduler at tcp://127.0.0.1" in capsys.readouterr().err
    with pytest.raises(sdtframe.SdtError, match="must be a dask.distributed.Client"):
        sdtframe.evaluate(project.load(), client="a string")


def after_calls(project, count, action):
    def wait():
        file, deadline = project.folder / "slow.calls", time.monotonic() + 60
        while not (file.exists() and file.stat().st_size > count) and time.monotonic() < deadline:
            time.sleep(0.005)
        action()

    thread = threading.Thread(target=wait)
    thread.start()
    return thread


def test_a_late_joiner_takes_over_from_lost_workers(cluster, client, project, same):
    whole = project.fresh()

    def replace_workers():
        for worker in cluster.workers:
            worker.kill()
        cluster.add_worker()

    thread = after_calls(project, project.calls() // 3, replace_workers)
    same(project.fresh(client=client), whole)
    thread.join()


def test_a_lost_scheduler_is_an_error_and_the_run_resumes(cluster, client, project, same, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    project.edit(project.plugin, '"PAUSE", 0', '"PAUSE", 1e-4')
    whole = project.fresh(1000, {"n": [4]})
    total = project.calls()
    thread = after_calls(project, total // 2, cluster.scheduler.kill)
    with pytest.raises(sdtframe.SdtError, match="scheduler .* resumes"):
        project.run(1000, {"n": [4]}, client=client)
    thread.join()
    cluster.stop()
    same(project.run(1000, {"n": [4]}), whole)
    assert project.calls() < 0.8 * total
