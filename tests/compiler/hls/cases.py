"""Decoders that combine the edge cases of the hls4ml flow. Each one costs a C++ compilation."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from fewpix.graph.ir import Graph
from fewpix.graph.ops import (
    Add,
    BlockTransform,
    ChannelSlice,
    Concat,
    DepthToSpace,
    Multiply,
    SpaceToDepth,
)
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.sensing.operator import Tiling
from graphs import GraphBuilder, measure_decoder_input


def create_builder(kernel_count):
    """Return a graph builder and the name of its input node."""
    builder = GraphBuilder(kernel_count, np.random.default_rng(0))
    return builder, builder.nodes[0].name


def rename_nodes(model, new_names):
    def get_name(name):
        return new_names.get(name, name)

    nodes = (
        replace(node, name=get_name(node.name), inputs=tuple(map(get_name, node.inputs)))
        for node in model.decoder
    )
    return replace(model, decoder=Graph(tuple(nodes)))


def make_transposed(kernel, stride, before=0, after=0):
    return Window(kernel, stride, before, after, transposed=True)


def make_padded(kernel, before):
    """Return a window with a stride of 1 and "same" padding."""
    return Window(kernel, 1, before, kernel - 1 - before)


@cache
def build_edge_case_model():
    """Return a model with odd strides, asymmetric kernels, mirrors, a long skip and fan-out 9."""
    net, y = create_builder(4)
    signs, pointwise = np.array([[1, -1, 1, -1], [1, 1, -1, -1]]), make_padded(1, 0)
    mirrored = net.add_conv(y, 3, make_padded(3, 1), mirror=signs)
    upsampled = net.add_conv(
        y, 2, make_transposed(6, 3, 2, 1), make_transposed(7, 3, 3, 1), mirror=-signs
    )
    # The kernel is shorter than the stride, so the last output row is only the bias.
    sparse = net.add_conv(
        mirrored, 2, make_transposed(2, 3, 0, -1), make_transposed(4, 3, 1, 0), relu=True
    )
    concatenated = net.add_node(Concat, upsampled, sparse)
    skip = net.add_node(DepthToSpace, net.add_conv(concatenated, 8, pointwise), block=2)
    # hls4ml's built-in convolution ignores the row stride of a kernel that is one row high.
    strided = net.add_conv(skip, 3, Window(1, 2), Window(4, 2, 2, 0), relu=True)
    strided = net.add_conv(strided, 2, Window(2, 3), Window(5, 3, 0, 2))
    trunk = net.add_conv(strided, 2, make_transposed(8, 6, 1, 1), make_transposed(11, 6, 4, 1))
    branch = net.add_conv(
        net.add_node(Add, trunk, relu=True), 2, make_padded(11, 7), make_padded(4, 1)
    )
    trunk = net.add_node(Add, trunk, branch)
    net.add_conv(skip, 1, pointwise)  # A dead node.
    trunk = net.add_node(Add, trunk, net.add_node(Add, skip, skip))
    for _ in range(5):
        trunk = net.add_node(Add, trunk, skip)
    net.add_conv(trunk, 1, make_padded(2, 1), make_padded(3, 0), gain=0.03, level=0.5)
    # Names that collide with attributes of hls4ml's layers, or that are not valid in C++.
    new_names = {mirrored: "weight", upsampled: "a.b */ \\ c", skip: "index"}
    return rename_nodes(net.build_model("edge-cases", Tiling(6), Bits()), new_names)


@cache
def build_perceptual_model():
    """Return a narrow perceptual CS network: 32x32 kernels at stride 16, and an extra tile."""
    net, y = create_builder(3)
    initial = net.add_conv(y, 1, make_transposed(32, 16, 16, 16), gain=0.15, level=0.5)
    hidden = net.add_conv(initial, 4, make_padded(11, 5), relu=True)
    hidden = net.add_conv(hidden, 2, make_padded(1, 0), relu=True)
    net.add_node(Add, initial, net.add_conv(hidden, 1, make_padded(7, 3), gain=0.2))
    return net.build_model("perceptual", Tiling(16, extra_tiles=1), Bits())


@cache
def build_transform_model():
    """Return a model with every kind of block transform, a serialised input and a long skip."""
    net, y = create_builder(5)
    leading, trailing = (net.add_node(ChannelSlice, y, start=n, stop=n + 3) for n in (0, 2))
    upsampling = make_transposed(16, 16)
    plane, skip = net.add_conv(leading, 1, upsampling), net.add_conv(trailing, 2, upsampling)
    for tap_count, inverse, axis in product((32, 16), (True, False), (0, 1)):
        matrix = (net.rng.normal(size=(16, tap_count)) / np.sqrt(tap_count)).astype(np.float32)
        plane = net.add_node(BlockTransform, plane, axis=axis, inverse=inverse, matrix=matrix)
    gain = net.add_node(ChannelSlice, skip, start=1, stop=2, relu=True)
    joined = net.add_node(Concat, net.add_node(Multiply, plane, gain), plane)
    blocks = net.add_node(SpaceToDepth, joined, block=2)
    replicated = net.add_conv(
        blocks, 4, make_padded(3, 1), mirror=np.ones((2, 8)), gain=0.05, level=0.5
    )
    net.add_node(DepthToSpace, replicated, block=2)
    return net.build_model("transforms", Tiling(16), Bits())


def generate_frames(model, size):
    """Return three frames of quantised measurements: a random scene, full scale, another scene."""
    rng, fixed = np.random.default_rng(0), model.decoder.input.fixed_format
    first, last = (fixed.quantise(measure_decoder_input(model, x)) for x in rng.random((2, *size)))
    return np.array([first, rng.choice([fixed.low, fixed.high], first.shape), last], np.int16)
