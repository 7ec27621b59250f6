"""The small numerical tools, each against a plain way to the same result."""

import threading

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.experiment.finite import Cells, Weights
from sdtframe.numerics.arrays import distinct_rows, product
from sdtframe.risk.simulation.noise import binomial_quantiles


@pytest.mark.parametrize("n", [0, 1, 7, 300, 1_000_000])
def test_binomial_draws_are_quantiles(n):
    rng = np.random.default_rng(n)
    chances, levels = np.r_[0, 1, 1e-9, 1 - 1e-9, 0.5, rng.random(200) ** 3], np.sort(rng.random(100))
    expected = stats.binom.ppf(levels, n, chances[:, None])
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(binomial_quantiles(n, chances, levels), expected)


@pytest.mark.parametrize("columns", [1, 2, 3, 6])
def test_distinct_rows_tells_apart_rows_that_differ_in_sign_order_or_one_bit(columns):
    values = np.array([0, -0.0, 1, -1, 2, 0.5, np.nextafter(1, 2)])
    matrix = np.random.default_rng(0).permutation(product([values] * columns))
    first, inverse = distinct_rows(matrix)
    assert len(first) == 6**columns
    np.testing.assert_array_equal(matrix[first][inverse], matrix)
    np.testing.assert_array_equal(first, np.unique(inverse, return_index=True)[1])
    assert (np.diff(first) > 0).all()


def test_states_with_the_same_odds_keep_their_own_probabilities():
    k, head = (axis.ravel() for axis in np.mgrid[:40, :30])
    cells = Cells(np.column_stack([head, k, 100 - head - k]).astype(float), 30, np.ones(len(k), bool))
    share, chance = product([np.linspace(0.05, 0.4, 5), np.linspace(0.1, 0.6, 4)]).T
    probabilities = np.column_stack([share, (1 - share) * chance, (1 - share) * (1 - chance)])
    values = np.random.default_rng(0).random((len(k), 2))
    expected = stats.multinomial.pmf(cells.counts, 100, probabilities[:, None]) @ values
    weights, rows = Weights(cells, probabilities, True), np.array([17, 3, 3, 7])
    np.testing.assert_allclose(weights.times(values), expected, rtol=1e-11)
    np.testing.assert_allclose(weights.times(values, rows), expected[rows], rtol=1e-11)


def test_two_threads_can_be_inside_one_cached_property():
    meeting = threading.Barrier(2, timeout=20)

    class Slow:
        @sdtframe.cached_property
        def value(self):
            return meeting.wait()

    one, other = Slow(), Slow()
    thread = threading.Thread(target=lambda: other.value)
    thread.start()
    assert {one.value, thread.join() or other.value} == {0, 1}


def test_an_inner_integral_that_cancels_leaves_the_outer_one_settled(cube_of):
    text = "state r in {0, 1e-12, 0.5}; sample 5 { x ~ normal(0, 1); y ~ normal(r * x, 1) }; estimate r"
    cube = cube_of(text + "; predictor m = mean(x * y)", method="exact")
    assert cube["risk"].values.ravel() == pytest.approx((1 + 2 * cube["r"].values ** 2) / 5, rel=1e-8)


def test_a_small_term_beside_one_that_cancels_keeps_its_digits(cube_of):
    text = "state m in {3}; sample { x ~ normal(m, 1); y ~ normal(0, 1) }; estimate m; predictor a = 0"
    assert cube_of(text + "; report r = 1e7 * y + (x > 3)")["r"].item() == pytest.approx(0.5, rel=1e-5)
