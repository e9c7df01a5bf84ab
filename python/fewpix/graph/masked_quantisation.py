"""Quantisation of a masked decoder.

The network's formats are calibrated, since saturating a feature only degrades the correction. The
transforms' formats are not: they cover the worst case, so that the image always reproduces its
measurements.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from fewpix.graph.equalisation import equalise_channels, measure_peaks
from fewpix.graph.fixed_point import WHITE, FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Add, BlockTransform, Conv
from fewpix.graph.quantisation import quantise_graph
from fewpix.graph.quantiser import Bits
from fewpix.graph.transform_scaling import scale_transforms
from fewpix.sensing.basis import Basis
from fewpix.sensing.masked_input import GAIN_FRACTION_BITS, MAX_NOISE

# The default bit widths for each basis. A Walsh function is exact in 2 bits. A 15th bit of the
# lapped measurements would cost a bit of the matrix, since both share a 24-bit accumulator.
MASKED_BITS = {
    "lapped": Bits(readings=14, weights=7, first_image=12, transform_weights=10),
    "walsh": Bits(readings=15, weights=7, first_image=12, transform_weights=2),
}
_INPUT_BITS = 16
_GAIN_FORMAT = FixedPointFormat(GAIN_FRACTION_BITS + 1, GAIN_FRACTION_BITS, signed=False)
_NOISE_FORMAT = FixedPointFormat(8, 0, signed=False).fit_range(MAX_NOISE / 256)
# An image that is synthesised from a subset of its coefficients overshoots, but by less than this.
_OVERSHOOT = 2
# The peak of an equalised channel. It is just below a power of two, which is a format's range.
_FEATURE_PEAK = 0.9
# For each tensor of a projection, the integer bits beyond the correction's, and the fraction bits
# beyond the coefficients'. A forward pass has a gain of at most 4, and the overshoot needs one more
# bit. The tensors that no vertical pass buffers have a guard bit.
_PROJECTION_BITS = {
    "tail": (0, 1),
    "analysis.horizontal": (2, 0),
    "analysis.vertical": (4, 0),
    "masked": (4, 0),
    "projection.vertical": (3, 1),
    "projection.horizontal": (1, 1),
}


def quantise_masked_graph(
    graph: Graph, basis: Basis, samples: Iterable[np.ndarray], bits: Bits | None = None
) -> Graph:
    """Return the fixed-point form of a masked decoder.

    Args:
        graph: The result of `build_masked_graph` or of `equalise_masked_graph`. Its matrices
            may have been replaced by those of a bench.
        basis: The basis of `graph`.
        samples: Results of `pack_decoder_input` for typical scenes, ratios and noise levels.
        bits: The bit widths; by default `MASKED_BITS[basis.name]`. `readings` is the width of the
            measurements that the first transform reads, and `first_image` that of its image.
    """
    samples, bits = list(samples), bits or MASKED_BITS[basis.name]
    graph = equalise_masked_graph(graph, samples)
    peak = basis.operator.peak * WHITE
    formats = _select_formats(graph, measure_peaks(graph, samples), peak, bits)
    graph = scale_transforms(graph, formats, bits.transform_weights)
    return quantise_graph(graph, samples, peak, replace(bits, readings=_INPUT_BITS), formats)


def equalise_masked_graph(graph: Graph, samples: Iterable[np.ndarray]) -> Graph:
    """Return the equivalent float graph whose weights `quantise_masked_graph` rounds.

    Quantisation-aware training starts from these weights.
    """
    hidden = [[node.name] for node in graph if node.relu]
    sums = [node for node in graph if isinstance(node, Add) and node.name.endswith(".features")]
    features = [name for node in sums for name in (node.name, *node.inputs)]
    peaks = measure_peaks(graph, samples)
    return equalise_channels(graph, [*hidden, features], peaks, _FEATURE_PEAK)


def _select_formats(
    graph: Graph, peaks: Mapping[str, np.ndarray], peak: float, bits: Bits
) -> dict[str, FixedPointFormat]:
    """Return the format of every tensor outside the network, for measurements up to `peak`."""
    image = FixedPointFormat(bits.first_image or bits.linear, 0).fit_range(_OVERSHOOT * WHITE)
    # A sum of 16 pixels has 2 more integer bits than the image. A lapped pass gives up fraction
    # bits, since its matrix needs those bits of the accumulator.
    transform = graph["initial.horizontal"]
    assert isinstance(transform, BlockTransform)
    sum_bits = min(image.bits + (1 if transform.overhang else 3), 16)
    formats = {
        "measurements": FixedPointFormat(bits.readings, 0).fit_range(peak),
        "noise_level": _NOISE_FORMAT,
        "initial.vertical": FixedPointFormat(sum_bits, image.frac_bits + sum_bits - image.bits - 2),
        "initial.horizontal": image,
        "estimate": image,
    }
    formats |= {node.name: _GAIN_FORMAT for node in graph if node.name.endswith("gain")}
    tails = [node.name for node in graph if isinstance(node, Conv) and node.name.endswith(".tail")]
    for tail in tails:
        # The correction saturates before it forks, so its range bounds the whole projection.
        width = bits.coefficients - _PROJECTION_BITS["masked"][0]
        frac_bits = FixedPointFormat(width, 0).fit_range(float(peaks[tail].max())).frac_bits
        stage = tail.removesuffix(".tail")
        for name, (integer_bits, guard_bits) in _PROJECTION_BITS.items():
            total_bits = width + integer_bits + guard_bits
            formats[f"{stage}.{name}"] = FixedPointFormat(total_bits, frac_bits + guard_bits)
        if tail != tails[-1]:
            # This projection is not part of the image but the input of a convolution.
            del formats[f"{stage}.projection.horizontal"]
    return formats
