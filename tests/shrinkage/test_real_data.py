"""`data` statements, and sdt apply."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sdtframe
import sdtframe_shrinkage as sh
from sdtframe.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
MEAN_OF_DATA = "data d\nstate s in {1}\nestimate s * mean(EXPR)\nloss absolute\npredictor zero = 0\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def mean_of(expression, source):
    model = sdtframe.parse(MEAN_OF_DATA.replace("EXPR", expression), data={"d": source})
    return sdtframe.evaluate(model)["risk"].item()


def test_data_comes_as_a_table_a_matrix_or_a_vector(folder):
    Path("t.csv").write_text("Effects\n\nZone;Effect;Std Error\nA;1,5;2\nB;2,5;4\n")
    Path("m.csv").write_text(",a,b\nb,0.5,1\na,2,0.5\n")
    Path("v.csv").write_text("1\n2\n6\n")
    assert mean_of("d.effect * d.std_error", "t.csv") == 6.5
    assert mean_of("d[0]", "m.csv") == 1.25
    assert mean_of("d", "v.csv") == mean_of("d", [1, 2, 6]) == 3
    assert mean_of("d[1]", pd.DataFrame([[1, 2], [3, 5]])) == 4


@pytest.mark.parametrize(("cell", "message"), [("", "row 3: x is missing"), ("2?", "row 3: x is '2.'")])
def test_a_bad_cell_in_data_is_reported_by_row(folder, cell, message):
    Path("t.csv").write_text(f"x,y\n1,1\n{cell},2\n3,3\n")
    with pytest.raises(sdtframe.SdtError, match=message):
        mean_of("d[0]", "t.csv")


def test_a_population_can_be_resampled():
    text = "data d\nstate s in {1}\nsample 2 {\n i ~ categorical(repeat(1 / 3, 3))\n y = d.y[i]\n}\n"
    text += "predict y\nloss squared\npredictor average = mean(y)"
    cube = sdtframe.evaluate(sdtframe.parse(text, data={"d": pd.DataFrame({"y": [0, 1, 5]})}))
    assert cube["regret"].item() == pytest.approx(np.var([0, 1, 5]) / 2)


@pytest.fixture
def apply(folder, capsys):
    def run(model, sample, *options):
        text = (EXAMPLES / model).read_text(encoding="utf-8") if model.endswith(".sdt") else model
        Path("model.sdt").write_text(text, encoding="utf-8")
        Path("sample.csv").write_text(sample)
        status = main(["apply", "model.sdt", "sample.csv", "--format", "csv", *options])
        out, err = capsys.readouterr()
        return (pd.read_csv(io.StringIO(out), index_col="predictor") if status == 0 else None), err

    return run


def test_answers_stand_beside_the_regret_at_the_samples_own_size(apply):
    rows, _ = apply("bounded_mean.sdt", "id,Outcome\n1,1\n2,0\n3,1\n4,1\n", "--column", "y=outcome")
    assert list(rows["n"]) == [4, 4]
    assert list(rows["answer"]) == pytest.approx([0.75, (3 + 1) / (4 + 2)])
    assert list(rows["max_regret"]) == pytest.approx([1 / 16, 1 / 36])


def test_missing_outcomes_count_as_rows(apply):
    rows, err = apply("missing_outcomes.sdt", "y\n1\n\n0\n1\nNA\n1\n1\n0\n1\n1\n")
    assert rows.loc["midpoint", ["n", "answer", "max_regret"]].tolist() == pytest.approx([10, 0.7, 0.075])
    assert "2 of them missing" in err


def test_blocks_stand_side_by_side_and_give_actions(apply):
    rows, _ = apply("kernel_treatment.sdt", "y0,y1\n0,1\n0,1\n1,\n0,\n")
    assert rows.iloc[0, :3].tolist() == [4, 2, "treat"] and rows["answer"].iloc[-1] == "watch"
    rows, _ = apply("two_arm_trial.sdt", "y0,y1\n1,0\n0,1\n")
    assert rows.loc["empirical_success", "answer"] == "mix(control = 0.5, treat = 0.5)"
    assert rows.loc["empirical_success", "max_regret"] == pytest.approx(0.087019, abs=1e-6)


def test_a_repeated_sample_has_a_column_for_each_block(apply):
    model = "state p[2] in {0.2, 0.7}\ndesign n in {9}\nsample n for j in 0..1 { y ~ bernoulli(p[j]) }\n"
    rows, _ = apply(model + "estimate p\nloss squared\npredictor means = mean(y)", "y_0,y_1\n1,0\n1,1\n")
    assert rows[["n", "element", "answer"]].to_numpy().tolist() == [[2, 0, 1], [2, 1, 0.5]]


def test_a_tuned_predictor_answers_with_its_tuned_parameter(apply):
    model = "const n = 9\nstate p in [0, 1]\nsample n { y ~ bernoulli(p) }\npredict y\nloss squared\n"
    rows, _ = apply(model + "predictor linear(w in [0, 1]) = w * mean(y) + (1 - w) / 2", "y\n1\n1\n1\n1\n")
    assert rows["answer"].item() == pytest.approx(5 / 6, abs=1e-4)  # Hodges and Lehmann's w, 2/3


def test_covariates_are_listed_or_given(apply):
    model = (
        "state p in {0.2, 0.7}\nsample 3 {\n x ~ bernoulli(0.5)\n y ~ bernoulli(p)\n}\npredict y given x\n"
    )
    model += "loss squared\npredictor cell = mean(y when x == new.x, default = 0.5)"
    rows, _ = apply(model, "x,y\n0,1\n1,1\n1,0\n")
    assert rows[["new.x", "answer"]].to_numpy().tolist() == [[0, 1], [1, 0.5]]
    assert apply(model, "x,y\n0,1\n1,1\n1,0\n", "--new", "x=1")[0]["answer"].tolist() == [0.5]


def test_a_panel_gives_one_answer_a_row(apply):
    model = (
        "state m in {0}\ndesign n in {50}\nsample n {\n hidden mu ~ normal(m, 1)\n panel[2] ~ normal(mu, 1)\n"
    )
    model += " x = mean(panel)\n}\nestimate mu\nloss squared\npredictor cv = ridge(panel)\npredictor raw = x"
    rows, _ = apply(model, "panel2,panel1\n1,2\n\n-1,-3\n0.5,0\n", "--draws", "200")
    assert list(rows.loc["cv", "row"]) == [2, 4, 5] and list(rows.loc["raw", "answer"]) == [1.5, -2, 0.25]
    np.testing.assert_allclose(rows.loc["cv", "answer"], sh.ridge([[2, 1], [-3, -1], [0, 0.5]]))


def test_a_sample_from_outside_a_continuous_model_draws_a_warning(apply):
    rows, err = apply("normal_mean.sdt", "x\n250\n")
    assert rows.loc["clipped", "answer"] == 2 and "all but rules out" in err


@pytest.mark.parametrize(
    ("model", "sample", "options", "message"),
    [
        ("bounded_mean.sdt", "y\n1\n7\n", [], "row 3: y is 7, but in the model it is one of [0, 1]"),
        ("bounded_mean.sdt", "id,y\n1,1\n2,\n", [], "row 3: y is missing"),
        ("bounded_mean.sdt", "z\n1\n", [], "no column 'y'"),
        ("bounded_mean.sdt", "y\n1\n", ["--set", "n=10"], "does not give that sample size"),
        ("two_arm_trial.sdt", "y0,y1\n1,0\n1,\n", [], "has 2 and 1 rows"),
        ("normal_mean.sdt", "x\n1\n2\n", [], "gives it 2"),
        (
            "state m in {0}\nsample { x ~ normal(m, 1) }\nestimate m\nloss squared\npredictor p = min(1 / x, 0 / x)",
            "x\n0\n",
            ["--method", "simulate"],
            "fails on sample.csv",
        ),
    ],
)
def test_a_sample_that_does_not_fit_is_explained(apply, model, sample, options, message):
    rows, err = apply(model, sample, *options)
    assert rows is None and message in err
