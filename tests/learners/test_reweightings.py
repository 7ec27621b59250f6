"""The worst weights of each set, against a convex solver and the dual formulas."""

import clarabel
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

import sdtframe
from sdtframe_states import REWEIGHTINGS


def by_solver(name, bound, centre, values):
    """Clarabel solves min c′x with b − Ax in a cone. x is the weights, then one slack for each."""
    k = len(values)
    weights, slack = np.eye(k, 2 * k), np.eye(k, 2 * k, k)
    rows = [
        (weights.sum(0)[None], [1], clarabel.ZeroConeT(1)),
        (-weights, np.zeros(k), clarabel.NonnegativeConeT(k)),
    ]
    if name == "cvar":
        rows.append((weights, centre / bound, clarabel.NonnegativeConeT(k)))
    if name == "chi_square":
        scaled = np.vstack([np.zeros(2 * k), weights / np.sqrt(centre)[:, None]])
        rows.append((scaled, np.sqrt([bound, *centre]), clarabel.SecondOrderConeT(k + 1)))
    if name == "kl":
        rows.append((slack.sum(0)[None], [bound], clarabel.NonnegativeConeT(1)))
        rows += [
            (np.array([slack[j], -weights[j], 0 * slack[j]]), [0, 0, centre[j]], clarabel.ExponentialConeT())
            for j in range(k)
        ]
    a, b, cones = zip(*rows, strict=True)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    problem = (
        sparse.csc_matrix((2 * k, 2 * k)),
        -values @ weights,
        sparse.csc_matrix(np.vstack(a)),
        np.concatenate(b),
    )
    return -clarabel.DefaultSolver(*problem, list(cones), settings).solve().obj_val


@pytest.mark.parametrize("name", ["kl", "chi_square", "cvar"])
def test_random_small_tables_against_a_convex_solver(name):
    rng = np.random.default_rng(0)
    for case in range(60):
        k = rng.integers(1, 12)
        centre = rng.dirichlet(np.full(k, 2.0)) if case % 2 else np.full(k, 1 / k)
        bound = rng.choice([0.01, 0.25, 0.5, 1]) * (1 if name == "cvar" else rng.choice([1, 5]))
        values = np.vstack([rng.normal(size=k), rng.integers(3, size=k), rng.lognormal(0, 2, k), np.ones(k)])
        region = REWEIGHTINGS[name](k, bound, centre)
        weights = region.worst(values)
        np.testing.assert_allclose(region.project(weights.copy()), weights, atol=1e-9)
        expected = [by_solver(name, bound, centre, own) for own in values]
        np.testing.assert_allclose((weights * values).sum(1), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("radius", [1e-6, 0.1, 8])
def test_many_heavy_tailed_rows_against_the_duals(radius):
    values = np.random.default_rng(1).pareto(1.5, 20_000)

    def lowest(dual, *bounds):
        return minimize_scalar(dual, bounds=bounds, options={"xatol": 1e-10}).fun

    kl = lowest(lambda t: np.exp(t) * (radius + logsumexp(values / np.exp(t), b=1 / len(values))), -5, 20)
    chi = lowest(lambda t: t + np.sqrt((1 + radius) * np.mean(np.maximum(values - t, 0) ** 2)), -1e6, 1e3)
    for name, expected in (("kl", kl), ("chi_square", chi)):
        found = REWEIGHTINGS[name](len(values), radius).worst(values[None])[0] @ values
        assert found == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("name", "bound"),
    [("kl", 0.1), ("kl", 1), ("chi_square", 0.2), ("chi_square", 1.5), ("cvar", 0.4), ("groups", None)],
)
def test_a_model_finds_the_worst_shares_of_a_tables_groups(name, bound):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"region": rng.choice([1, 2, 5, 7, 8], 60), "y": rng.normal(size=60)})
    text = f"""
    data d
    state shares[5] in {name}({"" if bound is None else f"{bound}, "}by = d.region)
    population {{ hidden row ~ categorical(reweighted(shares, d.region)); y = d.y[row] }}
    predict y
    predictor zero = 0
    criterion minimax
    """
    found = sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text, data={"d": table}), workers=1))
    groups = (table["y"] ** 2).groupby(table["region"])
    expected = by_solver(name, bound, groups.size().to_numpy() / 60, groups.mean().to_numpy())
    assert found["value"].item() == pytest.approx(expected, rel=1e-5)


def test_label_shares_and_their_even_prior():
    text = (
        "state s[2] in label(0.1, 0.6)\nestimate s[1]\npredictor zero = 0\ncriterion minimax\ncriterion bayes"
    )
    cube = sdtframe.evaluate(sdtframe.parse(text), workers=1)
    assert sdtframe.reduce(cube, "minimax")["value"].item() == pytest.approx(0.36)
    bayes = sdtframe.reduce(cube, "bayes")
    assert abs(bayes["value"] - (0.6**3 - 0.1**3) / 1.5) <= 4 * bayes["se"] + 1e-9
