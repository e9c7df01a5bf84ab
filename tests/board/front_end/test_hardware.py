"""The Verilated front end without the driver: its arithmetic at extreme values, and each flag."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewpix import tools
from fewpix.board.front_end import registers
from fewpix.board.front_end.registers import Mode, Register, Status
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.wiring import FrontEndConfig, unpack_raw_words
from fewpix.compiler.boards import FRONT_END_RESOURCES
from fewpix.compiler.front_end import TOP_MODULE, write_front_end
from fewpix.compiler.sources import list_sources
from fewpix.compiler.toolchain import yosys
from fewpix.simulation.front_end import FrontEndHarness
from fewpix.simulation.verilator import build_front_end

# The clock cycles per SLM frame, and the SLM frames per image.
PERIOD, FRAMES = 500, 8


@pytest.fixture(scope="module")
def design_directory(tmp_path_factory):
    return write_front_end(tmp_path_factory.mktemp("design")).parent


@pytest.fixture(scope="module")
def library(design_directory):
    return build_front_end(design_directory), design_directory


def build_recording_setup(frames=FRAMES, slm_hz=1e8 / PERIOD, **fields):
    config = FrontEndConfig(slm_hz, **fields)
    values = {Register.MODE: config.mode | Mode.RAW, Register.EXPOSURES: frames}
    return Setup(config.compute_registers(100) | values, 0, np.empty((0, 2)), np.empty((0, 4)))


def start_harness(library, setup, light=None, period=0, fault_step=-1, image_count=1, seed=1):
    """Return a harness with `setup` loaded, acquiring `image_count` images of `light`."""
    harness = FrontEndHarness(*library, seed)
    for register, value in setup.writes:
        harness.write(register, value)
    if light is not None:
        harness.start_slm(light, period, fault_step)
    harness.write(Register.CONTROL, 1)
    harness.write(Register.WANTED, image_count)
    return harness


def receive_raw(harness, cycles=100 * PERIOD):
    """Return the unpacked next packet of the raw stream, or the part sent within `cycles`."""
    raw, _ = harness.receive(1 << 20, cycles)
    return unpack_raw_words(raw.view("<u4").reshape(-1, 2))


def read_status(harness):
    return Status(harness.read(Register.STATUS))


def test_lint_passes(design_directory):
    command = [
        tools.find_program("verilator")[0],
        "--lint-only",
        "-Wall",
        "--top-module",
        TOP_MODULE,
    ]
    process = subprocess.run(
        [*command, *list_sources(design_directory / "front_end")], capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()


@pytest.mark.parametrize("family", ["xc7", pytest.param("xcup", marks=pytest.mark.slow)])
def test_resources_fit_reservation(design_directory, family):
    resources = yosys.count_front_end_resources(design_directory, family)
    assert resources.lut > 500
    assert not resources.describe_excess(FRONT_END_RESOURCES)


def build_random_setup(rng, tile_count, kernel_count, subtracted, lamp):
    """Return a setup with random values of every magnitude that each field's width allows."""

    def sample_integers(bits, shape=(), signed=False):
        values = rng.integers(1 << bits, size=shape) >> rng.choice([0, 0, 1, 3, 6, bits], shape)
        values = np.where(rng.random(shape) < 0.05, (1 << bits) - 1, values)
        return values * rng.choice([-1, 1], shape) if signed else values

    mode = Mode.RAW | Mode.DECODE | Mode.SUBTRACTED * subtracted | Mode.LAMP * lamp
    values = build_recording_setup(2 * tile_count * kernel_count, 1e8 / 256, settle=0).registers | {
        Register.MODE: mode,
        Register.READINGS: kernel_count,
        Register.ZERO: sample_integers(rng.choice([12, 12, 24])),
        Register.LAMP_BIAS: sample_integers(11 if lamp else rng.choice([13, 24]), signed=lamp),
        Register.NEGATIVE_UNIT: sample_integers(rng.choice([21, 24])),
        Register.POSITIVE_UNIT: sample_integers(rng.choice([21, 24])),
        Register.DARK: sample_integers(rng.choice([18, 24]), signed=True),
        Register.GAIN_UNIT: sample_integers(rng.choice([21, 24])),
    }
    rows = registers.KERNELS
    limits = np.sort([-sample_integers(15, rows), sample_integers(15, rows, rng.random() < 0.3)], 0)
    kernels = np.stack(
        [sample_integers(19, rows, True), sample_integers(19, rows, True), *limits], 1
    )
    flat = sample_integers(rng.choice([17, 22]), tile_count)
    table = np.stack([flat, rng.integers(rows - kernel_count + 1, size=tile_count)], 1)
    return Setup({key: int(value) for key, value in values.items()}, 0, table, kernels)


