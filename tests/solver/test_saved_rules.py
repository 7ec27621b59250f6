"""A rule is saved, read, handed to another model and applied to data."""

import csv
import io
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.optimal.layout import SeenPart

MISSING = str(Path(__file__).parents[2] / "examples" / "missing_outcomes.sdt")
TRIAL = "state a in [0, 1]\nstate b in [0, 1]\nsample 3 { x ~ bernoulli(a) }\nsample 1 { y ~ bernoulli(b) }\n"


def rows(capsys, *arguments):
    assert main([*map(str, arguments), "--workers", "1", "--format", "csv"]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def worst(model, **options):
    return sdtframe.reduce(sdtframe.evaluate(model, workers=1, **options))["value"].item()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "rule.json"
    solution = sdtframe.solve(sdtframe.load(MISSING, {"n": [3, 4]}), compare=False, workers=1)
    solution.rule.save(path)
    return solution, path


@pytest.mark.parametrize(("kinds", "n"), [(1, 4), (2, 0), (2, 5), (3, 4), (5, 3)])
def test_every_sample_has_one_place_whatever_the_order_of_its_rows(kinds, n):
    part = SeenPart({"y": ()}, n, np.arange(kinds)[:, None] / 10)
    ordered = np.array(list(itertools.product(range(kinds), repeat=n))).reshape(kinds**n, n)
    places = part.locate([sdtframe.Column(ordered / 10)])[0]
    assert set(places) == set(range(part.size))
    assert (part.counts()[places] == (ordered[..., None] == np.arange(kinds)).sum(1)).all()


def test_a_saved_rule_reads_back_the_same(saved):
    solution, path = saved
    assert sdtframe.load_rule(path).table().equals(solution.rule.table())


def test_solve_run_and_apply_agree(tmp_path, capsys):
    rule, table, data = tmp_path / "rule.json", tmp_path / "rule.csv", tmp_path / "data.csv"
    (solved,) = rows(capsys, "solve", MISSING, "--set", "n=4", "--out", rule, "--table", table)
    assert list(solved)[:3] == ["n", "lower", "upper"]
    run = {
        row["predictor"]: row
        for row in rows(capsys, "run", MISSING, "--set", "n=4", "--rule", f"ours={rule}")
    }
    assert 0 <= float(solved["upper"]) / float(run["ours"]["value"]) - 1 <= 1e-6  # the margin of a proof
    data.write_text("id,y\n1,1\n2,\n3,1\n4,0\n")
    applied = {
        row["predictor"]: row for row in rows(capsys, "apply", MISSING, data, "--rule", f"ours={rule}")
    }
    listed = sdtframe.read_table(table).set_index(["count(y = 0)", "count(y = 1)"])["answer"]
    assert float(applied["ours"]["answer"]) == pytest.approx(listed[1, 2], rel=1e-12)


def test_in_another_model_with_other_names_and_by_simulation(saved):
    solution, _ = saved
    text = "state p in {0.3}\nsample 3 { z ~ bernoulli(p) }\npredict z\npredictor theirs = optimal(z)"
    model = sdtframe.parse(text, plugins=[solution.rule.predictor()])
    table = solution.rule.table().query("n == 3 and `count(y missing)` == 0").sort_values("count(y = 1)")
    expected = np.array([0.343, 0.441, 0.189, 0.027]) @ (table["answer"] - 0.3) ** 2
    assert worst(model) == pytest.approx(expected, rel=1e-12)
    assert worst(model, method="simulate", draws=20_000) == pytest.approx(expected, rel=0.05)


def test_actions_are_matched_by_name():
    solution = sdtframe.solve(
        sdtframe.parse(TRIAL + "choose {\nold: welfare a\nnew_one: welfare b\n}"), workers=1
    )
    swapped = TRIAL + "choose {\nnew_one: welfare b\nold: welfare a\n}\npredictor p = optimal(x, y)"
    assert worst(sdtframe.parse(swapped, plugins=[solution.rule.predictor()])) == pytest.approx(
        solution.optima[0].attained.value
    )


@pytest.mark.parametrize(
    "text",
    [
        "state a in {0.2, 0.7}\nsample 3 { x ~ bernoulli(0.3)\ny ~ bernoulli(a * x) }\npredict y given x",
        "state p[2] in {0.2, 0.7}\nsample 2 { y[2] ~ bernoulli(p) }\nestimate p",
        "state p in {0.2, 0.7}\nsample 3 { hidden z ~ bernoulli(p)\ny ~ bernoulli(0.8 * z) }\nestimate z",
        "state t in {-1, 0, 2}\nsample { x ~ normal(t, 1) }\nestimate t",
    ],
)
def test_a_saved_rule_has_its_upper_bound(text, tmp_path):
    solution = sdtframe.solve(sdtframe.parse(text), workers=1)
    solution.rule.save(tmp_path / "rule.json")
    rule = sdtframe.load_rule(tmp_path / "rule.json")
    model = rule.added_to(sdtframe.parse(text, plugins=[rule.predictor()]))
    assert worst(model) == pytest.approx(solution.optima[0].attained.value, rel=1e-9)
    assert worst(model) <= solution.upper.item()


def test_a_design_that_is_no_sample_size_is_passed():
    text = "design top in {0.5, 1}\nstate p in [0, top]\nsample 1 { y ~ bernoulli(p) }\nestimate p"
    solution = sdtframe.solve(sdtframe.parse(text), workers=1)
    plugins = [solution.rule.predictor()]
    model = solution.rule.added_to(sdtframe.parse(text, {"top": 0.5}, plugins))
    assert worst(model) == pytest.approx(solution.at(top=0.5).upper)
    with pytest.raises(sdtframe.SdtError, match=r"optimal\(y, top = top\)"):
        worst(sdtframe.parse(text + "\npredictor p = optimal(y)", plugins=plugins))


@pytest.mark.parametrize(
    ("sample", "reason"),
    [("5 { y ~ bernoulli(p) }", "no table for 5 rows"), ("3 { y ~ binomial(2, p) }", "fails")],
)
def test_a_sample_that_the_rule_does_not_know_is_an_error(saved, sample, reason):
    text = f"state p in [0, 1]\nsample {sample}\nestimate p\npredictor p = optimal(y)"
    with pytest.raises(sdtframe.SdtError, match=reason):
        worst(sdtframe.parse(text, plugins=[saved[0].rule.predictor()]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda stored: stored.update(schema=2), "newer"),
        (lambda stored: stored.pop("kind"), "not a rule"),
        (lambda stored: stored["tables"][0]["answers"].pop(), "damaged"),
        (lambda stored: stored["tables"][0].pop("parts"), "damaged"),
        (lambda stored: stored["tables"].clear(), "damaged"),
    ],
)
def test_damaged_files(saved, tmp_path, change, reason):
    stored = json.loads(saved[1].read_text())
    change(stored)
    (tmp_path / "rule.json").write_text(json.dumps(stored))
    with pytest.raises(sdtframe.SdtError, match=reason):
        sdtframe.load_rule(tmp_path / "rule.json")


def test_an_output_never_replaces_the_model(tmp_path, capsys):
    path = tmp_path / "model.json"
    path.write_text("state p in [0, 1]\nestimate p")
    assert main(["solve", str(path), "--out", str(path)]) == 2
    assert "overwrite" in capsys.readouterr().err and path.read_text().startswith("state")


@pytest.mark.parametrize(
    "sample", ["sample 2 for k in 0..1 { y ~ bernoulli(p) }", "sample for k in 0..1 { y ~ binomial(2, p) }"]
)
def test_the_rule_for_a_repeated_sample_is_saved_and_called(sample, tmp_path):
    text = f"state p in [0, 1]\n{sample}\nestimate p\n"
    sdtframe.solve(sdtframe.parse(text), workers=1).rule.save(tmp_path / "rule.json")
    rule = sdtframe.load_rule(tmp_path / "rule.json")
    model = rule.added_to(sdtframe.parse(text, plugins=[rule.predictor()]))
    assert worst(model) == pytest.approx(1 / 36, rel=1e-4)  # Hodges and Lehmann's, for four rows
