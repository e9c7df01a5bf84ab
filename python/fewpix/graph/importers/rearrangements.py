"""The importers of the operators that only move, select or copy elements."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from fewpix.graph.importers.layout import Layout
from fewpix.graph.importers.reader import DecoderReader, Importer, QuantisedConstant
from fewpix.graph.importers.views import View
from fewpix.graph.onnx_reader import Mirrored, OnnxNode
from fewpix.graph.ops import Concat, DepthToSpace, Pad
from fewpix.graph.passes import match_mirrored_border
from fewpix.graph.passes.match_mirrored_border import Edge

_INDEX_OPERATORS = """
    DepthToSpace Expand Flatten Gather Identity Reshape SpaceToDepth Split Squeeze Tile Transpose
    Unsqueeze"""
_PAD_MODES = {"constant": "zero", "edge": "edge", "reflect": "reflect"}


def _import_index_operator(reader: DecoderReader, onnx_node: OnnxNode) -> list[object]:
    """Apply the operator to the indices of its input's elements."""
    value = reader.values.get(onnx_node.inputs[0])
    if isinstance(value, QuantisedConstant):
        arrays, scales = (_evaluate_node(reader, onnx_node, x) for x in (value.array, value.scale))
        outputs: list[object] = [
            replace(value, array=x, scale=s) for x, s in zip(arrays, scales, strict=True)
        ]
    else:
        view = reader.get_view(onnx_node, 0)
        arrays = _evaluate_node(reader, onnx_node, view.indices)
        if not all(indices.size for indices in arrays):
            raise onnx_node.build_error("an empty output")
        outputs = [reader.create_value(view.source, indices) for indices in arrays]
    onnx_node.attributes.clear()
    return outputs


def _evaluate_node(
    reader: DecoderReader, onnx_node: OnnxNode, first_input: np.ndarray
) -> list[np.ndarray]:
    """Return the outputs for `first_input`. The other inputs must be constants."""
    inputs = {name: reader.get_array(onnx_node, i) for i, name in enumerate(onnx_node.inputs) if i}
    inputs[onnx_node.inputs[0]] = first_input
    node = helper.make_node(
        onnx_node.op_type, onnx_node.inputs, onnx_node.outputs, **onnx_node.attributes
    )
    try:
        outputs: Any = ReferenceEvaluator(node, opsets={"": reader.opset}).run(None, inputs)
        return list(outputs)
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        raise onnx_node.build_error(f"an input of shape {first_input.shape}") from error


def _import_depth_to_space(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Convert the result to nodes at once, of which the last has the name of the ONNX node."""
    (view,) = _import_index_operator(reader, onnx_node)
    value = _rebase_view(reader, onnx_node, view)
    if isinstance(value, str) and isinstance(node := reader.nodes[value], DepthToSpace):
        return reader.add_node(replace(node, name=onnx_node.name))
    return value


def _rebase_view(reader: DecoderReader, onnx_node: OnnxNode, value: object) -> object:
    """Return `value` as a plain layout of a node, if it is a view that nodes can produce."""
    if isinstance(value, View) and (match := reader.resolve_views(onnx_node, [value])):
        return reader.arrange_output(onnx_node, match[0][0], match[1])
    return value


def _import_slice(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Return the edge of a mirrored border, or else a view."""
    name = onnx_node.inputs[0]
    if isinstance(reader.values.get(name), str | Mirrored) and (
        edge := match_mirrored_border.match_edge_slice(reader, onnx_node)
    ):
        return edge
    # A crop cannot be resolved together with a shuffle before or after it, so each becomes a node.
    # Strided slices remain views, since their concatenation may be a space-to-depth.
    reader.values[name] = _rebase_view(reader, onnx_node, reader.values.get(name))
    (view,), steps = _import_index_operator(reader, onnx_node), reader.get_array(onnx_node, 4)
    return _rebase_view(reader, onnx_node, view) if steps is None or (steps == 1).all() else view


def _import_cast(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Ignore a conversion between floating-point types that keeps float32's precision."""
    data_type = onnx_node.attributes.get("to", TensorProto.UNDEFINED)
    if data_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise onnx_node.build_error(f"a cast to {TensorProto.DataType.Name(data_type)}")
    onnx_node.attributes.clear()
    return reader.values.get(onnx_node.inputs[0])


def _import_concat(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Append a chain of two-input nodes, or return a view if all inputs are views of one node."""
    if isinstance(reader.values.get(onnx_node.inputs[0]), Edge):
        return match_mirrored_border.match_border_concat(reader, onnx_node)
    views = [reader.get_view(onnx_node, index) for index in range(len(onnx_node.inputs))]
    axis = onnx_node.pop_attribute("axis", 1)
    if len({view.source for view in views}) == 1:
        indices = np.concatenate([view.indices for view in views], axis)
        return reader.create_value(views[0].source, indices)
    if not (match := reader.resolve_views(onnx_node, views, lambda x: x.axes[axis] == "C")):
        raise onnx_node.build_error(f"axis={axis}, which is not the channel axis,")
    (name, *others), layout = match
    for other in others:
        name = reader.add_node(Concat(name=onnx_node.name, inputs=(name, other)))
    return reader.arrange_output(onnx_node, name, layout)


def _import_pad(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    mode = _PAD_MODES[onnx_node.require_attribute("mode", *_PAD_MODES)]
    fill_value, axes = (reader.get_array(onnx_node, index) for index in (2, 3))
    if mode == "zero" and fill_value is not None and fill_value.any():
        raise onnx_node.build_error("a constant other than 0")
    pads = np.zeros((reader.get_view(onnx_node, 0).indices.ndim, 2), int)
    pads[slice(None) if axes is None else axes] = (
        reader.get_constant(onnx_node, 1).array.reshape(2, -1).T
    )

    def is_spatial(layout: Layout) -> bool:
        return not any(pads[layout.axes.index(axis)].any() for axis in "NC")

    if len(pads) == 4 and (pads[0].any() or (pads[1].any() and pads[3].any())):
        raise onnx_node.build_error("padding of the batch or the channels")
    source, layout = reader.read_feature_map(onnx_node, is_spatial)
    rows, columns = (tuple(pads[layout.axes.index(axis)].tolist()) for axis in "HW")
    if layout.tiles and pads.any():
        raise onnx_node.build_error("padding of each block other than a convolution's zero padding")
    node = Pad(name=onnx_node.name, inputs=(source,), pads=(rows, columns), mode=mode)
    return reader.arrange_output(onnx_node, reader.add_node(node) if pads.any() else source, layout)


REARRANGEMENT_IMPORTERS: dict[str, Importer] = {
    **dict.fromkeys(_INDEX_OPERATORS.split(), _import_index_operator),
    "Cast": _import_cast,
    "Concat": _import_concat,
    "DepthToSpace": _import_depth_to_space,
    "Pad": _import_pad,
    "Slice": _import_slice,
}
