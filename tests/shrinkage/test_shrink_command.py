"""sdt shrink"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sdtframe_shrinkage as sh
from sdtframe.cli import main

SCHOOLS = Path(__file__).parents[2] / "examples" / "shrinkage" / "schools.csv"
COLUMNS = ["--estimate", "effect", "--se", "se"]
ESTIMATES = "term,effect,se\na,1.0,0.2\nb,0.3,0.3\nc,0.9,0.4\n"
COVARIANCE = np.array([[0.04, 0.01, 0], [0.01, 0.09, -0.02], [0, -0.02, 0.16]])


@pytest.fixture
def shrink(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, text in files.items():
            Path(f"{name}.csv").write_text(text, encoding="utf-8")
        return main(["shrink", *map(str, arguments)]), *capsys.readouterr()

    return run


def test_every_method_is_reported_and_the_best_is_written(shrink):
    status, out, err = shrink(SCHOOLS, *COLUMNS, "--format", "csv", "--out", "out.csv")
    report, rows, table = (
        pd.read_csv(io.StringIO(out), index_col="method"),
        pd.read_csv("out.csv"),
        pd.read_csv(SCHOOLS),
    )
    assert status == 0 and out.startswith("method,lambda,risk,mse\n")
    for method in sh.METHODS:
        fit = sh.shrink(table["effect"], method, se=table["se"])
        tuned = method in ("ridge", "lasso", "pretest")
        assert (
            report.loc[method, "risk"] > fit.risk
            if tuned
            else report.loc[method, "risk"] == pytest.approx(fit.risk)
        )
        np.testing.assert_allclose(rows[f"effect_{method}"], fit.values, atol=1e-7)
    mean_square = np.mean((table["effect"] / table["se"]) ** 2)
    assert report.loc["ridge", "lambda"] == pytest.approx(1 / (mean_square - 1))
    assert "Recommended: averaged" in err and rows["effect_shrunk"].equals(rows["effect_averaged"])
    np.testing.assert_allclose(rows["effect_shrunk"], sh.recommend(table["effect"], table["se"]).values)
    assert rows[table.columns].equals(table)


def test_covariates_and_intervals(shrink):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"size": rng.normal(size=40), "kind": ["a", "b"] * 20, "se": rng.uniform(0.2, 1, 40)}
    )
    table["effect"] = rng.normal(table["size"] + (table["kind"] == "b"), table["se"] + 0.3)
    table.loc[39, "kind"] = None
    options = ["--covariates", "Size, kind", "--interval", "0.9", "--center", "mean", "--out", "out.csv"]
    status, _, err = shrink("e.csv", *COLUMNS, *options, e=table.to_csv(index=False))
    assert status == 2 and "row 41: kind is missing" in err
    status, out, _ = shrink("e.csv", *COLUMNS, *options, "--skip-invalid")
    used, rows = table[:39], pd.read_csv("out.csv")
    result = sh.recommend(used["effect"], used["se"], used[["size", "kind"]], 0.9, center="mean")
    assert (
        status == 0
        and f"{result.prior.coefficients['kind=b']:.7g}" in out
        and f"{result.prior.tau:.6g}" in out
    )
    for name in ("weight", "sd", "lower", "upper"):
        np.testing.assert_allclose(rows[f"effect_{name}"], [*getattr(result, name), np.nan])


def test_the_figures_are_drawn(shrink):
    pytest.importorskip("matplotlib")
    figures = ["--plot", "a.svg", "--plot-caterpillar", "b.svg", "--plot-funnel", "c.svg"]
    assert shrink("e.csv", *COLUMNS, *figures, e=ESTIMATES.replace("\na,", "\n$\\frac$,"))[0] == 0
    assert all(Path(f"{name}.svg").stat().st_size > 1000 for name in "abc")


def test_bad_rows_are_named_and_never_dropped(shrink):
    text = ESTIMATES + "d,1,0\n\ne,2,\nf,3,-1\n"
    status, out, err = shrink("e.csv", *COLUMNS, "--out", "out.csv", e=text)
    assert (status, out) == (2, "") and not Path("out.csv").exists()
    assert all(words in err for words in ("row 5: se is 0", "row 7: se is missing", "row 8: se is -1"))
    status, _, err = shrink("e.csv", *COLUMNS, "--out", "out.csv", "--skip-invalid")
    assert status == 0 and "3 of 6 rows" in err
    assert list(pd.read_csv("out.csv")["effect_shrunk"][3:]) == [1, 2, 3]


@pytest.mark.parametrize(
    "covariance",
    [
        "0.04,0.01,0\n0.01,0.09,-0.02\n0,-0.02,0.16\n",
        ";C;A;B\nB;-0,02;0,01;0,09\nA;0;0,04;0,01\nC;0,16;0;-0,02\n",
        "b,a,c\n0.09,0.01,-0.02\n0.01,0.04,0\n-0.02,0,0.16\n",
    ],
)
def test_files_are_lined_up_by_name(shrink, covariance):
    restrictions = "c,a,b,relation,value\n,1,-1,=,0.1\n-1,,,>=,-0.2\n"
    options = ["--covariance", "v.csv", "--restrictions", "r.csv", "--out", "out.csv"]
    status, out, _ = shrink("e.csv", *COLUMNS, *options, e=ESTIMATES, v=covariance, r=restrictions)
    assert status == 0 and "Recommended for these restrictions: sure" in out
    rows, theory = pd.read_csv("out.csv"), ([1, -1, 0], 0.1, [0, 0, 1], 0.2)
    for column, tune in (("shrunk", "sure"), ("likelihood", "likelihood")):
        expected = sh.shrink_to_theory([1, 0.3, 0.9], COVARIANCE, *theory, tune=tune)
        np.testing.assert_allclose(rows[f"effect_{column}"], expected, atol=1e-9)
    assert rows["effect_restricted"].iloc[2] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("options", "files", "message"),
    [
        (["--out", "e.csv"], {}, "would overwrite"),
        (["--out", "out.pdf"], {}, "must end in"),
        (["--interval", "90"], {}, "such as 0.9"),
        (["--covariates", "term"], {}, "may have 2 at most"),
        (["--se", "stderr"], {}, "no column 'stderr'"),
        (["--covariance", "e.csv"], {}, "needs --restrictions"),
        (["--restrictions", "r.csv"], {"r": "a,z\n1,1\n"}, "'z' is not the name of an estimate"),
        (["--restrictions", "r.csv"], {"r": "a,relation\n1,<\n"}, "row 2: relation must be"),
        (["--restrictions", "r.csv"], {"r": "1,-1,0\n"}, "needs a header"),
        (["--restrictions", "r.csv"], {"r": "a,value\n1,0\n1,1\n"}, "contradict"),
        (
            ["--restrictions", "r.csv", "--covariance", "v.csv"],
            {"r": "a,b\n1,1\n", "v": "1,0\n0,1\n"},
            "3 × 3",
        ),
        (
            ["--restrictions", "r.csv", "--covariance", "v.csv"],
            {"r": "a,b\n1,1\n", "v": "1,0,0\n0,1,0\n0,0,1"},
            "square root",
        ),
    ],
)
def test_mistakes_are_explained(shrink, options, files, message):
    status, out, err = shrink("e.csv", *COLUMNS, *options, e=ESTIMATES, **files)
    assert (status, out) == (2, "") and message in err
    assert Path("e.csv").read_text() == ESTIMATES
