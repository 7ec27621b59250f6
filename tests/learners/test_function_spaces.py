import numpy as np
import pytest

from sdtframe import SdtError
from sdtframe_learners.function_spaces import BoundedVariation, Compositional, Lipschitz, compose, interpolate


def few_short_weights(w):
    units = [w[:, :4], w[:, 4:8], w[:, 8:12], w[:, 12:]]
    return np.all([((u != 0).sum(1) <= 2) & (np.linalg.norm(u, axis=1) <= 1.5 + 1e-9) for u in units], axis=0)


@pytest.mark.parametrize(
    ("region", "holds"),
    [
        (Lipschitz(9, 2, -1, 1, width=2), lambda f: np.abs(np.diff(f)).max(1) <= 0.5 + 1e-9),
        (Lipschitz(4, 0), lambda f: np.ptp(f, axis=1) == 0),
        (BoundedVariation(9, 0.7, -1, 1), lambda f: np.abs(np.diff(f)).sum(1) <= 0.7 + 1e-9),
        (BoundedVariation(5, 2.5), lambda f: np.abs(np.diff(f)).sum(1) <= 2.5 + 1e-9),
        (Compositional(15, [4, 3, 1], 2, 1.5), few_short_weights),
    ],
)
def test_projections_and_vertices_are_members_and_members_stay(region, holds):
    rng = np.random.default_rng(0)
    members = np.vstack([region.project(rng.normal(0, 2, (200, region.size))), region.vertices(rng, 30)])
    assert holds(members).all()
    assert np.all((region.lower <= members) & (members <= region.upper))
    np.testing.assert_array_equal(region.project(members), members)


def test_the_lipschitz_prior_is_uniform():
    rng = np.random.default_rng(0)
    box = rng.random((200_000, 4))
    expected = box[np.abs(np.diff(box)).max(1) <= 0.4]
    drawn = Lipschitz(4, 1.2).sample(rng, 10_000)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(expected.T), atol=0.003)


def test_interpolate_is_numpys_and_broadcasts():
    rng = np.random.default_rng(0)
    values, x = rng.normal(size=(3, 1, 6)), np.r_[rng.uniform(-2, 3, 20), -1, 2, np.nan]
    expected = [np.interp(x, np.linspace(-1, 2, 6), f[0]) for f in values]
    np.testing.assert_allclose(interpolate(values, x, -1, 2), expected)


def test_compose_is_the_network_written_out():
    weights, x = np.array([1.0, -2, 0, 3, 0.5, -1]), np.array([[3.0, 1], [1, -1]])
    np.testing.assert_allclose(compose(weights, x, [2, 2, 1]), [0.5 * 1 - 3, 0.5 * 3])
    with pytest.raises(SdtError, match="have 9 weights, not 6"):
        compose(weights, x, [2, 3, 1])
