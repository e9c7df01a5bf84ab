"""ONNX export, which import inverts exactly."""

import pytest
from onnx import numpy_helper

from fewpix.core.errors import FewpixError
from fewpix.graph.from_onnx import from_onnx
from fewpix.graph.to_onnx import to_onnx
from graphs import build_random_model, build_random_plane_model, build_small_masked_model


@pytest.mark.parametrize("seed", range(15))
def test_qonnx_round_trip_is_exact(seed):
    exported = to_onnx(build_random_model(seed).decoder)
    assert to_onnx(from_onnx(exported)) == exported


@pytest.mark.parametrize(
    ("build_model", "argument"),
    [
        *((build_random_plane_model, seed) for seed in range(12)),
        *((build_small_masked_model, basis) for basis in ("lapped", "walsh")),
    ],
)
def test_round_trip_with_transforms_is_exact(build_model, argument):
    model = build_model(argument)
    for graph in (model.decoder, model.reference):
        exported = to_onnx(graph)
        assert to_onnx(from_onnx(exported)) == exported


@pytest.mark.parametrize("op_type", ["Mul", "Reshape", "Transpose"])
def test_modified_transform_subgraph_is_rejected(op_type):
    """A change to a constant or an attribute gives another function, which must not match."""
    exported = to_onnx(build_small_masked_model("lapped").reference)
    node = next(node for node in exported.graph.node if node.op_type == op_type)
    for attribute in node.attribute:
        attribute.ints.reverse()
    for tensor in exported.graph.initializer:
        if tensor.name in node.input:
            tensor.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(tensor), tensor.name))
    with pytest.raises(FewpixError, match="operators that are not supported"):
        from_onnx(exported)
