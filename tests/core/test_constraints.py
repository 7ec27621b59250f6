"""`subject to`, `interval`, and criteria on reports and on part of the states."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.cli import main
from sdtframe_means.intervals import clopper_pearson, imbens_manski, imbens_manski_critical, wilson

EXAMPLES = Path(__file__).parents[2] / "examples/design"
COIN = "state p in [0, 1]; sample 6 { y ~ bernoulli(p) }\n"
AVERAGE = COIN + "estimate p; predictor average = mean(y)\n"


def cube_of(text, **options):
    return sdtframe.evaluate(sdtframe.parse(text), workers=1, **options)


@pytest.fixture(scope="module")
def intervals():
    return sdtframe.evaluate(sdtframe.load(EXAMPLES / "binomial_intervals.sdt"), workers=1)


@pytest.fixture(scope="module")
def intervals_file(intervals, tmp_path_factory):
    path = tmp_path_factory.mktemp("cubes") / "intervals.nc"
    sdtframe.save_cube(intervals, path)
    return str(path)


def coverage(p, method):
    ends = np.array([stats.binomtest(k, 40).proportion_ci(0.95, method) for k in range(41)])
    p = np.asarray(p)[..., None]
    return (stats.binom.pmf(np.arange(41), 40, p) * ((ends[:, 0] <= p) & (p <= ends[:, 1]))).sum(-1)


def test_only_the_interval_that_covers_can_win(intervals):
    verdict = sdtframe.reduce(intervals).sel(n=40)
    assert verdict["worst_coverage"].values == pytest.approx(
        [0.794614062, 0.927764454, 0.950290773], abs=2e-9
    )
    assert verdict["value"].values == pytest.approx([0.305947529, 0.292573288, 0.320255203], abs=1e-9)
    assert verdict["eligible"].values.tolist() == verdict["best"].values.tolist() == [False, False, True]
    assert set(verdict["worst_coverage_evidence"].values) == {"proved"}
    assert float(verdict["coverage"][1]) == pytest.approx(coverage(0.5, "wilson"))
    assert "wilson breaks coverage >= 0.95, with 0.927764 at p = " in sdtframe.format_verdicts(verdict)


def test_intervals_for_a_proportion_are_scipys():
    for function, method in ((wilson, "wilson"), (clopper_pearson, "exact")):
        expected = [stats.binomtest(k, 9).proportion_ci(0.9, method) for k in range(10)]
        assert function(np.arange(10.0), 0.9, n=9) == pytest.approx(np.array(expected), abs=1e-10)
        assert function(sdtframe.Column(np.array([0.0, 1]), np.array([6.0, 3])), 0.9) == pytest.approx(
            expected[3]
        )
        assert function(sdtframe.Column(np.array([0.0, 1]), np.zeros(2))).tolist() == [0, 1]
        assert np.isnan(function(sdtframe.Column(np.array([0.0, 2])))).all()


def test_imbens_and_manskis_interval():
    assert imbens_manski_critical(np.array([0, 1, 50])) == pytest.approx(
        [1.959964, 1.681477, 1.644854], abs=1e-6
    )
    y, seen = np.array([0.2, 0.9, 0.4, 0.7, 0.0]), np.array([1.0, 1, 1, 1, 0])
    low, high = np.where(seen, y, 0), np.where(seen, y, 1)
    c = imbens_manski_critical(5**0.5 * 0.2 / max(low.std(), high.std()))
    expected = [low.mean() - c * low.std() / 5**0.5, high.mean() + c * high.std() / 5**0.5]
    assert imbens_manski(sdtframe.Column(y, seen)) == pytest.approx(expected)


def test_simons_design_is_that_of_clinfun():
    """R: clinfun::ph2simon(0.05, 0.25, 0.05, 0.2) stops at 0 of 9, and rejects the drug at 2 of 17."""
    ranges = {"n1": range(8, 11), "r1": range(2), "n": range(15, 20), "r": range(1, 4)}
    model = sdtframe.load(EXAMPLES / "simon.sdt", {"poor": 0.05, "good": 0.25, **ranges})
    table = sdtframe.best_design(model, workers=1)
    (best,) = table[table["best"]].to_dict("records")
    assert [best[name] for name in ranges] == [9, 0, 17, 2] and len(table) == 90
    assert best["value"] == pytest.approx(9 + 8 * (1 - 0.95**9))
    assert (
        best["evidence"] == best["worst_promoted_evidence"] == best["worst_promoted_2_evidence"] == "proved"
    )


def test_a_tuned_z_test_is_barnards():
    n = 7
    model = sdtframe.load(EXAMPLES / "size_and_power.sdt", {"n": n})
    verdict = sdtframe.reduce(sdtframe.evaluate(model, workers=1)).sel(n=n, predictor="barnard")
    rejects = np.zeros((n + 1, n + 1))
    for control, treated in zip(*np.triu_indices(n + 1, 2), strict=True):
        table = [[treated, control], [n - treated, n - control]]
        rejects[control, treated] = stats.barnard_exact(table, "greater", n=8).pvalue <= 0.05
    chances = stats.binom.pmf(np.arange(n + 1), n, np.linspace(0, 1, 2001)[:, None])
    assert float(verdict["worst_rejects"]) == pytest.approx(
        (chances @ rejects * chances).sum(1).max(), rel=1e-5
    )


def test_tuning_stops_at_the_bound_and_a_report_reads_the_parameter():
    cube = cube_of(
        COIN
        + """estimate p; predictor plain = mean(y)
        predictor shrunk(w in [0, 1]) = w * mean(y) + (1 - w) / 2
        report spread = (answer - (w * p + (1 - w) / 2))^2; report variance
        subject to variance <= 0.01; criterion minimax"""
    )
    verdict = sdtframe.reduce(cube)
    assert verdict["eligible"].values.tolist() == [False, True]
    assert float(verdict["w"][1]) == pytest.approx(0.24**0.5, rel=1e-6)
    assert cube["spread"][:, 0].isnull().all()
    assert cube["spread"][:, 1].values == pytest.approx(cube["variance"][:, 1].values)


def test_criteria_on_a_report_and_on_part_of_the_states():
    cube = cube_of(
        AVERAGE
        + """prior p ~ beta(2, 1); report square = answer^2
        criterion bayes(measure = "square", where = p <= 0.5)
        criterion hurwicz(0.25, measure = "square", where = 0.2 <= p <= 0.5)
        criterion minimax_regret(where = abs(p - 0.5) >= 0.3)"""
    )
    # E mean² = p/6 + 5p²/6; given p ≤ ½ the prior has the moments ⅓ and ⅛.
    expected = {
        "bayes": 1 / 18 + 5 / 48,
        "hurwicz": 0.25 * 1.75 / 6 + 0.75 * 0.4 / 6,
        "minimax_regret": 0.16 / 6,
    }
    for name, value in expected.items():
        assert sdtframe.reduce(cube, name)["value"].item() == pytest.approx(value, rel=1e-7)
    later = sdtframe.reduce(cube, "minimax", measure="square", where="p == 0.33")
    assert later["value"].item() == pytest.approx((0.33 + 5 * 0.33**2) / 6) and later["searched"].item()


def test_a_bound_that_is_met_exactly_is_met_and_noise_leaves_it_open():
    text = AVERAGE + "report bias; subject to bias <= 0; subject to risk <= 0.25 / 6"
    assert sdtframe.reduce(cube_of(text))["eligibility"].item() == "met"
    assert not sdtframe.reduce(cube_of(text + " - 1e-8"))["best"].item()
    noisy = sdtframe.reduce(cube_of(text, method="simulate", draws=400))
    assert noisy["eligibility"].item() == "open" and "if it is eligible" in sdtframe.format_verdicts(noisy)


def test_the_new_words_are_still_names_and_an_end_may_be_infinite():
    verdict = sdtframe.reduce(
        cube_of(
            """const at = 0.9; const to = 0.5; const where = 0.3; const subject = 1; const interval = 0.8
        """
            + COIN
            + """interval p * subject at at; subject to coverage >= to + where where p <= where
        predictor upper = [-inf, clopper_pearson(y, interval)[1]]"""
        )
    )
    assert verdict["worst_coverage"].item() == pytest.approx(0.9) and verdict["eligible"].item()
    assert verdict["value"].item() == np.inf and verdict["worst_coverage_2"].item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AVERAGE + "subject to rsk <= 1", "Did you mean 'risk'"),
        (AVERAGE + "subject to risk < 1", "takes '<=' or '>='"),
        (AVERAGE + "subject to 2 * risk <= 1", "subject to rejects <= 0.05"),
        (AVERAGE + "subject to risk <= p", "must be fixed in advance"),
        (AVERAGE + "subject to risk <= 1 where sum(y) > 1", "cannot depend on the sample"),
        (AVERAGE + "subject to risk <= 1 where p > 2", "no state meets this condition"),
        (AVERAGE + "report both = [p, answer]; subject to both <= 1", "has 2 elements"),
        (AVERAGE + "predictor s(w in {1}) = w; report v = w; subject to v <= 1", "that 'average' lacks: w"),
        (AVERAGE + 'criterion minimax(measure = "size")', "'size' is not a report"),
        (AVERAGE + "criterion minimax(where = 1)", "a condition on the state"),
        (COIN + "interval p at 95; predictor a = [0, 1]", "write 0.95"),
        (COIN + "interval p at 0.9; predictor a = mean(y)", r"Write \[lower, upper\]"),
        (COIN + "interval p at 0.9; loss absolute; predictor a = [0, 1]", "is its length"),
        (COIN + "interval p at 0.9; predictor a = wilson(y, 95)", "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(sdtframe.SdtError, match=message):
        cube_of(text)


def test_reports_in_a_state_that_the_run_did_not_visit(intervals_file, capsys):
    assert main(["show", intervals_file, "--state", "p=0.123", "--format", "csv"]) == 0
    rows = {
        (row["criterion"], row["predictor"]): row
        for row in csv.DictReader(capsys.readouterr().out.splitlines())
    }
    assert float(rows["state", "wilson"]["coverage"]) == pytest.approx(coverage(0.123, "wilson"))
    assert rows["minimax", "wald"]["eligible"] == "False"
    assert main(["show", intervals_file, "--state", "p=0.01"]) == 2
    assert "not a state of the model" in capsys.readouterr().err


def test_a_table_of_sizes_by_rules(intervals_file, capsys):
    assert main(["show", intervals_file, "--wide", "--digits", "3", "--format", "markdown"]) == 0
    row = capsys.readouterr().out.splitlines()[-1]
    assert row == "| 40 | 0.306 (not eligible) | 0.293 (not eligible) | **0.320** | exact, proved |"


def test_design_gives_its_evidence_in_every_format(tmp_path, capsys):
    (model := tmp_path / "m.sdt").write_text(AVERAGE.replace("sample 6", "design n in {2, 3}; sample n"))
    for style in ("table", "markdown", "latex", "csv", "json"):
        assert main(["design", str(model), "--format", style, "--workers", "1"]) == 0
        assert "proved" in (out := capsys.readouterr().out) and "exact" in out
    best = json.loads(out)[0]
    assert best["value_lower"] <= 1 / 12 <= best["value_upper"] and best["trusted"]


def test_a_coverage_curve_has_its_jumps(intervals):
    axes = sdtframe.plot.along(intervals, measure="coverage", predictors="clopper_pearson").axes[0]
    curve, marker, bound = axes.lines
    between = np.random.default_rng(0).uniform(0.05, 0.95, 5000)
    assert np.interp(between, *curve.get_data()) == pytest.approx(coverage(between, "exact"), abs=1e-4)
    assert curve.get_ydata().min() >= marker.get_ydata()[0] - 1e-12 and bound.get_ydata()[0] == 0.95


def test_a_criterion_against_an_oracle_plots_that_regret():
    cube = cube_of(AVERAGE + 'oracle off = p + 0.1; criterion minimax_regret(against = "off")')
    figure = sdtframe.plot.along(cube, predictors="average")
    p, regret = figure.axes[0].lines[0].get_data()
    assert (
        regret == pytest.approx(p * (1 - p) / 6 - 0.01)
        and figure.axes[0].get_ylabel() == "regret against off"
    )
    sdtframe.plot.adjust(figure, xlabel="$p", ylim=(0, 1), hlines=[0.5])
    assert figure.axes[0].get_ylim() == (0, 1) and figure.axes[0].lines[-1].get_ydata()[0] == 0.5


def test_the_page_shows_constraints_and_reports(intervals, tmp_path):
    sdtframe.write_report(intervals, tmp_path / "page.html", refine=False)
    page = (tmp_path / "page.html").read_text()
    assert "The report coverage along p" in page and "0.950291 (proved)" in page and "fails at" in page
