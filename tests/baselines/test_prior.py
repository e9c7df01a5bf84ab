"""The moments of the image prior, against dense matrices."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fewpix.baselines import prior
from fewpix.baselines.prior import CORRELATION_LENGTH, PRIOR_MEAN, PRIOR_STD
from fewpix.sensing.border_mapping import map_borders
from fewpix.sensing.operator import BORDERS, SensingOperator, Tiling


@pytest.mark.parametrize("border", BORDERS)
def test_moments_match_dense_products(border):
    size, noise = (7, 9), np.array([0.1, 0.2])
    sensing = SensingOperator(np.random.default_rng(0).normal(size=(2, 5, 4)), Tiling(3, 1, border))
    matrix = np.stack([sensing.forward(x).ravel() for x in np.eye(63).reshape(-1, *size)], 1)
    positions = np.indices(size).reshape(2, -1).T
    moments = PRIOR_MEAN**2 + PRIOR_STD**2 * np.exp(
        -cdist(positions, positions) / CORRELATION_LENGTH
    )
    gram, cross = prior.compute_moments(list(map_borders(sensing, size).values()), size, noise)
    expected_gram = matrix @ moments @ matrix.T + np.diag(np.resize(noise**2, len(matrix)))
    np.testing.assert_allclose(cross.reshape(matrix.shape), matrix @ moments, atol=1e-5)
    np.testing.assert_allclose(gram, expected_gram, atol=1e-5)
