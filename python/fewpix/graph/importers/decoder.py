"""The import of a decoder from an ONNX or QONNX model that any tool exported."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import numpy_helper

from fewpix.core.errors import FewpixError
from fewpix.graph.from_onnx import parse_live_nodes
from fewpix.graph.importers.elementwise import ELEMENTWISE_IMPORTERS
from fewpix.graph.importers.filters import FILTER_IMPORTERS
from fewpix.graph.importers.layout import Layout
from fewpix.graph.importers.optimiser import get_opset, list_inputs, optimise_model
from fewpix.graph.importers.reader import DecoderReader, Importer
from fewpix.graph.importers.rearrangements import REARRANGEMENT_IMPORTERS
from fewpix.graph.importers.refusals import build_refusal
from fewpix.graph.importers.resize import import_resize
from fewpix.graph.importers.views import View, ViewResolver
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_reader import IMPORTERS, Constant, OnnxNode
from fewpix.graph.ops import Input
from fewpix.graph.passes.isolate_tiles import isolate_tiles
from fewpix.graph.passes.simplify import remove_dead_nodes, simplify_graph
from fewpix.graph.shapes import Extent, Shape
from fewpix.sensing.operator import Size

# The frame size, in tiles, at which a model with a variable size is imported.
PROBE_TILES, _PROBE_BLOCKS = (11, 13), (2, 3)
# A model for one tile that has any of these operators applies to no other size.
_BLOCK_OPERATORS = ("Flatten", "Gemm", "MatMul", "Reshape")
DECODER_IMPORTERS: dict[str, Importer] = {
    **ELEMENTWISE_IMPORTERS,
    **FILTER_IMPORTERS,
    **REARRANGEMENT_IMPORTERS,
    "BlockTransform": IMPORTERS["BlockTransform"],
    "Resize": import_resize,
}


@dataclass(frozen=True)
class Signature:
    """The input of a decoder.

    Attributes:
        axes: The input's axes, as in `Layout`.
        channels: The number of measurements per tile.
        tiles: The frame size at which the decoder is imported.
        is_blockwise: Whether the batch consists of single tiles, which are decoded independently.
        is_static: Whether the model accepts no other size than `tiles`.
    """

    axes: str
    channels: int
    tiles: Size
    is_blockwise: bool
    is_static: bool

    def get_layout(self, tiles: Size) -> Layout:
        """Return the input's layout for a frame of `tiles`."""
        return Layout(self.axes, tiles if self.is_blockwise else None)

    def arrange_image(self, output: np.ndarray, tiles: Size) -> np.ndarray:
        """Return the decoder's `output` for a frame of `tiles` as (1, height, width)."""
        shape, layout = output.shape, replace(self.get_layout(tiles), axes="NHW")
        if output.ndim == 4 and 1 in shape[1::2]:
            output = output[:, 0] if shape[1] == 1 else output[..., 0]
        elif (
            output.ndim == 2
            and self.is_blockwise
            and (side := math.isqrt(shape[1])) ** 2 == shape[1]
        ):
            output = output.reshape(-1, side, side)
        if output.ndim != 3 or len(output) != math.prod(layout.tiles or ()):
            raise FewpixError(f"the decoder's output must be an image of one channel, not {shape}")
        return layout.to_planes(output)


@dataclass(frozen=True)
class ImportedDecoder:
    """The result of `import_decoder`.

    Attributes:
        graph: The float graph. A node has a `format` or a `weight_format` where the model has one.
        signature: The model's input.
    """

    graph: Graph
    signature: Signature


def import_decoder(model: onnx.ModelProto, channel_count: int) -> ImportedDecoder:
    """Import a decoder.

    Args:
        model: A model whose input is (batch, M, tile rows, tile columns), the same with M last, or
            (tiles, M).
        channel_count: The expected M, which tells these apart.

    Raises:
        FewpixError: If the input, the output or any nodes are unsupported. It names every node.
    """
    refusals = []
    for signature in _list_signatures(model, channel_count):
        try:
            return _import_model(model, signature)
        except FewpixError as error:
            refusals.append(error)
    raise min(refusals, key=lambda error: len(str(error)))


