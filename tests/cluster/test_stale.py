"""A checkpoint never supplies what a plugin would no longer give."""

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.runtime import checkpoints, executor

READS = {
    "file": "float(open(PATH).read())",
    "library": "np.fromfile(PATH, sep=' ')[0]",
    "remembered": "remembered()",
    "variable": "float(os.getenv('SHRINK'))",
    "folder": "len(os.listdir(PATH + '.d')) / 4",
    "unseen": "os.stat(PATH).st_size / 8",
}


@pytest.fixture(autouse=True)
def small(project, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    project.edit(project.model, "{4, 6}", "{4}")
    project.add(
        project.plugin,
        f"""
        import functools
        PATH = {str(project.folder / "factor")!r}
        remembered = functools.cache(lambda: float(open(PATH).read()))
        """,
    )


def set_factor(project, monkeypatch, text):
    (project.folder / "factor").write_text(text)
    (project.folder / "factor.d").mkdir(exist_ok=True)
    (project.folder / "factor.d" / text).touch()
    monkeypatch.setenv("SHRINK", text)


@pytest.mark.parametrize("how", READS)
def test_a_changed_input_is_never_reused(project, same, monkeypatch, capsys, how):
    project.edit(project.plugin, "SHRINK * np", f"{READS[how]} * np")
    if how != "unseen":  # the record of what was read must do alone
        monkeypatch.setattr(checkpoints._Record, "due", lambda *_: [])
    set_factor(project, monkeypatch, "0.5")
    before = project.run(50)
    assert capsys.readouterr().err == ""
    same(project.run(50), before)
    assert capsys.readouterr().err.count("note: reused") == 1
    set_factor(project, monkeypatch, "0.125")
    after = project.run(50, {"n": [4, 5]})
    assert "changed" in capsys.readouterr().err
    same(after, project.fresh(50, {"n": [4, 5]}))
    assert not np.isclose(after["summary_value"].sel(n=[4]), before["summary_value"]).all()


def test_what_a_worker_read_counts_and_no_secret_is_stored(project, same, monkeypatch):
    project.edit(project.plugin, "SHRINK * np", "len(os.getenv('SHRINK')) / 20 * np")
    project.edit(project.plugin, "Predictor(f)", "Predictor(f, returns='scalar')")
    monkeypatch.setattr(checkpoints._Record, "due", lambda *_: [])
    monkeypatch.setattr(executor, "_PROCESS_SECONDS", 0)
    monkeypatch.setenv("SHRINK", "password")
    project.run(250, workers=2)
    assert all(b"password" not in file.read_bytes() for file in project.checkpoints.iterdir())
    monkeypatch.setenv("SHRINK", "other")
    same(project.run(250), project.fresh(250))


def test_a_plugins_imports_logs_and_scratch_files_are_no_inputs(project, monkeypatch, capsys):
    project.add(
        project.plugin,
        """
        def other(y):
            import importlib.metadata, tempfile
            if count("other") == 20:
                importlib.metadata.version("numpy")
                with tempfile.TemporaryDirectory() as folder:
                    np.save(folder + "/y.npy", y)
                    np.load(folder + "/y.npy")
            return y[0]
        """,
    )
    project.edit(project.model, "= slow(y)", "= other(y)")
    monkeypatch.syspath_prepend(project.folder)
    project.run(50)
    (project.folder / "new.log").touch()
    project.run(50)
    error = capsys.readouterr().err
    assert "reused" in error and "changed" not in error


def test_only_a_few_jobs_are_done_again(project):
    project.run(1000)
    whole = project.calls()
    project.run(1000)
    assert 0 < project.calls() < whole / 4


def test_staleness_that_shows_late_is_an_error_and_then_gone(project, same, monkeypatch):
    project.edit(project.plugin, "SHRINK * np", "(os.stat(PATH).st_size if len(y) > 4 else 1) * np")
    set_factor(project, monkeypatch, "0.5")
    project.run(50, {"n": [4, 5]})
    set_factor(project, monkeypatch, "0.25")
    monkeypatch.setattr(checkpoints._Record, "due", lambda _, found: found[:1])
    with pytest.raises(sdtframe.SdtError, match="Run it again"):
        project.run(50, {"n": [4, 5]})
    same(project.run(50, {"n": [4, 5]}), project.fresh(50, {"n": [4, 5]}))


@pytest.mark.parametrize(
    "command", [["size", "--below", "0.03"], ["design"], ["solve", "--tolerance", "0.1"]]
)
def test_every_command_takes_the_checkpoint_options(project, capsys, command):
    project.model.write_text(
        "state p in [0, 1]\ndesign n in {3, 4}\nsample n { y ~ bernoulli(p) }\nestimate p\npredictor a = mean(y)"
    )
    arguments, outputs = [command[0], str(project.model), *command[1:], "--workers", "1"], []
    for where in (["--checkpoint", str(project.checkpoints)],) * 2 + (["--no-checkpoint"],):
        assert main([*arguments, *where]) == 0
        outputs.append(capsys.readouterr())
    assert outputs[0].out == outputs[1].out == outputs[2].out
    assert [own.err.count("note: reused") for own in outputs[1:]] == [1, 0]
