"""The native learners against scikit-learn, formulas written out, and exhaustive search."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from sdtframe import SdtError
from sdtframe_learners.halfspace import best_direction
from sdtframe_learners.native import kernel_regression, least_squares, maximum_score, nearest_neighbours

MEANS = [least_squares, kernel_regression, nearest_neighbours]


def draw(n, p, batch=4):
    rng = np.random.default_rng(n + p)
    return rng.normal(size=(batch, n, p)), rng.normal(size=(batch, n)), rng.normal(size=(batch, 7, p))


def one_by_one(peer, x, y, new):
    return [peer.fit(*sample).predict(members) for *sample, members in zip(x, y, new, strict=True)]


@pytest.mark.parametrize(("n", "p"), [(30, 1), (30, 4), (5, 4), (4, 4), (3, 6), (1, 2)])
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_is_scikit_learns(n, p, intercept):
    x, y, new = draw(n, p)
    x[1, :, -1] = 0.25
    x[2, :, -1] = 3 * x[2, :, 0]
    expected = one_by_one(LinearRegression(fit_intercept=intercept), x, y, new)
    np.testing.assert_allclose(least_squares(x, y, intercept, new=new), expected, atol=1e-9)


def test_least_squares_keeps_its_digits_under_offsets_units_and_high_powers():
    x, y, new = draw(40, 2)
    moved = least_squares(x * [1e-9, 1e3] + [0, 1e9], y + 1e7, new=new * [1e-9, 1e3] + [0, 1e9])
    np.testing.assert_allclose(moved - 1e7, least_squares(x, y, new=new), atol=1e-7)
    powers = np.linspace(1, 100, 40)[None, :, None] ** np.arange(1, 10)
    curve = (powers[..., 0] / 50 - 1) ** 9
    np.testing.assert_allclose(least_squares(powers, curve, new=powers), curve, atol=1e-8)


@pytest.mark.parametrize("k", [1, 2, 7, 30])
@pytest.mark.parametrize("p", [1, 3])
def test_nearest_neighbours_are_scikit_learns(k, p):
    x, y, new = draw(30, p)
    expected = one_by_one(KNeighborsRegressor(k), x, y, new)
    np.testing.assert_allclose(nearest_neighbours(x, y, k, new=new), expected, atol=1e-12)


def test_tied_neighbours_share_their_places_and_too_few_rows_are_all_used():
    x, y, new = np.array([[[0.2], [0.1], [0.3], [9]]]), np.array([[6.0, 0, 2, 100]]), np.array([[[0.2]]])
    assert nearest_neighbours(x, y, 2, new=new) == pytest.approx((6 + 1) / 2)
    assert nearest_neighbours(x, y, 50, new=new) == pytest.approx(27)


def test_kernel_regression_is_the_weighted_mean_and_the_nearest_row_far_away():
    x, y, new = draw(25, 2)
    for bandwidth in (0.7, np.array([0.5, 2]), None):
        width = x.std(1)[:, None, None] * 25 ** (-1 / 6) if bandwidth is None else bandwidth
        weights = np.exp(-0.5 * (((new[:, :, None] - x[:, None]) / width) ** 2).sum(-1))
        expected = (weights * y[:, None]).sum(-1) / weights.sum(-1)
        np.testing.assert_allclose(kernel_regression(x, y, bandwidth, new=new), expected)
    far = new + 1000
    np.testing.assert_allclose(kernel_regression(x, y, 0.01, new=far), nearest_neighbours(x, y, 1, new=far))


@pytest.mark.parametrize("learner", MEANS)
def test_incomplete_rows_constant_columns_and_row_order_change_nothing(learner):
    x, y, new = draw(20, 2)
    expected = learner(x[:, 2:], y[:, 2:], new=new)
    x[:, 0, 1] = y[:, 1] = np.nan
    x, new = (np.concatenate([part, np.full_like(part[..., :1], 0.1)], axis=2) for part in (x, new))
    order = np.random.default_rng(0).permutation(20)
    np.testing.assert_allclose(learner(x[:, order], y[:, order], new=new), expected)


@pytest.mark.parametrize("learner", MEANS)
def test_an_empty_sample_or_an_incomplete_member_needs_a_default(learner):
    x, y, new = draw(6, 1)
    y[0] = new[1, 0] = np.nan
    with pytest.raises(SdtError, match="default"):
        learner(x, y, new=new)
    answers = learner(x, y, default=7, new=new)
    assert np.array_equal(answers == 7, np.isnan(new[..., 0]) | (np.arange(4) == 0)[:, None])
    assert np.isnan(learner(x[1:], y[1:], new=new[1:])[0, 0])
    assert np.all(learner(x[:, :0], y[:, :0], default=7, new=new) == 7)


@pytest.mark.parametrize("learner", MEANS)
def test_misclassification_gets_the_likelier_class_and_a_coin_at_a_tie(learner):
    x, new = np.zeros((3, 4, 1)), np.zeros((3, 1, 1))
    y = np.array([[0.0, 0, 0, 1], [0, 0, 1, 1], [0, 1, 1, 1]])
    assert learner(x, y, new=new, loss="misclassification").ravel().tolist() == [0, 0.5, 1]
    assert learner(x, y, output="mean", new=new, loss="misclassification")[0, 0] == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(24))
def test_maximum_score_finds_the_best_of_all_separable_labellings(seed):
    rng = np.random.default_rng(seed)
    n, p, intercept = 8, 1 + seed % 3, seed % 4 > 0
    x = rng.integers(1, 4, (n, p)).astype(float) if seed < 16 else rng.normal(size=(n, p))
    gains = rng.normal(size=n)
    rows = np.column_stack([np.full(n, intercept), x])
    labellings = sorted(map(np.array, itertools.product([-1, 1], repeat=n)), key=lambda signs: -gains @ signs)
    best = next(
        signs
        for signs in labellings
        if np.all((x[:, None] != x).any(2) | (signs[:, None] == signs))
        and linprog(np.zeros(1 + p), -rows * signs[:, None], -np.ones(n), bounds=(None, None)).success
    )
    level, slopes = best_direction(x, gains, intercept)
    assert gains @ np.sign(level + x @ slopes) == pytest.approx(gains @ best)


def test_maximum_score_cuts_midway_and_answers_on_a_single_class():
    x = np.tile(np.array([0.0, 1, 2, 4, 5])[:, None], (3, 1, 1))
    y = np.array([[0.0, 0, 0, 1, 1], [0] * 5, [1] * 5])
    new = np.tile(np.array([-99, 2.999, 3.001, 99])[:, None], (3, 1, 1))
    answers = maximum_score(x, y, new=new, rng=np.random.default_rng(0))
    assert answers.tolist() == [[0, 0, 1, 1], [0] * 4, [1] * 4]


def test_maximum_score_refuses_what_it_cannot_do_exactly():
    x, y, new = draw(200, 5)
    with pytest.raises(SdtError, match="0 or 1"):
        maximum_score(x, y, new=new, rng=np.random.default_rng(0))
    with pytest.raises(SdtError, match="too much work"):
        maximum_score(x, 1.0 * (y > 0), new=new, rng=np.random.default_rng(0))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("k", [1, 3, 11])
def test_neighbours_on_a_lattice_average_over_every_way_to_break_ties(p, k):
    rng = np.random.default_rng(k)
    x, y, new = (
        rng.integers(0, 6, (20, 15, p)),
        rng.normal(size=(20, 15)),
        rng.integers(-2, 14, (20, 9, p)) / 2,
    )
    distance = ((new[:, :, None] - x[:, None]) ** 2).sum(-1)
    closer, level = (
        compare(distance[..., None, :], distance[..., None]).sum(-1) for compare in (np.less, np.equal)
    )
    expected = (np.clip((k - closer) / level, 0, 1) * y[:, None]).sum(-1) / k
    np.testing.assert_allclose(nearest_neighbours(x / 10, y, k, new=new / 10), expected, atol=1e-12)
