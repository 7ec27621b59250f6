"""The cube and the command line, as the contract has them."""

import csv
import io
import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sdtframe
from sdtframe.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
BOUNDED = str(EXAMPLES / "bounded_mean.sdt")
MIXED = """
state p in [0, 1]
state v[2] in {0, 1}
design n in {30, 300}
sample n { hidden s ~ bernoulli(0.9); y ~ bernoulli(p) when s }
sample 3 { x ~ beta(1 + v[0], 1 + v[1]) }
estimate p
"""
RULES = [
    "predictor a = midpoint(y)",
    "predictor b(w in {0.1, 1}) = w * median(x) + midpoint(y)",
    "predictor c = hodges_lehmann(y)",
]


@pytest.fixture
def sdt(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def cube():
    return sdtframe.evaluate(sdtframe.parse(MIXED + "\n".join(RULES)), draws=200)


def test_layout(cube):
    assert type(cube) is xr.Dataset
    assert {cube[name].dims for name in ("risk", "regret", "risk_se", "regret_se")} == {
        ("state", "predictor", "n")
    }
    assert (cube["p"].dims, cube["v"].dims) == (("state",), ("state", "v_element"))
    assert cube["predictor"].values.tolist() == ["a", "b(w=0.1)", "b(w=1)", "c"]
    assert cube["regret"].notnull().all()
    assert 0.3 in cube["p"].values
    assert not any(variable.dtype == object for variable in cube.variables.values())


def test_saved_cube_is_the_same(cube, tmp_path):
    sdtframe.save_cube(cube, tmp_path / "cube.nc")
    loaded = sdtframe.load_cube(tmp_path / "cube.nc")
    xr.testing.assert_identical(loaded, cube)
    xr.testing.assert_identical(sdtframe.reduce(loaded), sdtframe.reduce(cube))
    cube.to_netcdf(tmp_path / "plain.nc")
    xr.testing.assert_equal(
        sdtframe.reduce(xr.load_dataset(tmp_path / "plain.nc"))["value"], sdtframe.reduce(cube)["value"]
    )


def test_one_seed_one_answer(cube):
    before = np.random.get_state()[1].copy(), random.getstate()
    shuffled = sdtframe.evaluate(sdtframe.parse(MIXED + "\n".join(RULES[::-1])), draws=200, workers=1)
    xr.testing.assert_equal(shuffled.sel(predictor=cube["predictor"].values), cube)
    assert (np.random.get_state()[1] == before[0]).all() and random.getstate() == before[1]


def test_parts_of_a_cube_reduce(cube):
    whole = sdtframe.reduce(cube)["value"]
    assert sdtframe.reduce(cube.sel(n=30))["value"].values.tolist() == whole.sel(n=30).values.tolist()
    assert sdtframe.reduce(cube.sel(predictor="c"))["value"].values.tolist() == [
        whole.sel(predictor="c").values.tolist()
    ]


def test_a_standard_error_gives_way_to_a_name_of_the_model(cube_of):
    text = "state a_se in {0.5}\nsample 3 { y ~ normal(0, a_se) }\nestimate 0\npredictor average = mean(y)\n"
    cube = cube_of(
        text + "report b_se = 7\nreport a = mean(y)\nreport b = mean(y)", method="simulate", draws=64
    )
    assert (cube["a_se"].item(), cube["b_se"].item()) == (0.5, 7)


def test_the_name_under_which_a_cube_keeps_its_data_is_reserved():
    with pytest.raises(sdtframe.ModelError, match="cannot be named 'data_d'"):
        sdtframe.parse("design data_d in {1}\ndata d\nestimate 0", data={"d": [1, 2]})


def test_csv(sdt):
    status, out, err = sdt("run", BOUNDED, "--set", "n=4,9", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert (status, err, len(rows)) == (0, "", 12)
    assert list(rows[0])[:7] == ["criterion", "predictor", "n", "value", "se", "best", "p"]
    assert [rows[0][name] for name in ("evidence", "method", "trusted")] == ["proved", "exact", "True"]
    assert float(rows[0]["value_lower"]) <= 1 / 16 <= float(rows[0]["value_upper"])
    assert [row["best"] for row in rows[:2]] == ["False", "True"]
    assert [float(rows[0][name]) for name in ("n", "value", "se", "p")] == pytest.approx(
        [4, 1 / 16, 0, 0.5], rel=1e-9
    )


def test_table(sdt):
    lines = [line.split() for line in sdt("run", BOUNDED, "--set", "n=4")[1].splitlines()]
    assert ["average", "0.0625", "exact,", "proved", "p", "=", "0.5"] in lines
    assert ["Winner:", "hodges_lehmann"] in lines


def test_sweeping_a_constant(sdt):
    rows = json.loads(
        sdt(
            "run", EXAMPLES / "classification.sdt", "--set", "n=5", "--set", "drift=0,0.1", "--format", "json"
        )[1]
    )
    assert [(row["drift"], row["value"]) for row in rows if row["predictor"] == "matching"] == [
        (0, pytest.approx(0.125)),
        (0.1, pytest.approx(0.18)),
    ]


def test_show_repeats_the_run_and_takes_other_criteria(sdt, tmp_path):
    path = tmp_path / "cube.nc"
    assert sdt("run", BOUNDED, "--set", "n=10", "--out", path)[1] == sdt("show", path)[1]
    rows = json.loads(sdt("show", path, "--criterion", "hurwicz(0.2)", "--format", "json")[1])
    assert rows[0]["value"] == pytest.approx(0.055)


def test_check_and_plugins(sdt):
    status, out, _ = sdt("check", EXAMPLES / "two_arm_trial.sdt")
    assert status == 0 and "exact: sums over 1,002,001 distinct samples" in out
    assert "hodges_lehmann(y, bounds=(0, 1))" in sdt("plugins")[1]


def test_check_names_a_state_family_as_the_model_does(sdt, tmp_path):
    (tmp_path / "m.sdt").write_text("state f[2] in bounded_variation(1)\nestimate f[0]\npredictor zero = 0")
    assert "f[2] in bounded_variation\n" in sdt("check", tmp_path / "m.sdt")[1]


def test_a_workbook_is_not_overwritten_when_a_sheet_is_named(sdt, tmp_path):
    model, book = tmp_path / "m.sdt", tmp_path / "book.xlsx"
    model.write_text("data d\nestimate mean(d.x)\npredictor zero = 0")
    pd.DataFrame({"x": [1, 2]}).to_excel(book, sheet_name="Data", index=False)
    status, _, err = sdt("run", model, "--data", f"d={book}#Data", "--out", book)
    assert status == 2 and "overwrite" in err


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "nowhere.sdt"], "cannot read nowhere.sdt"),
        (["run", BOUNDED, "--set", "m=3"], "cannot set 'm'"),
        (["run", BOUNDED, "--set", "n"], "NAME=VALUE"),
        (["run", BOUNDED, "--set", "n=1,000"], "commas separate values"),
        (["run", BOUNDED, "--out", "nowhere/cube.nc"], "cannot write"),
        (["run", BOUNDED, "--out", BOUNDED], "overwrite"),
        (["run", BOUNDED, "--plugin", "nowhere.py"], "cannot read the plugin"),
        (["show", BOUNDED], "is not a cube"),
    ],
)
def test_a_users_error_exits_with_2(arguments, message, sdt):
    status, out, err = sdt(*arguments)
    assert (status, out) == (2, "") and message in err


def test_starting_up_imports_nothing_heavy():
    script = "import sys, sdtframe.cli; sdtframe.cli.main(['plugins']); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()[-1]
    assert not {"scipy", "xarray", "pandas", "dask", "numba", "sklearn", "matplotlib"} & set(modules.split())


def test_a_plain_run_imports_no_dask_arrays(tmp_path):
    script = "import sys, sdtframe.cli; sdtframe.cli.program(); print('dask.array' in sys.modules)"
    model = tmp_path / "small.sdt"
    model.write_text("state p in [0, 1]\nsample 2 { y ~ bernoulli(p) }\nestimate p\npredictor m = mean(y)\n")
    printed = subprocess.run(
        [sys.executable, "-c", script, "run", model], capture_output=True, text=True
    ).stdout
    assert "0.125" in printed and printed.endswith("False\n")
