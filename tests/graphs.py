"""Untrained models for tests: small ones like the fast and adaptive families, and random graphs."""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from fewpix.graph.functions import VARIABLE, build_function
from fewpix.graph.ir import Graph
from fewpix.graph.masked_decoder import build_masked_graph
from fewpix.graph.masked_quantisation import quantise_masked_graph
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
from fewpix.graph.quantisation import quantise_graph
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.model import Model
from fewpix.sensing.basis import BASES, KERNEL_COUNT, KERNEL_FREQUENCIES
from fewpix.sensing.masked_input import pack_decoder_input
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.sensing.policy import FEATURE_COUNT, SamplingPolicy

# Each BlockTransform's axis, direction and number of taps.
TRANSFORM_VARIANTS = list(product((0, 1), (False, True), (16, 32)))
_BLOCK_TYPES = (
    "layer",
    "residual",
    "concat",
    "resample",
    "pad_and_crop",
    "depth_to_space",
    "relu",
    "repeated_input",
)
# The blocks of `build_random_operator_model`.
OPERATOR_BLOCK_TYPES = (
    "activation",
    "channel_function",
    "parametric_relu",
    "depthwise",
    "max_pool",
    "resize",
    "zero",
    "edge",
    "reflect",
    "gate",
)


class GraphBuilder:
    """A builder of float graphs, with random weights scaled so that activations are near 1."""

    def __init__(self, input_channels, rng):
        self.rng, self.nodes, self.shapes = rng, [], {}
        self.add_node(Input, channels=input_channels)

    def add_node(self, node_type, *inputs, **fields):
        """Append a node and return its name."""
        name = f"{node_type.__name__.lower()}{len(self.nodes)}" if inputs else "y"
        node = node_type(name=name, inputs=inputs, **fields)
        self.shapes[node.name] = node.infer_shape([self.shapes[name] for name in inputs])
        self.nodes.append(node)
        return node.name

    def add_conv(self, source, channels, rows, columns=None, *, gain=1.0, level=0.0, **fields):
        """Append a Conv whose output has a mean near `level` and a scale near `gain`."""
        columns = columns or rows
        in_channels = self.shapes[source].channels
        weight = self.rng.normal(size=(channels, in_channels, rows.kernel, columns.kernel))
        weight *= gain / np.sqrt(in_channels * rows.taps * columns.taps)
        bias = level + self.rng.normal(size=channels) * gain / 4
        weight, bias = weight.astype(np.float32), bias.astype(np.float32)
        return self.add_node(
            Conv, source, weight=weight, bias=bias, windows=(rows, columns), **fields
        )

    def generate_mirror_signs(self, source):
        """Return random signs for a mirrored border of node `source`."""
        return self.rng.choice([-1, 1], (2, self.shapes[source].channels)).astype(np.int8)

    def build_model(self, name, tiling, bits):
        """Quantise the graph, and return it as a model with random kernels."""
        reference = Graph(tuple(self.nodes))
        kernels = self.rng.normal(size=(reference.input_channels, tiling.stride, tiling.stride))
        sensing = SensingOperator((2 * kernels / tiling.stride).astype(np.float32), tiling)
        samples = [sensing.forward(self.rng.random((3 * tiling.stride,) * 2)) for _ in range(3)]
        decoder = quantise_graph(reference, samples, sensing.peak, bits)
        return Model(name, sensing, decoder, reference)


@cache
def build_small_model(readings=5, seed=0):
    """Return a stride-4 model. Its design also accepts other seeds and fewer `readings`."""
    builder = GraphBuilder(readings, np.random.default_rng(seed))
    y, same_padding = builder.nodes[0].name, Window(3, 1, 1, 1)
    initial = builder.add_conv(
        y, 4, Window(4, 2, 1, 1, True), gain=0.1, level=0.5, mirror=builder.generate_mirror_signs(y)
    )
    hidden = builder.add_conv(initial, 6, same_padding, relu=True)
    builder.add_node(
        DepthToSpace,
        builder.add_node(Add, initial, builder.add_conv(hidden, 4, same_padding, gain=0.1)),
        block=2,
    )
    return builder.build_model("small", Tiling(4), Bits(weights=6))


