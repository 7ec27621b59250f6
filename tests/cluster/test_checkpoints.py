import os
import signal
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.runtime import checkpoints
from sdtframe.runtime.content import Content


@pytest.fixture(autouse=True)
def keep_every_job(monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    # So that the calls can be counted. test_stale.py has the jobs that are done again as a check.
    monkeypatch.setattr(checkpoints._Record, "due", lambda *_: [])


def test_a_finished_run_is_not_repeated(project, same):
    first = project.run()
    assert project.calls() > 1000
    same(project.run(), first)
    assert project.calls() == 0
    same(project.fresh(), first)
    assert len(list(project.checkpoints.iterdir())) == 1


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_resumes(project, same, sent):
    whole = project.fresh()
    total = project.calls()
    arguments = ["--draws", "250", "--workers", "1", "--out", "cube.nc"]
    # Killed, it has only what it wrote of its own accord, without being told where.
    arguments += ["--checkpoint", "kept"] * (sent != signal.SIGKILL)
    pause = str((4.5 if sent == signal.SIGKILL else 0.3) / total)
    trip = {"TRIP_AT": str(total * 9 // 10), "TRIP_SIGNAL": str(int(sent)), "PAUSE": pause}
    stopped = project.command(*arguments, **trip)
    assert stopped.returncode == (-sent if sent == signal.SIGKILL else 130)
    assert "Traceback" not in stopped.stderr
    assert not (project.folder / "cube.nc").exists()
    project.calls()
    assert project.command(*arguments, **trip).returncode == 0
    assert 0 < project.calls() < (0.8 if sent == signal.SIGKILL else 0.4) * total
    same(sdtframe.load_cube(project.folder / "cube.nc"), whole)


def test_a_new_predictor_in_the_same_files_computes_only_itself(project, same):
    project.run()
    project.add(project.plugin, "def other(y):\n    count('other')\n    return y[0]\n")
    project.edit(project.model, "predictor average", "# more\npredictor other = other(y)\npredictor average")
    cube = project.run()
    assert project.calls() == 0
    assert project.calls("other") > 1000
    same(cube, project.fresh())


def test_a_new_sample_size_computes_only_itself(project, same):
    project.fresh(overrides={"n": [5]})
    alone = project.calls()
    project.run()
    cube = project.run(overrides={"n": [4, 5, 6]})
    assert project.calls() == alone
    same(cube, project.fresh(overrides={"n": [4, 5, 6]}))


def test_more_draws_compute_only_the_new_ones(project, same):
    project.edit(project.model, "{0, 2}", "{0}")
    # Both have enough draws for a trial before the race, so they take the same steps.
    project.run(1250, {"n": [4]})
    first = project.calls()
    cube = project.run(1750, {"n": [4]})
    added = project.calls()
    same(cube, project.fresh(1750, {"n": [4]}))
    assert added <= project.calls() - 0.8 * first


def test_exact_tables_of_a_plugin_are_kept(project, same):
    project.edit(project.plugin, "Predictor(f)", "Predictor(f, order_invariant=True)")
    project.edit(project.plugin, "np.fmax(y[0], y[1])", "y.mean()")
    project.edit(project.model, "normal(mu, 1)", "bernoulli(mu)")
    project.edit(project.model, "{0, 2}", "[0, 1]")
    first = project.run(overrides={"n": [900]})
    assert project.calls() > 900
    same(project.run(overrides={"n": [900]}), first)
    assert project.calls() < 150  # the survey of extreme samples is no job


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("plugin", "SHRINK = 0.5", "SHRINK = 0.8"),
        ("plugin", "np.fmax", "np.fmin"),
        ("model", "normal(mu, 1)", "normal(mu, spread)"),
        ("model", "loss squared", "loss absolute"),
        ("model", "= slow(y)", "= slow(y + 1)"),
    ],
)
def test_an_edit_never_gets_a_stale_result(project, same, file, old, new):
    project.edit(project.model, "{4, 6}", "{4}\nconst spread = 2")
    before = project.run(100)
    project.edit(getattr(project, file), old, new)
    cube = project.run(100)
    same(cube, project.fresh(100))
    assert not np.array_equal(cube["risk"], before["risk"])


def test_a_constant_and_a_seed_are_part_of_the_key(project, same):
    project.edit(project.model, "{4, 6}", "{4}\nconst spread = 2")
    project.edit(project.model, "normal(mu, 1)", "normal(mu, spread)")
    project.run(100)
    same(project.run(100, {"spread": 3}), project.fresh(100, {"spread": 3}))
    same(project.run(100, seed=1), project.fresh(100, seed=1))


def digest(source, **names):
    namespace = {"__name__": "__main__", "np": np} | names
    exec(source, namespace)
    return Content()(namespace["f"])


@pytest.mark.parametrize(
    "source",
    [
        "def f(y, cap={}): return cap",
        "def f(y, *, cap={}): return cap",
        "def g(): return {}\ndef f(y): return g()",
        "def make(c): return lambda y: c\nf = make({})",
        "W = np.full(5000, 1.0); W[2500] = {}\ndef f(y): return W @ y",
        "S = dict(a=[0, {}])\ndef f(y): return [S[k] for k in 'a']",
        "class C:\n  k = {}\n  def __call__(self, y): return self.k\nf = C()",
        "class C:\n  @staticmethod\n  def m(): return {}\ndef f(y): return C.m()",
        "import functools\nf = functools.partial(np.quantile, q={} / 4)",
        "import functools\n@functools.cache\ndef g(): return {}\ndef f(y): return g()",
        "f = np.vectorize(lambda y: y + {})",
        "K = {}\ndef f(y): return globals()['K']",
        "R = np.random.default_rng({})\ndef f(y): return R.random()",
        "def f(y): return f(y - {}) if y else 0",
    ],
)
def test_code_is_known_by_its_value(source):
    assert digest(source.format(1)) == digest("\n\ndef _unrelated(): pass\n" + source.format(1))
    assert digest(source.format(1)) != digest(source.format(2))


def test_functions_that_call_each_other_count_for_both():
    digests = []
    for value in (1, 2):
        namespace, content = {"__name__": "__main__"}, Content()
        exec(f"def f(y): return g(y - {value})\ndef g(y): return y and f(y)", namespace)
        content(namespace["f"])
        digests.append(content(namespace["g"]))
    assert digests[0] != digests[1]


def test_a_module_that_is_imported_inside_a_function_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer_helper.py").write_text("from inner_helper import K\n")
    digests = []
    for value in (1, 2, 1):
        (tmp_path / "inner_helper.py").write_text(f"K = {value}\n")
        digests.append(digest("def f(y):\n  import outer_helper\n  return outer_helper.K"))
    assert digests[0] == digests[2] != digests[1]


def test_what_cannot_be_digested_is_not_kept(tmp_path, capsys):
    connection = sqlite3.connect(":memory:")
    lock = threading.Lock()

    def looked_up(y):
        with lock:
            return connection.execute("pragma user_version").fetchone()[0] + y[0]

    text = "state mu in {0}\nsample 3 { y ~ normal(mu, 1) }\nestimate mu\nloss squared\npredictor a = looked_up(y)"
    model = sdtframe.parse(text, plugins=[sdtframe.Predictor(looked_up)])
    risks = []
    for version in (0, 5):
        connection.execute(f"pragma user_version = {version}")
        risks.append(sdtframe.evaluate(model, 100, workers=1, checkpoint=tmp_path)["risk"].item())
    connection.close()
    assert risks == pytest.approx([1, 26], rel=0.3)
    assert "not checkpointed" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["emptied", "cut short", "overwritten", "rows", "bytes"])