def check_arithmetic(library, seed, tile_count, kernel_count, subtracted, lamp):
    """Compare two images with `Setup.codes`, and return the fraction that is not clipped."""
    rng = np.random.default_rng(seed)
    setup = build_random_setup(rng, tile_count, kernel_count, subtracted, lamp)
    light = rng.integers(-200, 4300, (2 * tile_count * kernel_count, 2)).clip(0, 4095)
    harness = start_harness(library, setup, light, image_count=2, seed=seed)
    sums = (light[1::2] if subtracted else light).T
    for _ in range(2):
        np.testing.assert_array_equal(receive_raw(harness, 300 * len(light) + 1000)[:2], sums)
    harness.receive(0, 300)
    expected = setup.codes(*sums)
    np.testing.assert_array_equal(list(harness.pop_packets()), [expected.ravel()] * 2)
    is_clipped = expected != setup.compute_unclipped(*sums)
    assert (Status.CLIPPED in read_status(harness)) == is_clipped.any()
    return 1 - is_clipped.mean()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 1 << 30), st.integers(1, 6), st.integers(1, 6), st.booleans(), st.booleans())
def test_random_tables_match_model(library, seed, tile_count, kernel_count, subtracted, lamp):
    check_arithmetic(library, seed, tile_count, kernel_count, subtracted, lamp)


@pytest.mark.parametrize(
    ("tile_count", "kernel_count"), [(registers.TILES, 1), (2, registers.KERNELS)]
)
def test_full_tables_match_model(library, tile_count, kernel_count):
    assert check_arithmetic(library, 3, tile_count, kernel_count, False, True) > 0.1


def test_maximum_sums_do_not_overflow(library):
    setup = build_recording_setup(2, 100, settle=0, samples=registers.MAX_SAMPLES)
    detector, lamp, _ = receive_raw(
        start_harness(library, setup, [[4095, 4094], [1, 4095]]), 3_000_000
    )
    assert (detector.tolist(), lamp.tolist()) == ([4095 << 12, 4096], [4094 << 12, 4095 << 12])


@pytest.mark.parametrize(
    ("fields", "indices"), [({}, [1]), ({"zero": 9}, [1, 2]), ({"lamp": 2000}, [1, 5])]
)
def test_saturation_depends_on_mode(library, fields, indices):
    light = np.full((FRAMES, 2), 4094)
    harness = start_harness(library, build_recording_setup(**fields), light)
    assert not receive_raw(harness)[2].size
    assert not read_status(harness)
    light[1, 0], light[2, 0], light[5, 1], light[6, 1] = 4095, 0, 4095, 0
    harness.start_slm(light)
    harness.write(Register.WANTED, 2)
    assert receive_raw(harness)[2].tolist() == indices
    assert read_status(harness) == Status.SATURATED
    harness.write(Register.STATUS, Status.SATURATED)
    assert not read_status(harness)


