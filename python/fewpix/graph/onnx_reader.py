"""The state of an ONNX import, which the operators' importers and the passes share."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import INPUT, Node
from fewpix.graph.shapes import Shape


@dataclass(frozen=True)
class Constant:
    """A constant tensor, with its format if a Quant node produced it."""

    array: np.ndarray
    format: FixedPointFormat | None = None


@dataclass(frozen=True)
class Mirrored:
    """The output of node `name` with a mirrored border on its first `len(signs)` spatial axes."""

    name: str
    signs: tuple[np.ndarray, ...] = ()


@dataclass
class OnnxNode:
    """An ONNX node. The import must consume every attribute, so that none is silently ignored.

    Attributes:
        op_type: The operator type.
        label: The node's name in error messages.
        name: The proposed name of a graph node that is created for it.
        inputs: The names of the input tensors.
        outputs: The names of the output tensors.
        attributes: The attributes that have not been consumed yet.
    """

    op_type: str
    label: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    def pop_attribute(self, name: str, default: Any) -> Any:
        """Consume attribute `name`, and return its value or `default`."""
        value = self.attributes.pop(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def require_attribute(self, name: str, *allowed: Any) -> Any:
        """Consume attribute `name`, whose value must be in `allowed`; the first is the default."""
        if (value := self.pop_attribute(name, allowed[0])) not in allowed:
            raise self.build_error(f"{name}={value}")
        return value

    def check_attributes(self) -> None:
        """Raise FewpixError if an attribute has not been consumed."""
        for name in self.attributes:
            raise self.build_error(f"the attribute {name}")

    def build_error(self, feature: str) -> FewpixError:
        """Return the error that reports `feature` of this node as unsupported."""
        return FewpixError(f"{self.op_type} node {self.label!r}: {feature} is not supported")


class OnnxReader:
    """A graph under construction from ONNX nodes.

    Attributes:
        values: What each ONNX tensor is: a graph node's name, a `Constant`, or a partial match of a
            mirrored border.
        use_counts: The number of ONNX node inputs that read each tensor.
        nodes: The graph nodes by name, in topological order.
        shapes: The output shapes of `nodes`.
    """

    def __init__(self, onnx_nodes: list[OnnxNode]) -> None:
        self.values: dict[str, object] = {}
        self.use_counts = Counter(name for node in onnx_nodes for name in node.inputs)
        self.nodes: dict[str, Node] = {}
        self.shapes: dict[str, Shape] = {}

    def get_input[T](self, onnx_node: OnnxNode, index: int, expected_type: type[T]) -> T:
        """Return the value of input `index`. Raise FewpixError if it is not an `expected_type`."""
        value = self.values.get(onnx_node.inputs[index])
        if not isinstance(value, expected_type):
            raise onnx_node.build_error(f"this kind of input {index + 1}")
        return value

    def get_scalars(self, onnx_node: OnnxNode) -> list[int]:
        """Return the inputs after the first, or an empty list unless each is one number."""
        indices = range(1, len(onnx_node.inputs))
        arrays = [self.get_input(onnx_node, index, Constant).array for index in indices]
        return [array.item() for array in arrays] if all(x.size == 1 for x in arrays) else []

    def get_producer(self, onnx_node: OnnxNode) -> Node:
        """Return the graph node that produces the first input of `onnx_node`."""
        return self.nodes[self.get_input(onnx_node, 0, str)]

    def can_fuse(self, onnx_node: OnnxNode) -> bool:
        """Return whether the producer is unquantised and `onnx_node` is its only consumer."""
        return not self.get_producer(onnx_node).format and self.use_counts[onnx_node.inputs[0]] == 1

    def add_node(self, node: Node) -> str:
        """Append `node` under a sanitised and unique name, and return that name."""
        name = re.sub(r"[^A-Za-z0-9_.]", "_", node.name) or "_"
        # The export names a convolution's constants with these suffixes.
        while name in self.nodes or name == INPUT or name.endswith((".weight", ".bias")):
            name += "_"
        self.nodes[name] = node = replace(node, name=name)
        self.shapes[name] = node.infer_shape([self.shapes[source] for source in node.inputs])
        return name

    def update_node(self, node: Node, **changes: Any) -> str:
        """Replace fields of `node` that do not affect its shape, and return its name."""
        self.nodes[node.name] = replace(node, **changes)
        return node.name


# The importer of each ONNX operator type. It appends graph nodes and returns the last one's name.
IMPORTERS: dict[str, Callable[[OnnxReader, OnnxNode], str]] = {}
