"""A masked decoder whose projection is a function, so that it decodes any linear measurements."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Add, ChannelSlice, Concat, Conv, Input
from fewpix.graph.shapes import Window
from fewpix.inference.litert_session import LiteRtSession
from fewpix.inference.runtime import count_cpu_cores
from fewpix.sensing.masked_input import CELL_SIDE, CHANNEL_COUNT

_CELL_CHANNELS = CELL_SIDE**2


class ProjectedDecoder:
    """The convolutions of the float masked `graph`, without its tile transforms, on the CPU.

    Raises:
        FewpixError: `graph` is not the decoder of an adaptive model.
    """

    def __init__(self, graph: Graph) -> None:
        if graph.input_channels != CHANNEL_COUNT or graph.quantised:
            raise FewpixError(
                "these patterns need the float decoder of an adaptive model, such as "
                '`model="whole-best"`'
            )
        self.graph = graph
        self._sessions = [
            LiteRtSession(stage, count_cpu_cores(), rounded=False) for stage in _split_stages(graph)
        ]

    def __reduce__(self) -> tuple[type[ProjectedDecoder], tuple[Graph]]:
        """Pickle only the graph, because a session holds a lock and native memory."""
        return ProjectedDecoder, (self.graph,)

    def refine_image(
        self, image: np.ndarray, project: Callable[[np.ndarray], np.ndarray], noise: float
    ) -> np.ndarray:
        """Return `image` plus the decoder's correction, less the projection of that correction.

        Args:
            image: An estimate that reproduces the measurements, in which 1 is white. Its sides are
                multiples of `CELL_SIDE`.
            project: Returns the part of a correction that contradicts the measurements.
            noise: The standard deviation of a measurement in grey levels.
        """
        cells = _space_to_depth(image)
        state = np.full((*cells.shape[:2], 1), noise / 255, np.float32)
        for session in self._sessions:
            # A session scales its output to grey levels.
            outputs = session(np.concatenate([state, cells], 2)) * np.float32(1 / 256)
            state = outputs[..., :-_CELL_CHANNELS]
            correction = _depth_to_space(outputs[..., -_CELL_CHANNELS:])
            violation = project(correction)
            cells = _space_to_depth(-violation)
        return np.asarray(image + correction - violation, np.float32)


class _Stage(Graph):
    """The part of a graph between two projections, whose output has many channels."""

    def __post_init__(self) -> None:
        """Accept any number of output channels."""


def _split_stages(graph: Graph) -> list[Graph]:
    """Return a graph for each stage of the masked decoder `graph`.

    A stage's input is its state and an image in space-to-depth layout, and its output is the
    features and the correction. The first state is the noise level, and a later one the features.
    """
    layers = [n for n in graph if n.name.startswith("stages.") and isinstance(n, Conv | Add)]
    starts = [index for index, node in enumerate(layers) if node.name.endswith(".head")]
    stages: list[Graph] = []
    for start, stop in pairwise([*starts, len(layers)]):
        head, features, *_, tail = nodes = layers[start:stop]
        (state,) = set(features.inputs) - {head.name}
        channels = graph.shapes[state].channels if stages else 1
        inputs: list[Node] = [
            Input(name="input", channels=channels + _CELL_CHANNELS),
            _slice_input(head.inputs[0], channels, channels + _CELL_CHANNELS),
            *([_slice_input(state, 0, channels)] if stages else _broadcast_noise(graph[state])),
        ]
        output = Concat(name="output", inputs=(*tail.inputs, tail.name))
        stages.append(_Stage((*inputs, *nodes, output)))
    return stages


def _slice_input(name: str, start: int, stop: int) -> Node:
    return ChannelSlice(name=name, inputs=("input",), start=start, stop=stop)


def _broadcast_noise(node: Node) -> list[Node]:
    """Return the nodes that apply the noise weights of `node` to a level for each position."""
    assert isinstance(node, Conv)
    windows = (Window(1, 1, 0, 0),) * 2
    conv = replace(node, weight=node.weight[..., :1, :1], windows=windows)
    return [_slice_input(node.inputs[0], 0, 1), conv]


def _space_to_depth(image: np.ndarray) -> np.ndarray:
    blocks = image.reshape(-1, CELL_SIDE, image.shape[1] // CELL_SIDE, CELL_SIDE).swapaxes(1, 2)
    return blocks.reshape(*blocks.shape[:2], _CELL_CHANNELS).astype(np.float32, copy=False)


def _depth_to_space(cells: np.ndarray) -> np.ndarray:
    blocks = cells.reshape(*cells.shape[:2], CELL_SIDE, CELL_SIDE).swapaxes(1, 2)
    return blocks.reshape(len(cells) * CELL_SIDE, -1)
