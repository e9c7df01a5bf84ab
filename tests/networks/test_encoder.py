"""The lapped encoder and its rounding to SLM levels."""

import numpy as np
from skimage import data

from fewpix.networks.encoder import LappedEncoder
from fewpix.sensing.operator import SensingOperator, round_to_slm_levels


def test_lapped_measurements_stay_below_power_of_two():
    assert 15 < LappedEncoder(64).to_operator().peak < 16


def test_slm_rounding_preserves_measurements_peaks_and_parity():
    encoder, scene = LappedEncoder(64), np.float32(data.camera() / 255)
    operator, exact = encoder.to_operator(), encoder.get_kernels().detach().numpy()
    expected = SensingOperator(exact, operator.tiling).forward(scene)
    nearest = SensingOperator(round_to_slm_levels(exact), operator.tiling)
    errors = [np.mean((sensing.forward(scene) - expected) ** 2) for sensing in (operator, nearest)]
    assert errors[0] < errors[1] / 10
    np.testing.assert_allclose(round_to_slm_levels(operator.kernels), operator.kernels, atol=1e-7)
    for axis, signs in enumerate(encoder.signs.numpy(), 1):
        mirrored = np.flip(operator.kernels, axis) * signs[:, None, None]
        np.testing.assert_array_equal(mirrored, operator.kernels)
