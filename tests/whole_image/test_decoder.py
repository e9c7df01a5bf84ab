"""The masked decoder with the projection of any patterns."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from fewpix.core.errors import FewpixError
from fewpix.inference.projected import ProjectedDecoder
from fewpix.sensing.basis import BASES
from fewpix.sensing.masked_input import compute_consistency_gain, pack_decoder_input
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.sensing.separable import SeparableTransform
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import decode_bands
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.operator import BasisOperator
from round_trip import load_shipped

SCENE = data.camera()[40:296, 130:386].reshape(32, 8, 32, 8).mean((1, 3)) / 255
HADAMARD = BasisOperator.create("hadamard", SCENE.shape, 0.25)
RANDOM = np.random.default_rng(0).standard_normal((256, 32, 32))
OPERATORS = {
    "hadamard": HADAMARD,
    "fourier": BasisOperator.create("fourier", SCENE.shape, 0.25),
    "haar": BasisOperator.create("haar", SCENE.shape, 0.25),
    "gaussian": DenseOperator(RANDOM),
    "speckle": DenseOperator(ndimage.gaussian_filter(RANDOM, (0, 1, 1)) ** 2),
    "tiles": TiledOperator(SensingOperator(RANDOM[:64, :16, :16], Tiling(16)), SCENE.shape),
}


@cache
def load_decoder(name="whole-best"):
    return ProjectedDecoder(load_shipped(name).reference)


def decode_scene(operator, scene, method=None, noise=0):
    y = operator.forward(scene)
    y += noise / 255 * operator.norms * np.random.default_rng(0).standard_normal(len(y))
    (image,) = decode_bands(WholeImageCapture(y, operator), method or load_decoder())
    return image


def compute_psnr(image, scene=SCENE):
    return -10 * np.log10(np.square(image - scene).mean())


@pytest.mark.parametrize("noise", [0, 12])
def test_tile_projection_equals_the_graph(noise):
    basis, mask = BASES["walsh"], np.random.default_rng(0).random((2, 2, 256)) < 0.3
    transform, y = SeparableTransform(basis.functions, basis.tiling), basis.analyse_image(SCENE)
    gain = mask * compute_consistency_gain(np.array(noise))
    image = load_decoder("hadamard-fast").refine_image(
        transform.adjoint(y * mask, SCENE.shape),
        lambda change: transform.adjoint(transform.forward(change) * gain, SCENE.shape),
        noise,
    )
    packed = pack_decoder_input(y * mask, mask, noise)
    expected = load_shipped("hadamard-fast").float_runtime.decode_pixels(packed, rounded=False)
    np.testing.assert_allclose(255 * image, expected, atol=0.02)


@pytest.mark.parametrize("name", OPERATORS)
def test_decoder_exceeds_the_baselines(name):
    scores = [compute_psnr(decode_scene(OPERATORS[name], SCENE, m)) for m in ("mmse", "tv", None)]
    assert scores[2] > max(scores[:2])


def test_dense_patterns_decode_as_their_basis():
    image = decode_scene(DenseOperator(HADAMARD.render_patterns()), SCENE)
    np.testing.assert_allclose(image, decode_scene(HADAMARD, SCENE), atol=5e-3)


@pytest.mark.parametrize("scale", [1e-20, 3e4])
@pytest.mark.parametrize("name", ["hadamard", "speckle", "tiles"])
def test_image_scales_with_the_measurements(name, scale):
    image = decode_scene(OPERATORS[name], SCENE * scale) / scale
    np.testing.assert_allclose(image, decode_scene(OPERATORS[name], SCENE), atol=5e-3)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (30, 18)])
@pytest.mark.parametrize("level", [0, 0.3])
def test_uniform_scene_is_exact(size, level):
    image = decode_scene(BasisOperator.create("fourier", size, 1 / min(size)), np.full(size, level))
    np.testing.assert_allclose(image, level, atol=1e-3)


def test_unknown_noise_is_removed():
    operator = BasisOperator.create("hadamard", SCENE.shape)
    inverse, image = (decode_scene(operator, SCENE, method, 25) for method in ("inverse", None))
    assert compute_psnr(image) > compute_psnr(inverse) + 3


def test_signed_scene_keeps_its_negative_values():
    expected = compute_psnr(decode_scene(HADAMARD, SCENE)) - 1
    assert compute_psnr(decode_scene(HADAMARD, SCENE - 0.5), SCENE - 0.5) > expected


def test_unmeasured_mean_makes_the_darkest_part_black():
    image = decode_scene(HADAMARD.select_measurements(slice(1, None)), SCENE)
    assert compute_psnr(image, SCENE - np.quantile(SCENE, 0.01)) > 22


def test_fixed_pattern_model_is_refused():
    with pytest.raises(FewpixError, match="adaptive model"):
        ProjectedDecoder(load_shipped("fast-10").reference)
