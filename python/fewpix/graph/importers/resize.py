"""The importer of Resize, which becomes a depthwise filter of an input with a replicated edge.

The filter is read from ONNX Runtime's response to impulses, and is then checked against the whole
response. That covers each interpolation and coordinate mode that is shift-invariant.
"""

from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from fewpix.graph.importers.filters import mark_blockwise
from fewpix.graph.importers.layout import Layout
from fewpix.graph.importers.reader import DecoderReader
from fewpix.graph.importers.views import add_depthwise
from fewpix.graph.onnx_reader import OnnxNode
from fewpix.graph.ops import Pad
from fewpix.graph.shapes import Extent, Window

# The length of the shorter of the input and the output in which the impulse response is measured.
_PROBE_LENGTH = 16
_TOLERANCE = 1e-4


class _AxisFilter(NamedTuple):
    """Resampling along one axis: replicate the edge by `pads`, and apply `taps` in `window`."""

    taps: np.ndarray
    window: Window
    pads: tuple[int, int]


def import_resize(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Append the nodes of a Resize by an integer factor, or by the reciprocal of one."""
    scales = _read_scales(reader, onnx_node)

    def is_spatial(layout: Layout) -> bool:
        return all(scales[layout.axes.index(axis)] == 1 for axis in "NC")

    is_upsampling = bool(scales.min() >= 1)
    factors = scales if is_upsampling else 1 / scales
    if not np.allclose(factors, np.rint(factors), 1e-6) or factors.min() < 1:
        raise onnx_node.build_error(f"scaling by {scales.round(3).tolist()}")
    source, layout = reader.read_feature_map(onnx_node, is_spatial)
    attributes, onnx_node.attributes = onnx_node.attributes, {}
    rows, columns = (
        _find_filter(attributes, round(factors[layout.axes.index(axis)]), is_upsampling, extent)
        for axis, extent in zip("HW", reader.shapes[source][1:], strict=True)
    )
    if not rows or not columns:
        raise onnx_node.build_error("an interpolation whose weights depend on the position")
    if np.any(pads := (rows.pads, columns.pads)):
        if layout.tiles:
            raise onnx_node.build_error("interpolation within each block")
        node = Pad(name=onnx_node.name + ".border", inputs=(source,), pads=pads, mode="edge")
        source = reader.add_node(node)
    kernel = np.outer(rows.taps, columns.taps)
    name = add_depthwise(reader, onnx_node.name, source, kernel, (rows.window, columns.window))
    mark_blockwise(reader, onnx_node, name, layout)
    return reader.arrange_output(onnx_node, name, layout)


def _read_scales(reader: DecoderReader, onnx_node: OnnxNode) -> np.ndarray:
    """Return the ratio of the output's length to the input's, for each axis."""
    shape = np.array(reader.get_view(onnx_node, 0).indices.shape)
    onnx_node.require_attribute("keep_aspect_ratio_policy", "stretch")
    axes, scales = onnx_node.pop_attribute("axes", slice(None)), np.ones(len(shape))
    sizes = reader.get_array(onnx_node, 3)
    has_sizes = sizes is not None and sizes.size
    scales[axes] = sizes / shape[axes] if has_sizes else reader.get_array(onnx_node, 2)
    return scales


def _find_filter(
    attributes: dict[str, Any], factor: int, is_upsampling: bool, extent: Extent
) -> _AxisFilter | None:
    """Return the filter that a Resize applies to an axis of `extent`, or None if there is none."""
    if attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return None
    length = _PROBE_LENGTH if is_upsampling else _PROBE_LENGTH * factor + extent.offset % factor
    matrix = _measure_response(attributes, length, factor if is_upsampling else 1 / factor)
    return _match_filter(matrix, factor, is_upsampling)


def _measure_response(attributes: dict[str, Any], length: int, scale: float) -> np.ndarray:
    """Return the (outputs, `length`) matrix that a Resize with `attributes` applies to an axis."""
    # Rounding up keeps `length * scale` from falling below the integer that it should equal.
    scales = np.array([1, 1, scale, 1], np.float32)
    if float(scales[2]) < scale:
        scales[2] = np.nextafter(scales[2], np.float32(1))
    node = helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"
    )
    graph = helper.make_graph(
        [node], "resize", inputs, outputs, [numpy_helper.from_array(scales, "scales")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return np.asarray(session.run(None, {"x": np.eye(length, dtype="f4")[None, None]})[0][0, 0])


def _match_filter(matrix: np.ndarray, factor: int, is_upsampling: bool) -> _AxisFilter | None:
    """Return the filter that equals `matrix`, (outputs, inputs), or None if there is none."""
    output_count, length = matrix.shape
    centre = _PROBE_LENGTH // 2
    response = matrix[:, centre] if is_upsampling else matrix[centre]
    # The kernel covers at least the `factor` positions that correspond to position `centre`.
    support = [*np.flatnonzero(np.abs(response) > 1e-6), centre * factor, (centre + 1) * factor - 1]
    taps, before = response[min(support) : max(support) + 1], centre * factor - int(min(support))
    window = Window(len(taps), factor, before, 0, is_upsampling)

    # The weight of each input for each output, before inputs beyond the edge are clamped to it.
    outputs, inputs = np.ogrid[:output_count, -length : 2 * length]
    indices = outputs - inputs * factor if is_upsampling else inputs - outputs * factor
    indices += before
    weights = np.where((indices >= 0) & (indices < len(taps)), taps.take(indices, mode="clip"), 0)
    if not np.allclose(
        weights @ np.eye(length)[inputs[0].clip(0, length - 1)], matrix, 0, _TOLERANCE
    ):
        return None
    if not is_upsampling:
        after = max(window.get_last_input(output_count - 1) + 1 - length, 0)
        return _AxisFilter(taps, Window(len(taps), factor), (before, after))
    used = inputs[0, weights.any(0)]
    pads = max(-int(used[0]), 0), max(int(used[-1]) + 1 - length, 0)
    before += pads[0] * factor
    surplus = Window(len(taps), factor, before, 0, True).get_output_extent(Extent(1, sum(pads)))
    return _AxisFilter(taps, Window(len(taps), factor, before, surplus.offset, True), pads)
