"""What a `data` statement takes from a table."""

import numpy as np
import pandas as pd
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.study.verdict import rebuilt_model

MODEL = """data d
const level = {level}
state p in {{0.5}}
sample 2 {{ y ~ bernoulli(p) }}
estimate p
loss squared
predictor fixed = level
"""
TABLE = pd.DataFrame({"wage": [1.0, 2.0, 6.0], "Hours Worked": [3, 4, 5], "secret": [7.0, np.nan, 9.0]})


def risk(level, table):
    cube = sdtframe.evaluate(sdtframe.parse(MODEL.format(level=level), data={"d": table}), workers=1)
    return cube, float(cube["risk"].squeeze())


def test_only_the_columns_that_are_read_are_checked_and_stored():
    cube, value = risk("sum(d.wage) / len(d.wage) + d.hours_worked[0]", TABLE)
    assert value == pytest.approx((6 - 0.5) ** 2)
    assert cube["data_d"].values.tolist() == [[1, 3], [2, 4], [6, 5]]
    assert "secret" not in repr(cube["data_d"].attrs)


def test_data_that_is_never_read_is_not_stored():
    assert not risk("1", TABLE)[0]["data_d"].values.any()


@pytest.mark.parametrize("level", ["mean(d.secret)", "d[0, 0]", "d.wage[0] + d[0, 1]"])
def test_a_gap_in_what_is_read_is_an_error(level):
    with pytest.raises(sdtframe.SdtError, match="row 1: secret is missing"):
        risk(level, TABLE)


def test_a_misspelt_column_is_pointed_at():
    with pytest.raises(sdtframe.ModelError, match="(?s):2:.*no numeric column 'wages'.*mean 'wage'"):
        risk("mean(d.wages)", TABLE)


def test_a_million_rows():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 3)), columns=list("abc"))
    value = risk("mean(transpose([d.a, d.b]) @ [1, 2]) + d[5, 2]", table)[1]
    assert value == pytest.approx(((table["a"] + 2 * table["b"]).mean() + table["c"][5] - 0.5) ** 2)


def test_run_takes_the_option_that_it_advises(tmp_path, capsys):
    (model := tmp_path / "model.sdt").write_text(MODEL.format(level="d.x[0]"))
    (table := tmp_path / "table.csv").write_bytes("x;név\n1.500;ő\n".encode("cp1250"))
    command = ["run", str(model), "--data", f"d={table}", "--encoding", "cp1250", "--format", "csv"]
    assert main(command) == 2 and "--decimal" in capsys.readouterr().err
    assert main([*command, "--decimal", ","]) == 0 and str(1499.5**2) in capsys.readouterr().out


def test_a_cube_names_no_folder_and_still_knows_its_model(tmp_path):
    (model := tmp_path / "model.sdt").write_text(MODEL.format(level="twice(d.wage[0])"))
    (plugin := tmp_path / "mine.py").write_text(
        "import sdtframe\ndef twice(x): return 2 * x\n"
        "@sdtframe.hookimpl\ndef sdt_functions(): return [sdtframe.Function(twice)]\n"
    )
    TABLE.to_csv(table := tmp_path / "table.csv", index=False)
    loaded = sdtframe.load(model, plugins=[plugin], data={"d": table})
    sdtframe.save_cube(sdtframe.evaluate(loaded, workers=1, checkpoint=tmp_path), tmp_path / "cube.nc")
    assert tmp_path.name.encode() not in (tmp_path / "cube.nc").read_bytes()
    assert rebuilt_model(sdtframe.load_cube(tmp_path / "cube.nc"), loaded.registry) is not None
