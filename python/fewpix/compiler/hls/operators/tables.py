"""The dispatch tables that each operator's module fills."""

from collections.abc import Callable

from hls4ml.model.layers import Layer

from fewpix.compiler.hls.translation import GraphReader
from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.ir import Node

# A handler takes the writer, the node and the node's input tensors, and returns its output tensor.
LOWERING = OperatorTable[Callable[..., str]]("hls4ml lowering")
# A handler returns the node that computes a layer's output, or None for another operator's layer.
RECOVERY = OperatorTable[Callable[[GraphReader, Layer], Node | None]]("hls4ml recovery")