def generate_masked_weights(rng, channels=4, hidden=6, stages=2, blocks=1):
    """Return random weights for `build_masked_graph`, which give a small correction."""

    def generate_filters(*shape, gain=1.0):
        return rng.normal(size=shape) * gain / np.sqrt(np.prod(shape[1:]))

    weights = {"noise": rng.normal(size=channels)}
    for stage in (f"stages.{index}" for index in range(stages)):
        weights[f"{stage}.head"] = generate_filters(channels, 16, 3, 3)
        for block in (f"{stage}.blocks.{index}" for index in range(blocks)):
            weights[f"{block}.0"] = generate_filters(hidden, channels, 2, 2)
            weights[f"{block}.1"] = generate_filters(channels, hidden, 2, 2)
        weights[f"{stage}.tail"] = generate_filters(16, channels, 3, 3, gain=0.1)
    weights["stages.0.head"] -= weights["stages.0.head"].mean((1, 2, 3), keepdims=True)
    return weights


def generate_masked_input(basis, tiles, rng, noise=0.0):
    """Return the packed input for a random scene of `tiles`, with half of its kernels measured."""
    y = basis.analyse_image(rng.random(np.multiply(tiles, 16)))
    mask = (rng.random(y.shape) < 0.5) | (KERNEL_FREQUENCIES == 0)
    return pack_decoder_input(y * mask, mask, noise)


def measure_decoder_input(model, scene):
    """Return the input of `model.decoder` for `scene`. A masked decoder gets half its kernels."""
    y = model.sensing.forward(scene)
    if not model.basis:
        return y
    mask = (np.random.default_rng(0).random(y.shape) < 0.5) | (KERNEL_FREQUENCIES == 0)
    return pack_decoder_input(y * mask, mask, 5.0)


def generate_policy(rng, width=8):
    """Return a policy that prefers low frequencies and detailed tiles, with a random term."""
    shapes = {"input": (FEATURE_COUNT, width), "output": (width, KERNEL_COUNT)}
    shapes["calibration"] = width, 1
    weights = {name: 0.02 * rng.normal(size=shape) for name, shape in shapes.items()}
    weights |= {"bias": -0.7 * np.log1p(KERNEL_FREQUENCIES), "skip": np.zeros(KERNEL_COUNT)}
    weights["level_gains"] = np.array([0.4, 0.2])
    return SamplingPolicy({name: array.astype(np.float32) for name, array in weights.items()})


@cache
def build_small_masked_model(basis="walsh", seed=0, stages=2):
    """Return an adaptive model with few channels. Its design also accepts other seeds."""
    rng, basis = np.random.default_rng(seed), BASES[basis]
    reference = build_masked_graph(generate_masked_weights(rng, stages=stages), basis)
    samples = [generate_masked_input(basis, (2, 2), rng, noise) for noise in (0, 20)]
    decoder = quantise_masked_graph(reference, basis, samples)
    policy = generate_policy(rng)
    return Model(f"small-{basis.name}", basis.operator, decoder, reference, policy=policy)


@cache
def build_reconvergent_model(seed):
    """Return a model in which the Add of two forked tensors joins a branch of higher latency."""
    builder = _RandomBuilder(3, np.random.default_rng(seed))
    initial = builder.add_layer("y", 4, (2, 2), True, gain=0.1, level=0.5, relu=False)
    correction = builder.add_layer(builder.add_block(initial, 1), 4, gain=0.1, relu=False)
    short_branch = builder.add_node(Add, initial, correction)
    long_branch = builder.add_layer(
        builder.add_layer(correction, None, (2, 2)), 4, (2, 2), True, gain=0.1, relu=False
    )
    builder.add_node(DepthToSpace, builder.add_node(Add, short_branch, long_branch), block=2)
    return builder.build_model(f"reconvergent-{seed}", Tiling(4), Bits())