def test_a_damaged_checkpoint_is_recomputed(project, same, damage):
    project.edit(project.model, "{4, 6}", "{4}")
    whole = project.run(100)
    (file,) = project.checkpoints.iterdir()
    data = bytearray(file.read_bytes())
    if damage == "rows":
        with sqlite3.connect(file) as database:
            database.execute("update results set result = (select result from results limit 1)")
        database.close()
    else:
        noise = np.random.default_rng(0).bytes(len(data))
        data[200::97] = noise[200::97]
        file.write_bytes(
            {"emptied": b"", "cut short": data[:5000], "overwritten": noise, "bytes": data}[damage]
        )
    same(project.run(100), whole)
    assert project.calls() > 0


def test_a_run_goes_on_when_its_checkpoint_cannot_be_written(project, same, monkeypatch, capsys):
    monkeypatch.setenv("SDT_CHECKPOINTS", str(project.model / "not a folder"))
    monkeypatch.setattr(checkpoints, "_QUIET_SECONDS", 0)
    same(project.run(100, checkpoint=None), project.fresh(100))
    assert capsys.readouterr().err.count("cannot write the checkpoint") == 1
    with pytest.raises(sdtframe.SdtError, match="cannot keep checkpoints in"):
        project.run(checkpoint=project.model / "not a folder")


def test_a_short_run_leaves_no_file_and_imports_no_database(project):
    script = f"""
import sys, sdtframe
sdtframe.runtime.checkpoints._QUIET_SECONDS = 1000
sdtframe.evaluate(sdtframe.load({str(project.model)!r}, plugins=[{str(project.plugin)!r}]), 20, workers=1)
assert not {{"sqlite3", "distributed", "zarr", "loky"}} & sys.modules.keys()
"""
    environment = os.environ | {"SDT_CHECKPOINTS": str(project.checkpoints)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not project.checkpoints.exists()


def test_checkpoints_can_be_seen_and_cleared(project, monkeypatch, capsys):
    monkeypatch.setenv("SDT_CHECKPOINTS", str(project.checkpoints))
    project.run(20), project.run(20, seed=1)
    (project.checkpoints / "notes.txt").write_text("mine")
    assert main(["checkpoints"]) == 0
    assert capsys.readouterr().out.count("model.sdt") == 2
    assert main(["checkpoints", "--clear", "nothing"]) == 2
    assert main(["checkpoints", "--clear", checkpoints.kept_files(project.checkpoints)[0].stem]) == 0
    assert len(checkpoints.kept_files(project.checkpoints)) == 1
    assert main(["checkpoints", "--clear"]) == 0
    assert [file.name for file in project.checkpoints.iterdir()] == ["notes.txt"]


def test_old_checkpoints_are_removed(project):
    project.run(20)
    (old,) = project.checkpoints.iterdir()
    os.utime(old, (0, 0))
    project.run(20, seed=1)
    assert not old.exists()
    assert len(list(project.checkpoints.iterdir())) == 1
