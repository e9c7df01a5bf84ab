"""The LiteRT backend matches NumPy reference implementations and ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import Add, Conv, Input
from fewpix.graph.shapes import Window
from fewpix.inference.runtime import Runtime
from graphs import (
    build_random_model,
    build_random_plane_model,
    generate_masked_input,
    measure_decoder_input,
)


@st.composite
def draw_window(draw):
    stride = draw(st.integers(1, 4))
    kernel = draw(st.integers(1, 3 * stride))
    before, after = (draw(st.integers(0, kernel - 1)) for _ in range(2))
    return Window(kernel, stride, before, after, transposed=True)


def compute_overlap_add(y, node):
    """Compute a transposed convolution by overlap-add of one patch per position, and crop it."""
    has_border = node.mirror is not None
    if has_border:
        y = np.concatenate([y[:1] * node.mirror[0], y, y[-1:] * node.mirror[0]])
        y = np.concatenate([y[:, :1] * node.mirror[1], y, y[:, -1:] * node.mirror[1]], 1)
    row_window, column_window = node.windows
    rows, columns = y.shape[:2]
    image = np.zeros(
        [(n - 1) * w.stride + w.kernel for n, w in ((rows, row_window), (columns, column_window))]
    )
    for row, column in np.ndindex(rows, columns):
        patch = np.tensordot(y[row, column], node.weight[0], 1)
        image[row * row_window.stride :, column * column_window.stride :][
            : row_window.kernel, : column_window.kernel
        ] += patch
    crop = (
        slice(
            window.before + has_border * window.stride,
            length - window.after - has_border * window.stride,
        )
        for window, length in zip(node.windows, image.shape, strict=True)
    )
    return image[*crop] + node.bias


@given(st.tuples(draw_window(), draw_window()), st.booleans())
@example((Window(8, 4, 2, 2, True),) * 2, True)
@example((Window(8, 4, 4, 4, True),) * 2, True)
@example((Window(6, 3, 2, 1, True), Window(4, 2, 1, 1, True)), True)
def test_transposed_conv_matches_overlap_add(windows, mirrored):
    rng = np.random.default_rng(0)
    y = rng.integers(-4, 5, (7, 8, 3)).astype(np.float32)
    weight = rng.integers(-3, 4, (1, 3, windows[0].kernel, windows[1].kernel)).astype(np.float32)
    node = Conv(
        name="image",
        inputs=("y",),
        weight=weight * PIXEL_FORMAT.step,
        bias=np.array([0.5], np.float32),
        windows=windows,
        mirror=np.array([[1, -1, -1], [-1, 1, -1]], np.float32) if mirrored else None,
    )
    try:
        graph = Graph((Input(name="y", channels=3), node))
    except FewpixError:
        assume(False)
    runtime = Runtime(graph)
    for measurements in (y[:6, :7], y):
        np.testing.assert_array_equal(
            runtime.decode_pixels(measurements),
            PIXEL_FORMAT.quantise(compute_overlap_add(measurements, node)),
        )


@given(st.integers(2, 16), st.integers(0, 14), st.booleans(), st.booleans(), st.integers(0, 2))
@example(8, 8, False, False, 0)
@example(10, 8, True, True, 1)
def test_formats_round_half_to_even_and_saturate(bits, frac_bits, signed, relu, range_index):
    """The image maps the 256 integers around the minimum, zero or the maximum to pixels."""
    input_format, cast_format = (
        FixedPointFormat(16, frac_bits + 2, narrow=True),
        FixedPointFormat(bits, frac_bits, signed),
    )
    offset = (cast_format.low, 0, cast_format.high)[range_index] - 128
    image = Conv(
        name="image",
        inputs=("rounded",),
        weight=np.full((1, 1, 1, 1), PIXEL_FORMAT.step / cast_format.step, np.float32),
        bias=np.array([-offset * PIXEL_FORMAT.step], np.float32),
        windows=(Window(1), Window(1)),
        weight_format=FixedPointFormat(2, PIXEL_FORMAT.frac_bits - frac_bits, narrow=True),
        format=PIXEL_FORMAT,
    )
    rounded = Add(name="rounded", inputs=("y",), relu=relu, format=cast_format)
    graph = Graph((Input(name="y", channels=1, format=input_format), rounded, image))
    y = np.arange(-(2**16), 2**16).reshape(256, 512) * input_format.step / 2
    exact = input_format.quantise(y.clip(0) if relu else y) * input_format.step
    expected = (cast_format.quantise(exact) - offset).clip(0, 255)
    np.testing.assert_array_equal(Runtime(graph).decode_pixels(y[..., None]), expected)


def check_against_onnx_runtime(model, *sizes):
    """Compare pixels. The LiteRT model is declared for the first size and resized for the rest."""
    for graph, tolerance in ((model.decoder, 0.5), (model.reference, 0.55)):
        runtime, session = Runtime(graph), OnnxSession(graph)
        for size in sizes:
            y = measure_decoder_input(model, 3 * np.random.default_rng(0).random(size) - 1)
            if model.basis:
                y = generate_masked_input(model.basis, y.shape[:2], np.random.default_rng(0), 5)
            levels = (session(y)[0][0] / PIXEL_FORMAT.step).clip(0, 255)
            np.testing.assert_allclose(runtime.decode_pixels(y), levels, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_match_onnx_runtime(seed):
    check_against_onnx_runtime(
        build_random_model(seed), *np.roll([(1, 1), (48, 64), (1, 30)], seed, 0)
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_plane_graphs_match_onnx_runtime(seed):
    check_against_onnx_runtime(build_random_plane_model(seed), (1, 1), (48, 32))


@pytest.mark.parametrize("name", fewpix.shipped())
def test_shipped_models_match_onnx_runtime(name):
    check_against_onnx_runtime(fewpix.load(name), (1, 1), (17, 40))