class _RandomBuilder(GraphBuilder):
    def choose_option(self, *options):
        return options[self.rng.integers(len(options))]

    def choose_channels(self):
        return self.choose_option(1, 2, 3, 4, 4, 5, 6, 8)

    def choose_bits(self):
        return Bits(
            readings=self.choose_option(8, 12, 14),
            first_weights=self.choose_option(6, 8, 10),
            weights=self.choose_option(3, 4, 5, 6, 6, 7, 8, 8, 10),
            activations=self.choose_option(5, 8, 8, 10),
            linear=self.choose_option(8, 10, 12),
            sums=self.choose_option(10, 12, 16),
        )

    def build_window(self, stride=1, transposed=False, extra_outputs=0):
        """Return a random window that resamples by `stride`, with `extra_outputs` more outputs."""
        kernel = (
            self.choose_option(0, 0, 1, 1, 2, 2, 3, 4, 10 if self.rng.random() < 0.3 else 2)
            + stride
        )
        kernel += abs(extra_outputs) * (transposed == (extra_outputs > 0))
        pads = kernel - stride + (-extra_outputs if transposed else extra_outputs)
        if stride > 1 and not transposed:
            kernel, pads = self.choose_option(
                (kernel, pads + self.choose_option(*range(stride))), (1, 0)
            )
        before = int(self.rng.integers(pads + 1))
        return Window(kernel, stride, before, pads - before, transposed)

    def add_layer(
        self, source, channels=None, strides=(1, 1), transposed=False, extra_outputs=0, **fields
    ):
        windows = (self.build_window(stride, transposed, extra_outputs) for stride in strides)
        fields.setdefault("relu", self.choose_option(False, True))
        return self.add_conv(source, channels or self.choose_channels(), *windows, **fields)

    def add_block(self, source, depth):
        """Append a random subgraph whose output has the rows and columns of `source`."""
        shape = self.shapes[source]
        block_type = self.choose_option(*_BLOCK_TYPES)
        strides = self.choose_option(1, 2, 2, 3), self.choose_option(1, 2, 2, 3)
        if depth == 0 or block_type == "layer":
            return self.add_layer(source)
        if block_type == "residual":
            branch = self.add_layer(self.add_block(source, depth - 1), shape.channels)
            return self.add_node(
                Add,
                *self.rng.permutation([source, branch]).tolist(),
                relu=self.choose_option(False, True),
            )
        if block_type == "concat":
            return self.add_node(Concat, self.add_block(source, depth - 1), source)
        if block_type == "relu":
            return self.add_node(Add, self.add_block(source, depth - 1), relu=True)
        if block_type == "repeated_input":
            inner = self.add_block(source, depth - 1)
            return self.add_node(self.choose_option(Add, Concat), inner, inner)
        if block_type == "pad_and_crop":
            extra_outputs = self.choose_option(1, 2)
            padded = self.add_layer(
                source, transposed=self.choose_option(False, True), extra_outputs=extra_outputs
            )
            return self.add_layer(self.add_block(padded, depth - 1), extra_outputs=-extra_outputs)
        if block_type == "depth_to_space":
            upsampled = self.add_node(
                DepthToSpace, self.add_layer(source, 4 * self.choose_option(1, 2)), block=2
            )
            return self.add_layer(upsampled, strides=(2, 2))
        is_divisible = all(
            extent.scale % stride == 0 == extent.offset
            for extent, stride in zip(shape[1:], strides, strict=True)
        )
        inner = self.add_block(self.add_layer(source, None, strides, not is_divisible), depth - 1)
        return self.add_layer(inner, None, strides, is_divisible)

    def add_transform(self, plane, variant=None):
        """Append a BlockTransform with a random matrix, which has no symmetry."""
        axis, inverse, tap_count = variant or self.choose_option(*TRANSFORM_VARIANTS)
        return self.add_node(
            BlockTransform,
            plane,
            axis=axis,
            inverse=inverse,
            matrix=(self.rng.normal(size=(16, tap_count)) / tap_count**0.5).astype(np.float32),
            relu=self.rng.random() < 0.2,
        )

    def add_slice(self, source, channels):
        """Append a ChannelSlice of `channels` channels at a random start."""
        start = int(self.rng.integers(self.shapes[source].channels - channels + 1))
        relu = self.rng.random() < 0.2
        return self.add_node(ChannelSlice, source, start=start, stop=start + channels, relu=relu)

    def add_plane_block(self, plane):
        """Append a random subgraph from one plane of 16x16 positions per tile to another."""
        block_type = self.choose_option("transform", "transform", "multiply", "cells", "channels")
        if block_type == "transform":
            return self.add_transform(plane)
        if block_type == "multiply":
            branch = self.choose_option(self.add_transform, partial(self.add_layer, channels=1))
            return self.add_node(Multiply, *self.rng.permutation([plane, branch(plane)]).tolist())
        block = self.choose_option(2, 4)
        source = self.add_layer(plane, 3) if block_type == "channels" else plane
        cells = self.add_node(SpaceToDepth, source, block=block)
        if block_type == "channels":
            cells = self.add_node(Multiply, *(self.add_slice(cells, block**2) for _ in range(2)))
        else:
            cells = self.add_layer(cells, block**2)
        return self.add_node(DepthToSpace, cells, block=block)