def _list_signatures(model: onnx.ModelProto, channel_count: int) -> list[Signature]:
    """Return the readings of the input's shape that have `channel_count` channels, or else one."""
    inputs = list_inputs(model)
    if len(inputs) != 1 or len(model.graph.output) != 1:
        raise FewpixError("a decoder has one input, the measurements, and one output, the image")
    if inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise FewpixError("the decoder's input must be float32")
    lengths = [max(axis.dim_value, 0) for axis in inputs[0].type.tensor_type.shape.dim]
    # A convolutional decoder may have been exported with an example of one tile.
    is_flattened = any(node.op_type in _BLOCK_OPERATORS for node in model.graph.node)

    def generate_signatures() -> Iterator[Signature]:
        for axes in (axes for axes in ("NCHW", "NHWC", "NC") if len(axes) == len(lengths)):
            size = {"H": 1, "W": 1} | dict(zip(axes, lengths, strict=True))
            channels, grid = size["C"] or channel_count, (size["H"], size["W"])
            if grid == (1, 1) and (is_flattened or axes == "NC"):
                tiles = (1, size["N"]) if size["N"] else _PROBE_BLOCKS
                yield Signature(axes, channels, tiles, True, bool(size["N"]))
            else:
                tiles = grid[0] or PROBE_TILES[0], grid[1] or PROBE_TILES[1]
                yield Signature(axes, channels, tiles, False, any(grid))

    if not (signatures := list(generate_signatures())):
        raise FewpixError(
            "a decoder's input must have shape (batch, M, tile rows, tile columns), the same with "
            "M last, or (tiles, M)"
        )
    matches = [signature for signature in signatures if signature.channels == channel_count]
    return matches or [min(signatures, key=lambda signature: signature.channels)]


def _import_model(model: onnx.ModelProto, signature: Signature) -> ImportedDecoder:
    tiles, layout = signature.tiles, signature.get_layout(signature.tiles)
    model = optimise_model(model, layout.from_planes(np.empty((signature.channels, *tiles))).shape)
    reader = DecoderReader(tiles, signature.is_blockwise, get_opset(model))
    for tensor in model.graph.initializer:
        reader.values[tensor.name] = Constant(numpy_helper.to_array(tensor))
    source = reader.add_node(Input(name="y", channels=signature.channels))
    indices = layout.from_planes(reader.list_indices(source))
    reader.values[model.graph.input[0].name] = reader.create_value(source, indices)
    _import_nodes(reader, model.graph)

    output = _resolve_output(reader, model.graph.output[0].name, signature)
    graph = simplify_graph(Graph(remove_dead_nodes(reader.nodes.values(), output)))
    if reader.blockwise_nodes:
        graph = simplify_graph(isolate_tiles(graph, reader.blockwise_nodes))
    return ImportedDecoder(graph, signature)


def _import_nodes(reader: DecoderReader, graph: onnx.GraphProto) -> None:
    """Import every node. After a failure, continue in order to report the other nodes too."""
    shapes = {
        tensor.name: tuple(axis.dim_value for axis in tensor.type.tensor_type.shape.dim)
        for tensor in graph.value_info
    }
    failures = []
    for node in parse_live_nodes(graph):
        try:
            if node.op_type not in DECODER_IMPORTERS:
                raise node.build_error("this operator")
            if all(reader.values.get(name) for name in node.inputs if name):
                result = DECODER_IMPORTERS[node.op_type](reader, node)
                node.check_attributes()
                values = result if isinstance(result, list) else [result]
                reader.values.update(zip(node.outputs, values, strict=False))
        except FewpixError as error:
            failures.append((node, error))
        for name in node.outputs:
            if name not in reader.values:
                reader.values[name] = _create_placeholder(reader, node, shapes.get(name, ()))
            elif isinstance(reader.values[name], View):
                reader.producers[name] = node
    if failures:
        raise build_refusal(failures)


def _create_placeholder(reader: DecoderReader, node: OnnxNode, shape: tuple[int, ...]) -> object:
    """Return a value of `shape` for the output of a failed node, or None if there is none."""
    for value in map(reader.values.get, node.inputs):
        if isinstance(value, str) and shape == (1, *reader.get_size(value)):
            return value
        if isinstance(value, View) and shape == value.indices.shape:
            return value
    for layout in reader.list_layouts(shape) if all(shape) else ():
        channels, *lengths = layout.to_planes(np.empty(shape, bool)).shape
        extents = [
            Extent(*divmod(n, count)) for n, count in zip(lengths, reader.tiles, strict=True)
        ]
        if not any(extent.offset for extent in extents):
            name = reader.add_node(Input(name=node.name, channels=channels))
            reader.shapes[name] = Shape(channels, *extents)
            return reader.arrange_output(node, name, layout)
    return None


def _resolve_output(reader: DecoderReader, tensor: str, signature: Signature) -> str:
    """Return the node that holds the image."""
    value = reader.values.get(tensor)
    if isinstance(value, str):
        value = View(value, reader.list_indices(value)[None])
    if not isinstance(value, View):
        raise FewpixError("the decoder's output is not an image computed from the measurements")
    image = signature.arrange_image(value.indices, reader.tiles)
    if output := ViewResolver(reader, "image").resolve_planes(value.source, image):
        return output
    raise FewpixError(
        f"the operators that produce the output {tensor!r} rearrange its pixels in an unsupported "
        "way; use only shuffles of pixels or channels, slices and repeats"
    )
