"""Graphs with lookup tables, pools, pads and depthwise convolutions, in whole RTL designs."""

import numpy as np
import pytest

from compiler.test_ip import assert_lint_clean
from designs import build_random_pipeline, decode_on_cpu, generate_measurements
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.sources import write_pipeline
from fewpix.targets.rtl import open_ip, stream_frames
from graphs import build_channelwise_model, build_random_operator_model


def assert_frames_match_cpu(model, pipeline, harness, size, rng, frame_count=3):
    frames = [generate_measurements(model, size, rng, index == 1) for index in range(frame_count)]
    images = stream_frames(harness, frames, size, 100 * count_frame_cycles(pipeline, size))
    np.testing.assert_array_equal(images, [decode_on_cpu(model, y, size) for y in frames])


def write_and_open(model, pipeline, directory):
    write_pipeline(model, pipeline, load_board(), directory)
    assert_lint_clean(directory)
    return open_ip(directory, pack_weights(model, directory))


@pytest.mark.parametrize(
    "seed", [None, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(30))]
)
def test_random_pipeline_matches_cpu_under_stalls(seed, tmp_path):
    """The CPU is the reference, since ONNX Runtime cannot reflect a tensor shorter than a pad."""
    model = build_channelwise_model() if seed is None else build_random_operator_model(seed)
    rng, stride = np.random.default_rng(seed or 0), model.sensing.tiling.stride
    pipeline = build_random_pipeline(model, 5 * stride, rng)
    harness = write_and_open(model, pipeline, tmp_path)
    for size, throttle in (
        ((12 * stride + 1, 5 * stride), (0, 0)),
        ((1, 1), (0, 0)),
        ((1, 2 * stride), (0.5, 0.5)),
        ((3 * stride, 3 * stride), (0, 0.97)),
        ((7 * stride, 1), (0.97, 0)),
    ):
        harness.throttle(*throttle)
        assert_frames_match_cpu(model, pipeline, harness, size, rng)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 3, 4, 5, 8])
def test_planned_cycles_match_simulation(seed, tmp_path):
    model = build_channelwise_model() if seed is None else build_random_operator_model(seed)
    pipeline, size = (
        plan_pipeline(model.decoder, model.sensing.tiling, load_board(), 128),
        (256, 128),
    )
    harness = write_and_open(model, pipeline, tmp_path)
    assert_frames_match_cpu(model, pipeline, harness, size, np.random.default_rng(0), 1)
    assert harness.cycles == pytest.approx(count_frame_cycles(pipeline, size), rel=0.02)
