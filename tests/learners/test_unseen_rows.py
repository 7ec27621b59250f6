"""A model that resamples a table scores each row under the samples that do not hold it."""

import itertools

import numpy as np
import pandas as pd
import pytest

import sdtframe
from sdtframe.cli import main

TEXT = """
data d
state tilt in {{{tilt}}}
const rows = len(d.y)
sample {n} {{
  {hidden} row ~ categorical({chances})
  x = d.x[{index}]
  y = d.y[{index}]
}}
population {{
  {hidden} row ~ categorical(softmax(tilt * d.x))
  x = d.x[row]
  y = d.y[row]
}}
predict y given x
predictor nearest = nearest_neighbours(x, y, k = 1)
predictor zero = 0
"""


def table(rows, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": x + y})


def run(frame, n, draws=4000, tilt=0.5, hidden="hidden", chances="repeat(1 / rows, rows)", index="row"):
    text = TEXT.format(tilt=tilt, n=n, hidden=hidden, chances=chances, index=index)
    return sdtframe.evaluate(sdtframe.parse(text, data={"d": frame}), draws=draws, workers=1).squeeze()


def by_listing(frame, n, chances, tilt):
    """Every sample of n rows, with its probability."""
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    total, unseen = np.zeros(len(x)), np.zeros(len(x))
    for rows in map(list, itertools.product(range(len(x)), repeat=n)):
        distance = abs(x[:, None] - x[rows])
        nearest = distance == distance.min(1, keepdims=True)
        weight = chances[rows].prod() * ~np.isin(range(len(x)), rows)
        total, unseen = total + weight * (nearest @ y[rows] / nearest.sum(1) - y) ** 2, unseen + weight
    return np.average(total / unseen, weights=np.exp(tilt * x))


@pytest.mark.parametrize(
    ("seed", "options"),
    [(0, {}), (1, {"hidden": ""}), (2, {"chances": "softmax(tilt * d.y)"}), (3, {"index": "rows - 1 - row"})],
)
def test_a_random_table_against_a_list_of_its_samples(seed, options):
    frame = table(6, seed)
    chances = np.exp(0.3 * frame["y"].to_numpy() * ("chances" in options))
    found = run(frame, 3, tilt=0.3, **options).sel(predictor="nearest")
    assert abs(found["risk"] - by_listing(frame, 3, chances / chances.sum(), 0.3)) < 3.5 * found["risk_se"]
    assert found["risk_se"] < 0.03 * found["risk"]


def test_memorising_a_large_table_earns_nothing():
    """Noise of variance 1 in both the member and its neighbour gives a risk near 2; in the sample it would be 0."""
    frame = table(400)
    x, y, rng, losses = frame["x"].to_numpy(), frame["y"].to_numpy(), np.random.default_rng(0), []
    for member in np.tile(range(400), 10):
        rows = rng.choice(np.delete(range(400), member), 400)
        losses.append((y[rows[abs(x[rows] - x[member]).argmin()]] - y[member]) ** 2)
    cube = run(frame, 400, draws=200, tilt=0)
    assert cube["risk"].sel(predictor="nearest") == pytest.approx(np.mean(losses), rel=0.06)


def test_every_predictor_keeps_the_benchmark_that_does_not_know_the_row():
    frame = table(12).assign(x=np.arange(12) % 2)
    cube = run(frame, 5, draws=100, tilt=0, hidden="")
    np.testing.assert_allclose(cube["risk"] - cube["regret"], frame.groupby("x")["y"].var(ddof=0).mean())


def test_a_table_that_the_state_has_entered_is_known_too():
    plain = TEXT.format(tilt=1, n=8, hidden="hidden", chances="repeat(1 / rows, rows)", index="row")
    risks = [
        sdtframe.evaluate(sdtframe.parse(text, data={"d": table(8)}), draws=20, workers=1)["risk"]
        for text in (plain, plain.replace("d.y[row]", "(tilt * d.y)[row]"))
    ]
    np.testing.assert_allclose(*risks)


def test_a_sample_that_leaves_no_row_unseen_is_refused():
    with pytest.raises(sdtframe.ModelError, match="rows that it has not seen"):
        run(table(6), 40)


def test_a_report_leaves_out_the_rows_that_the_risk_does():
    """The outcome is the feature, so this report is the loss."""
    frame, chances = table(5).assign(y=lambda own: own["x"]), np.full(5, 0.2)
    text = TEXT.format(tilt=0.3, n=3, hidden="hidden", chances="repeat(1 / rows, rows)", index="row")
    text += "report apart = (answer - new.x)^2\nsubject to apart <= 9"
    cube = sdtframe.evaluate(sdtframe.parse(text, data={"d": frame}), draws=8, workers=1)
    found, expected = sdtframe.reduce(cube).sel(predictor="nearest"), by_listing(frame, 3, chances, 0.3)
    assert [found["apart"], found["worst_apart"]] == pytest.approx([expected, expected])


def test_validation_scores_no_copy_of_a_training_row(tmp_path, capsys):
    """Each outcome is its own class, so a claim is 0 on a row that the fit has seen, and 1 on any other."""
    text = """data d
    const rows = len(d.y)
    sample 30 { hidden row ~ categorical(repeat(1 / rows, rows)); x = d.y[row]; y = d.y[row] }
    sample 20 { hidden row ~ categorical(repeat(1 / rows, rows)); u = d.y[row]; v = d.y[row] }
    population { hidden row ~ categorical(repeat(1 / rows, rows)); x = d.y[row]; y = d.y[row] }
    predict y given x
    loss misclassification
    let folded = kfold_nearest_neighbours(x, y, k = 1)
    predictor nearest = if folded > 0.5 then nearest_neighbours(x, y, k = 1) else 0
    report claims = [folded, holdout_nearest_neighbours(x, y, k = 1, test_share = 0.5),
        holdout_nearest_neighbours(x, y, k = 1, test_features = u, test_y = v)]"""
    frame = pd.DataFrame({"y": np.arange(30)})
    cube = sdtframe.evaluate(sdtframe.parse(text, data={"d": frame}), draws=8, workers=1)
    np.testing.assert_allclose(cube["claims"], 1)
    (model := tmp_path / "m.sdt").write_text(text)
    frame.assign(x=frame["y"]).to_csv(rows := tmp_path / "rows.csv", index=False)
    options = ["--data", f"d={rows}", "--new", "x=7", "--draws", "8", "--workers", "1", "--format", "csv"]
    assert main(["apply", str(model), str(rows), *options]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("nearest,7.0,7.0")


def test_no_best_possible_rule_is_found_by_memorising():
    text = TEXT.format(tilt=0, n=2, hidden="hidden", chances="repeat(1 / rows, rows)", index="row")
    with pytest.raises(sdtframe.ModelError, match="would memorise"):
        sdtframe.solve(sdtframe.parse(text, data={"d": table(4)}), workers=1)
