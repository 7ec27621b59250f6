"""The examples in examples/stages/, each against a computation of its own."""

import functools
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import sdtframe

EXAMPLES = Path(__file__).parents[2] / "examples"


def at(name, states, **overrides):
    """The cube at a few states only."""
    text = (EXAMPLES / f"stages/{name}.sdt").read_text("utf-8").replace("in [0, 1]", f"in {states}")
    return sdtframe.evaluate(sdtframe.parse(text, overrides), workers=1, method="exact")


def stays_within(bounds, mu):
    """By Simpson's rule: the chance that the running total is still inside after each look."""
    points, mass, chances = np.zeros(1), np.ones(1), []
    for bound in bounds:
        grid = np.linspace(-bound, bound, 401)
        weights = np.r_[1, np.tile([4, 2], 199), 4, 1] * (grid[1] - grid[0]) / 3
        points, mass = grid, weights * (stats.norm.pdf(grid[:, None] - points - mu) @ mass)
        chances.append(mass.sum())
    return np.array(chances)


@pytest.mark.parametrize(
    "name, published, shape", [("pocock", 2.413, np.arange(1, 6)), ("obrien_fleming", 2.040, np.full(5, 5))]
)
def test_boundary_constants(name, published, shape):
    text = (EXAMPLES / f"stages/{name}.sdt").read_text("utf-8").replace("mu in [-2, 2]", "mu in {0, 1}")
    (row,) = sdtframe.best_design(sdtframe.parse(text), workers=1).itertuples()
    bounds = row.c * np.sqrt(shape)
    assert round(row.c, 3) == published and row.eligible
    assert 1 - stays_within(bounds, 0)[-1] == pytest.approx(0.05, rel=1e-7)
    assert row.value == pytest.approx(1 + stays_within(bounds, 1)[:-1].sum(), rel=1e-8)


def test_neyman_allocation():
    cube = at("neyman_allocation", "{0.1, 0.6}", allocation="neyman").squeeze("allocation")
    for p0, p1, risk in zip(
        cube["p0"].values, cube["p1"].values, cube["risk"].sel(predictor="pooled"), strict=True
    ):
        total, p = 0, np.array([p0, p1])
        for first in map(np.array, itertools.product(range(9), repeat=2)):
            spread = np.sqrt((first + 0.5) * (8.5 - first))
            treated = math.floor(30 * spread[1] / spread.sum() + 0.5)
            more = np.array([30 - treated, treated])
            bias = np.diff((first + more * p) / (8 + more) - p)[0]
            total += stats.binom.pmf(first, 8, p).prod() * (
                bias**2 + (more * p * (1 - p) / (8 + more) ** 2).sum()
            )
        assert risk == pytest.approx(total, rel=1e-10)


def test_sprt_is_the_gamblers_ruin():
    cube = at("sprt", "{0.3, 0.55}", odds=3).squeeze()  # 1.5³ is the first power above 3
    p = cube["p"].values
    adopted = 1 / (1 + ((1 - p) / p) ** 3)
    observations = 3 * (2 * adopted - 1) / (2 * p - 1)
    np.testing.assert_allclose(cube["adopted"], adopted, rtol=1e-10)
    np.testing.assert_allclose(cube["observations"], observations, rtol=1e-10)
    wrong = np.where(p > 0.5, 1 - adopted, adopted)
    np.testing.assert_allclose(cube["regret"], abs(p - 0.5) * wrong + 0.0005 * observations, rtol=1e-10)


def second_is_drawn_higher(s0, f0, s1, f1):
    """Of two Beta posteriors with whole parameters, by the finite sum."""
    i = np.arange(s1 + 1)
    logs = (
        special.betaln(s0 + 1 + i, f0 + f1 + 2)
        - special.betaln(1 + i, f1 + 1)
        - special.betaln(s0 + 1, f0 + 1)
    )
    return (np.exp(logs) / (f1 + 1 + i)).sum()


ASSIGNMENTS = {
    "greedy": lambda s0, f0, s1, f1: (s1 + 1) * (s0 + f0 + 2) > (s0 + 1) * (s1 + f1 + 2),
    "thompson": second_is_drawn_higher,
    "fixed": lambda *counts: sum(counts) >= 4,
}


@pytest.mark.parametrize("assignment", ASSIGNMENTS)
def test_bandits(assignment):
    cube = at("bandits", "{0.2, 0.7}", patients=8, assignment=assignment).squeeze()
    for p0, p1, lost in zip(cube["p0"].values, cube["p1"].values, cube["lost"].values, strict=True):

        @functools.cache
        def successes(s0, f0, s1, f1, p0=p0, p1=p1):
            if s0 + f0 + s1 + f1 == 8:
                return s0 + s1
            second = ASSIGNMENTS[assignment](s0, f0, s1, f1)
            old = p0 * successes(s0 + 1, f0, s1, f1) + (1 - p0) * successes(s0, f0 + 1, s1, f1)
            novel = p1 * successes(s0, f0, s1 + 1, f1) + (1 - p1) * successes(s0, f0, s1, f1 + 1)
            return (1 - second) * old + second * novel

        assert lost == pytest.approx(8 * max(p0, p1) - successes(0, 0, 0, 0), abs=1e-9)
