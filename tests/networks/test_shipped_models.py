"""The PSNR of each shipped family, and the size and arithmetic of the two papers' models."""

import numpy as np
import pytest
from skimage import data

from fewpix.core import assets
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.sensing.operator import round_to_slm_levels
from image_sets import SET11
from round_trip import compute_model_psnr, load_shipped

KERNEL_COUNTS = {1: 3, 4: 10, 10: 26, 25: 64}
NAMES = [
    f"{family}-{percent}" for family in ("aefd", "aefdr", "pcs-mse") for percent in KERNEL_COUNTS
]
NAMES += [f"pcs-{layer}-{percent}" for layer in ("vgg22", "vgg34") for percent in (1, 4)]
# PSNR on Set11 of the whole-image low-pass DCT, and of the published weights of `pcs`.
DCT = {1: 21.10, 4: 24.24, 10: 27.46, 25: 31.84}
PUBLISHED_PCS = {1: 21.27, 4: 23.89, 10: 28.31, 25: 32.68}
# About 0.1 dB below the measured mean PSNR on three crops of scikit-image's bundled images.
MIN_PSNR = {
    "fast-10": 28.7,
    "best-10": 29.45,
    "sharp-4": 26.15,
    "dmd-10": 28.45,
    "aefd-10": 28.45,
    "aefdr-10": 28.7,
    "pcs-mse-10": 28.65,
    "pcs-vgg22-4": 25.45,
    "pcs-vgg34-4": 23.5,
}


@pytest.mark.parametrize("name", MIN_PSNR)
def test_psnr_on_bundled_images(name):
    camera, astronaut = data.camera()[64:192, 160:288], data.astronaut()[32:160, 160:288, 1]
    assert compute_model_psnr(name, camera, astronaut, data.coins()[:128, :128]) > MIN_PSNR[name]


def test_total_file_size_is_under_40_mb():
    assert sum((assets.MODELS / f"{name}.fewpix").stat().st_size for name in NAMES) < 40e6


@pytest.mark.parametrize("name", NAMES)
def test_fixed_point_psnr_matches_float(name):
    model, image = load_shipped(name), data.camera()[100:200, 180:300]
    assert model.sensing.kernel_count == KERNEL_COUNTS[int(name.rpartition("-")[2])]
    kernels = model.sensing.kernels
    np.testing.assert_allclose(round_to_slm_levels(kernels), kernels, atol=1e-6)
    assert compute_model_psnr(name, image) > 15
    assert compute_model_psnr(name, image) > compute_model_psnr(name, image, on="float") - 0.15
    assert model.reconstruct(model.measure(image[:16, :16])).shape == (16, 16)


@pytest.mark.parametrize("percent", KERNEL_COUNTS)
def test_aefd_and_aefdr_share_operator(percent):
    assert (
        load_shipped(f"aefd-{percent}").sensing.identity
        == load_shipped(f"aefdr-{percent}").sensing.identity
    )


@pytest.mark.slow
@pytest.mark.skipif(not SET11.is_dir(), reason="needs Set11")
@pytest.mark.parametrize("percent", KERNEL_COUNTS)
def test_psnr_on_set11(percent):
    images = [quantise_to_uint8(read_scene(path, grey=True)) for path in find_images(SET11)]
    names = [name for name in NAMES if name.endswith(f"-{percent}")]
    fixed = {name.rpartition("-")[0]: compute_model_psnr(name, *images) for name in names}
    assert fixed["pcs-mse"] > PUBLISHED_PCS[percent] - 0.3
    assert fixed["aefd"] > DCT[percent]
    assert fixed["aefdr"] >= fixed["aefd"] + (0.05 if percent == 1 else 0.15)
    for family, psnr_fixed in fixed.items():
        assert psnr_fixed > compute_model_psnr(f"{family}-{percent}", *images, on="float") - 0.15
