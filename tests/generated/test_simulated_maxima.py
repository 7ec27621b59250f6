"""Simulated maxima of random models whose risk is known in closed form, or from the exact engines."""

import numpy as np
import pytest
from scipy import stats

import sdtframe


def simulated(text, seed):
    return sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text), method="simulate", seed=seed, workers=1))


def window(distance, half):
    """For x ~ N(distance, 1): the chance that |x| < half, and the mean of (x − distance)² over that event."""
    low, high = -half - distance, half - distance
    chance = stats.norm.cdf(high) - stats.norm.cdf(low)
    return chance, chance + low * stats.norm.pdf(low) - high * stats.norm.pdf(high)


@pytest.mark.parametrize("seed", range(6))
def test_the_worst_of_some_special_regions_is_found_on_a_range_of_any_width(seed):
    rng = np.random.default_rng(seed)
    reach, n, halves = 10.0 ** rng.integers(3, 10), rng.choice([1, 4]), rng.permutation([1, 1.5, 2.5])
    places = (reach * rng.uniform(-1, 1, 3)).round()
    rule = "".join(f"if abs(mean(x) - {c}) < {h} then {c} else " for c, h in zip(places, halves, strict=True))
    verdict = simulated(
        f"state mu in [-{reach}, {reach}]\nsample {n} {{ x ~ normal(mu, sqrt({n})) }}\nestimate mu\n"
        f"predictor pulled = {rule}mean(x)",
        seed,
    )
    chance, inside = window(distance := np.linspace(0, 5, 501), 2.5)
    top = (1 - inside + chance * distance**2).max()
    assert abs(verdict["value"].item() - top) < 3 * verdict["se"].item() < 0.06 * top


def test_a_region_that_is_special_in_two_wide_unknowns_at_once():
    verdict = simulated(
        """state a in [0, 1e6]; state b in [-1e7, 1e7]
        sample { x ~ normal(a, 1); y ~ normal(b, 1) }
        estimate a
        predictor pulled = if abs(x - 7311) < 2 and abs(y + 123456) < 2 then 7311 else x""",
        0,
    )
    chance, inside = window(distance := np.linspace(0, 5, 501), 2)
    top = 1 + chance[0] * (chance * distance**2 - inside).max()
    assert abs(verdict["value"].item() - top) < 3 * verdict["se"].item() < 0.06 * top


def test_a_spike_in_the_distribution_that_no_scan_meets():
    rows = "sample 10 { y ~ bernoulli(0.2 + 0.7 * exp(-((p - 0.6173) / 2e-5)^2)) }"
    verdict = simulated(f"state p in [0, 1]\n{rows}\nestimate 0.2\npredictor average = mean(y)", 0)
    assert abs(verdict["value"].item() - (0.7**2 + 0.09 / 10)) < 3 * verdict["se"].item() < 0.01


@pytest.mark.parametrize("seed", [1])
def test_the_top_of_a_ridge_among_arms_of_random_sizes(seed):
    text = f"""
        const sizes = {np.random.default_rng(seed).integers(10, 80, 4).tolist()}
        state p[4] in [0, 1] grid 3
        sample sizes[j] for j in 0..3 {{ y ~ bernoulli(p[j]) }}
        choose {{ arm[4]: welfare p }}
        predictor success = best(arm = mean(y))
    """
    verdict, top = (
        simulated(text, seed),
        sdtframe.reduce(sdtframe.evaluate(sdtframe.parse(text), prove="never"))["value"].item(),
    )
    state = text.replace("state p[4] in [0, 1] grid 3", f"const p = {verdict['p'].values.ravel().tolist()}")
    reached = sdtframe.evaluate(sdtframe.parse(state))["regret"].item()
    assert top - reached < verdict["se"].item() < 0.03 * top
