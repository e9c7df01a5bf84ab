"""The quality and the hardware speed of the shipped fast-10."""

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix.board.design import Design
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import build_cached_ip, pack_weights, restore_pipeline
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles, get_frame_period
from fewpix.core import assets
from fewpix.metrics import compute_psnr
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.targets.rtl import open_ip, stream_frames
from image_sets import SET11


@pytest.fixture(scope="module")
def model():
    return fewpix.load("fast-10")


@pytest.mark.skipif(not SET11.is_dir(), reason="needs Set11")
def test_psnr_on_set11(model):
    fixed = fewpix.evaluate(model, SET11)
    assert fixed.rate == 26 / 256
    assert fixed.psnr >= 28.7
    assert fewpix.evaluate(model, SET11, "float").psnr - fixed.psnr <= 0.1
    assert 0 < fixed.psnr - fewpix.evaluate(model, SET11, noise=10).psnr <= 0.6


def test_psnr_on_photograph(model):
    assert compute_psnr(model.reconstruct(model.measure(camera())), camera()) >= 29


def test_kernels_are_exact_on_8_bit_slm(model):
    kernels = model.sensing.kernels
    levels = kernels / np.abs(kernels).max((1, 2), keepdims=True) * SLM_LEVELS
    np.testing.assert_allclose(levels, np.rint(levels), atol=1e-3)


def test_embedded_recipe_matches_recipe_file(model):
    assert model.recipe == (assets.MODELS / "fast-10.toml").read_text()


def test_rtl_frame_matches_cpu_and_planned_cycles(model):
    capture = model.measure(camera())
    result = model.decode(capture, "rtl", board="pynq-z2")
    np.testing.assert_array_equal(result.image, model.reconstruct(capture))
    assert result.cycles / camera().size <= 3
    planned = count_frame_cycles(
        plan_pipeline(model.decoder, model.sensing.tiling, load_board()), (512, 512)
    )
    assert result.cycles == pytest.approx(planned, rel=0.02)


@pytest.mark.parametrize(
    ("board", "width", "max_cycles_per_pixel"), [("pynq-z2", 1024, 3), ("kv260", 3840, 1)]
)
def test_planned_speed_and_multiplier_utilisation(model, board, width, max_cycles_per_pixel):
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, load_board(board))
    cycles = count_frame_cycles(pipeline, (512, 512))
    assert pipeline.plan.max_width == width
    assert cycles <= max_cycles_per_pixel * 512**2
    assert 0.85 <= pipeline.get_utilisation((512, 512), cycles) < 1


@pytest.mark.slow
def test_frame_period_matches_slowest_stage(model):
    size, directory = (48, 1024), build_cached_ip(model, load_board())
    quantised = model.decoder.input.fixed_format.quantise(
        model.measure(np.tile(camera(), 2)[:48]).y
    )
    pipeline, cycles = restore_pipeline(model, Design.load(directory)), []
    for frame_count in 1, 3:
        harness = open_ip(directory, pack_weights(model, directory))
        stream_frames(harness, [quantised] * frame_count, size, 10**6)
        cycles.append(harness.cycles)
        # At least one row of 64 tiles remains to be decoded after the last measurement.
        assert 64 * pipeline.tile_cycles < harness.latency < harness.cycles
    period = get_frame_period(pipeline, size)
    assert (cycles[1] - cycles[0]) / 2 == pytest.approx(period, rel=0.02)
    # The planner optimises the cycles per tile, which exclude the frame's border.
    assert 0.85 * period < 3 * 64 * pipeline.tile_cycles <= period


@pytest.mark.parametrize("size", [(1, 1), (17, 100), (33, 15), (2, 1024)])
def test_rtl_preserves_any_image_size(model, size):
    capture = model.measure(np.tile(camera(), 2)[200:, :][: size[0], : size[1]])
    image = model.reconstruct(capture, "rtl")
    assert image.shape == size
    np.testing.assert_array_equal(image, model.reconstruct(capture))
