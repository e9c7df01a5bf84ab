"""The LiteRT backend: (1, tile rows, tile columns, M) measurements to grey levels.

A fixed-point tensor holds its quantised integers in float32. A convolution's weights are scaled so
that its sum is in steps of the output format. LiteRT fuses the saturation into the convolution, so
only the rounding needs a separate pass over the tensor.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.graph.functions import interpret_function
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import (
    Add,
    BlockTransform,
    ChannelSlice,
    Concat,
    Conv,
    DepthToSpace,
    DepthwiseConv,
    Input,
    MaxPool,
    Multiply,
    Pad,
    ParametricRelu,
    Pointwise,
    SpaceToDepth,
)
from fewpix.graph.ops.block_transform import MIRROR_SIGNS
from fewpix.graph.shapes import Extent, Window
from fewpix.inference.flatbuffer import FlatbufferBuilder, Tensor
from fewpix.inference.primitives import emit_primitive
from fewpix.sensing.basis import TILE_SIDE

_CHANNEL_AXIS = 2


def is_resizable(graph: Graph) -> bool:
    """Return whether one model serves every frame size. A block transform has fixed shapes."""
    return not any(isinstance(node, BlockTransform) for node in graph)


def to_litert(graph: Graph, tiles: tuple[int, int], rounded: bool = True) -> bytes:
    """Return a model declared for a frame of `tiles`. Its input can be resized if `is_resizable`.

    Its output is uint8 grey levels or, without `rounded`, float32 ones that are not clipped.
    """
    writer = _LiteRtWriter(graph, tiles)
    tensors: dict[str, Tensor] = {}
    for node in graph:
        inputs = [tensors[name] for name in node.inputs]
        tensors[node.name] = output = LITERT_OPERATORS[node](writer, node, inputs)
    if not graph.quantised:
        output = writer.emit("MUL", output, 1 / PIXEL_FORMAT.step)
        output = writer.emit("ROUND", output) if rounded else output
    return writer.serialise_model(writer.cast_to_uint8(output) if rounded else output)


class _LiteRtWriter(FlatbufferBuilder):
    """A builder with the tensor operations that several operators use. Each omits a no-op."""

    def __init__(self, graph: Graph, tiles: tuple[int, int]) -> None:
        super().__init__((*tiles, graph.input_channels))
        self.graph = graph

    def get_gains(self, node: Node) -> list[float]:
        """Return the factors that convert each input's integers to steps of the output format."""
        return [_get_step(source) / _get_step(node) for source in self.graph.get_inputs(node)]

    def emit_scale(self, tensor: Tensor, gain: float) -> Tensor:
        """Multiply `tensor` by `gain`."""
        return tensor if gain == 1 else self.emit("MUL", tensor, gain)

    def emit_activation(self, node: Node, tensor: Tensor) -> Tensor:
        """Apply the ReLU, saturation and rounding of `node`. LiteRT's ROUND is half to even."""
        if not node.format:
            return self.emit("RELU", tensor) if node.relu else tensor
        tensor = self.emit("MAXIMUM", tensor, 0 if node.relu else node.format.low)
        tensor = self.emit("MINIMUM", tensor, node.format.high)
        # The measurements are arbitrary floats. Other results are integers unless shifted right.
        is_fractional = not node.inputs or self.graph.get_shifts(node)[1] > 0
        return self.emit("ROUND", tensor) if is_fractional else tensor

    def emit_pad(self, tensor: Tensor, pads: np.ndarray) -> Tensor:
        """Pad with zeros. The axes of `pads` are (rows or columns, before or after)."""
        if not pads.any():
            return tensor
        pads = np.array([(0, 0), *pads, (0, 0)], np.int32)
        return self.emit("PAD", tensor, pads, shape=tensor.shape + pads[1:].sum(1))

    def emit_slice(self, tensor: Tensor, starts: Any, stops: Any, steps: Any = (1, 1)) -> Tensor:
        """Slice by (row, column) pairs of bounds. A stop of 0 selects up to the end of the axis."""
        if not (any(starts) or any(stops) or max(steps) > 1):
            return tensor
        bounds = np.array([(0, *starts, 0), (0, *stops, 0), (1, *steps, 1)], np.int32)
        shape = [
            len(range(length)[start : stop or None : step])
            for length, (start, stop, step) in zip(tensor.shape, bounds.T[1:], strict=True)
        ]
        end_mask = sum(1 << axis for axis, stop in enumerate(bounds[1]) if not stop)
        return self.emit("STRIDED_SLICE", tensor, *bounds, shape=shape, endMask=end_mask)

    def emit_concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        """Concatenate along `axis` of (rows, columns, channels)."""
        shape = tensors[0].shape.copy()
        shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
        return self.emit("CONCATENATION", *tensors, shape=shape, axis=axis + 1)

    def emit_reshape(self, tensor: Tensor, *shape: int) -> Tensor:
        """Give the elements a new (rows, columns, channels), which fixes the frame size."""
        return self.emit("RESHAPE", tensor, np.array([1, *shape], np.int32), shape=shape)

    def emit_transpose(self, tensor: Tensor) -> Tensor:
        """Exchange the rows and the columns."""
        order = np.array([0, 2, 1, 3], np.int32)
        return self.emit("TRANSPOSE", tensor, order, shape=tensor.shape[[1, 0, 2]])

    def emit_mirrored_border(self, tensor: Tensor, axis: int, signs: np.ndarray) -> Tensor:
        """Add one position at each end of `axis`: the edge times `signs`, one for each channel."""
        unit, zero = np.eye(2, dtype=int)[axis], (0, 0)
        edges = self.emit_slice(tensor, zero, unit), self.emit_slice(tensor, -unit, zero)
        first, last = (self.emit("MUL", edge, signs) for edge in edges)
        return self.emit_concat([first, tensor, last], axis)

    def emit_border(
        self, tensor: Tensor, pads: Any, reflect: bool = False, min_size: Any = (1, 1)
    ) -> Tensor:
        """Pad by ((top, bottom), (left, right)) with copies of the edge, or with reflections.

        `min_size` is a lower bound on the (rows, columns) of `tensor` at any frame size.
        """
        for axis, (before, after) in enumerate(pads):
            unit, source, margin = np.eye(2, dtype=int)[axis], tensor, 0
            if reflect and max(before, after) >= max(min_size[axis], 1):
                # A reflection may pass the opposite edge, so it reads a copy with edge padding.
                margin = max(before, after)
                source = self.emit_border(tensor, np.outer(unit, (margin, margin)))
            indices = [margin + n * reflect for n in range(before, 0, -1)]
            indices += [-1 - margin - n * reflect for n in range(1, after + 1)]
            lines = [self.emit_slice(source, i * unit, (i + 1) * unit) for i in indices]
            if lines:
                tensor = self.emit_concat([*lines[:before], tensor, *lines[before:]], axis)
        return tensor

    def emit_depthwise_conv(
        self, tensor: Tensor, weight: np.ndarray, bias: np.ndarray, steps: Sequence[int]
    ) -> Tensor:
        """As `emit_conv`, but filter `i` reads only channel `i` modulo the channel count."""
        if (copy_count := len(weight) // tensor.shape[_CHANNEL_AXIS]) > 1:
            tensor = self.emit_concat([tensor] * copy_count, _CHANNEL_AXIS)
        shape, options = _describe_windows(tensor, weight.shape[1:3], steps)
        options["depthMultiplier"] = 1
        operands = tensor, weight.swapaxes(0, 3), bias
        return self.emit("DEPTHWISE_CONV_2D", *operands, shape=(*shape, len(weight)), **options)

    def emit_conv(
        self, tensor: Tensor, weight: np.ndarray, bias: np.ndarray, steps: Sequence[int] = (1, 1)
    ) -> Tensor:
        """Convolve with `weight`, (out, row taps, column taps, in), without padding."""
        shape, options = _describe_windows(tensor, weight.shape[1:3], steps)
        return self.emit("CONV_2D", tensor, weight, bias, shape=(*shape, len(weight)), **options)

    def emit_depth_to_space(self, tensor: Tensor, block: int) -> Tensor:
        """Rearrange the channels of each position into `block` x `block` positions."""
        if block == 1:
            return tensor
        shape = *(tensor.shape[:2] * block), tensor.shape[_CHANNEL_AXIS] // block**2
        return self.emit("DEPTH_TO_SPACE", tensor, shape=shape, blockSize=block)


# Each entry emits an operator, including its activation, and returns the output tensor.
LITERT_OPERATORS = OperatorTable[Callable[[_LiteRtWriter, Any, list[Tensor]], Tensor]]("LiteRT")


@LITERT_OPERATORS.register(Input)
def _emit_input(writer: _LiteRtWriter, node: Input, inputs: list[Tensor]) -> Tensor:
    return writer.emit_activation(node, writer.emit_scale(writer.input, 1 / _get_step(node)))


@LITERT_OPERATORS.register(Add)
def _emit_add(writer: _LiteRtWriter, node: Add, inputs: list[Tensor]) -> Tensor:
    terms = list(map(writer.emit_scale, inputs, writer.get_gains(node), strict=True))
    return writer.emit_activation(node, writer.emit("ADD", *terms) if terms[1:] else terms[0])


@LITERT_OPERATORS.register(Concat)
def _emit_concat(writer: _LiteRtWriter, node: Concat, inputs: list[Tensor]) -> Tensor:
    return writer.emit_concat(inputs, _CHANNEL_AXIS)


@LITERT_OPERATORS.register(DepthToSpace)
def _emit_depth_to_space(writer: _LiteRtWriter, node: DepthToSpace, inputs: list[Tensor]) -> Tensor:
    return writer.emit_depth_to_space(inputs[0], node.block)


@LITERT_OPERATORS.register(SpaceToDepth)
def _emit_space_to_depth(writer: _LiteRtWriter, node: SpaceToDepth, inputs: list[Tensor]) -> Tensor:
    (tensor,), block = inputs, node.block
    if block == 1:
        return tensor
    shape = *(tensor.shape[:2] // block), tensor.shape[_CHANNEL_AXIS] * block**2
    return writer.emit("SPACE_TO_DEPTH", tensor, shape=shape, blockSize=block)


@LITERT_OPERATORS.register(ChannelSlice)
def _emit_channel_slice(writer: _LiteRtWriter, node: ChannelSlice, inputs: list[Tensor]) -> Tensor:
    (tensor,) = inputs
    if (channels := node.stop - node.start) < tensor.shape[_CHANNEL_AXIS]:
        bounds = np.array([(0, 0, 0, node.start), (0, 0, 0, node.stop), (1, 1, 1, 1)], np.int32)
        shape = *tensor.shape[:2], channels
        tensor = writer.emit("STRIDED_SLICE", tensor, *bounds, shape=shape, endMask=0b0111)
    if node.format == writer.graph[node.inputs[0]].format and not node.relu:
        return tensor
    return writer.emit_activation(node, writer.emit_scale(tensor, writer.get_gains(node)[0]))


@LITERT_OPERATORS.register(Multiply)
def _emit_multiply(writer: _LiteRtWriter, node: Multiply, inputs: list[Tensor]) -> Tensor:
    gain = math.prod(map(_get_step, writer.graph.get_inputs(node))) / _get_step(node)
    return writer.emit_activation(node, writer.emit_scale(writer.emit("MUL", *inputs), gain))


@LITERT_OPERATORS.register(BlockTransform)
def _emit_block_transform(
    writer: _LiteRtWriter, node: BlockTransform, inputs: list[Tensor]
) -> Tensor:
    """Emit a matrix product along the rows, as a convolution with 16 elements as the channels."""
    tensor = inputs[0] if node.axis else writer.emit_transpose(inputs[0])
    height, width, _ = tensor.shape
    overhang, crop = node.overhang, node.overhang * node.inverse
    if overhang and not node.inverse:
        # A convolution reverses each edge, since XNNPACK has no negative strides.
        reversal, zeros = np.eye(overhang)[::-1, None, None], np.zeros(overhang)
        tensor = writer.emit_reshape(tensor, height, width // overhang, overhang)
        edges = (
            writer.emit_slice(tensor, (0, 0), (0, 1)),
            writer.emit_slice(tensor, (0, -1), (0, 0)),
        )
        first, last = (writer.emit_conv(edge, reversal, zeros) for edge in edges)
        tensor = writer.emit_concat([first, tensor, last], 1)
    tensor = writer.emit_reshape(tensor, height, tensor.shape[1:].prod() // TILE_SIDE, TILE_SIDE)
    if crop:
        tensor = writer.emit_mirrored_border(tensor, 1, MIRROR_SIGNS)
    weight = node.window_weights.reshape(TILE_SIDE, 1, -1, TILE_SIDE) * writer.get_gains(node)[0]
    tensor = writer.emit_activation(node, writer.emit_conv(tensor, weight, np.zeros(TILE_SIDE)))
    tensor = writer.emit_reshape(tensor, height, width + 2 * crop, 1)
    tensor = writer.emit_slice(tensor, (0, crop), (0, -crop))
    return tensor if node.axis else writer.emit_transpose(tensor)


@LITERT_OPERATORS.register(Conv, DepthwiseConv)
def _emit_conv(writer: _LiteRtWriter, node: Conv | DepthwiseConv, inputs: list[Tensor]) -> Tensor:
    """Emit a direct convolution with the phases as output channels, then a depth-to-space.

    For a transposed convolution this is several times faster than LiteRT's TRANSPOSE_CONV.
    DEPTH_TO_SPACE needs a square block, so for unequal strides the phases are repeated to fill
    one, and a strided slice removes the repeats.
    """
    conv = node if isinstance(node, Conv) else node.filter_bank
    convolve = writer.emit_conv if conv is node else writer.emit_depthwise_conv
    phases = np.array([window.phases for window in node.windows])
    block = math.lcm(*phases)
    repeats = block // phases
    weight = conv.gather_taps(node.weight * writer.get_gains(node)[0])
    weight = weight.repeat(repeats[0], 0).repeat(repeats[1], 1).reshape(-1, *weight.shape[3:])
    bias = np.tile(node.bias / _get_step(node), block**2)

    (tensor,) = inputs
    for axis, signs in enumerate(() if conv.mirror is None else conv.mirror):
        tensor = writer.emit_mirrored_border(tensor, axis, signs)
    pads, crops = np.stack([_get_pads_and_crops(window) for window in node.windows], 1)
    pads -= conv.mirror is not None
    crops += np.maximum(-pads, 0) * phases[:, None]
    tensor = writer.emit_pad(tensor, np.maximum(pads, 0))

    tensor = convolve(tensor, weight, bias, [window.step for window in node.windows])
    tensor = writer.emit_depth_to_space(writer.emit_activation(node, tensor), block)
    return writer.emit_slice(tensor, crops[:, 0] * repeats, -crops[:, 1] * repeats, repeats)


@LITERT_OPERATORS.register(MaxPool)
def _emit_max_pool(writer: _LiteRtWriter, node: MaxPool, inputs: list[Tensor]) -> Tensor:
    (tensor,), pads = inputs, [(w.before, w.after) for w in node.windows]
    kernel, steps = zip(*((w.kernel, w.step) for w in node.windows), strict=True)
    if max(kernel) == 1:
        return writer.emit_slice(tensor, (0, 0), (0, 0), steps)
    # LiteRT's own padding needs no copy of the tensor.
    is_same = steps == (1, 1) and pads == [((n - 1) // 2, n // 2) for n in kernel]
    tensor = tensor if is_same else writer.emit_border(tensor, pads)
    shape, options = _describe_windows(tensor, (1, 1) if is_same else kernel, steps)
    options |= {"filterHeight": kernel[0], "filterWidth": kernel[1]}
    options["padding"] = Padding.SAME if is_same else Padding.VALID
    return writer.emit("MAX_POOL_2D", tensor, shape=(*shape, tensor.shape[2]), **options)


@LITERT_OPERATORS.register(Pad)
def _emit_pad(writer: _LiteRtWriter, node: Pad, inputs: list[Tensor]) -> Tensor:
    if node.mode != "zero":
        min_size = writer.graph.shapes[node.inputs[0]].get_size((1, 1))
        return writer.emit_border(inputs[0], node.pads, node.mode == "reflect", min_size)
    crops = np.minimum(node.pads, 0)
    return writer.emit_slice(writer.emit_pad(inputs[0], node.pads - crops), *(crops * (-1, 1)).T)


@LITERT_OPERATORS.register(ParametricRelu)
def _emit_parametric_relu(
    writer: _LiteRtWriter, node: ParametricRelu, inputs: list[Tensor]
) -> Tensor:
    (tensor,), (negative, positive) = inputs, node.slopes * writer.get_gains(node)[0]
    if np.array_equal(negative, positive):
        tensor = writer.emit("MUL", tensor, positive)
    elif positive.min() == positive.max() > 0 and math.frexp(positive[0])[0] == 0.5:
        # The division by a power of two is exact.
        tensor = writer.emit_scale(writer.emit("PRELU", tensor, negative / positive), positive[0])
    else:
        parts = writer.emit("MINIMUM", tensor, 0), writer.emit("MAXIMUM", tensor, 0)
        terms = writer.emit("MUL", parts[0], negative), writer.emit("MUL", parts[1], positive)
        tensor = writer.emit("ADD", *terms)
    if node.bias.any():
        tensor = writer.emit("ADD", tensor, node.bias / _get_step(node))
    return writer.emit_activation(node, tensor)


@LITERT_OPERATORS.register(Pointwise)
def _emit_pointwise(writer: _LiteRtWriter, node: Pointwise, inputs: list[Tensor]) -> Tensor:
    (tensor,) = inputs
    if node.function is not None:
        # An operand is a tensor or a constant array.
        variable: Any = tensor
        apply_primitive: Callable[..., Any] = partial(emit_primitive, writer)
        flatten: Callable[[np.ndarray], Any] = np.ravel
        output = interpret_function(node.function, variable, apply_primitive, flatten)
        return writer.emit_activation(node, output)
    offsets = node.get_index_offsets(writer.graph[node.inputs[0]].fixed_format).astype(float)
    indices = writer.cast_to_int32(writer.emit("ADD", tensor, offsets))
    table = node.fixed_table.ravel() / _get_step(node)
    return writer.emit("GATHER", table, indices, shape=tensor.shape, axis=0)


def _describe_windows(
    tensor: Tensor, taps: Sequence[int], steps: Sequence[int]
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the output's (rows, columns), and the options of a window operator with no padding."""
    options = {"padding": Padding.VALID, "strideH": steps[0], "strideW": steps[1]}
    return (tensor.shape[:2] - taps) // steps + 1, options


def _get_pads_and_crops(window: Window) -> np.ndarray:
    """Return the polyphase form's input padding and output cropping, each as (before, after)."""
    if not window.transposed:
        return np.array([(window.before, window.after), (0, 0)])
    last = window.get_output_extent(Extent()).get_length(1) - 1  # for an input of length 1
    pads = -window.get_first_input(0), window.get_last_input(last)
    return np.array([pads, (window.get_phase(0), window.phases - 1 - window.get_phase(last))])


def _get_step(node: Node) -> float:
    return node.format.step if node.format else 1
