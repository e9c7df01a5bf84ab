"""ONNX's own backend node tests: each that applies is reproduced, or refused by name.

Run with `-m slow -s` for the counts.
"""

import warnings
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from fewpix.core.errors import FewpixError
from fewpix.graph.importers.decoder import DECODER_IMPORTERS, import_decoder
from fewpix.graph.importers.layout import Layout
from fewpix.graph.onnx_session import OnnxSession

# The operators all of whose inputs are variables, if they have the shape of the first.
SYMMETRIC_OPERATORS = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Concat")
TILES = 2, 2


def is_feature_map(array):
    """Return whether `array` is a finite, non-empty float32 tensor of rank 1 to 4."""
    is_float = isinstance(array, np.ndarray) and array.dtype == np.float32
    return is_float and 1 <= array.ndim <= 4 and array.size > 0 and np.isfinite(array).all()


def is_applicable(case):
    """Return whether `case` is one standard operator from a feature map to a feature map."""
    (inputs, outputs), nodes = case.data_sets[0], case.model.graph.node
    if len(nodes) != 1 or nodes[0].domain or case.name.endswith("_expanded") or not inputs:
        return False
    if any(attribute.HasField("g") for attribute in nodes[0].attribute):
        return False
    has_tensors = all(isinstance(x, np.ndarray | np.generic) for x in inputs)
    return has_tensors and is_feature_map(inputs[0]) and is_feature_map(outputs[0])


def to_planes(array):
    """Return (channels, rows, columns). A vector, and each row of a matrix, is one position."""
    if array.ndim <= 2:
        return np.atleast_2d(array).T[:, :, None]
    return array.reshape(-1, *array.shape[-2:])


def build_decoder(case, output_index):
    """Return a model that gives the case's node feature maps, its input, and the expected image.

    The maps are cropped from a depth-to-space, so that strides divide their positions per tile.
    The image is a random projection of the output's channels.
    """
    (inputs, outputs), model = case.data_sets[0], deepcopy(case.model)
    node, opset, nodes = deepcopy(model.graph.node[0]), model.opset_import[0].version, []

    def emit(op_type, source, *constants, output=None, **attributes):
        names = [f"constant{len(nodes)}_{index}" for index in range(len(constants))]
        arrays = map(np.asarray, constants)
        model.graph.initializer.extend(map(numpy_helper.from_array, arrays, names, strict=True))
        output = output or f"tensor{len(nodes)}"
        nodes.append(helper.make_node(op_type, [source, *names], [output], **attributes))
        return output

    size = to_planes(inputs[0]).shape
    block, variables = 6 * -(-max(size[1:]) // 12), []
    frame = emit("DepthToSpace", "measurements", blocksize=block)
    for tensor, array in zip(model.graph.input, inputs, strict=True):
        is_symmetric = node.op_type in SYMMETRIC_OPERATORS and array.shape == inputs[0].shape
        if variables and not is_symmetric:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), tensor.name))
            continue
        starts = np.array([len(variables) * size[0], 0, 0])
        bounds = {"starts": starts, "ends": starts + size, "axes": [1, 2, 3]}
        planes = (
            emit("Slice", frame, *bounds.values()) if opset > 9 else emit("Slice", frame, **bounds)
        )
        planes = emit("Transpose", planes, perm=[0, 2, 3, 1]) if array.ndim <= 2 else planes
        emit("Reshape", planes, array.shape, output=tensor.name)
        variables.append(to_planes(array))
    node.name = "tested"
    nodes.append(node)

    expected, result = to_planes(outputs[output_index]), model.graph.output[output_index].name
    if outputs[output_index].ndim <= 2:
        result = emit("Reshape", result, (1, -1, 1, len(expected)))
        result = emit("Transpose", result, perm=[0, 3, 1, 2])
    projection = np.random.default_rng(0).uniform(0.5, 1, (len(expected), 1, 1)).astype("f4")
    emit("Conv", emit("Reshape", result, (1, *expected.shape)), projection[None], output="image")

    padding = [(0, 0), *((0, count * block - n) for count, n in zip(TILES, size[1:], strict=True))]
    tiles = Layout("NHWC", TILES).from_planes(np.pad(np.concatenate(variables), padding))
    y = tiles.reshape(*TILES, -1)
    del model.graph.node[:], model.graph.input[:], model.graph.output[:]
    model.graph.node.extend(nodes)
    shape = (1, y.shape[2], *TILES)
    model.graph.input.append(
        helper.make_tensor_value_info("measurements", TensorProto.FLOAT, shape)
    )
    model.graph.output.append(helper.make_tensor_value_info("image", TensorProto.FLOAT, None))
    return model, y, (expected * projection).sum(0, keepdims=True)


def run_case(case):
    """Return "passed", "refused", or a description of a failure."""
    for index in (i for i, array in enumerate(case.data_sets[0][1]) if is_feature_map(array)):
        model, y, expected = build_decoder(case, index)
        try:
            graph = import_decoder(model, y.shape[2]).graph
        except FewpixError as error:
            return "refused" if "node" in str(error) else f"refused without a name: {error}"
        image, tolerance = OnnxSession(graph)(y)[0], case.rtol * np.abs(expected).max() + 1e-6
        if image.shape != expected.shape or not np.abs(image - expected).max() <= tolerance:
            return "wrong"
    return "passed"


@pytest.mark.slow
def test_node_tests_pass_or_are_refused():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_applicable, collect_testcases()))
    results = {case.name: run_case(case) for case in cases}
    imported = [x.name for x in cases if x.model.graph.node[0].op_type in DECODER_IMPORTERS]
    counts = Counter(results[name] for name in imported)
    print(f"\nall operators: {Counter(results.values())}\nimported operators: {counts}")
    assert {name: x for name, x in results.items() if x not in ("passed", "refused")} == {}
    assert counts["passed"] >= 150
