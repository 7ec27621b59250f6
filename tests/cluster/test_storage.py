import resource
import tracemalloc

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.cube import assemble
from sdtframe.runtime import progress
from sdtframe.study import survey

pytest.importorskip("zarr")

RICH = """
state p in [0, 1] grid 9
design n in {2, 5}
design k in {1, 2}
require p <= n / 6
require n > k
sample n { y ~ bernoulli(p) }
estimate p
loss squared
predictor shrunk(w in {0, 1, 2}) = (sum(y) + w * k) / (n + 2 * w * k)
oracle truth = p
report bias
criterion minimax_regret(against = "best")
criterion bayes
criterion quantile_loss(level = 0.9)
criterion admissibility
criterion gamma_minimax(events = [p < 0.2], upper = 0.5)
"""


@pytest.fixture(scope="module")
def cube():
    return sdtframe.evaluate(sdtframe.parse(RICH))


@pytest.mark.parametrize("chunk", [100, 2**20])
def test_a_streamed_cube_is_the_same_cube(cube, tmp_path, same, monkeypatch, chunk):
    monkeypatch.setattr(assemble, "_CHUNK_CELLS", chunk)
    streamed = sdtframe.evaluate(sdtframe.parse(RICH), out=tmp_path / "cube.zarr")
    assert streamed["risk"].chunks is not None
    same(streamed, cube)
    assert streamed.attrs == cube.attrs
    for name in ("minimax_regret", "bayes", "quantile_loss", "admissibility", "gamma_minimax")[
        :: 1 if chunk > 100 else 5
    ]:
        assert sdtframe.reduce(streamed, name).identical(sdtframe.reduce(cube, name))
    assert streamed["risk"].chunks is not None
    assert [path.name for path in tmp_path.iterdir()] == ["cube.zarr"]


def test_a_criterion_that_was_not_searched_for_streams_too(tmp_path):
    text = "state p in [0, 1] grid 4\nsample 4 { y ~ bernoulli(p) }\nestimate p\nloss squared\npredictor a = mean(y)"
    streamed = sdtframe.evaluate(sdtframe.parse(text), out=tmp_path / "cube.zarr")
    assert sdtframe.reduce(streamed, "bayes")["value"].item() == pytest.approx(1 / 24)


def test_a_streamed_cube_is_never_whole_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SLAB_CELLS", 20_002)
    monkeypatch.setattr("sdtframe.optimise.search._CELLS_AT_ONCE", 20_000)
    monkeypatch.setattr(assemble, "_CHUNK_CELLS", 30_000)
    text = """
        state p in [0, 1] grid 10001
        sample 2 { y ~ bernoulli(p) }
        estimate p
        loss squared
        predictor scaled(w in linspace(0, 1, 41)) = w * mean(y)
    """
    sdtframe.evaluate(
        sdtframe.parse(text.replace("10001", "3").replace("41", "2")), out=tmp_path / "imports.zarr"
    )
    monkeypatch.setattr(
        progress.Progress, "phase", lambda *_, **__: tracemalloc.start()
    )  # once planning is over
    try:
        streamed = sdtframe.evaluate(sdtframe.parse(text), out=tmp_path / "cube.zarr")
        verdict = sdtframe.reduce(streamed)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < peak < 0.7 * 4 * streamed["risk"].nbytes
    w, p = np.linspace(0, 1, 41), np.linspace(0, 1, 10001)[:, None]
    risk = w**2 * p * (1 - p) / 2 + (1 - w) ** 2 * p**2
    np.testing.assert_allclose(streamed["risk"][:10001], risk, atol=1e-12)
    np.testing.assert_allclose(verdict["value"], risk.max(0), rtol=1e-7)


def test_memory_does_not_grow_with_the_draws():
    text = "state mu in {0}\nsample 5 { y ~ normal(mu, 1) }\nestimate mu\nloss absolute\npredictor a = max(y)"
    peaks = []
    for draws in (10_000, 10_000, 100_000):
        tracemalloc.start()
        sdtframe.evaluate(sdtframe.parse(text), draws, workers=1, checkpoint=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 8 * 100_000 / 2


@pytest.mark.parametrize("name", ["cube.nc", "cube.zarr"])
def test_a_full_disk_loses_no_earlier_cube(cube, tmp_path, same, name):
    sdtframe.save_cube(cube, tmp_path / name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        with pytest.raises(sdtframe.SdtError, match="cannot write"):
            sdtframe.save_cube(cube.isel(n=[0]), tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    same(sdtframe.load_cube(tmp_path / name), cube)
    sdtframe.save_cube(cube.isel(n=[0]), tmp_path / name)
    assert sdtframe.load_cube(tmp_path / name).sizes["n"] == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    "out", ["missing/cube.nc", "missing/cube.zarr", "mine.zarr", ".", "x" * 300, "model.sdt"]
)
def test_a_bad_path_is_refused_before_the_work(project, monkeypatch, capsys, out):
    monkeypatch.chdir(project.folder)
    (project.folder / "mine.zarr").mkdir()
    (project.folder / "mine.zarr" / "thesis.tex").write_text("mine")
    assert main(["run", "model.sdt", "--plugin", "plugin.py", "--out", out]) == 2
    assert out in capsys.readouterr().err
    assert project.calls() < 20
    assert (project.folder / "mine.zarr" / "thesis.tex").exists()


def test_a_damaged_store_is_refused(cube, tmp_path):
    sdtframe.save_cube(cube, store := tmp_path / "cube.zarr")
    (chunk,) = (store / "regret").glob("0*")
    data = bytearray(chunk.read_bytes())
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(sdtframe.SdtError):
        sdtframe.reduce(sdtframe.load_cube(store))
    chunk.unlink()
    with pytest.raises(sdtframe.SdtError, match="chunks of 'regret' are missing"):
        sdtframe.load_cube(store)


@pytest.mark.parametrize("watched", [False, True])
def test_progress_tells_the_phase_and_the_work_done(project, monkeypatch, capsys, watched):
    for name in ("_QUIET_SECONDS", "_SCREEN_SECONDS", "_LOG_SECONDS"):
        monkeypatch.setattr(progress, name, 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: watched)
    monkeypatch.setenv("COLUMNS", "200")
    project.fresh(progress=None if watched else True)
    shown = capsys.readouterr()
    assert "n = 6 (2 of 2): evaluating the grid" in shown.err
    assert " jobs done" in shown.err
    assert ("\r" in shown.err, "\n" in shown.err, shown.out) == (watched, not watched, "")
