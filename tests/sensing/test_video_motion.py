"""Motion compensation and estimation in the coefficient domain."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from skimage.data import camera

from fewpix.sensing.basis import BASES, KERNEL_FREQUENCIES
from fewpix.sensing.video_change import compute_local_power, estimate_change
from fewpix.sensing.video_motion import Observations, estimate_motion
from fewpix.sensing.video_warp import ReferenceFrame, compute_outside_fraction, warp_variance

SCENE = ndimage.gaussian_filter(camera()[40:360:2, 110:430:2] / np.float32(255), 0.7)
CROP = np.s_[48:112, 48:112]
every_basis = pytest.mark.parametrize("basis", BASES.values(), ids=list(BASES))


def observe_low_frequencies(y):
    mask = np.broadcast_to(KERNEL_FREQUENCIES < 3, y.shape)
    return Observations(np.flatnonzero(mask), y[mask])


@every_basis
@settings(max_examples=10)
@given(offset=st.tuples(st.integers(-8, 8), st.integers(-8, 8)))
def test_integer_motion_is_exact(basis, offset):
    motion = np.full((4, 4, 2), offset, float)
    predicted = ReferenceFrame(basis, SCENE[CROP]).predict(motion).coefficients
    expected = basis.analyse_image(np.roll(SCENE, np.negative(offset), (0, 1))[CROP])
    np.testing.assert_allclose(predicted[1:3, 1:3], expected[1:3, 1:3], atol=1e-4)


@every_basis
def test_warp_preserves_total_variance(basis):
    variance = np.broadcast_to(np.random.default_rng(0).random(256, np.float32), (2, 3, 256))
    warped = warp_variance(basis, variance, np.full((2, 3, 2), (2.3, -5.6)))
    np.testing.assert_allclose(warped.sum(2), variance.sum(2), rtol=0.02)


@every_basis
def test_warp_by_one_tile_moves_variance(basis):
    variance = np.random.default_rng(0).random((2, 3, 256), np.float32)
    warped = warp_variance(basis, variance, np.full((2, 3, 2), (0.0, 16.0)))
    np.testing.assert_allclose(warped[:, :2], variance[:, 1:], atol=1e-5)


def test_outside_fraction():
    fractions = compute_outside_fraction(np.full((1, 3, 2), (0.0, 4.0)))
    np.testing.assert_allclose(fractions.ravel(), [0, 0, 0.25])


@every_basis
@pytest.mark.parametrize("offset", [(0, 0), (0.4, -1.7), (-5.5, 3.25)])
def test_estimates_translation(basis, offset):
    crop = np.s_[16:144, 16:144]
    y = basis.analyse_image(ndimage.shift(SCENE, np.negative(offset))[crop])
    observations = observe_low_frequencies(y)
    power = observations.gather_values(compute_local_power(y, np.zeros_like(y)))
    reference = ReferenceFrame(basis, SCENE[crop])
    variance, initial = np.full_like(power, 1e-5), np.zeros((8, 8, 2))
    motion, _ = estimate_motion(reference, observations, variance, power, initial)
    np.testing.assert_allclose(np.median(motion, (0, 1)), offset, atol=0.1)


def test_change_is_localised():
    y = BASES["lapped"].analyse_image(SCENE[CROP])
    difference = np.zeros_like(y)
    difference[0, 0] = np.random.default_rng(0).normal(0, 0.5, 256)
    innovations = observe_low_frequencies(difference)
    power, variance = compute_local_power(y, np.zeros_like(y)), np.full_like(innovations.y, 1e-6)
    change, _ = estimate_change(innovations, variance, y, power, 1.0, None)
    assert change[0, 0].mean() > 1000 * change[2:, 2:].mean()
