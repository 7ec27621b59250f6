"""Cubes and a rule that version 0.1.0 wrote from the models in this folder, with the verdicts that it printed."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdtframe
from sdtframe.cli import main

HERE = Path(__file__).parent


@pytest.fixture(params=["exact.nc", "exact.zarr", "simulated.nc", "simulated.zarr"])
def saved(request, tmp_path):
    if request.param.endswith(".nc"):
        return Path(shutil.copy(HERE / request.param, tmp_path))
    pytest.importorskip("zarr")
    shutil.unpack_archive(HERE / f"{request.param}.zip", tmp_path)
    return tmp_path / request.param


def test_a_cube_opens_whole_and_can_be_saved_over(saved):
    raw = xr.load_dataset(HERE / f"{saved.stem}.nc", engine="h5netcdf")
    cube = sdtframe.load_cube(saved).load()
    assert cube.attrs == raw.attrs and cube.equals(raw)
    sdtframe.save_cube(cube, saved)
    assert sdtframe.load_cube(saved).identical(cube)


def test_its_verdict_has_the_same_numbers_and_claims_no_proof(saved, capsys):
    printed, cube = pd.read_csv(HERE / f"{saved.stem}.csv"), sdtframe.load_cube(saved)
    table = sdtframe.tidy([sdtframe.reduce(cube, name) for name in printed["criterion"].unique()])
    assert table["predictor"].tolist() == printed["predictor"].tolist()
    np.testing.assert_allclose(
        *(own[["value", "se", "best"]].astype(float) for own in (table, printed)), 1e-12
    )
    maxima = table[table["criterion"] == "minimax_regret"]
    assert set(maxima["evidence"]) == {"found" if saved.stem == "exact" else "simulated"}
    assert not maxima["certified"].any() and np.isinf(maxima["value_upper"]).all()
    for style in ("table", "csv"):
        assert main(["show", str(saved), "--format", style]) == 0
        shown = "".join(capsys.readouterr())
        assert "Run it again" in shown and "proved," not in shown and ", proved" not in shown


def test_a_rule_opens_whole_and_is_still_the_minimax_rule(capsys):
    rule = sdtframe.load_rule(HERE / "rule.json")
    assert [design["n"] for design in rule.designs] == [4, 9] and len(rule.table()) == 5 + 10
    model = rule.added_to(sdtframe.load(HERE / "exact.sdt", plugins=[rule.predictor()]))
    value = sdtframe.reduce(sdtframe.evaluate(model, workers=1))["value"].sel(predictor="optimal")
    assert value.values == pytest.approx([1 / 36, 1 / 64], rel=2e-4)


@pytest.mark.parametrize(
    ("old", "new", "setting", "said"),
    [
        ("estimate p", "# the same\nestimate   p\npredictor more = 0.5", "n=4", None),
        ("loss squared", "loss absolute", "n=4", "that has 'loss squared', and this has 'loss absolute'"),
        ("[0, 1]", "[0, 0.5]", "n=9", "this has 'state p in [0, 0.5] grid 5'"),
        ("{4, 9}", "{4, 9}\ndesign k in {2}", "n=4", "that has k = no value, and this has k = 2"),
    ],
)
def test_a_rule_for_another_model_is_pointed_out(tmp_path, capsys, old, new, setting, said):
    (model := tmp_path / "model.sdt").write_text((HERE / "exact.sdt").read_text().replace(old, new))
    assert main(["check", str(model), "--set", setting, "--rule", f"solved={HERE / 'rule.json'}"]) == 0
    error = capsys.readouterr().err
    assert said in error and "solved for another model" in error if said else not error


def test_a_rule_for_another_constant_is_pointed_out():
    text = "const k = 2\nstate p in [0, 1]\nsample 2 { y ~ bernoulli(p / k) }\nestimate p"
    rule = sdtframe.solve(sdtframe.parse(text), tolerance=0.05, workers=1).rule
    with pytest.warns(UserWarning, match="that has k = 2, and this has k = 3") as remarks:
        for k in (2.0, 3):
            rule.added_to(sdtframe.parse(text, {"k": k}, [rule.predictor()]))
    assert len(remarks) == 1
