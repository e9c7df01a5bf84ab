"""The operators that a model file stores as one ONNX node each, in the `fewpix` domain.

The node's attributes are the operator's fields, so reading one back needs no pattern matching.
The lowering to hls4ml uses the same nodes. Other consumers get standard operators instead.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import numpy_helper

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import VARIABLE, build_function, interpret_function
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, OnnxNode, OnnxReader
from fewpix.graph.shapes import Window
from fewpix.graph.subgraph import Operand

CUSTOM_DOMAIN = "fewpix"
# The operator types by their names in the domain, which are part of the file format.
CUSTOM_NODES: dict[str, type[Node]] = {}


def register_custom_node[T: Node](op_type: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that stores a one-input operator as a node of type `op_type`."""

    def add_node_type(node_type: type[T]) -> type[T]:
        CUSTOM_NODES[op_type] = node_type
        IMPORTERS[f"{CUSTOM_DOMAIN}.{op_type}"] = partial(_import_node, node_type)
        return node_type

    return add_node_type


def get_op_type(node: Node) -> str | None:
    """Return the type of the ONNX node that stores `node`, or None if it is not a custom node."""
    return next((name for name, other in CUSTOM_NODES.items() if other is type(node)), None)


def encode_fields(node: Node) -> dict[str, Any]:
    """Return the ONNX attributes for the fields that the operator adds to those of `Node`."""
    values = {name: getattr(node, name) for name in _list_fields(type(node))}
    return {name: _CODECS[name][0](value) for name, value in values.items() if value is not None}


def decode_fields(node_type: type[Node], attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `encode_fields`. Attributes that are not fields of `node_type` are ignored."""
    names = (name for name in _list_fields(node_type) if name in attributes)
    return {name: _CODECS[name][1](attributes[name]) for name in names}


def _list_fields(node_type: type[Node]) -> list[str]:
    return [field.name for field in fields(node_type)[len(fields(Node)) :]]


def _import_node(node_type: type[Node], reader: OnnxReader, onnx_node: OnnxNode) -> str:
    producer, values = (
        reader.get_producer(onnx_node),
        decode_fields(node_type, onnx_node.attributes),
    )
    for name in values:
        del onnx_node.attributes[name]
    node = node_type(name=onnx_node.name, inputs=(producer.name,), **values)
    return reader.add_node(node if node.requantises else replace(node, format=producer.format))


def _encode_function(function: Operand) -> str:
    """Return a JSON list of steps. Value 0 is the argument, and step `i` gives value `i + 1`."""
    steps: list[list[Any]] = []

    def add_step(*step: Any) -> int:
        steps.append(list(step))
        return len(steps)

    interpret_function(function, 0, add_step, lambda array: add_step("Constant", array.tolist()))
    return json.dumps(steps)


def _decode_function(text: bytes) -> Operand:
    values: list[Operand] = [VARIABLE]
    for op_type, *operands in json.loads(text):
        if op_type == "Constant":
            values.append(np.array(operands[0], np.float32))
        else:
            values.append(build_function(op_type, *(values[index] for index in operands)))
    return values[-1]


def _encode_windows(windows: tuple[Window, Window]) -> list[int]:
    return [int(n) for w in windows for n in (w.kernel, w.stride, w.before, w.after, w.transposed)]


def _decode_windows(numbers: list[int]) -> tuple[Window, ...]:
    axes = np.reshape(numbers, (2, 5)).tolist()
    return tuple(replace(Window(*axis), transposed=bool(axis[-1])) for axis in axes)


_ARRAY_CODEC = lambda array: numpy_helper.from_array(array.astype("f4")), numpy_helper.to_array
# By field name, the conversion to an ONNX attribute and its inverse.
_CODECS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **dict.fromkeys(("weight", "bias", "slopes", "table"), _ARRAY_CODEC),
    "function": (_encode_function, _decode_function),
    "mode": (str, bytes.decode),
    "pads": (lambda pads: np.ravel(pads).tolist(), lambda n: (tuple(n[:2]), tuple(n[2:]))),
    "weight_format": (
        lambda weight_format: [weight_format.bits, weight_format.frac_bits],
        lambda numbers: FixedPointFormat(numbers[0], numbers[1], narrow=True),
    ),
    "windows": (_encode_windows, _decode_windows),
}
