"""The `dmd` family: its binary kernel search and its shipped models."""

import numpy as np
import pytest
from skimage import data

import fewpix
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights, write_rtl
from fewpix.metrics import compute_psnr
from fewpix.networks import dmd
from fewpix.sensing.operator import SensingOperator
from image_sets import SET11

KERNEL_COUNTS = {"dmd-4": 10, "dmd-10": 26, "dmd-25": 64}


def test_optimised_kernels_outperform_hadamard():
    photos = np.stack([f()[:256, :384, 1] for f in (data.astronaut, data.chelsea, data.coffee)])
    scenes = (photos / 255).reshape(3, 2, 128, 3, 128).swapaxes(2, 3).reshape(-1, 128, 128)
    optimised, initial = (
        dmd.optimise_binary_kernels(10, scenes),
        SensingOperator(dmd.build_hadamard_kernels(10), dmd.TILING),
    )
    assert (np.abs(optimised.kernels) == 1 / 16).all()
    for axis in (1, 2):
        signs = optimised.kernels / np.flip(optimised.kernels, axis)
        np.testing.assert_array_equal(signs, initial.kernels / np.flip(initial.kernels, axis))

    def compute_mmse_psnr(sensing):
        image = data.camera()
        capture = fewpix.Capture(sensing.forward(image / 255), image.shape, sensing)
        return compute_psnr(fewpix.baseline(capture).image, image)

    assert compute_mmse_psnr(optimised) > compute_mmse_psnr(initial) + 0.01


@pytest.mark.parametrize("name", KERNEL_COUNTS)
def test_patterns_are_binary_at_any_size(name):
    model = fewpix.load(name)
    assert model.sensing.kernels.shape == (KERNEL_COUNTS[name], 16, 16)
    for size, passes in ((64, 64), 1), ((37, 50), 4):
        assert set(np.unique(list(model.patterns(size).iterate_frames()))) == {0, 255}
        assert model.patterns(size, "array").exposure_count == 2 * passes * KERNEL_COUNTS[name]


@pytest.mark.parametrize("name", KERNEL_COUNTS)
def test_uniform_scene_with_partial_tiles_stays_uniform(name):
    model = fewpix.load(name)
    for level in 0, 128, 255:
        image = model.reconstruct(model.measure(np.full((37, 47), level, np.uint8)))
        assert np.abs(image.astype(int) - level).max() <= 2


def test_one_design_accepts_all_models(tmp_path):
    design = write_rtl(fewpix.load("dmd-25"), load_board("pynq-z2"), None, tmp_path)
    assert design.max_width == 1024
    for name in KERNEL_COUNTS:
        assert pack_weights(fewpix.load(name), tmp_path).design == design.identity


@pytest.mark.skipif(not SET11.is_dir(), reason="needs Set11")
def test_psnr_on_set11():
    assert fewpix.evaluate("dmd-10", SET11).psnr >= 27.7
