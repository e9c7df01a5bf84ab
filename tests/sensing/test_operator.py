"""The sensing operator: its forward map, adjoint, limits, identity and stored header."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix.core.errors import FewpixError
from fewpix.sensing.border_mapping import map_borders
from fewpix.sensing.operator import BORDERS, SensingOperator, Tiling
from fewpix.sensing.patterns import Patterns


@st.composite
def draw_case(draw):
    """Draw a sensing operator, a scene and a random generator."""
    rng, stride = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 5))
    shape = draw(st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9)))
    border = draw(st.sampled_from(BORDERS))
    tiling = Tiling(stride, draw(st.integers(0, 4)), border, draw(st.integers(0, 1)))
    border_kernels = rng.normal(size=(4, 4, *shape)) if draw(st.booleans()) else None
    size = draw(st.tuples(st.integers(1, 14), st.integers(1, 14)))
    return SensingOperator(rng.normal(size=shape), tiling, border_kernels), rng.random(size), rng


@given(draw_case())
def test_adjoint_is_transpose(case):
    sensing, scene, rng = case
    y = sensing.forward(scene)
    dual = rng.normal(size=y.shape)
    back_projection = sensing.adjoint(dual, scene.shape)
    assert np.vdot(y, dual) == pytest.approx(np.vdot(scene, back_projection), rel=1e-4, abs=1e-3)


@given(draw_case())
def test_measurements_are_within_limits(case):
    sensing, scene, _ = case
    y, (low, high) = sensing.forward(np.rint(scene)), sensing.limits
    assert (low - 1e-4 <= y).all()
    assert (y <= high + 1e-4).all()


@given(draw_case())
def test_sampling_ratio_includes_border_tiles(case):
    sensing, scene, _ = case
    assert sensing.get_sampling_ratio(scene.shape) == sensing.forward(scene).size / scene.size


@pytest.mark.parametrize(("border", "mode"), [("zero", "constant"), ("reflect", "symmetric")])
def test_forward_matches_padded_correlation(border, mode):
    rng = np.random.default_rng(0)
    kernels, scene = rng.normal(size=(2, 6, 5)), rng.random((9, 12))
    y = SensingOperator(kernels, Tiling(3, 2, border)).forward(scene)
    padded = np.pad(scene, (2, 6), mode)
    assert y.shape == (3, 4, 2)
    for row, column, kernel in np.ndindex(y.shape):
        window = padded[3 * row :, 3 * column :][:6, :5]
        assert y[row, column, kernel] == pytest.approx((window * kernels[kernel]).sum(), abs=1e-5)


@given(st.integers(1, 16), st.integers(0, 40), st.integers(0, 40))
def test_borrow_mode_preserves_binary_kernels_and_sums(stride, extra_rows, extra_columns):
    kernels = np.random.default_rng(0).choice([-1, 1], (3, stride, stride))
    sensing = SensingOperator(kernels, Tiling(stride, border="borrow"))
    size = stride + extra_rows % (3 * stride), stride + extra_columns % (3 * stride)
    assert Patterns(sensing, size).binary
    for shape in (size, (1, size[1])):
        assert (sensing.forward(np.ones(shape)) == kernels.sum((1, 2))).all()


def test_identity_depends_on_values_and_tiling():
    kernels = np.ones((1, 2, 2))
    identity = SensingOperator(kernels.astype(">f4"), Tiling(2)).identity
    assert SensingOperator(kernels, Tiling(2)).identity == identity
    others = [
        SensingOperator(2 * kernels, Tiling(2)),
        SensingOperator(kernels, Tiling(2, border="reflect")),
    ]
    assert identity not in [operator.identity for operator in others]


@pytest.mark.parametrize("kernels", [np.ones((2, 2)), np.full((1, 2, 2), np.nan)])
def test_invalid_kernels_are_refused(kernels):
    with pytest.raises(FewpixError, match="kernels"):
        SensingOperator(kernels, Tiling(2))


@given(draw_case())
def test_kernel_batch_size_does_not_change_result(case):
    sensing, scene, _ = case
    expected = sensing.forward(scene), map_borders(sensing, scene.shape)
    with patch("fewpix.sensing.operator._BATCH_WEIGHTS", 1):
        np.testing.assert_equal(
            (sensing.forward(scene), map_borders(sensing, scene.shape)), expected
        )


def test_header_has_defaults():
    sensing = SensingOperator.from_stored({"stride": 2}, {"kernels": np.ones((1, 2, 2))})
    assert sensing.to_header() == {"stride": 2, "origin": 0, "border": "zero", "extra_tiles": 0}


def test_unknown_header_key_is_refused():
    with pytest.raises(ValueError, match="unknown key 'orign'"):
        SensingOperator.from_stored({"stride": 2, "orign": 1}, {"kernels": np.ones((1, 2, 2))})
