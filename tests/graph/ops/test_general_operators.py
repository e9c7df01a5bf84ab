"""Pointwise, ParametricRelu, DepthwiseConv, MaxPool and Pad on the CPU backends."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.core.files import read_archive
from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.from_onnx import from_onnx
from fewpix.graph.functions import FUNCTION_TYPES, VARIABLE, build_function, evaluate_function
from fewpix.graph.ir import Graph
from fewpix.graph.model_file import VERSION
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import DepthwiseConv, Input, MaxPool, Pad, ParametricRelu, Pointwise
from fewpix.graph.quantisation import quantise_graph
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.graph.to_onnx import to_onnx
from fewpix.inference.block_tiling import partition_axis
from fewpix.inference.litert_session import LiteRtSession
from fewpix.inference.runtime import Runtime
from fewpix.networks.graph_module import GraphModule
from graphs import OPERATOR_BLOCK_TYPES, build_random_operator_model, build_small_model

SEEDS = [
    pytest.param(seed, marks=[pytest.mark.slow] * (seed >= len(OPERATOR_BLOCK_TYPES)))
    for seed in range(100)
]
SECOND_OPERANDS = dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "Clip"), 0.3)
SECOND_OPERANDS["Pow"] = 2


def build_graph(node_type, **fields):
    return Graph((Input(name="y", channels=1), node_type(name="image", inputs=("y",), **fields)))


def run_torch(graph, y):
    with torch.no_grad():
        return GraphModule(graph)(torch.tensor(y).permute(2, 0, 1)[None])[0, 0].numpy()


def run_litert(graph, y):
    return LiteRtSession(graph, 1, rounded=graph.quantised)(y) * PIXEL_FORMAT.step


def run_onnx_runtime(graph, y):
    return OnnxSession(graph)(y)[0][0]


def measure_scene(model, tiles):
    scene = np.random.default_rng(0).random(np.multiply(tiles, model.sensing.tiling.stride))
    return model.sensing.forward(3 * scene - 1)


@pytest.mark.parametrize("op_type", sorted(FUNCTION_TYPES))
def test_function_matches_onnx_reference(op_type):
    y = np.linspace(0.1 if op_type in ("Log", "Sqrt") else -6, 6, 60, dtype="f4").reshape(6, 10, 1)
    constants = [np.float32([SECOND_OPERANDS[op_type]])] if op_type in SECOND_OPERANDS else []
    inputs = dict(zip("xc", [y, *constants], strict=False))
    expected = ReferenceEvaluator(helper.make_node(op_type, [*inputs], ["z"])).run(None, inputs)[0]
    function = build_function(op_type, VARIABLE, *(constant[0] for constant in constants))
    graph = build_graph(Pointwise, function=function)
    results = [run(graph, y) for run in (run_torch, run_litert, run_onnx_runtime)]
    for result in (evaluate_function(function, y[..., 0]), *results):
        np.testing.assert_allclose(result, expected[..., 0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_backends_agree(seed):
    model = build_random_operator_model(seed)
    y = measure_scene(model, (4, 5))
    for graph, tolerance in ((model.decoder, 0), (model.reference, 1e-4)):
        expected = run_onnx_runtime(graph, y)
        assert len(np.unique(expected)) > 2
        for run in (run_litert, run_torch):
            np.testing.assert_allclose(run(graph, y), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("seed", SEEDS)
def test_interpreter_resizes_from_one_tile(seed):
    model = build_random_operator_model(seed)
    runtime = Runtime(model.decoder)
    for y in (measure_scene(model, tiles) for tiles in ((1, 1), (3, 2))):
        np.testing.assert_array_equal(runtime.decode_pixels(y), 256 * run_torch(model.decoder, y))


@pytest.mark.parametrize("seed", SEEDS)
def test_blocks_match_whole_frame(seed):
    model = build_random_operator_model(seed)
    y, session = measure_scene(model, (60, 1)), LiteRtSession(model.decoder, 1)
    blocks = [session(y[s.tiles])[s.source] for s in partition_axis(model.decoder, 0, 60, 1)]
    assert len(blocks) > 1
    np.testing.assert_array_equal(np.vstack(blocks), session(y))


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_round_trip_is_exact(seed):
    model = build_random_operator_model(seed)
    for exported in map(to_onnx, (model.decoder, model.reference)):
        onnx.checker.check_model(exported)
        assert to_onnx(from_onnx(exported)) == exported


@pytest.mark.parametrize("seed", range(len(OPERATOR_BLOCK_TYPES)))
def test_quantisation_follows_float(seed):
    model = build_random_operator_model(seed)
    samples = [measure_scene(model, (6, 6)) / 3]
    decoder = quantise_graph(model.reference, samples, 8, Bits(14, 12, 12, 12, 12, 14))
    fixed, exact = (run_litert(graph, samples[0]) for graph in (decoder, model.reference))
    assert np.std(fixed - exact.clip(0, 255 / 256)) < 0.5 * PIXEL_FORMAT.step


def test_only_new_operators_need_version_3(tmp_path):
    for model, expected in ((build_small_model(), 1), (build_random_operator_model(0), 3)):
        model.save(tmp_path / "model.fewpix")
        with read_archive(tmp_path / "model.fewpix", "model", VERSION) as (header, _):
            assert header["version"] == expected
        assert fewpix.load(tmp_path / "model.fewpix").identity == model.identity


@pytest.mark.parametrize("mode", ["zero", "edge", "reflect"])
def test_pad_matches_numpy(mode):
    y, pads = np.random.default_rng(0).random((4, 5, 1), "f4"), ((3, 1), (0, 2))
    expected = np.pad(y[..., 0], pads, mode.replace("zero", "constant"))
    np.testing.assert_array_equal(run_litert(build_graph(Pad, pads=pads, mode=mode), y), expected)


@pytest.mark.parametrize("window", [Window(3, 1, 1, 1), Window(2, 1, 0, 1), Window(2, 1, 1, 0)])
def test_max_pool_ignores_padding(window):
    graph = build_graph(MaxPool, windows=(window, window))
    y = -np.random.default_rng(0).random((4, 5, 1), "f4")
    np.testing.assert_array_equal(run_litert(graph, y), run_torch(graph, y))


def test_table_gradient_follows_function():
    source = Input(name="y", channels=1, format=FixedPointFormat(10, 7, narrow=True))
    function = build_function("Sigmoid", VARIABLE)
    node = Pointwise(name="image", inputs=("y",), function=function, format=PIXEL_FORMAT)
    x = torch.linspace(-3, 3, 50).reshape(1, 1, 5, 10).requires_grad_()
    GraphModule(Graph((source, node.tabulate(source.format))))(x).sum().backward()
    np.testing.assert_allclose(x.grad, (x.sigmoid() * (-x).sigmoid()).detach(), atol=0.02)


def test_table_outside_domain_is_finite():
    function = build_function("Log", VARIABLE)
    node = Pointwise(name="image", function=function, format=FixedPointFormat(4, 0))
    assert node.tabulate(FixedPointFormat(2, 0)).table.tolist() == [[0, 0, -8, 0]]


def test_table_of_other_format_is_rejected():
    decoder = build_random_operator_model(0).decoder
    nodes = (replace(n, table=n.table[:, ::2]) if isinstance(n, Pointwise) else n for n in decoder)
    with pytest.raises(FewpixError, match="does not match its formats"):
        Graph(tuple(nodes))


@pytest.mark.parametrize(
    ("node_type", "fields", "message"),
    [
        (Pad, {"pads": ((1, 1), (1, 1)), "mode": "wrap"}, "mode 'wrap' is not one of"),
        (Pad, {"pads": ((-1, 1), (1, 1)), "mode": "edge"}, "does not allow a negative pad"),
        (MaxPool, {"windows": (Window(2, 1, 2, 0),) * 2}, "must be 0 to 1"),
        (MaxPool, {"windows": (Window(2, 2),) * 2}, "stride 2 does not divide"),
        (ParametricRelu, {"slopes": np.ones((2, 3)), "bias": np.ones(3)}, "3 channels, not 1"),
        (
            DepthwiseConv,
            {"weight": np.ones((1, 1, 1, 1)), "bias": np.array([np.nan]), "windows": ()},
            "not finite",
        ),
        (
            Pointwise,
            {"function": build_function("Mul", VARIABLE, np.ones((2, 1, 1)))},
            "one for each channel",
        ),
    ],
)
def test_invalid_node_is_rejected(node_type, fields, message):
    with pytest.raises(FewpixError, match=message):
        build_graph(node_type, **fields)


def test_zero_pad_is_not_ignored_by_max_pool():
    """ONNX Runtime can fuse a Pad into a MaxPool, whose own padding is not zero."""
    nodes = build_graph(Pad, pads=((1, 1), (1, 1))).nodes
    graph = Graph((*nodes, MaxPool(name="pool", inputs=("image",), windows=(Window(3),) * 2)))
    assert run_onnx_runtime(graph, -np.ones((2, 2, 1), "f4")).tolist() == [[0, 0], [0, 0]]
