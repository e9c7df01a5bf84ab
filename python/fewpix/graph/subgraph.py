"""Templates of ONNX subgraphs. One template serves both the export and the import's matching."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# An operator's input: another operator, a constant, or the name of one of the template's inputs.
type Operand = Subgraph | np.ndarray | str


@dataclass(frozen=True, eq=False)
class Subgraph:
    """An ONNX operator with the expressions that compute its inputs."""

    op_type: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


class SubgraphMatcher:
    """A callable that matches templates against the nodes of `graph`, in any order of nodes."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._producers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}

    def __call__(self, template: Subgraph, tensor: str) -> Mapping[str, str] | None:
        """Return the tensor for each input of `template` if it computes `tensor`, or else None."""
        bindings: dict[str, str] = {}
        return bindings if self._match_operand(template, tensor, bindings) else None

    def _match_operand(self, operand: Operand, tensor: str, bindings: dict[str, str]) -> bool:
        if isinstance(operand, str):
            return bindings.setdefault(operand, tensor) == tensor
        if isinstance(operand, np.ndarray):
            constant = self._constants.get(tensor)
            return constant is not None and np.array_equal(numpy_helper.to_array(constant), operand)
        node = self._producers.get(tensor)
        if node is None or node.op_type != operand.op_type or node.domain not in ("", "ai.onnx"):
            return False
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if attributes != operand.attributes or len(node.input) != len(operand.operands):
            return False
        pairs = zip(operand.operands, node.input, strict=True)
        return all(self._match_operand(*pair, bindings) for pair in pairs)
