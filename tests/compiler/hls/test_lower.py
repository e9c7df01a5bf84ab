"""Lowering of a graph to channels-last QONNX."""

import onnx
import pytest

from compiler.hls.cases import build_edge_case_model, build_perceptual_model, build_transform_model
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.operators import LOWERING, RECOVERY
from fewpix.core.errors import FewpixError
from fewpix.graph.ops import Add
from graphs import build_channelwise_model


def test_lowered_model_is_valid_onnx():
    onnx.checker.check_model(lower(build_edge_case_model().decoder, (2, 3)))


def test_custom_operators_have_documented_names():
    models = build_edge_case_model(), build_transform_model(), build_channelwise_model()
    nodes = [node for model in models for node in lower(model.decoder, (2, 3)).graph.node]
    names = {node.op_type for node in nodes if node.domain == "fewpix"}
    assert names == {
        *("BlockTransform", "ChannelSlice", "Mirror"),
        *("Shuffle", "TransposedConv", "Unshuffle"),
        *("DepthwiseConv", "Lookup", "ParametricRelu", "WindowMax"),
    }


def test_operator_without_handler_is_refused(monkeypatch):
    graph = build_perceptual_model().decoder
    monkeypatch.delitem(LOWERING.handlers, Add)
    with pytest.raises(FewpixError, match="Add has no entry in the hls4ml lowering table"):
        lower(graph, (2, 3))


def test_every_lowered_operator_can_be_recovered():
    assert LOWERING.handlers.keys() == RECOVERY.handlers.keys()
