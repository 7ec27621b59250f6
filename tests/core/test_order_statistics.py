"""The quick ways to a quantile and to a branch give what NumPy's plain ways do."""

import numpy as np
import pytest

import sdtframe
from sdtframe.graph.logic import select
from sdtframe.numerics import order
from sdtframe.numerics.order import OrderStatistics
from sdtframe.plugin.column import Column


@pytest.fixture(params=[np.inf, 0], ids=["numpy", "compiled"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(order, "_NUMBERS_BEFORE_COMPILING", request.param)


def awkward(rng, shape):
    values = rng.standard_normal(shape)
    values[::3] = values[::3].round()  # ties
    values[1, :2] = np.inf
    values[2, -1] = -np.inf
    values[4] = 7
    values[5] *= 10.0 ** rng.integers(-320, 308, shape[1])
    values[7] += 1e15
    values[8] = np.inf * values[8]
    return values


@pytest.mark.parametrize("rows", [1, 2, 7, 64, 65, 200, 1001])
@pytest.mark.parametrize("layout", "CF")
def test_ranks_in_any_order(rows, layout, either_way):
    rng = np.random.default_rng(rows)
    values = np.asarray(awkward(rng, (40, rows)), order=layout)
    before, ranks = values.copy(), OrderStatistics(values)
    wanted = np.clip(rng.integers(rows, size=(20, 1)) + [0, 1, -1], 0, rows - 1).ravel()
    found = [ranks[rank] for rank in [*wanted, 0, rows - 1]]
    np.testing.assert_array_equal(found, np.sort(before)[:, [*wanted, 0, rows - 1]].T)
    np.testing.assert_array_equal(values, before)


@pytest.mark.parametrize("rows", [2, 9, 100, 301])
def test_quantiles_and_undefined_rows(rows, either_way):
    values = np.random.default_rng(rows).standard_normal((30, rows))
    values[4, 0], values[9, -1], values[0] = np.nan, -np.nan, np.nan
    column = Column(values)
    for level in (0.5, 0.25, 0.9, 0, 1):
        np.testing.assert_allclose(column.quantile(level), np.quantile(values, level, axis=1), atol=1e-14)
    with np.errstate(invalid="ignore"):
        assert all(np.isnan(column.quantile(level)).all() for level in (-0.1, 1.5, np.nan))


def test_no_digit_tells_when_the_compiled_loop_took_over(monkeypatch):
    model = sdtframe.parse("""
        state s in [0.2, 3] grid 3
        sample 70 { y ~ normal(0, s) }
        estimate 0
        predictor rough = median(round(y)) + quantile(y, 0.3)
    """)
    cubes = []
    for numbers in (np.inf, 100_000):
        monkeypatch.setattr(order, "_numbers_ranked", 0)
        monkeypatch.setattr(order, "_NUMBERS_BEFORE_COMPILING", numbers)
        cubes.append(sdtframe.evaluate(model, 500, method="simulate", workers=1))
    assert order._numbers_ranked > 200_000
    assert cubes[0]["regret"].values.tobytes() == cubes[1]["regret"].values.tobytes()


@pytest.mark.parametrize("shapes", [((), ()), ((100, 80), ()), ((3, 1, 1), (80,)), ((), (2, 100, 80))])
def test_a_branch_not_taken_leaves_no_trace(shapes):
    rng = np.random.default_rng(0)
    condition = rng.random((100, 80)) < 0.3
    yes, no = (np.asarray(rng.choice([np.nan, np.inf, -0.0, 1.5, -2e-310], shape)) for shape in shapes)
    assert select(condition, yes, no).tobytes() == np.where(condition, yes, no).tobytes()
