import numpy as np
import pytest
from scipy import optimize, stats

import sdtframe


def test_clustered(example):
    verdict = sdtframe.reduce(example("sampling/clustered"))["value"]
    members = verdict["members"].values
    clusters = 600 // (10 + members)
    assert verdict.values[0] == pytest.approx((1 + 0.2 * (members - 1)) / (members * clusters))
    assert verdict.values[1] == pytest.approx(1 / clusters)


def test_stratified(example, worst):
    shares = np.array([0.8, 0.2])
    variance = (shares**2).sum() / 200
    found = worst(example("sampling/stratified", shares=shares, sizes=[50, 50]))
    assert [found["unweighted"], found["weighted"]] == pytest.approx([0.3**2, variance])

    def largest(w):
        def negated(p):
            return -(w**2 * (shares**2 / 50) @ (p * (1 - p)) + ((1 - w) * (shares @ p - 0.5)) ** 2)

        return -optimize.minimize(negated, [0.9, 0.9], bounds=[(0, 1)] * 2, tol=1e-15).fun

    best = optimize.minimize_scalar(largest, bounds=(0.8, 1), options={"xatol": 1e-8})
    assert found["shrunk"] == pytest.approx(best.fun, rel=1e-5)


def test_autoregressive(example, worst):
    covariance = np.linspace(0, 0.9, 451)[:, None, None] ** np.abs(np.subtract.outer(*[np.arange(12)] * 2))
    lowest = 1 / np.linalg.inv(covariance).sum((1, 2))

    def largest(r):
        weights = np.r_[1, np.full(10, 1 - r), 1] / (12 - 10 * r)
        return (weights @ covariance @ weights - lowest).max()

    best = optimize.minimize_scalar(largest, bounds=(0, 0.95), options={"xatol": 1e-8})
    found = worst(example("sampling/autoregressive", periods=12))
    assert [found["average"], found["gls"]] == pytest.approx([largest(0), best.fun], rel=1e-4)


def test_pretest(example, worst):
    theta = np.linspace(0, 8, 8001)

    def largest(c):
        low, high = -c - theta, c - theta
        dropped = stats.norm.cdf(high) - stats.norm.cdf(low)
        risk = 1 + (theta**2 - 1) * dropped + high * stats.norm.pdf(high) - low * stats.norm.pdf(low)
        return (risk - np.minimum(theta**2, 1)).max()

    cube = example("sampling/pretest")
    tuned = cube["c"].sel(predictor="pretest").item()
    assert tuned == pytest.approx(1.369, abs=1e-3)  # Sawa and Hiromatsu (1973)
    found = worst(cube)
    assert [found["five_percent"], found["pretest"]] == pytest.approx(
        [largest(1.96), largest(tuned)], rel=1e-6
    )
