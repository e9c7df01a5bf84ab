"""Export of a fixed-point graph as a QONNX file for qonnx's executor and transformations."""

from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import onnx
from onnx import helper, shape_inference

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.graph.ir import INPUT, Graph, Node
from fewpix.graph.ops import Add, Multiply
from fewpix.graph.to_onnx import OnnxWriter
from fewpix.sensing.operator import Size, Tiling

DEFAULT_SIZE = 512, 512


def export_qonnx(graph: Graph, tiling: Tiling, path: PathLike, size: Size | None = None) -> None:
    """Write `graph` with static shapes for images of `size`, (height, width); default 512x512.

    Raises:
        FewpixError: If `size` is not two integers from 1 to 2**31 - 1.
    """
    size = DEFAULT_SIZE if size is None else size
    if len(size) != 2 or not all(isinstance(n, Integral) and 0 < n < 2**31 for n in size):
        raise FewpixError(f"size must be (height, width), each from 1 to 2**31 - 1, not {size}")
    with open_atomic(path) as temporary_path:
        model = build_static_qonnx(graph, tiling.count_tiles(size))
        temporary_path.write_bytes(model.SerializeToString())


def build_static_qonnx(graph: Graph, tiles: Size) -> onnx.ModelProto:
    """Return `graph` for an input of (1, M, *tiles), with the shape of every tensor declared."""
    writer, output = _ExplicitWriter(graph), graph.output.name
    for node in graph:
        writer.write_node(node)
    input_shape = (1, graph.input_channels, *map(int, tiles))
    output_shape = (1, 1, *graph.shapes[output].get_size(tiles))
    model = writer.build_model({INPUT: input_shape, output: output_shape}, [output])

    # ONNX has no shape inference for Quant, which preserves shapes as Identity does.
    standard_model = deepcopy(model)
    for operator in standard_model.graph.node:
        if operator.op_type == "Quant":
            operator.CopyFrom(helper.make_node("Identity", operator.input[:1], operator.output))
    inferred = shape_inference.infer_shapes(standard_model, strict_mode=True)
    model.graph.value_info.extend(inferred.graph.value_info)
    # qonnx's executor looks up the types of initializers in `value_info` too.
    model.graph.value_info.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    return model


class _ExplicitWriter(OnnxWriter):
    """Writes the same function as `OnnxWriter`, in a form that the channels-last pass converts."""

    def write_node(self, node: Node) -> None:
        if isinstance(node, Add | Multiply):
            self.scope = node.name
            node = replace(node, inputs=tuple(map(self._isolate_fork, node.inputs)))
        super().write_node(node)

    def _isolate_fork(self, tensor: str) -> str:
        """Return `tensor`, or a one-input Concat of it if it has several consumers.

        qonnx 1.0 moves a Transpose past an elementwise consumer (Identity included) without
        checking for other consumers, which then read the wrong tensor. It stops at a Concat.
        """
        consumer_count = len(self.graph.get_consumers(self.graph[tensor]))
        return self.emit("Concat", tensor, axis=1) if consumer_count > 1 else tensor

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        # qonnx's channels-last Conv has no defaults for these attributes.
        if operator in ("Conv", "ConvTranspose"):
            attributes |= {"dilations": [1, 1], "group": attributes["group"] or 1}
        # Its MaxPool rejects uneven padding. Repeating the edge leaves each maximum unchanged.
        if operator == "MaxPool" and (pads := attributes["pads"])[:2] != pads[2:]:
            widths = self.add_constant([0, 0, *pads[:2], 0, 0, *pads[2:]], np.int64)
            inputs, attributes["pads"] = (self.emit("Pad", *inputs, widths, mode="edge"),), [0] * 4
        return super().emit(operator, *inputs, **attributes)
