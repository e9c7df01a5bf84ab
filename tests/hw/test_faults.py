"""Worst-case inputs that must be bit-exact, and injected faults that the checks must detect."""

from dataclasses import replace

import numpy as np
import pytest

from designs import decode_on_cpu, generate_measurements
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import pack_weights
from fewpix.compiler.planner.options import build_serial_pipeline
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.plan import Folding
from fewpix.compiler.sources import write_pipeline
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Add, Conv, Input
from fewpix.graph.shapes import Window
from fewpix.model import Model
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.targets.rtl import open_ip, stream_frames
from graphs import build_small_model

SIZE, TIMEOUT_CYCLES = (21, 64), 100_000


def plan_small_pipeline():
    return plan_pipeline(build_small_model().decoder, Tiling(4), load_board(), SIZE[1])


def decode_on_rtl_and_cpu(model, design_directory, size=SIZE, measurements=None):
    """Return the pixels from the RTL in `design_directory`, and the CPU's reference pixels."""
    if measurements is None:
        measurements = generate_measurements(model, size, np.random.default_rng(0))
    harness = open_ip(design_directory, pack_weights(model, design_directory))
    image = stream_frames(harness, [measurements], size, TIMEOUT_CYCLES)[0]
    return image, decode_on_cpu(model, measurements, size)


@pytest.fixture
def design_directory(tmp_path):
    write_pipeline(build_small_model(), plan_small_pipeline(), load_board(), tmp_path)
    return tmp_path


@pytest.mark.parametrize("size", [SIZE, (40, 1), (1, 64), (3, 5)])
@pytest.mark.parametrize(
    "model", [build_small_model(), build_small_model(seed=1), build_small_model(2, seed=2)]
)
def test_compatible_models_are_bit_exact_at_any_size(design_directory, model, size):
    np.testing.assert_array_equal(*decode_on_rtl_and_cpu(model, design_directory, size))


def test_flipped_weight_bit_is_detected(design_directory):
    memory_file = max((design_directory / "rtl").glob("*.mem"))
    first_line, other_lines = memory_file.read_text().split("\n", 1)
    memory_file.write_text(f"{int(first_line, 16) ^ 16:0{len(first_line)}x}\n{other_lines}")
    assert not np.array_equal(*decode_on_rtl_and_cpu(build_small_model(), design_directory))


def test_dropped_beat_is_detected(design_directory):
    module = design_directory / "rtl" / "fewpix_pixel_packer.sv"
    text, original = module.read_text(), ".s_axis_tvalid(beat_full || packet_end)"
    assert original in text
    faulty = original.replace("(", "({crop_rows, crop_columns} != {16'd3, 16'd8} && (") + ")"
    module.write_text(text.replace(original, faulty))
    with pytest.raises(FewpixError, match=r"sent 134\d pixels"):
        decode_on_rtl_and_cpu(build_small_model(), design_directory)


def test_undersized_skip_fifo_deadlocks(tmp_path):
    pipeline = plan_small_pipeline()
    halved = (
        replace(config, fifo_depths=tuple(-(-depth // 2) for depth in config.fifo_depths))
        for config in pipeline.plan.stage_configs
    )
    write_pipeline(build_small_model(), pipeline.replace_configs(halved), load_board(), tmp_path)
    with pytest.raises(FewpixError, match="sent 0 pixels"):
        decode_on_rtl_and_cpu(build_small_model(), tmp_path)


def build_full_scale_model(signs):
    """Return a model with two channels of full-scale weights, whose sums just fit their format."""
    weight_format, sum_format = FixedPointFormat(8, 0, narrow=True), FixedPointFormat(16, -7)
    weights = np.broadcast_to(np.reshape(signs, (2, 1, 1, 1)), (2, 16, 3, 3)) * np.float32(127)
    same_window, pointwise_window = (Window(3, 1, 1, 1),) * 2, (Window(1),) * 2
    nodes = (
        Input(name="y", channels=16, format=FixedPointFormat(8, 0, narrow=True)),
        Conv(name="wide", inputs=("y",), weight=weights.astype(np.float32), bias=np.zeros(2, "f"),
             windows=same_window, weight_format=weight_format, format=sum_format),
        Conv(name="mix", inputs=("wide",), weight=np.float32([1, 2]).reshape(1, 2, 1, 1) * 2**-24,
             bias=np.float32([0.5]), windows=pointwise_window,
             weight_format=replace(weight_format, frac_bits=24), format=FixedPointFormat(16, 14)),
        Add(name="image", inputs=("mix",), format=PIXEL_FORMAT),
    )  # fmt: skip
    return Model(
        "extreme", SensingOperator(np.ones((16, 1, 1)), Tiling(1)), Graph(nodes), Graph(nodes)
    )


@pytest.mark.parametrize("in_luts", [False, True])
def test_full_scale_operands_are_bit_exact(tmp_path, in_luts):
    model = build_full_scale_model((1, 1))
    pipeline = build_serial_pipeline(model.decoder, Tiling(1), 8, "xc7")
    configs = list(pipeline.plan.stage_configs)
    configs[1] = replace(configs[1], folding=Folding(16, 2, in_luts))
    write_pipeline(model, pipeline.replace_configs(configs), load_board(), tmp_path)
    for signs in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
        for value in (127, -127):
            measurements = np.full((4, 5, 16), value, np.int16)
            image, expected = decode_on_rtl_and_cpu(
                build_full_scale_model(signs), tmp_path, (4, 5), measurements
            )
            np.testing.assert_array_equal(image, expected)
            assert 0 < expected.min() < expected.max() < 255
