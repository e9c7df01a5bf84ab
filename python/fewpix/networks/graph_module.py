"""The PyTorch backend: a trainable module for a decoder graph, with the hardware's rounding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpix.graph.dispatch import OperatorTable
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import interpret_function
from fewpix.graph.ir import Graph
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
from fewpix.networks.encoder import mirror_border
from fewpix.sensing.basis import TILE_SIDE


class GraphModule(nn.Module):
    """A graph as a module for quantisation-aware training, with straight-through gradients.

    The parameters are those of the `Conv` nodes. The weights of other operators are constant.

    Args:
        graph: The float or fixed-point graph.
        initial_graph: A float graph whose convolutions initialise those of the same name, so that
            training starts from unrounded weights. By default, `graph`.

    Attributes:
        source_graph: `graph`, with its original weights.
        layers: One module for each convolution.
        layer_indices: The index in `layers` of each convolution, by name.
    """

    def __init__(self, graph: Graph, initial_graph: Graph | None = None) -> None:
        super().__init__()
        self.source_graph = graph
        convs = [node for node in graph if isinstance(node, Conv)]
        initial = {node.name: node for node in initial_graph or graph if isinstance(node, Conv)}
        self.layer_indices = {node.name: index for index, node in enumerate(convs)}
        self.layers = nn.ModuleList(
            _ConvLayer(node, initial[node.name], graph[node.inputs[0]].format) for node in convs
        )

    def forward(self, measurements: Tensor) -> Tensor:
        """Map (batch, M, tile rows, tile columns) measurements to grey levels divided by 256."""
        tensors: dict[str, Tensor] = {}
        for node in self.source_graph:
            inputs = [tensors[name] for name in node.inputs] or [measurements]
            x = TORCH_OPERATORS[node](self, node, inputs)
            x = x.relu() if node.relu else x
            if node.format and node.requantises:
                x = _fake_quantise(x, node.format)
            tensors[node.name] = x
        return x

    def export_graph(self) -> Graph:
        """Return the graph with the current weights, rounded if it is fixed-point."""
        convs = [layer.export_node() for layer in self.layers if isinstance(layer, _ConvLayer)]
        nodes = {node.name: node for node in (*self.source_graph, *convs)}
        return Graph(tuple(nodes.values()))


# Each entry computes an operator without its ReLU and rounding.
TORCH_OPERATORS = OperatorTable[Callable[[GraphModule, Any, list[Tensor]], Tensor]]("PyTorch")


@TORCH_OPERATORS.register(Input, Add)
def _sum_inputs(module: GraphModule, node: Input | Add, inputs: list[Tensor]) -> Tensor:
    return sum(inputs[1:], inputs[0])


@TORCH_OPERATORS.register(Concat)
def _run_concat(module: GraphModule, node: Concat, inputs: list[Tensor]) -> Tensor:
    return torch.cat(inputs, 1)


@TORCH_OPERATORS.register(DepthToSpace)
def _run_depth_to_space(module: GraphModule, node: DepthToSpace, inputs: list[Tensor]) -> Tensor:
    # `pixel_shuffle` takes its channels in CRD order.
    x = inputs[0].unflatten(1, (node.block**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, node.block)


@TORCH_OPERATORS.register(SpaceToDepth)
def _run_space_to_depth(module: GraphModule, node: SpaceToDepth, inputs: list[Tensor]) -> Tensor:
    x = functional.pixel_unshuffle(inputs[0], node.block)
    return x.unflatten(1, (-1, node.block**2)).transpose(1, 2).flatten(1, 2)


@TORCH_OPERATORS.register(ChannelSlice)
def _run_channel_slice(module: GraphModule, node: ChannelSlice, inputs: list[Tensor]) -> Tensor:
    return inputs[0][:, node.start : node.stop]


@TORCH_OPERATORS.register(Multiply)
def _run_multiply(module: GraphModule, node: Multiply, inputs: list[Tensor]) -> Tensor:
    return inputs[0] * inputs[1]


@TORCH_OPERATORS.register(BlockTransform)
def _run_block_transform(module: GraphModule, node: BlockTransform, inputs: list[Tensor]) -> Tensor:
    x, overhang = inputs[0].transpose(2 + node.axis, 3), node.overhang
    length = x.shape[3]
    if overhang and node.inverse:
        signs = x.new_tensor(MIRROR_SIGNS)
        x = torch.cat([x[..., :TILE_SIDE] * signs, x, x[..., -TILE_SIDE:] * signs], 3)
    elif overhang:
        x = torch.cat([x[..., :overhang].flip(3), x, x[..., -overhang:].flip(3)], 3)
    x = x.unfold(3, node.tap_count, TILE_SIDE) @ x.new_tensor(node.window_weights).T
    return x.flatten(3).narrow(3, overhang * node.inverse, length).transpose(2 + node.axis, 3)


@TORCH_OPERATORS.register(Conv)
def _run_conv(module: GraphModule, node: Conv, inputs: list[Tensor]) -> Tensor:
    return module.layers[module.layer_indices[node.name]](inputs[0])


@TORCH_OPERATORS.register(DepthwiseConv)
def _run_depthwise_conv(module: GraphModule, node: DepthwiseConv, inputs: list[Tensor]) -> Tensor:
    weight, bias = map(inputs[0].new_tensor, (node.weight, node.bias))
    return _convolve(inputs[0], node.filter_bank, weight, bias, len(weight))


@TORCH_OPERATORS.register(MaxPool)
def _run_max_pool(module: GraphModule, node: MaxPool, inputs: list[Tensor]) -> Tensor:
    rows, columns = node.windows
    pads = [columns.before, columns.after, rows.before, rows.after]
    x = functional.pad(inputs[0], pads, value=-torch.inf)
    return functional.max_pool2d(x, (rows.kernel, columns.kernel), (rows.stride, columns.stride))


@TORCH_OPERATORS.register(Pad)
def _run_pad(module: GraphModule, node: Pad, inputs: list[Tensor]) -> Tensor:
    (x,) = inputs
    if node.mode == "zero":
        return functional.pad(x, [*node.pads[1], *node.pads[0]])
    rows, columns = (node.get_source_indices(axis, x.shape[2 + axis]) for axis in (0, 1))
    return x[:, :, rows.tolist()][..., columns.tolist()]


@TORCH_OPERATORS.register(ParametricRelu)
def _run_parametric_relu(module: GraphModule, node: ParametricRelu, inputs: list[Tensor]) -> Tensor:
    (x,) = inputs
    negative, positive, bias = (x.new_tensor(v)[:, None, None] for v in (*node.slopes, node.bias))
    return x * torch.where(x < 0, negative, positive) + bias


@TORCH_OPERATORS.register(Pointwise)
def _run_pointwise(module: GraphModule, node: Pointwise, inputs: list[Tensor]) -> Tensor:
    """Evaluate the function, or read the table, whose gradient is a smoothed finite difference."""
    (x,) = inputs
    if node.function is not None:
        return interpret_function(node.function, x, _apply_primitive, x.new_tensor)
    source, table = module.source_graph[node.inputs[0]].fixed_format, x.new_tensor(node.table)
    offsets = x.new_tensor(node.get_index_offsets(source))[:, None, None]
    indices = (x.detach() / source.step + offsets).long()
    # Adjacent entries are often equal after rounding, so the difference spans 1/32 of the table.
    reach = max(table.shape[1] // 64, 1)
    padded = functional.pad(table, (reach, reach), "replicate")
    slopes = (padded[:, 2 * reach :] - padded[:, : -2 * reach]) / (2 * reach * source.step)
    return table.take(indices) + slopes.take(indices) * (x - x.detach())


class _ConvLayer(nn.Module):
    """A convolution with float parameters, which each forward pass rounds to the node's formats."""

    def __init__(self, node: Conv, initial: Conv, input_format: FixedPointFormat | None) -> None:
        super().__init__()
        self.node, self.input_format, self.transposed = node, input_format, node.transposed
        self.weight = nn.Parameter(torch.tensor(initial.weight))
        self.bias = nn.Parameter(torch.tensor(initial.bias))

    def export_node(self) -> Conv:
        """Return the node with the current parameters."""
        weight, bias = (x.detach().cpu().numpy().copy() for x in (self.weight, self.bias))
        node = replace(self.node, weight=weight, bias=bias)
        return node.round_parameters(self.input_format) if self.input_format else node

    def forward(self, x: Tensor) -> Tensor:
        node = self.export_node()
        # The differences are zero, and carry the gradients to the unrounded parameters.
        weight = x.new_tensor(node.weight) + (self.weight - self.weight.detach())
        bias = x.new_tensor(node.bias) + (self.bias - self.bias.detach())
        if node.mirror is not None:
            x = mirror_border(x, x.new_tensor(node.mirror))
        return _convolve(x, node, weight.transpose(0, 1) if node.transposed else weight, bias)


