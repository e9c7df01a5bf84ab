"""Rescaling of channels, so that each uses the whole range of its tensor's fixed-point format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fewpix.graph.ir import Graph, Node
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import (
    Add,
    ChannelSlice,
    Concat,
    Conv,
    DepthwiseConv,
    Multiply,
    ParametricRelu,
)
from fewpix.graph.passes.fold_pointwise import create_affine, scale_output
from fewpix.graph.passes.simplify import append_node, simplify_graph

# The largest ratio between two channels' factors. A larger one would amplify the weights of an
# unused channel until they set the weight format.
_MAX_FACTOR_RATIO = 4
# In `equalise_graph`: the largest peak of a channel, which is just below a format's range; the
# largest magnitude of a filter, relative to the median one; and the largest exponent of a factor.
_TARGET_PEAK, _MAX_FILTER_RATIO, _MAX_EXPONENT = 0.9, 2, 24

type ScalableNode = Conv | DepthwiseConv | ParametricRelu
# A node's name and the index of one of its channels.
type Channel = tuple[str, int]
# The member of the set of channels that cannot be scaled.
_PINNED: Channel = ("", 0)


def measure_peaks(graph: Graph, samples: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the largest magnitude of each channel over `samples`, by node name."""
    names = [node.name for node in graph]
    session = OnnxSession(graph, names)
    peaks = {name: np.zeros(graph.shapes[name].channels) for name in names}
    for sample in samples:
        for name, tensor in zip(names, session(sample), strict=True):
            peaks[name] = np.maximum(peaks[name], np.abs(tensor).max((1, 2)))
    return peaks


def equalise_channels(
    graph: Graph, groups: Iterable[Sequence[str]], peaks: Mapping[str, np.ndarray], target: float
) -> Graph:
    """Return an equivalent float graph in which each channel of each group has the peak `target`.

    A positive factor commutes with a ReLU and with a sum, so the convolutions that produce a group
    apply it and those that read the group divide by it.

    Args:
        graph: The float graph.
        groups: The names of tensors that share their factors. A group is connected by Add nodes,
            and only convolutions lead into it and out of it.
        peaks: The result of `measure_peaks`.
        target: The new largest magnitude of a channel.
    """
    factors: dict[str, np.ndarray] = {}
    for group in groups:
        peak = np.max([peaks[name] for name in group], 0)
        peak = np.maximum(peak, peak.max() / _MAX_FACTOR_RATIO or target)
        factors |= dict.fromkeys(group, target / peak)
    return _scale_graph(graph, factors)


def equalise_graph(graph: Graph, samples: Iterable[np.ndarray], gain: float) -> Graph:
    """Return a float graph whose channels have similar peaks, and whose output is `gain` times.

    Apart from `gain`, the factors are powers of two, so weights that are exact in few bits stay so.
    `gain` applies at the earliest layers that it can, whose weights are the widest. The result does
    not depend on how the channels were scaled by powers of two before.
    """
    groups, peaks = _group_channels(graph), measure_peaks(graph, samples)
    pinned, image = 0, groups[graph.output.name][0]
    factors = _select_factors(groups, peaks)
    factors[[pinned, image]] = 1
    for node in graph:
        if _is_scalable(node):
            _limit_filters(node, groups, peaks, factors)
            factors[[pinned, image]] = 1

    has_gain = np.arange(len(factors)) == image
    for node in reversed(graph.nodes):
        has_gain[pinned] = False
        for name in node.inputs if has_gain[groups[node.name]].any() else ():
            has_gain[groups[name]] = True
    factors[1:] *= np.where(has_gain, gain, 1)[1:]
    by_name = {name: factors[indices] for name, indices in groups.items()}
    graph = _scale_graph(graph, by_name)
    if image == pinned:
        graph = append_node(graph, graph.output, create_affine("gain", "", 1, gain, 0))
    return simplify_graph(graph)


