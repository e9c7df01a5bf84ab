"""The registers and packet handling of the Vitis wrapper, in C simulation."""

import numpy as np
import pytest

from compiler.hls.cases import build_edge_case_model, generate_frames
from designs import decode_on_cpu
from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.board.registers import MAGIC, Register, Status
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls import vitis
from fewpix.simulation.csim import simulate_packets

MODEL, SIZE = build_edge_case_model(), (17, 28)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a $design [x]")
    vitis.write_ip(MODEL, load_board(), SIZE, directory)
    return directory


def test_registers_match_design_and_weights(directory):
    design, weights = Design.load(directory), Weights.load(get_weights_path(directory, MODEL.name))
    responses = simulate_packets(directory / "hls", list(generate_frames(MODEL, SIZE)))
    assert [response.registers[Register.FRAMES] for response in responses] == [1, 2, 3]
    assert {register: value for register, value in responses[0].registers.items() if value} == {
        Register.MAGIC: MAGIC,
        Register.DESIGN: design.identity,
        Register.WEIGHTS: weights.identity,
        Register.MAX_WIDTH: design.max_width,
        Register.MAX_READINGS: design.max_measurements,
        Register.FRAMES: 1,
        Register.HEIGHT: SIZE[0],
        Register.WIDTH: SIZE[1],
        Register.READINGS: 4,
    }
    assert design.backend == "vitis"
    assert design.fixed_size == SIZE
    assert design.pixel_lanes == 1
    assert weights.design == design.identity
    assert weights.writes.shape == (0, 2)
    assert weights.measurement_frac_bits == MODEL.decoder.input.fixed_format.frac_bits


@pytest.mark.parametrize("length_error", [-59, -5, -4, -1, 1, 4, 60, 200])
def test_wrong_length_is_flagged_and_next_frame_is_correct(directory, length_error):
    frame, _, next_frame = generate_frames(MODEL, SIZE)
    packet = np.resize(frame, frame.size + length_error)
    first, second = simulate_packets(directory / "hls", [packet, next_frame])
    zero_padded = np.where(np.arange(frame.size).reshape(frame.shape) < packet.size, frame, 0)
    assert first.registers[Register.STATUS] == (Status.LONG if length_error > 0 else Status.SHORT)
    assert np.array_equal(first.pixels, decode_on_cpu(MODEL, zero_padded, SIZE).ravel())
    assert second.registers[Register.STATUS] == 0
    assert np.array_equal(second.pixels, decode_on_cpu(MODEL, next_frame, SIZE).ravel())


@pytest.mark.parametrize("value", [-32768, -2048, 2048, 32767])
def test_out_of_range_measurement_saturates(directory, value):
    frame = generate_frames(MODEL, SIZE)[0]
    frame[1, 2, 3] = value
    ((pixels, registers),) = simulate_packets(directory / "hls", [frame])
    assert registers[Register.STATUS] == Status.CLIPPED
    assert np.array_equal(pixels, decode_on_cpu(MODEL, frame.clip(-2047, 2047), SIZE).ravel())