@cache
def build_random_model(seed):
    """Return a model with a random topology, border mode and bit widths."""
    rng = np.random.default_rng(seed)
    builder = _RandomBuilder(int(rng.integers(1, 8)), rng)
    y, stride, block = (
        builder.nodes[0].name,
        builder.choose_option(1, 2, 2, 3, 4),
        builder.choose_option(1, 1, 2, 3, 4),
    )
    border, extra_tiles = builder.choose_option("zero", "mirror", "extra"), 0
    if border == "mirror":
        window = Window(2 * stride, stride, stride // 2, stride - stride // 2, True)
        tensor = builder.add_conv(
            y, builder.choose_channels(), window, mirror=builder.generate_mirror_signs(y)
        )
    elif border == "extra":
        extra_tiles = 1
        tensor = builder.add_conv(
            y, builder.choose_channels(), Window(2 * stride, stride, stride, stride, True)
        )
    else:
        tensor = builder.add_layer(y, None, (stride, stride), True)
    tensor = builder.add_block(builder.add_block(tensor, 2), 1)
    tensor = builder.add_layer(tensor, block**2, gain=0.2, level=0.5, relu=False)
    if block > 1:
        builder.add_node(DepthToSpace, tensor, block=block)
    bits = builder.choose_bits()
    return builder.build_model(
        f"random-{seed}", Tiling(stride * block, extra_tiles=extra_tiles), bits
    )


@cache
def build_random_plane_model(seed):
    """Return a stride-16 model with the masked decoder's operators in a random topology.

    The first eight seeds have one of `TRANSFORM_VARIANTS` each.
    """
    builder = _RandomBuilder(6, np.random.default_rng(seed))
    block = builder.choose_option(4, 16)
    window = Window(16 // block, 16 // block, transposed=True)
    cells = builder.add_conv(builder.add_slice("y", 4), block**2, window)
    plane = builder.add_node(DepthToSpace, cells, block=block)
    if seed < len(TRANSFORM_VARIANTS):
        plane = builder.add_transform(plane, TRANSFORM_VARIANTS[seed])
    for _ in range(2):
        plane = builder.add_plane_block(plane)
    builder.add_conv(plane, 1, Window(3, 1, 1, 1), gain=0.2, level=0.5, mirror=np.ones((2, 1)))
    widths = {"linear": builder.choose_option(8, 12, 14)}
    widths["transform_weights"] = builder.choose_option(4, 8, 12)
    bits = replace(builder.choose_bits(), **widths)
    return builder.build_model(f"plane-{seed}", Tiling(16), bits)


class _OperatorBuilder(_RandomBuilder):
    """A builder of random graphs with the operators that only adopted decoders have."""

    def generate_channel_values(self, source, *shape):
        return self.rng.normal(size=(*shape, self.shapes[source].channels)).astype(np.float32)

    def add_activation(self, source):
        op_type = self.choose_option("Sigmoid", "Tanh", "Gelu", "Swish", "Elu", "HardSwish")
        function, relu = build_function(op_type, VARIABLE), self.rng.random() < 0.2
        return self.add_node(Pointwise, source, function=function, relu=relu)

    def add_depthwise(self, source, strides=(1, 1), transposed=False):
        rows, columns = (self.build_window(stride, transposed) for stride in strides)
        weight = self.generate_channel_values(source, columns.kernel, rows.kernel, 1).T
        return self.add_node(
            DepthwiseConv,
            source,
            weight=weight / np.float32(rows.taps * columns.taps) ** 0.5,
            bias=self.generate_channel_values(source) / 4,
            windows=(rows, columns),
            relu=self.rng.random() < 0.3,
        )

    def add_max_pool(self, source, strides):
        windows = []
        for stride in strides:
            kernel = stride + self.choose_option(0, 0, 1, 2)
            before = int(self.rng.integers(kernel - stride + 1))
            windows.append(Window(kernel, stride, before, kernel - stride - before))
        return self.add_node(MaxPool, source, windows=tuple(windows))

    def add_padded_block(self, source, mode):
        """Append a Pad, and a convolution or a crop that removes the added positions."""
        pads = self.rng.integers(4, size=(2, 2))
        padded = self.add_node(Pad, source, pads=tuple(map(tuple, pads.tolist())), mode=mode)
        if mode == "zero":
            return self.add_node(Pad, padded, pads=tuple(map(tuple, (-pads[:, ::-1]).tolist())))
        return self.add_conv(
            padded, self.choose_channels(), *map(Window, (pads.sum(1) + 1).tolist())
        )

    def add_operator_block(self, source, block_type):
        """Append a subgraph whose output has the rows and columns of `source`."""
        strides = self.choose_option(1, 2, 2, 3), self.choose_option(1, 2, 2, 3)
        if block_type == "activation":
            return self.add_activation(source)
        if block_type == "channel_function":
            limits = np.abs(self.generate_channel_values(source))[:, None, None] / 2
            shrunk = build_function(
                "Sub", VARIABLE, build_function("Clip", VARIABLE, -limits, limits)
            )
            return self.add_node(Pointwise, source, function=shrunk)
        if block_type == "parametric_relu":
            slopes = self.generate_channel_values(source, 2)
            slopes[1] = self.choose_option(1, slopes[0], slopes[1])
            bias = self.generate_channel_values(source) * self.choose_option(0, 0.25)
            relu = self.rng.random() < 0.2
            return self.add_node(ParametricRelu, source, slopes=slopes, bias=bias, relu=relu)
        if block_type == "depthwise":
            return self.add_depthwise(source)
        if block_type == "max_pool":
            return self.add_max_pool(self.add_layer(source, None, strides, True), strides)
        if block_type == "resize":
            return self.add_depthwise(self.add_depthwise(source, strides, True), strides)
        if block_type == "gate":
            cells = self.add_node(SpaceToDepth, source, block=2)
            first, second = (self.add_slice(cells, 4) for _ in range(2))
            product = self.add_node(Multiply, first, self.add_activation(second))
            return self.add_node(DepthToSpace, product, block=2)
        return self.add_padded_block(source, block_type)


@cache
def build_random_operator_model(seed):
    """Return a model with pointwise functions, pools, pads and depthwise convolutions.

    The seeds cycle through `OPERATOR_BLOCK_TYPES` for the first block. The second block is random,
    and is on one branch of a residual connection.
    """
    rng = np.random.default_rng(seed)
    builder = _OperatorBuilder(int(rng.integers(1, 6)), rng)
    stride, block = builder.choose_option(2, 4), builder.choose_option(1, 2)
    tensor = builder.add_layer("y", None, (stride, stride), True, relu=seed % 3 == 2)
    block_type = OPERATOR_BLOCK_TYPES[seed % len(OPERATOR_BLOCK_TYPES)]
    tensor = builder.add_operator_block(tensor, block_type)
    branch = builder.add_operator_block(tensor, builder.choose_option(*OPERATOR_BLOCK_TYPES))
    is_same_shape = builder.shapes[branch] == builder.shapes[tensor]
    tensor = builder.add_node(Add if is_same_shape else Concat, branch, tensor)
    tensor = builder.add_layer(tensor, block**2, gain=0.2, level=0.5, relu=False)
    if block > 1:
        builder.add_node(DepthToSpace, tensor, block=block)
    bits = replace(builder.choose_bits(), linear=builder.choose_option(6, 10, 14))
    return builder.build_model(f"operators-{seed}", Tiling(stride * block), bits)


@cache
def build_channelwise_model():
    """Return a model with every variant of the channelwise stages, each as a named node."""
    builder = _OperatorBuilder(3, np.random.default_rng(0))
    source = builder.add_conv("y", 4, Window(4, 4, transposed=True))

    def add_named(name, node_type, **fields):
        builder.shapes[name] = builder.shapes[
            builder.add_node(node_type, builder.nodes[-1].name, **fields)
        ]
        builder.nodes[-1] = replace(builder.nodes[-1], name=name)
        return name

    def add_depthwise(name, rows, columns):
        weight = builder.generate_channel_values(source, columns.kernel, rows.kernel, 1).T / 2
        bias = builder.generate_channel_values(source) / 4
        return add_named(name, DepthwiseConv, weight=weight, bias=bias, windows=(rows, columns))

    slopes, bias = np.split(builder.generate_channel_values(source, 3), [2])
    add_named("parametric relu", ParametricRelu, slopes=slopes, bias=bias[0] / 4)
    add_named("reflect", Pad, pads=((2, 2), (3, 1)), mode="reflect")
    add_depthwise("depthwise", Window(6, 1, 0, 1), Window(5))
    add_named("max pool", MaxPool, windows=(Window(3, 2, 1, 0), Window(2, 2)))
    add_named("edge", Pad, pads=((1, 2), (2, 1)), mode="edge")
    add_depthwise("resize", Window(4, 2, 3, 3, True), Window(3, 2, 1, 2, True))
    add_named("crop", Pad, pads=((-3, 1), (1, -5)))
    add_named("lookup", Pointwise, function=build_function("Gelu", VARIABLE))
    scaled = build_function("Mul", VARIABLE, builder.generate_channel_values(source)[:, None, None])
    branch = add_named("channel lookup", Pointwise, function=build_function("Sigmoid", scaled))
    builder.add_conv(builder.add_node(Add, source, branch), 1, Window(1), gain=0.1, level=0.5)
    return builder.build_model("channelwise", Tiling(4), Bits(linear=8))
