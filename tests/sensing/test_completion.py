"""The estimate of the DC coefficients that a masked capture lacks."""

import numpy as np
import pytest
from skimage.data import camera

from fewpix.sensing.basis import BASES
from fewpix.sensing.completion import complete_measurements

pytestmark = pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
SCENE = camera()[::8, ::8] / 255


def remove_dc(basis, scene, tiles):
    """Return all coefficients of `scene`, and their estimate without the DC of `tiles`."""
    y = basis.analyse_image(scene)
    mask = np.ones(y.shape, bool)
    mask[tiles][..., 0] = False
    return y, complete_measurements(y * mask, mask, basis)


def test_bright_tiles_follow_from_their_edges(basis):
    rows, columns = np.ogrid[:64, :112]
    scene = np.exp(-((rows - 32) ** 2 + (columns - 80) ** 2) / 600)
    expected, completed = remove_dc(basis, scene, np.s_[1:3, 4:6])
    # A DC coefficient is 16 times its tile's mean. The neighbours' means are lower by over 0.4.
    np.testing.assert_allclose(completed[..., 0], expected[..., 0], atol=16 * 0.15)
    np.testing.assert_array_equal(completed[..., 1:], expected[..., 1:])


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_estimate_is_scale_equivariant(basis, scale):
    _, expected = remove_dc(basis, SCENE, np.s_[:1, 1:])
    _, completed = remove_dc(basis, SCENE * scale, np.s_[:1, 1:])
    np.testing.assert_allclose(completed[..., 0] / scale, expected[..., 0], rtol=1e-3)


@pytest.mark.parametrize("level", [0, 0.3])
def test_one_measurement_gives_flat_scene(basis, level):
    mask = np.zeros((3, 4, 256), bool)
    mask[1, 0, 0] = True
    completed = complete_measurements(mask * np.float32(16 * level), mask, basis)
    np.testing.assert_allclose(completed[..., 0], 16 * level, rtol=1e-3)
