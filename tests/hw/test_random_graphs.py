"""Random graphs of every operator, with random bit widths and parallelism, against ONNX Runtime."""

import numpy as np
import pytest

from designs import (
    build_extended_design,
    build_plane_model,
    build_random_pipeline,
    decode_on_cpu,
    generate_measurements,
)
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.sources import write_pipeline
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.graph.onnx_session import OnnxSession
from fewpix.targets.rtl import open_ip, stream_frames
from graphs import (
    build_random_model,
    build_random_plane_model,
    build_reconvergent_model,
    build_small_masked_model,
)

QUICK_SEED_COUNT = 3
SEEDS = [
    *range(QUICK_SEED_COUNT),
    *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK_SEED_COUNT, 200)),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_rtl_matches_onnx_runtime(seed, tmp_path):
    assert_rtl_matches_reference(build_random_model(seed), seed, tmp_path)


@pytest.mark.parametrize("seed", [*SEEDS[:2], *SEEDS[QUICK_SEED_COUNT:20]])
def test_early_add_output_is_buffered_in_a_fifo(seed, tmp_path):
    pipeline = assert_rtl_matches_reference(build_reconvergent_model(seed), seed, tmp_path)
    assert list(pipeline)[-2].config.fifo_depths[0] > 1


@pytest.mark.slow
@pytest.mark.parametrize("basis", ["lapped", "walsh"])
def test_masked_decoder_with_minimum_fifos(basis, tmp_path):
    assert_rtl_matches_reference(build_small_masked_model(basis), 3, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_plane_graph(seed, tmp_path):
    assert_rtl_matches_reference(build_random_plane_model(seed), seed, tmp_path)


@pytest.mark.slow
def test_transforms_in_every_stream_order(tmp_path):
    assert_rtl_matches_reference(build_plane_model(), 3, tmp_path)


def test_every_extended_folding(tmp_path):
    model, pipeline = build_extended_design()
    assert_rtl_matches_reference(model, 0, tmp_path, pipeline)


def test_extended_foldings_take_the_planned_cycles(tmp_path):
    model, pipeline = build_extended_design()
    write_pipeline(model, pipeline, load_board(), tmp_path)
    size = 48, pipeline.plan.max_width
    harness = open_ip(tmp_path, pack_weights(model, tmp_path))
    planned = count_frame_cycles(pipeline, size)
    measurements = generate_measurements(model, size, np.random.default_rng(0))
    stream_frames(harness, [measurements], size, 2 * planned)
    assert harness.cycles == pytest.approx(planned, rel=0.02)


def assert_rtl_matches_reference(model, seed, tmp_path, pipeline=None):
    """Simulate `pipeline`, by default a random one, at several sizes, and return it."""
    rng = np.random.default_rng(seed)
    stride = model.sensing.tiling.stride
    max_width = pipeline.plan.max_width if pipeline else int(rng.integers(stride, 9 * stride))
    pipeline = pipeline or build_random_pipeline(model, max_width, rng)
    write_pipeline(model, pipeline, load_board(), tmp_path)
    harness = open_ip(tmp_path, pack_weights(model, tmp_path), seed)
    reference = OnnxSession(model.decoder)
    random_size = int(rng.integers(1, 4 * stride)), int(rng.integers(1, max_width + 1))
    for size, throttle in (
        ((12 * stride + 1, max_width), (0, 0)),
        ((1, 1), (0.5, 0.5)),
        (random_size, (0, 0.97)),
        (random_size[::-1] if random_size[0] <= max_width else (7 * stride, 1), (0.97, 0)),
    ):
        harness.throttle(*throttle)
        frames = [
            generate_measurements(model, size, rng, full_scale)
            for full_scale in (False, True, False)
        ]
        images = stream_frames(harness, frames, size, 100 * count_frame_cycles(pipeline, size))
        for measurements, image in zip(frames, images, strict=True):
            (expected,) = reference(measurements * model.decoder.input.fixed_format.step)
            np.testing.assert_array_equal(
                image * PIXEL_FORMAT.step, expected[0, : size[0], : size[1]]
            )
            np.testing.assert_array_equal(image, decode_on_cpu(model, measurements, size))
    return pipeline
