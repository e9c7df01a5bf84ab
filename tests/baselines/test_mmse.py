"""The MMSE solver, against its dense closed form."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skimage.data import camera

from fewpix.baselines import mmse, prior
from fewpix.baselines.mmse import solve_mmse
from fewpix.baselines.prior import CORRELATION_LENGTH, PRIOR_MEAN, PRIOR_STD
from fewpix.sensing.lapped import build_lapped_kernels
from fewpix.sensing.operator import BORDERS, SensingOperator, Tiling

IMAGE = camera()[100:228:2, 180:340:2]


@pytest.mark.parametrize(
    ("shape", "tiling", "size", "tolerance"),
    [
        ((3, 8, 7), Tiling(4, 3, "reflect"), (7, 6), 1e-3),
        ((5, 8, 8), Tiling(4, 4, "zero", 1), (8, 7), 1e-3),
        # Whole-frame patterns, square and not.
        ((9, 4, 4), Tiling(4), (4, 4), 1e-3),
        ((9, 5, 8), Tiling(8), (5, 8), 1e-3),
        # Each block omits the distant tiles, which carry little information about it.
        ((6, 8, 8), Tiling(4, 2, "reflect"), (21, 26), 2),
    ],
)
def test_solution_matches_dense_closed_form(shape, tiling, size, tolerance):
    sensing = SensingOperator(
        build_lapped_kernels(shape[0], 4)[0][:, : shape[1], : shape[2]], tiling
    )
    pixels, positions = np.eye(size[0] * size[1]), np.indices(size).reshape(2, -1).T
    matrix = np.stack([sensing.forward(p.reshape(size)).ravel() for p in pixels], 1).astype(float)
    covariance = PRIOR_STD**2 * np.exp(-cdist(positions, positions) / CORRELATION_LENGTH)
    y = sensing.forward(IMAGE[20:, 20:][: size[0], : size[1]] / 255)
    std = np.resize(5 / 255 * np.linalg.norm(sensing.kernels, axis=(1, 2)), y.size)
    gram = matrix @ covariance @ matrix.T + np.diag(std**2)
    solution = np.linalg.solve(gram, y.ravel() - PRIOR_MEAN * matrix.sum(1))
    error = (
        solve_mmse(y, sensing, size, 5)
        - PRIOR_MEAN
        - (covariance @ matrix.T @ solution).reshape(size)
    )
    assert 255 * np.sqrt(np.square(error).mean()) < tolerance


@given(st.integers(1, 4), st.integers(0, 5), st.integers(1, 7), st.integers(1, 9), st.booleans())
def test_uniform_scene_is_recovered_for_any_tiling(stride, origin, kernel, height, mirror):
    tiling = Tiling(stride, origin, "reflect" if mirror else "zero")
    sensing, scene = SensingOperator(np.ones((1, kernel, 5)), tiling), np.full((height, 11), 0.9)
    image = solve_mmse(sensing.forward(scene), sensing, scene.shape, 1)
    # A block that no kernel touches keeps the prior mean.
    assert ((np.abs(image - 0.9) < 0.1) | (image == PRIOR_MEAN)).all()


@pytest.mark.parametrize("limit", ["_WEIGHT_LIMIT", "_TABLE_LIMIT"])
@given(
    st.builds(Tiling, st.integers(2, 5), st.integers(0, 4), st.sampled_from(BORDERS)),
    st.tuples(st.integers(1, 4), st.integers(1, 7), st.integers(1, 7)),
    st.tuples(st.integers(1, 13), st.integers(1, 13)),
)
def test_memory_limits_do_not_change_image(limit, tiling, shape, size):
    sensing = SensingOperator(np.random.default_rng(0).normal(size=shape), tiling)
    y = sensing.forward(IMAGE[: size[0], : size[1]] / 255)
    expected = solve_mmse(y, sensing, size, 1)
    with (
        mock.patch.multiple(mmse, _BATCH_LIMIT=1, **{limit: 0}),
        mock.patch.object(prior, "_FFT_LIMIT", 1),
    ):
        # The solver is cached by the identity of its operator.
        actual = solve_mmse(y, replace(sensing), size, 1)
    np.testing.assert_allclose(actual, expected, atol=1e-7)
