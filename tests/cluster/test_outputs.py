"""What an output may replace, what it leaves alone, and which cubes are refused."""

import json
import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main

MODEL = """
state p in [0, 1] grid 5
design n in {2, 3}
design N in {10, 20, 30}
design aux in {1}
sample n { y ~ bernoulli(p) }
estimate p
predictor größer = mean(y) + aux / N
"""


@pytest.fixture(scope="module")
def cube():
    return sdtframe.evaluate(sdtframe.parse(MODEL), workers=1)


@pytest.fixture
def store(cube, tmp_path):
    pytest.importorskip("zarr")
    sdtframe.save_cube(cube, tmp_path / "cube.zarr")
    return tmp_path / "cube.zarr"


@pytest.mark.parametrize(
    ("command", "name", "said"),
    [
        ("run", "results.csv", "--format csv"),
        ("run", "results.nc", "not a cube"),
        ("run", "notes", "not a cube"),
        ("run", "file.zarr", "it is a file"),
        ("solve", "package.json", "not a rule"),
        ("plot", "thesis.pdf", "not a figure"),
        ("report", "index.html", "not a report"),
    ],
)
def test_a_file_of_another_kind_is_never_replaced(cube, tmp_path, monkeypatch, capsys, command, name, said):
    monkeypatch.chdir(tmp_path)
    Path("model.sdt").write_text(MODEL, "utf-8")
    Path(name).write_text("a year's work")
    sdtframe.save_cube(cube.isel(n=[0], N=[0]), "cube.nc")
    source = "model.sdt" if command in ("run", "solve") else "cube.nc"
    assert main([command, source, "--out", name]) == 2
    assert said in capsys.readouterr().err and Path(name).read_text() == "a year's work"
    assert not list(tmp_path.glob(".sdt-*"))


def test_someone_elses_netcdf_file_is_not_a_cube(cube, tmp_path):
    cube[["risk"]].drop_attrs().to_netcdf(tmp_path / "climate.nc", engine="h5netcdf")
    with pytest.raises(sdtframe.SdtError, match="not a cube"):
        sdtframe.save_cube(cube, tmp_path / "climate.nc")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(cube, tmp_path, monkeypatch, mode):
    monkeypatch.delattr(tempfile, "mkdtemp")  # whose folders are for their owner alone on Windows
    sdtframe.save_cube(cube, path := tmp_path / "cube.nc")
    path.chmod(mode)
    os.utime(path, (0, 0))
    sdtframe.save_cube(cube.isel(n=[1]), path)
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.stat().st_mtime > 0
    assert sdtframe.load_cube(path).identical(cube.isel(n=[1]))


def test_a_users_files_in_a_store_stay(cube, store):
    mine = ["README", "figures/a.png", "risk/2024 notes.txt", "bias/notes.txt"]
    for name in mine:
        (store / name).parent.mkdir(exist_ok=True)
        (store / name).write_text(name)
    (store / "link").symlink_to("nowhere")
    store.chmod(0o750)
    sdtframe.save_cube(smaller := cube.isel(n=[1]).drop_vars("feasible"), store)
    assert [(store / name).read_text() for name in mine] == mine and (store / "link").is_symlink()
    assert stat.S_IMODE(store.stat().st_mode) == 0o750 and not (store / "feasible").exists()
    (store / "feasible").write_text("in the way")
    with pytest.raises(sdtframe.SdtError, match="would be lost"):
        sdtframe.save_cube(cube, store)
    assert sdtframe.load_cube(store).identical(smaller)


def test_the_folders_of_a_store_suit_windows_and_macos(cube, store):
    names = [entry.name.casefold() for entry in store.iterdir()]
    assert len(set(names)) == len(names) and "aux" not in names
    assert sdtframe.load_cube(store).identical(cube)


@pytest.mark.parametrize(
    "change",
    [{"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}, {"compressor": {"id": "zlib"}}],
)
def test_a_store_with_another_codec_is_refused(store, change):
    metadata = json.loads((store / ".zmetadata").read_text())
    metadata["metadata"]["method/.zarray"] |= change
    (store / ".zmetadata").write_text(json.dumps(metadata))
    with pytest.raises(sdtframe.SdtError, match="names the codec '(pickle|zlib)'"):
        sdtframe.load_cube(store)


def test_a_changed_bit_in_netcdf_is_noticed(cube, tmp_path):
    sdtframe.save_cube(cube, path := tmp_path / "cube.nc")
    whole = path.read_bytes()
    for part in (np.ravel(cube["summary_value"])[:2].tobytes(), b"exactexact"):
        data = bytearray(whole)
        data[whole.index(part)] ^= 1
        path.write_bytes(data)
        with pytest.raises(sdtframe.SdtError, match="damaged"):
            sdtframe.load_cube(path)
