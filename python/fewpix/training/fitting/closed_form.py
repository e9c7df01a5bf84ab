"""The closed-form decoders from which `fit` starts training."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add, Conv, DepthToSpace
from fewpix.graph.quantiser import Bits
from fewpix.networks.encoder import FixedEncoder
from fewpix.training.fitting.linear import build_conv, build_linear_layers
from fewpix.training.fitting.noise_model import measure_scenes

# The refiner's channel count by space-to-depth factor. The first that divides the stride is used.
CHANNELS_BY_FACTOR = {4: 16, 3: 16, 5: 24, 7: 32, 2: 12, 1: 8}
BLOCK_COUNT = 6
# In grey levels. A lower assumed noise gives weights beyond the range of the fixed-point formats.
MIN_NOISE = 2.0


def build_decoder(encoder: FixedEncoder, scenes: Tensor) -> Graph:
    """Return the linear MMSE decoder, followed by a residual refiner whose output is near zero.

    The noise is estimated from two measurements of `scenes`, (count, 1, height, width).
    """
    sensing = encoder.operator
    difference = measure_scenes(encoder, scenes) - measure_scenes(encoder, scenes)
    noise = difference.square().mean((0, 2, 3)).div(2).sqrt().numpy()
    factor = next(factor for factor in CHANNELS_BY_FACTOR if sensing.tiling.stride % factor == 0)
    nodes = build_linear_layers(sensing, np.maximum(noise, MIN_NOISE / 255 * sensing.norms), factor)
    initial, channels = nodes[-1].name, CHANNELS_BY_FACTOR[factor]

    def sample_weight(outputs: int, inputs: int) -> Tensor:
        return torch.randn(outputs, inputs, 3, 3) / math.sqrt(27 * inputs)

    head = 2 * sample_weight(channels, factor**2)
    nodes.append(build_conv("head", initial, head - head.mean((1, 2, 3), keepdim=True)))
    for index in range(BLOCK_COUNT):
        features, relu, trunk = nodes[-1].name, f"relu.{index}", f"trunk.{index}"
        nodes.append(Add(name=relu, inputs=(features,), relu=True))
        nodes.append(build_conv(trunk, relu, sample_weight(channels, channels)))
        nodes.append(Add(name=f"add.{index}", inputs=(features, trunk)))
    nodes.append(build_conv("tail", nodes[-1].name, 1e-3 * sample_weight(factor**2, channels)))
    nodes.append(Add(name="cells", inputs=(initial, "tail")))
    if factor > 1:
        nodes.append(DepthToSpace(name="image", inputs=("cells",), block=factor))
    return Graph(tuple(nodes))


def correct_inputs(graph: Graph, encoder: FixedEncoder, scenes: Tensor) -> Graph:
    """Return `graph` preceded by the least-squares estimate of ideal measurements from `encoder`'s.

    The estimate is fitted on `scenes`, and folded into the convolutions that read the input, so
    the graph keeps its structure.
    """
    consumers = graph.get_consumers(graph.input)
    convs = [node for node in consumers if isinstance(node, Conv)]
    # The outputs of several consumers may cancel each other, so they share one per-tile estimate.
    is_single = len(consumers) == len(convs) == 1
    rows, columns = (window.taps for window in convs[0].windows) if is_single else (1, 1)

    def measure_windows(source: FixedEncoder) -> Tensor:
        y = measure_scenes(source, scenes).double().unfold(2, rows, 1).unfold(3, columns, 1)
        return y.permute(0, 2, 3, 4, 5, 1).flatten(0, 2).flatten(1)

    actual, ideal = measure_windows(encoder), measure_windows(FixedEncoder(encoder.operator))
    gram = actual.T @ actual
    # Ridge regularisation leaves unchanged the directions that the scenes do not determine.
    gram += torch.diag(1e-6 * gram.diagonal() + 1e-20)
    correction = torch.linalg.solve(gram, actual.T @ (ideal - actual)).numpy()

    def correct_node(node: Node) -> Node:
        if not isinstance(node, Conv) or node not in convs:
            return node
        # `weight_indices` counts from 1, and index 0 denotes a zero weight.
        indices = node.weight_indices.reshape(-1, len(correction))
        weight = np.append(np.float32(0), node.weight)
        weight[indices] += weight[indices] @ correction.T
        return replace(node, weight=weight[1:].reshape(node.weight.shape))

    return Graph(tuple(map(correct_node, graph)))


def infer_bit_widths(graph: Graph) -> Bits:
    """Return the bit widths with which `graph` was quantised."""
    bits = {"readings": graph.input.fixed_format.bits}
    for node in graph:
        if isinstance(node, Conv):
            (source,), consumers = graph.get_inputs(node), graph.get_consumers(node)
            weight_bits, source_format = node.fixed_weight_format.bits, source.fixed_format
            bits["first_weights" if source is graph.input else "weights"] = weight_bits
            is_initial = isinstance(source, Conv) and source.inputs == (graph.input.name,)
            if is_initial and source_format.signed:
                bits["first_image"] = source_format.bits
            elif source is not graph.input:
                bits["linear" if source_format.signed else "activations"] = source_format.bits
            if consumers and all(isinstance(consumer, Add) for consumer in consumers):
                bits["sums"] = node.fixed_format.bits
    if bits.get("first_image") == bits.get("linear", Bits.linear):
        del bits["first_image"]
    return Bits(**bits)
