"""Lower a fixed-point graph to the channels-last QONNX that hls4ml parses.

The layout is written directly, because qonnx's channels-last pass leaves whole-frame transposes.
"""

import onnx

from fewpix.compiler.hls.operators import LOWERING
from fewpix.compiler.hls.translation import ChannelsLastWriter
from fewpix.graph.ir import Graph
from fewpix.sensing.operator import Size


def lower(graph: Graph, tiles: Size) -> onnx.ModelProto:
    """Return `graph` as a QONNX model with static shapes.

    Args:
        graph: A fixed-point decoder graph.
        tiles: The (rows, columns) of tiles in a frame.

    Returns:
        A model from measurements (1, tile rows, tile columns, M) to an image (1, height, width, 1).

    Raises:
        FewpixError: An operator of `graph` has no entry in `LOWERING`.
    """
    writer = ChannelsLastWriter(graph, tiles)
    tensors: dict[str, str] = {}
    for node in graph:
        writer.scope = node.name
        tensors[node.name] = LOWERING[node](writer, node, *(tensors[name] for name in node.inputs))
    return writer.build_model(writer.shapes, [tensors[graph.output.name]])
