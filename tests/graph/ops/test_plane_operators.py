"""ChannelSlice, SpaceToDepth, Multiply and BlockTransform, against their definitions in NumPy."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import BlockTransform, ChannelSlice, Multiply, SpaceToDepth
from graphs import TRANSFORM_VARIANTS, build_random_plane_model, build_small_masked_model

SEEDS = range(12)


def build_axis_matrix(node, length):
    """Return the (outputs, inputs) matrix of a BlockTransform along an axis of `length`."""
    matrix, tile_count = np.zeros((length, length)), length // 16
    for tile, u, tap in product(range(-1, tile_count + 1), range(16), range(node.tap_count)):
        pixel, edge_tile = 16 * tile + tap - node.overhang, min(max(tile, 0), tile_count - 1)
        if node.inverse and 0 <= pixel < length:
            sign = 1 if tile == edge_tile else (-1) ** u
            matrix[pixel, 16 * edge_tile + u] += sign * node.matrix[u, tap]
        elif not node.inverse and tile == edge_tile:
            mirrored = min(max(pixel, -1 - pixel), 2 * length - 1 - pixel)
            matrix[16 * tile + u, mirrored] += node.matrix[u, tap]
    return matrix


def compute_transform(node, x):
    matrix = build_axis_matrix(node, x.shape[1 + node.axis])
    return x @ matrix.T if node.axis else matrix @ x


def compute_space_to_depth(node, x):
    offsets = np.ndindex(node.block, node.block)
    return np.concatenate(
        [x[:, row :: node.block, column :: node.block] for row, column in offsets]
    )


DEFINITIONS = {
    BlockTransform: compute_transform,
    ChannelSlice: lambda node, x: x[node.start : node.stop],
    Multiply: lambda node, first, second: first * second,
    SpaceToDepth: compute_space_to_depth,
}


def test_random_graphs_have_every_variant():
    nodes = [node for seed in SEEDS for node in build_random_plane_model(seed).decoder]
    transforms = [node for node in nodes if isinstance(node, BlockTransform)]
    assert set(map(type, nodes)) >= set(DEFINITIONS)
    assert {(n.axis, n.inverse, n.tap_count) for n in transforms} == set(TRANSFORM_VARIANTS)


@pytest.mark.parametrize("seed", SEEDS)
def test_onnx_runtime_matches_definitions(seed):
    graph = build_random_plane_model(seed).decoder
    names = [node.name for node in graph]
    session = OnnxSession(graph, names)
    for tiles in (1, 1), (2, 3):
        y = 3 * np.random.default_rng(seed).normal(size=(*tiles, graph.input_channels))
        tensors = {name: x.astype(float) for name, x in zip(names, session(y), strict=True)}
        for node in (node for node in graph if type(node) in DEFINITIONS):
            exact = DEFINITIONS[type(node)](node, *(tensors[name] for name in node.inputs))
            expected = node.format.round_values(exact.clip(0) if node.relu else exact)
            np.testing.assert_array_equal(tensors[node.name], expected, node.name)


@pytest.mark.parametrize(("axis", "inverse", "tap_count"), TRANSFORM_VARIANTS)
def test_receptive_field_is_the_support(axis, inverse, tap_count):
    node = BlockTransform(name="t", axis=axis, inverse=inverse, matrix=np.ones((16, tap_count)))
    matrix = build_axis_matrix(node, 48)
    for output in range(16, 32):
        first, *_, last = np.flatnonzero(matrix[output])
        assert node.get_receptive_field(axis, output, output) == (first, last)
        assert node.get_receptive_field(1 - axis, output, output) == (output, output)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("initial.vertical", {"matrix": np.ones((16, 24))}, r"matrix of shape \(16, 24\)"),
        ("initial.vertical", {"matrix": np.full((16, 32), np.nan)}, "not finite"),
        ("initial.vertical", {"axis": 2}, "axis 2"),
        ("initial.vertical", {"inputs": ("measurements",)}, "one channel of 16x16"),
        ("measurements", {"format": FixedPointFormat(14, 11)}, "right shift -1"),
        ("measurements", {"stop": 514}, "not a range of 513 channels"),
        ("initial", {"block": 3}, "block 3 does not divide"),
        ("stages.0.masked", {"inputs": ("measurements.plane",) * 2}, r"below 2\*\*24"),
        (
            "initial.vertical",
            {"weight_format": FixedPointFormat(12, 10, narrow=True)},
            r"below 2\*\*24",
        ),
    ],
)
def test_invalid_node_is_rejected(name, fields, message):
    nodes = build_small_masked_model("lapped").decoder
    with pytest.raises(FewpixError, match=message):
        Graph(tuple(replace(node, **fields) if node.name == name else node for node in nodes))
