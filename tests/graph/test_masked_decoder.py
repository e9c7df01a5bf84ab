"""The masked decoder's float graph and its quantisation."""

from dataclasses import replace

import numpy as np
import pytest

from fewpix.core.errors import FewpixError
from fewpix.graph.equalisation import measure_peaks
from fewpix.graph.ir import Graph
from fewpix.graph.masked_decoder import build_masked_graph
from fewpix.graph.masked_quantisation import (
    MASKED_BITS,
    equalise_masked_graph,
    quantise_masked_graph,
)
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import BlockTransform
from fewpix.sensing.basis import BASES
from fewpix.sensing.masked_input import GAIN_CHANNELS, MEASUREMENT_CHANNELS, pack_decoder_input
from graphs import build_small_masked_model, generate_masked_input, generate_masked_weights

pytestmark = pytest.mark.parametrize("basis", BASES.values(), ids=BASES)


def generate_charts(basis):
    """Return black and white scenes, among them those with the largest coefficients."""
    rows, columns = np.indices((48, 48))
    charts = [(rows // period + columns // period) % 2 for period in (1, 3, 8)]
    charts.append((rows == 23) & (columns == 24))
    for function in basis.functions[[0, 1, 15]]:
        signs = np.pad(np.sign(function), (48 - len(function)) // 2)
        charts.append(np.outer(signs, signs) > 0)
    return [chart.astype(np.float32) for chart in charts]


def pack_complete_input(basis, scene):
    y = basis.operator.forward(scene)
    return pack_decoder_input(y, np.ones(y.shape, bool), 0)


def test_float_image_reproduces_measurements(basis):
    y = generate_masked_input(basis, (2, 3), np.random.default_rng(0))
    (image,) = OnnxSession(build_small_masked_model(basis.name).reference)(y)
    change = basis.analyse_image(image[0]) - y[..., MEASUREMENT_CHANNELS]
    is_measured = y[..., GAIN_CHANNELS] > 0
    assert np.abs(change[is_measured]).max() < 1e-4
    assert np.abs(change[~is_measured]).max() > 0.01


def test_fixed_image_is_close_to_float(basis):
    model = build_small_masked_model(basis.name)
    y = generate_masked_input(basis, (2, 3), np.random.default_rng(1), noise=10)
    fixed, exact = (OnnxSession(graph)(y)[0] * 256 for graph in (model.decoder, model.reference))
    assert np.sqrt(np.mean((fixed - exact.clip(0, 255)) ** 2)) < 1


@pytest.mark.parametrize("kernel_count", [1, 256])
def test_uniform_scenes_are_exact(basis, kernel_count):
    runtime = build_small_masked_model(basis.name).fixed_runtime
    white = basis.operator.forward(np.ones((32, 48), np.float32))
    mask = np.broadcast_to(np.arange(256) < kernel_count, white.shape)
    for level in range(256):
        image = runtime.decode_pixels(pack_decoder_input(white * mask * level / 255, mask, 0))
        assert (image == level).all(), level


def test_complete_measurements_reproduce_charts(basis):
    runtime = build_small_masked_model(basis.name).fixed_runtime
    for chart in generate_charts(basis):
        error = runtime.decode_pixels(pack_complete_input(basis, chart)) - 255 * chart
        assert np.sqrt(np.mean(error**2)) < 1
        assert np.abs(error).max() <= (4 if basis.name == "lapped" else 2)


def test_forward_transforms_cannot_saturate(basis):
    graph = build_small_masked_model(basis.name).decoder
    for node in graph:
        if isinstance(node, BlockTransform) and not node.inverse:
            source = graph[node.inputs[0]].format
            bound = node.get_accumulator_bound(source) >> graph.get_shifts(node)[1]
            assert bound <= node.format.max_magnitude, node.name


def test_bit_widths_do_not_depend_on_weights(basis):
    def list_widths(seed):
        graph = build_small_masked_model(basis.name, seed).decoder
        return [(node.name, node.format.bits, node.format.signed) for node in graph]

    assert list_widths(0) == list_widths(1)


def test_equalisation_preserves_the_image(basis):
    graph = build_small_masked_model(basis.name).reference
    y = generate_masked_input(basis, (2, 2), np.random.default_rng(0), noise=10)
    equalised = equalise_masked_graph(graph, [y])
    np.testing.assert_allclose(*(OnnxSession(g)(y)[0] for g in (graph, equalised)), atol=1e-5)
    assert np.ptp(measure_peaks(equalised, [y])["stages.1.blocks.0.0"]) < 1e-5


def test_deblurring_matrices_keep_the_uniform_gain(basis):
    """The matrices are like a bench's: a DC gain other than 1, and more at high frequencies."""
    gains = np.linspace(1.07, 6, 16, dtype=np.float32)[:, None]

    def replace_matrix(node):
        if not isinstance(node, BlockTransform):
            return node
        return replace(node, matrix=node.matrix * (gains if node.inverse else 1 / gains))

    graph = Graph(tuple(map(replace_matrix, build_small_masked_model(basis.name).reference)))
    samples = [generate_masked_input(basis, (1, 1), np.random.default_rng(0))]
    fixed = quantise_masked_graph(graph, basis, samples, MASKED_BITS["lapped"])
    y = pack_complete_input(basis, np.full((16, 32), 200 / 255 / 1.07**2, np.float32))
    np.testing.assert_array_equal(OnnxSession(fixed)(y)[0] * 256, 200)


@pytest.mark.parametrize("name", ["noise", "stages.0.head", "stages.1.blocks.0.1"])
def test_missing_weights_are_rejected(basis, name):
    weights = generate_masked_weights(np.random.default_rng(0))
    del weights[name]
    with pytest.raises(FewpixError, match=name):
        build_masked_graph(weights, basis)