def _select_factors(
    groups: Mapping[str, np.ndarray], peaks: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return the largest factor of each group that keeps its channels within their target."""
    exponents = np.full(max(indices.max() for indices in groups.values()) + 1, float(_MAX_EXPONENT))
    for name, indices in groups.items():
        # Channels that share a format with pinned ones take the range of those.
        target = peaks[name][indices == 0].max(initial=0) or _TARGET_PEAK
        with np.errstate(divide="ignore"):
            np.fmin.at(exponents, indices, np.floor(np.log2(target / peaks[name])))
    return 2 ** exponents.clip(min=-_MAX_EXPONENT)


def _limit_filters(
    node: ScalableNode,
    groups: Mapping[str, np.ndarray],
    peaks: Mapping[str, np.ndarray],
    factors: np.ndarray,
) -> None:
    """Lower the `factors` of channels so quiet that their filters would set the weight format."""
    source, indices = node.inputs[0], groups[node.name]
    scaled = _scale_node(node, {name: factors[groups[name]] for name in (source, node.name)})
    weights = scaled.weight if isinstance(scaled, Conv) else scaled.channel_weights
    input_peak = (peaks[source] * factors[groups[source]]).max()
    sizes = np.abs(weights).reshape(len(indices), -1).max(1) * input_peak
    sizes = np.maximum(sizes, np.abs(scaled.bias))
    # Channels of one group, such as the pixels of a depth-to-space, count as one.
    group_sizes = np.zeros(len(factors))
    np.maximum.at(group_sizes, indices, sizes)
    is_live: np.ndarray = np.minimum(peaks[node.name], sizes) > 0
    if not len(live := np.unique(indices[is_live])):
        factors[indices] = np.minimum(factors[indices], 1)
        return
    excess = group_sizes / (_MAX_FILTER_RATIO * np.median(group_sizes[live]))
    factors /= 2 ** np.ceil(np.log2(np.maximum(excess, 1)))


def _group_channels(graph: Graph) -> dict[str, np.ndarray]:
    """Return each node's group for each channel. A group shares a factor, which is 1 in group 0."""
    channels = {
        name: [(name, index) for index in range(shape.channels)]
        for name, shape in graph.shapes.items()
    }
    sets = DisjointSet([_PINNED, *(channel for row in channels.values() for channel in row)])
    for node in graph:
        for first, second in _generate_ties(node, channels):
            sets.merge(first, second)
    numbers = {sets[_PINNED]: 0}
    return {
        name: np.array([numbers.setdefault(sets[channel], len(numbers)) for channel in row])
        for name, row in channels.items()
    }


def _generate_ties(
    node: Node, channels: Mapping[str, list[Channel]]
) -> Iterator[tuple[Channel, Channel]]:
    """Yield the pairs of channels that must have the same factor on account of `node`."""
    outputs = channels[node.name]
    inputs = [channel for name in node.inputs for channel in channels[name]]
    tied, pinned = list[Channel](), outputs if node.format else []
    if isinstance(node, ChannelSlice):
        tied = inputs[node.start : node.stop]
    elif isinstance(node, Multiply):
        tied, pinned = inputs[: len(outputs)], pinned + inputs[len(outputs) :]
    elif node.permutes or isinstance(node, Add | Concat):
        tied = inputs
    elif not _is_scalable(node):
        pinned = inputs + outputs
    # The shorter list repeats, as the channels of a depth-to-space and the terms of a sum do.
    for index in range(max(len(tied), len(outputs)) if tied else 0):
        yield tied[index % len(tied)], outputs[index % len(outputs)]
    yield from ((channel, _PINNED) for channel in pinned)


def _is_scalable(node: Node) -> TypeGuard[ScalableNode]:
    """Return whether the weights of `node` can absorb any factors of its input and its output."""
    return isinstance(node, Conv | DepthwiseConv | ParametricRelu) and not node.weight_format


def _scale_graph(graph: Graph, factors: Mapping[str, np.ndarray]) -> Graph:
    """Return `graph` with each tensor multiplied by its `factors`, by node name."""
    return Graph(tuple(_scale_node(x, factors) if _is_scalable(x) else x for x in graph))


def _scale_node(node: ScalableNode, factors: Mapping[str, np.ndarray]) -> ScalableNode:
    outputs, inputs = (factors.get(name, np.ones(1)) for name in (node.name, *node.inputs))
    bias = (node.bias * outputs).astype("f4")
    if isinstance(node, Conv):
        weight = node.weight * np.outer(outputs, 1 / inputs)[:, :, None, None]
        return replace(node, weight=weight.astype("f4"), bias=bias)
    return replace(scale_output(node, outputs / inputs), bias=bias)
