"""The sum over samples and its transpose, against probabilities that are written out."""

import numpy as np
import pytest
from scipy import stats

import sdtframe
from sdtframe.experiment.finite import Lattice, factorise
from sdtframe.experiment.joint import Experiment, Laws

ROWS = "sample 60 { y ~ categorical([a * b, a * (1 - b), 1 - a]) }\n"


@pytest.mark.parametrize("blocks", [ROWS, ROWS + "sample 3 { z ~ bernoulli(b) }\n"])
def test_expect_and_pool_are_the_two_products_with_the_probabilities(blocks):
    problem = sdtframe.parse(f"state a in [0, 1]\nstate b in [0, 1]\n{blocks}estimate a").first
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((14, 2)), [[1, 0.5], [0, 0], [0.5, 1], [1, 0.5]]])
    factors = factorise(problem.variables, problem.reference)
    cells = [Lattice(factor, 10**6).cells(0) for factor in factors]
    with np.errstate(all="ignore"):
        laws = Laws.of(factors, points)
        experiment, written = Experiment(cells, laws), np.ones((len(points), 1))
        for factor, part in zip(factors, cells, strict=True):
            own = [stats.multinomial.pmf(part.counts, factor.rows, p) for p in factor.probabilities(points)]
            own = np.array(own) * (True if part.valid is None else part.valid)
            written = (written[:, :, None] * own[:, None]).reshape(len(points), -1)
        table, weights = rng.random((2, *map(len, cells))), rng.random((3, len(points)))
        assert np.abs(laws.joint(cells) - written).max() < 1e-12
        assert experiment.expect(table) == pytest.approx(written @ table.reshape(2, -1).T, abs=1e-12)
        assert np.abs(experiment.pool(weights) - weights @ written).max() < 1e-12
