"""Families of means of a broken line in a normal row, beside Gauss–Legendre sums between the known cuts."""

import sys

import numpy as np
import pytest
from scipy import optimize, stats

import sdtframe

# As a model writes it; in NumPy; and its cuts. C is the family's parameter, and M the state.
LINES = [
    ("clip(y, -C, C)", lambda y, c, m: np.clip(y, -c, c), lambda c, m: [-c, c]),
    ("max(y, 1 - C) / (1 + C)", lambda y, c, m: np.maximum(y, 1 - c) / (1 + c), lambda c, m: [1 - c]),
    ("y * (abs(y) < C)", lambda y, c, m: y * (abs(y) < c), lambda c, m: [-c, c]),
    ("if y > C then 1 else C * y", lambda y, c, m: np.where(y > c, 1, c * y), lambda c, m: [c]),
    ("min(abs(y - 1), C)", lambda y, c, m: np.minimum(abs(y - 1), c), lambda c, m: [1 - c, 1, 1 + c]),
    ("clip(y, M - C, 2)", lambda y, c, m: np.clip(y, m - c, 2), lambda c, m: [m - c, 2]),
]
NODES, WEIGHTS = np.polynomial.legendre.leggauss(80)


def plain_risk(line, cuts, c, m, share, spread, rows):
    moments = np.zeros(2)
    for weight, sd in ((1 - share, 1), (share, spread)):
        edges = np.sort(np.clip([-np.inf, *cuts(c, m), np.inf], m - 10 * sd, m + 10 * sd))
        half = np.diff(edges)[:, None] / 2
        y = edges[:-1, None] + half * (1 + NODES)
        mass, value = weight * half * WEIGHTS * stats.norm.pdf(y, m, sd), line(y, c, m)
        moments += (mass * value).sum(), (mass * value**2).sum()
    return (moments[1] - moments[0] ** 2) / rows + (moments[0] - m) ** 2


def check(seed):
    rng = np.random.default_rng(seed)
    written, line, cuts = LINES[seed % len(LINES)]
    values, rows = np.sort(rng.choice(np.arange(1, 40) / 8, 5, False)), rng.integers(20, 300)
    share, spread, top = rng.choice([0.05, 0.3]), rng.integers(2, 8), rng.choice([0.2, 1.5])
    law = rng.choice(
        [
            f"hidden w ~ bernoulli({share}); y ~ normal(m, if w then {spread} else 1)",
            f"y ~ mixture([1 - {share}, {share}], [normal(m, 1), normal(m, {spread})])",
        ]
    )
    kind, body = "oracle" if "M" in written else "predictor", written.replace("C", "c").replace("M", "m")
    text = f"""state m in [-0.5, {top}] grid 4; sample {rows} {{ {law} }}; estimate m
    predictor zero = 0; {kind} f(c in {{{", ".join(map(str, values))}}}) = mean({body})"""
    cube = sdtframe.evaluate(sdtframe.parse(text), workers=1)
    verdict, states = sdtframe.reduce(cube), np.linspace(-0.5, top, 21)
    for k, c in enumerate(values, 1):

        def risk(m, c=c):
            return plain_risk(line, cuts, c, m, share, spread, rows)

        assert cube["risk"].values[:, k] == pytest.approx(list(map(risk, cube["m"].values)), rel=1e-9)
        if kind == "predictor":
            best = np.argmax(on_grid := list(map(risk, states)))
            near = states[np.clip([best - 1, best + 1], 0, 20)]
            top_of_peak = optimize.minimize_scalar(lambda m: -risk(m), bounds=near, options={"xatol": 1e-7})
            own = verdict.isel(predictor=k)
            assert own["evidence"] == "proved"
            assert own["value_lower"] <= max(*on_grid, -top_of_peak.fun) <= own["value_upper"]


@pytest.mark.parametrize("seed", range(len(LINES)))
def test_each_member_has_its_own_risk_and_proof(seed):
    check(seed)


def test_cuts_too_close_for_the_closed_form_are_integrated():
    text = "state m in {1000}; sample 50 { y ~ normal(m, 1) }; estimate m; predictor a = mean(clip(y, 999.99, 1000.01))"
    right = plain_risk(lambda y, c, m: y.clip(-c, c), lambda c, m: [-c, c], 0.01, 0, 0, 1, 50)
    assert sdtframe.evaluate(sdtframe.parse(text))["risk"].item() == pytest.approx(right, rel=1e-7)


def test_a_member_that_fails_leaves_the_others_proved():
    text = "state s in [1, 2]; sample 50 { y ~ normal(0, s) }; estimate 0\n"
    text += "predictor f(c in {3, 2, 1, 0}) = mean(clip(y, -c, c)) / c"
    with pytest.raises(sdtframe.PredictorFailure, match=r"f\(c=0\)") as failure:
        sdtframe.evaluate(sdtframe.parse(text), workers=1)
    assert sdtframe.reduce(failure.value.cube)["evidence"].values.tolist() == ["proved"] * 3 + [""]


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        check(seed)
