"""The planned width and speed of the shipped adaptive models, and the accuracy of the plan."""

import numpy as np
import pytest

import fewpix
from designs import decode_on_cpu, generate_measurements
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.sources import write_pipeline
from fewpix.targets.rtl import open_ip, stream_frames


@pytest.mark.parametrize(
    ("name", "board_name", "min_width", "max_cycles_per_pixel"),
    [
        ("adaptive-fast", "pynq-z2", 256, 16),
        pytest.param("hadamard-fast", "pynq-z2", 256, 16, marks=pytest.mark.slow),
        pytest.param("adaptive-best", "kv260", 512, 20, marks=pytest.mark.slow),
        pytest.param("hadamard-best", "kv260", 512, 20, marks=pytest.mark.slow),
    ],
)
def test_default_design(plan_model, name, board_name, min_width, max_cycles_per_pixel):
    board = load_board(board_name)
    pipeline = plan_model(fewpix.load(name), board)
    width, usage = pipeline.plan.max_width, pipeline.estimate_resources()
    assert width >= min_width
    assert count_frame_cycles(pipeline, (width, width)) <= max_cycles_per_pixel * width**2
    assert usage.bram36 <= board.reserve_front_end().budget.bram36


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adaptive-fast", "hadamard-fast"])
def test_planned_cycles_match_simulation(plan_model, name, tmp_path):
    model, board, size = fewpix.load(name), load_board("pynq-z2"), (256, 256)
    pipeline = plan_model(model, board)
    write_pipeline(model, pipeline, board, tmp_path)
    harness = open_ip(tmp_path, pack_weights(model, tmp_path))
    measurements = generate_measurements(model, size, np.random.default_rng(0))
    planned = count_frame_cycles(pipeline, size)
    (image,) = stream_frames(harness, [measurements], size, 2 * planned)
    np.testing.assert_array_equal(image, decode_on_cpu(model, measurements, size))
    assert harness.cycles == pytest.approx(planned, rel=0.02)
