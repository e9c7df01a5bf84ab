"""The subgraph that represents `BlockTransform` in ONNX, and its replacement by one node.

It reshapes the plane into windows, (1, tiles, taps, width), and multiplies each by the operator's
`window_weights`. A transform along axis 1 is one along axis 0 between two transpositions.
"""

from functools import cache
from itertools import product

import numpy as np

from fewpix.graph.ops.block_transform import MIRROR_SIGNS, TAP_COUNTS
from fewpix.graph.subgraph import Operand, Subgraph, SubgraphMatcher
from fewpix.sensing.basis import TILE_SIDE

_END = np.iinfo(np.int32).max
_OVERHANG = TILE_SIDE // 2
_TILE_AXIS, _ROW_AXIS = 1, 2


@cache
def build_template(axis: int, inverse: bool, tap_count: int) -> Subgraph:
    """Return the subgraph whose inputs are "plane" and "weights"."""
    is_lapped = tap_count > TILE_SIDE
    plane: Operand = _transpose_plane("plane") if axis else "plane"
    if is_lapped and not inverse:
        first = _slice_axis(plane, _ROW_AXIS, _OVERHANG - 1, -_END, -1)
        last = _slice_axis(plane, _ROW_AXIS, -1, -_OVERHANG - 1, -1)
        plane = Subgraph("Concat", (first, plane, last), {"axis": _ROW_AXIS})
    tiles = Subgraph("Reshape", (plane, np.array([0, -1, TILE_SIDE, 0], np.int64)))
    if is_lapped and inverse:
        signs = MIRROR_SIGNS[:, None].astype(np.float32)
        first = Subgraph("Mul", (_slice_axis(tiles, _TILE_AXIS, 0, 1), signs))
        last = Subgraph("Mul", (_slice_axis(tiles, _TILE_AXIS, -1, _END), signs))
        tiles = Subgraph("Concat", (first, tiles, last), {"axis": _TILE_AXIS})
    if is_lapped:
        halves = _slice_axis(tiles, _TILE_AXIS, 0, -1), _slice_axis(tiles, _TILE_AXIS, 1, _END)
        tiles = Subgraph("Concat", halves, {"axis": _ROW_AXIS})
    tiles = Subgraph("MatMul", ("weights", tiles))
    output = Subgraph("Reshape", (tiles, np.array([0, 1, -1, 0], np.int64)))
    if is_lapped and inverse:
        output = _slice_axis(output, _ROW_AXIS, _OVERHANG, -_OVERHANG)
    return _transpose_plane(output) if axis else output


def match_transform(matcher: SubgraphMatcher, tensor: str) -> tuple[list[str], dict] | None:
    """Return the inputs and the attributes of a "BlockTransform" that gives `tensor`, or None."""
    for axis, inverse, tap_count in product((0, 1), (False, True), TAP_COUNTS[::-1]):
        if bindings := matcher(build_template(axis, inverse, tap_count), tensor):
            attributes = {"axis": axis, "inverse": inverse, "tap_count": tap_count}
            return [bindings["plane"], bindings["weights"]], attributes
    return None


def _slice_axis(tensor: Operand, axis: int, start: int, stop: int, step: int = 1) -> Subgraph:
    bounds = np.array([start, stop, axis, step], np.int64)
    return Subgraph("Slice", (tensor, *bounds[:, None]))


def _transpose_plane(plane: Operand) -> Subgraph:
    return Subgraph("Transpose", (plane,), {"perm": [0, 1, 3, 2]})