@pytest.mark.parametrize(
    ("fields", "period", "fault_step", "flag", "exposure_count"),
    [
        ({"trigger": "follow", "marker": True}, PERIOD, 11, Status.MISSED, 3),
        ({"trigger": "follow", "marker": True}, PERIOD * 2 // 3, -1, Status.MISSED, 0),
        ({"trigger": "confirm"}, 0, 3, Status.MISSED, 3),
        ({"marker": True}, 0, 3, Status.SLIPPED, FRAMES),
    ],
    ids=["lost-pulse", "too-fast", "no-acknowledgement", "late-marker"],
)
def test_trigger_fault_halts_until_restart(
    library, fields, period, fault_step, flag, exposure_count
):
    light = np.arange(1, FRAMES + 1)
    harness = start_harness(library, build_recording_setup(**fields))

    def restart_acquisition(period, fault_step):
        harness.write(Register.CONTROL, 0)
        harness.receive(0, 2 * PERIOD)
        harness.write(Register.STATUS, sum(Status))
        harness.start_slm(light, period, fault_step)
        harness.receive(0, period * 2)
        harness.write(Register.CONTROL, 1)
        harness.write(Register.WANTED, 2)

    restart_acquisition(period, fault_step)
    assert len(receive_raw(harness)[0]) == exposure_count
    assert not len(receive_raw(harness)[0])
    assert read_status(harness) == flag
    assert harness.read(Register.PLACE) == exposure_count % FRAMES
    restart_acquisition(period and PERIOD, -1)
    assert receive_raw(harness)[0].tolist() == light.tolist()
    assert not read_status(harness)


def test_early_marker_sets_slipped(library):
    harness = start_harness(library, build_recording_setup(marker=True), np.ones(FRAMES - 2))
    assert len(receive_raw(harness)[0]) == FRAMES - 2
    assert read_status(harness) == Status.SLIPPED


def test_unrequested_images_are_skipped(library):
    light = np.arange(1, FRAMES + 1)
    harness = start_harness(
        library, build_recording_setup(trigger="follow"), np.ones(1), period=1 << 40
    )
    harness.receive(0, PERIOD)
    harness.start_slm(light, PERIOD)
    for image_count in (2, 3):
        assert receive_raw(harness)[0].tolist() == light.tolist()
        assert not len(receive_raw(harness, 21 * PERIOD)[0])
        harness.write(Register.WANTED, image_count)
    assert not read_status(harness)
    assert harness.read(Register.FRAMES) == 2


@pytest.mark.parametrize("trigger", ["lead", "follow"])
def test_backpressure_pauses_or_overruns(library, trigger):
    light, period = np.arange(1, 601), PERIOD * (trigger == "follow")
    harness = start_harness(
        library,
        build_recording_setup(len(light), trigger=trigger),
        np.ones(1),
        1 << 40,
        image_count=0,
    )
    harness.receive(0, PERIOD)
    harness.start_slm(light, period)
    harness.write(Register.WANTED, 1)
    harness.receive(0, 700 * PERIOD)
    assert read_status(harness) == (Status.OVERRUN if period else 0)
    assert receive_raw(harness)[0].tolist() == light[: 513 if period else None].tolist()


def test_missing_adc_is_flagged(library):
    harness = start_harness(library, build_recording_setup())
    assert not len(receive_raw(harness)[0])
    assert read_status(harness) == Status.NO_ADC


def test_configuration_is_locked_during_acquisition(library):
    setup = build_recording_setup()
    harness = start_harness(library, setup, np.ones(FRAMES))
    assert harness.read(Register.MAGIC) == registers.MAGIC
    assert not read_status(harness)
    for register in (Register.SETUP, Register.EXPOSURES, Register.LOAD_COMMIT, Register.FRAMES):
        harness.write(register, 2)
        assert read_status(harness) == Status.REFUSED
        harness.write(Register.STATUS, Status.REFUSED)
    assert len(receive_raw(harness)[0]) == FRAMES
    assert harness.read(Register.SETUP) == setup.writes[-1][1]


def test_table_bit_flip_changes_output(library):
    rng = np.random.default_rng(3)
    setup, light = build_random_setup(rng, 20, 5, False, True), rng.integers(4096, size=(200, 2))
    harness = start_harness(library, replace(setup, tiles=setup.tiles ^ [1 << 12, 0]), light)
    harness.receive(0, 300 * len(light))
    (packet,) = harness.pop_packets()
    assert not np.array_equal(packet, setup.codes(*light.T).ravel())
