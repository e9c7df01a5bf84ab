"""The float graph of a masked decoder, whose input is that of `pack_decoder_input`.

With `T` the basis transform, `g` the gain plane, and images in 4x4 space-to-depth layout:

    initial = inverse(T)(y)
    features = head(initial) + noise weights * noise level
    for each stage:
        features += each residual block of the features, in turn
        correction = tail(features)
        projection = -inverse(T)(g * T(correction))
        features -= the next stage's head(projection)
    image = initial + correction + projection

The order of the passes and of the additions minimises the hardware's buffers.
"""

from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import (
    Add,
    BlockTransform,
    ChannelSlice,
    Conv,
    DepthToSpace,
    Input,
    Multiply,
    SpaceToDepth,
)
from fewpix.graph.shapes import Window
from fewpix.sensing.basis import TILE_SIDE, Basis
from fewpix.sensing.masked_input import (
    CELL_SIDE,
    CHANNEL_COUNT,
    GAIN_CHANNELS,
    MEASUREMENT_CHANNELS,
    NOISE_CHANNEL,
)

# The name of the pass along each axis.
_DIRECTIONS = "vertical", "horizontal"


def build_masked_graph(weights: Mapping[str, np.ndarray], basis: Basis) -> Graph:
    """Return the float graph of a masked decoder.

    Args:
        weights: "noise", (channels,), and the filters "stages.S.head", "stages.S.blocks.B.0",
            "stages.S.blocks.B.1" and "stages.S.tail", each (out, in, height, width). The filters of
            "stages.0.head" sum to 0. Other keys are ignored.
        basis: The basis whose coefficients the decoder takes.

    Raises:
        FewpixError: If an array is missing or has the wrong number of channels.
    """
    builder = _MaskedGraphBuilder(weights, basis)
    coefficients = builder.add_plane("measurements", MEASUREMENT_CHANNELS)
    initial = builder.add_synthesis("initial", coefficients, 1)
    head = builder.add_conv(
        "stages.0.head", initial, 1, mirror=np.ones((2, CELL_SIDE**2), np.float32)
    )
    features = builder.add_node(Add, "stages.0.features", head, builder.add_noise_features())
    gain = builder.add_plane("gain", GAIN_CHANNELS)
    projection = None
    for stage in builder.list_modules("stages", "head"):
        if projection:
            update = builder.add_conv(f"{stage}.head", projection, 1, sign=-1)
            features = builder.add_node(Add, f"{stage}.features", features, update)
            # A copy puts the stages' FIFOs of the gain plane in series, instead of in parallel.
            gain = builder.add_node(ChannelSlice, f"{stage}.gain", gain, start=0, stop=1)
        for block in builder.list_modules(f"{stage}.blocks", "0"):
            hidden = builder.add_conv(f"{block}.0", features, 1, relu=True)
            residual = builder.add_conv(f"{block}.1", hidden, 0)
            features = builder.add_node(Add, f"{block}.features", features, residual)
        correction = builder.add_conv(f"{stage}.tail", features, 1)
        coefficients = builder.add_analysis(f"{stage}.analysis", correction)
        coefficients = builder.add_node(Multiply, f"{stage}.masked", coefficients, gain)
        projection = builder.add_synthesis(f"{stage}.projection", coefficients, -1)
    assert projection
    # With the additions in this order, only one tensor needs a FIFO during the last projection.
    estimate = builder.add_node(Add, "estimate", initial, correction)
    consistent = builder.add_node(Add, "consistent", estimate, projection)
    builder.add_node(DepthToSpace, "image", consistent, block=CELL_SIDE)
    return Graph(tuple(builder.nodes))


class _MaskedGraphBuilder:
    """A list of nodes under construction. Each `add_` method returns its last node's name."""

    def __init__(self, weights: Mapping[str, np.ndarray], basis: Basis) -> None:
        self.weights, self.matrix = weights, basis.functions.astype(np.float32)
        self.nodes: list[Node] = [Input(name="y", channels=CHANNEL_COUNT)]

    def list_modules(self, prefix: str, member: str) -> list[str]:
        """Return "prefix.0", "prefix.1" and so on, while the weights have their `member`."""
        modules = (f"{prefix}.{index}" for index in count())
        return list(takewhile(lambda module: f"{module}.{member}" in self.weights, modules))

    def get_weight(self, name: str) -> np.ndarray:
        """Return the array `name` as float32."""
        if name not in self.weights:
            raise FewpixError(f"the masked decoder's weights have no array {name!r}")
        return np.asarray(self.weights[name], np.float32)

    def add_node(self, node_type: type[Node], name: str, *inputs: str, **fields: Any) -> str:
        """Append one node."""
        self.nodes.append(node_type(name=name, inputs=inputs, **fields))
        return name

    def add_plane(self, name: str, channels: slice) -> str:
        """Append the input's 256 `channels` as one plane."""
        tiles = self.add_node(ChannelSlice, name, "y", start=channels.start, stop=channels.stop)
        return self.add_node(DepthToSpace, f"{name}.plane", tiles, block=TILE_SIDE)

    def add_conv(self, name: str, source: str, padding: int, sign: int = 1, **fields: Any) -> str:
        """Append a convolution by `sign` times the filters `name`."""
        weight = sign * self.get_weight(name)
        windows = tuple(Window(length, 1, padding, padding) for length in weight.shape[2:])
        bias = np.zeros(len(weight), np.float32)
        return self.add_node(
            Conv, name, source, weight=weight, bias=bias, windows=windows, **fields
        )

    def add_noise_features(self) -> str:
        """Append each tile's noise level times the noise weights, at each position of the tile."""
        bounds = {"start": NOISE_CHANNEL, "stop": NOISE_CHANNEL + 1}
        level = self.add_node(ChannelSlice, "noise_level", "y", **bounds)
        stride = TILE_SIDE // CELL_SIDE
        weight = np.tile(self.get_weight("noise")[:, None, None, None], (stride, stride))
        bias, windows = np.zeros(len(weight), np.float32), (Window(stride, stride, 0, 0, True),) * 2
        return self.add_node(Conv, "noise", level, weight=weight, bias=bias, windows=windows)

    def add_analysis(self, name: str, image: str) -> str:
        """Append the coefficient plane of a space-to-depth `image`."""
        plane = self.add_node(DepthToSpace, f"{name}.plane", image, block=CELL_SIDE)
        for axis, direction in reversed(list(enumerate(_DIRECTIONS))):
            fields = {"axis": axis, "inverse": False, "matrix": self.matrix}
            plane = self.add_node(BlockTransform, f"{name}.{direction}", plane, **fields)
        return plane

    def add_synthesis(self, name: str, plane: str, sign: int) -> str:
        """Append `sign` times the space-to-depth image of the coefficients `plane`."""
        for axis, (direction, factor) in enumerate(zip(_DIRECTIONS, (1, sign), strict=True)):
            fields = {"axis": axis, "inverse": True, "matrix": factor * self.matrix}
            plane = self.add_node(BlockTransform, f"{name}.{direction}", plane, **fields)
        return self.add_node(SpaceToDepth, name, plane, block=CELL_SIDE)