def _convolve(x: Tensor, node: Conv, weight: Tensor, bias: Tensor, groups: int = 1) -> Tensor:
    """Convolve `x` with the geometry of `node`. `weight` has PyTorch's layout."""
    (top, left), (bottom, right) = node.pads.tolist()
    if node.transposed:
        x = functional.conv_transpose2d(x, weight, None, node.strides, groups=groups)
        return functional.pad(x, [-left, -right, -top, -bottom]) + bias[:, None, None]
    if top == bottom >= 0 and left == right >= 0:
        return functional.conv2d(x, weight, bias, node.strides, (top, left), groups=groups)
    x = functional.pad(x, [left, right, top, bottom])
    return functional.conv2d(x, weight, bias, node.strides, groups=groups)


def _apply_primitive(op_type: str, *operands: Tensor) -> Tensor:
    name = {"Max": "maximum", "Min": "minimum"}.get(op_type, op_type.lower())
    return getattr(torch, name)(*operands)


def _fake_quantise(x: Tensor, quant_format: FixedPointFormat) -> Tensor:
    """Saturate and round `x`. The gradient passes through the rounding, but not the saturation."""
    step = quant_format.step
    x = functional.hardtanh(x, quant_format.low * step, quant_format.high * step)
    unrounded = x.detach()
    return x + (unrounded / step).round_().mul_(step).sub_(unrounded)
