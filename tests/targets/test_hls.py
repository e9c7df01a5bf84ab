"""The `hls` target, compared with the fixed-point decoder on the CPU."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import fewpix
from compiler.hls.cases import (
    build_edge_case_model,
    build_perceptual_model,
    build_transform_model,
    create_builder,
    generate_frames,
    make_padded,
    make_transposed,
)
from designs import decode_on_cpu
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls import vitis
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.model_file import shipped
from fewpix.graph.ops import Add, Input
from fewpix.graph.quantiser import Bits
from fewpix.model import Model
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.targets import hls
from fewpix.targets.job import Job
from graphs import (
    build_channelwise_model,
    build_random_model,
    build_random_operator_model,
    build_random_plane_model,
    build_small_masked_model,
)

MODEL, SIZE = build_edge_case_model(), (17, 28)
FRAMES = generate_frames(MODEL, SIZE)


def decode_on_hls(model, frames, size, board=None, ip=None):
    y = frames * np.float32(model.decoder.input.fixed_format.step)
    return np.array(hls.run_job(Job(model, y, size, board, ip))[0])


def assert_matches_cpu(model, size, frames=None, **options):
    """Check that the target is bit-exact, and return its images."""
    frames = generate_frames(model, size) if frames is None else frames
    images = decode_on_hls(model, frames, size, **options)
    np.testing.assert_array_equal(images, [decode_on_cpu(model, frame, size) for frame in frames])
    return images


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a $design [x]")
    vitis.write_ip(MODEL, load_board(), SIZE, directory)
    return directory


@pytest.mark.parametrize(
    ("build_model", "size", "board"),
    [
        (build_edge_case_model, SIZE, "pynq-z2"),
        (build_perceptual_model, (35, 20), "zcu104"),
        (build_transform_model, (40, 50), "pynq-z2"),
        (build_channelwise_model, (11, 14), "pynq-z2"),
        pytest.param(build_channelwise_model, (1, 1), "zcu104", marks=pytest.mark.slow),
        pytest.param(build_transform_model, (16, 16), "zcu104", marks=pytest.mark.slow),
        pytest.param(build_edge_case_model, (1, 13), "zcu104", marks=pytest.mark.slow),
        pytest.param(build_edge_case_model, (25, 1), "kv260", marks=pytest.mark.slow),
    ],
)
def test_pixels_equal_fixed(build_model, size, board):
    images = assert_matches_cpu(build_model(), size, board=board)
    assert ((images > 0) & (images < 255)).mean() > 0.5, "saturation would hide errors"


@pytest.mark.slow
def test_fast_10_reconstruction_equals_fixed():
    model = fewpix.load("fast-10")
    capture = model.measure(np.random.default_rng(0).random((37, 53)))
    assert np.array_equal(model.reconstruct(capture, on="hls"), model.reconstruct(capture))


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped())
def test_shipped_models(name):
    assert_matches_cpu(fewpix.load(name), (19, 40))


@pytest.mark.slow
@pytest.mark.parametrize(("basis", "size"), [("lapped", (16, 16)), ("walsh", (20, 37))])
def test_noisy_masked_reconstruction_equals_fixed(basis, size):
    model = build_small_masked_model(basis, stages=1)
    capture = model.measure(np.random.default_rng(0).random(size), ratio=0.3, rounds=2, noise=10)
    assert np.array_equal(model.reconstruct(capture, on="hls"), model.reconstruct(capture))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_random_plane_graphs(seed):
    height, width = np.random.default_rng(seed).integers(1, 50, 2).tolist()
    assert_matches_cpu(build_random_plane_model(seed), (height, width))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_random_graphs(seed):
    height, width = np.random.default_rng(seed).integers(1, 40, 2).tolist()
    assert_matches_cpu(build_random_model(seed), (height, width))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_operator_graphs(seed):
    height, width = np.random.default_rng(seed).integers(1, 30, 2).tolist()
    assert_matches_cpu(build_random_operator_model(seed), (height, width))


@pytest.mark.parametrize("transposed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_accumulator_does_not_overflow(transposed):
    net, y = create_builder(8)
    window = make_transposed(3, 1, 1, 1) if transposed else make_padded(3, 1)
    net.add_conv(y, 1, window, gain=0.003, level=0.5)
    model = net.build_model("largest", Tiling(1), Bits())
    input_format, conv = model.decoder.input.fixed_format, model.decoder.output
    frame = np.sign(conv.gather_taps(conv.weight)[0, 0, 0]) * input_format.high
    frames = np.stack([frame, -frame]).astype(np.int16)
    maximum, minimum = assert_matches_cpu(model, (3, 3), frames)[:, 1, 1]
    assert 0 < minimum < 100
    assert 156 < maximum < 255


def test_shift_wider_than_value():
    nodes = (
        Input(name="y", channels=1, format=FixedPointFormat(9, 8, narrow=True)),
        Add(name="shifted", inputs=("y",), format=FixedPointFormat(2, -3)),
        Add(name="image", inputs=("y", "shifted"), format=PIXEL_FORMAT),
    )
    sensing = SensingOperator(np.ones((1, 1, 1)), Tiling(1))
    assert_matches_cpu(Model("shifted", sensing, Graph(nodes), Graph(nodes)), (5, 3))


def test_ip_option_runs_the_stored_project(design, tmp_path):
    """Flipping the least significant bit of one stored weight must change the pixels."""
    expected = assert_matches_cpu(MODEL, SIZE, ip=design)
    modified = shutil.copytree(design, tmp_path / "modified")
    path = max(modified.glob("hls/firmware/weights/w*.txt"), key=lambda path: int(path.stem[1:]))
    weights, step = np.loadtxt(path, delimiter=","), MODEL.decoder.output.fixed_weight_format.step
    weights[0] = (round(weights[0] / step) ^ 1) * step
    path.write_text(", ".join(map(str, weights)))
    assert not np.array_equal(decode_on_hls(MODEL, FRAMES, SIZE, ip=modified), expected)


def test_project_for_other_size_is_refused(design):
    with pytest.raises(FewpixError, match="only 17x28 frames, not 18x28"):
        decode_on_hls(MODEL, FRAMES, (18, 28), ip=design)


def test_project_for_other_weights_is_refused(design):
    *nodes, output = MODEL.decoder.nodes
    negated = replace(MODEL, decoder=Graph((*nodes, replace(output, weight=-output.weight))))
    with pytest.raises(FewpixError, match="fixed to other weights"):
        decode_on_hls(negated, FRAMES, SIZE, ip=design)


def test_directory_without_project_is_refused(tmp_path):
    with pytest.raises(FewpixError, match="that `fewpix synth` wrote"):
        decode_on_hls(MODEL, FRAMES, SIZE, ip=tmp_path)
