"""The round trip from a graph, through QONNX and hls4ml's layers, back to a graph."""

from dataclasses import fields

import numpy as np
import onnx
import pytest
from hls4ml.converters import convert_from_onnx_model
from hypothesis import given, settings
from hypothesis import strategies as st

import fewpix
from compiler.hls.cases import build_edge_case_model, build_perceptual_model, build_transform_model
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.recover import recover_graph
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Add
from fewpix.graph.to_onnx import to_onnx
from graphs import build_channelwise_model, build_random_model


def parse_and_recover(qonnx):
    sensing = build_edge_case_model().sensing
    return recover_graph(convert_from_onnx_model(qonnx, backend="Fewpix", sensing=sensing))


def assert_round_trip(graph, tiles):
    recovered = parse_and_recover(lower(graph, tiles))
    for expected, actual in zip(graph, recovered, strict=True):
        assert type(actual) is type(expected)
        for field in fields(expected):
            np.testing.assert_equal(getattr(actual, field.name), getattr(expected, field.name))
    assert to_onnx(recovered).SerializeToString() == to_onnx(graph).SerializeToString()


@pytest.mark.parametrize(
    "build_model",
    [
        build_edge_case_model,
        build_perceptual_model,
        build_transform_model,
        build_channelwise_model,
        lambda: fewpix.load("fast-10"),
    ],
)
def test_round_trip(build_model):
    assert_round_trip(build_model().decoder, (2, 3))


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(1, 5), st.integers(1, 5))
def test_random_graph_round_trip(seed, rows, columns):
    model = build_random_model(seed)
    extra_tiles = model.sensing.tiling.extra_tiles
    assert_round_trip(model.decoder, (rows + extra_tiles, columns + extra_tiles))


def test_identity_node_round_trip():
    graph = build_perceptual_model().decoder
    identity = Add(name="copy", inputs=(graph.output.name,), format=PIXEL_FORMAT)
    assert_round_trip(Graph((*graph, identity)), (2, 3))


def find_node(qonnx, operator):
    return next(node for node in qonnx.graph.node if node.op_type == operator)


def set_attribute(qonnx, operator, name, value):
    attribute = next(item for item in find_node(qonnx, operator).attribute if item.name == name)
    attribute.CopyFrom(onnx.helper.make_attribute(name, value))


def output_intermediate_tensor(qonnx):
    qonnx.graph.value_info.append(qonnx.graph.output[0])
    qonnx.graph.output[0].name = find_node(qonnx, "Relu").output[0]


def remove_quant_after_add(qonnx):
    tensor = find_node(qonnx, "Add").output[0]
    quant = next(node for node in qonnx.graph.node if tensor in node.input)
    quant.op_type = "Relu"
    constant_names = quant.input[1:]
    del quant.input[1:]
    for constant in [item for item in qonnx.graph.initializer if item.name in constant_names]:
        qonnx.graph.initializer.remove(constant)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda qonnx: set_attribute(qonnx, "Conv", "dilations", [1, 2]), "dilation"),
        (lambda qonnx: set_attribute(qonnx, "Quant", "rounding_mode", "FLOOR"), "half to even"),
        (lambda qonnx: setattr(find_node(qonnx, "Relu"), "op_type", "Sigmoid"), "sigmoid"),
        (lambda qonnx: setattr(find_node(qonnx, "Add"), "op_type", "Sub"), "Merge layer"),
        (remove_quant_after_add, "needs a Quant"),
        (output_intermediate_tensor, "must be the last"),
    ],
)
def test_unsupported_qonnx_is_refused(mutate, message):
    qonnx = lower(build_perceptual_model().decoder, (2, 3))
    mutate(qonnx)
    with pytest.raises(FewpixError, match=message):
        parse_and_recover(qonnx)
