"""Post-training quantisation of a float graph, calibrated on sample measurements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from fewpix.graph.fixed_point import PIXEL_FORMAT, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import Conv
from fewpix.graph.ops.add import insert_cast
from fewpix.graph.quantiser import QUANTISATION_RULES, Bits, Quantiser

# Values sampled from each tensor for each calibration frame, in addition to its extremes.
_VALUES_PER_FRAME = 20_000
# Input windows sampled from each convolution of at most `_MAX_TAP_COUNT` taps, for each frame.
_WINDOWS_PER_FRAME = 200
_MAX_TAP_COUNT = 2400


def quantise_graph(
    graph: Graph,
    samples: Iterable[np.ndarray],
    peak: float,
    bits: Bits,
    formats: Mapping[str, FixedPointFormat] | None = None,
) -> Graph:
    """Return the fixed-point form of a float graph.

    Args:
        graph: The float graph.
        samples: Calibration measurements, each (tile rows, tile columns, M).
        peak: The maximum magnitude of any possible measurement.
        bits: The bit widths.
        formats: Output formats by node name, which override `bits` and the calibration.
    """
    return run_quantiser(calibrate_quantiser(graph, samples, peak, bits, formats))


def calibrate_quantiser(
    graph: Graph,
    samples: Iterable[np.ndarray],
    peak: float,
    bits: Bits,
    formats: Mapping[str, FixedPointFormat] | None = None,
    windows_per_frame: int = _WINDOWS_PER_FRAME,
) -> Quantiser:
    """Return the input of `run_quantiser`. The other arguments are those of `quantise_graph`."""
    values, windows = _sample_tensors(graph, samples, windows_per_frame)
    return Quantiser(graph, bits, peak, values, windows, formats or {})


def run_quantiser(quantiser: Quantiser) -> Graph:
    """Return the fixed-point graph. `quantiser` is not changed."""
    graph, quantiser = quantiser.graph, replace(quantiser, nodes={})
    for node in graph:
        quantiser.nodes[node.name] = QUANTISATION_RULES[node](quantiser, node)
    if quantiser.nodes[graph.output.name].format != PIXEL_FORMAT:
        insert_cast(quantiser, graph.output.name, PIXEL_FORMAT)
    return Graph(tuple(quantiser.nodes.values()))


def _sample_tensors(
    graph: Graph, samples: Iterable[np.ndarray], windows_per_frame: int
) -> list[dict[str, np.ndarray]]:
    """Return sampled values of each tensor, and sampled input windows of each convolution."""
    names = [node.name for node in graph]
    session, rng = OnnxSession(graph, names), np.random.default_rng(0)
    convs = [node for node in graph if isinstance(node, Conv) and node.tap_count <= _MAX_TAP_COUNT]
    values, windows = defaultdict(list), defaultdict(list)
    for measurements in samples:
        tensors = dict(zip(names, session(measurements), strict=True))
        for conv in convs:
            source = tensors[conv.inputs[0]]
            windows[conv.name].append(conv.sample_windows(source, windows_per_frame, rng))
        for name, tensor in tensors.items():
            subset = rng.choice(tensor.ravel(), _VALUES_PER_FRAME)
            values[name].append(np.append(subset, [tensor.min(), tensor.max()]))
    return [{name: np.concatenate(parts[name]) for name in parts} for parts in (values, windows)]
