"""The quick ways to a quantile and to a branch give what NumPy's plain ways do."""

import numpy as np
import pytest

from sdtframe.graph.logic import select
from sdtframe.numerics.order import OrderStatistics
from sdtframe.plugin.column import Column


def awkward(rng, shape):
    values = rng.standard_normal(shape)
    values[::3] = values[::3].round()  # ties
    values[1, :2] = np.inf
    values[2, -1] = -np.inf
    return values


@pytest.mark.parametrize("rows", [1, 2, 7, 64, 65, 200, 1001])
@pytest.mark.parametrize("layout", "CF")
def test_ranks_in_any_order(rows, layout):
    rng = np.random.default_rng(rows)
    values = np.asarray(awkward(rng, (40, rows)), order=layout)
    before, ranks = values.copy(), OrderStatistics(values)
    wanted = np.clip(rng.integers(rows, size=(20, 1)) + [0, 1, -1], 0, rows - 1).ravel()
    found = [ranks[rank] for rank in [*wanted, 0, rows - 1]]
    np.testing.assert_array_equal(found, np.sort(before)[:, [*wanted, 0, rows - 1]].T)
    np.testing.assert_array_equal(values, before)


@pytest.mark.parametrize("rows", [2, 9, 100, 301])
def test_quantiles_and_undefined_rows(rows):
    values = np.random.default_rng(rows).standard_normal((30, rows))
    values[4, 0] = values[9, -1] = np.nan
    column = Column(values)
    for level in (0.5, 0.25, 0.9, 0, 1):
        np.testing.assert_allclose(column.quantile(level), np.quantile(values, level, axis=1), atol=1e-14)
    with np.errstate(invalid="ignore"):
        assert all(np.isnan(column.quantile(level)).all() for level in (-0.1, 1.5, np.nan))


@pytest.mark.parametrize("shapes", [((), ()), ((100, 80), ()), ((3, 1, 1), (80,)), ((), (2, 100, 80))])
def test_a_branch_not_taken_leaves_no_trace(shapes):
    rng = np.random.default_rng(0)
    condition = rng.random((100, 80)) < 0.3
    yes, no = (np.asarray(rng.choice([np.nan, np.inf, -0.0, 1.5, -2e-310], shape)) for shape in shapes)
    assert select(condition, yes, no).tobytes() == np.where(condition, yes, no).tobytes()
