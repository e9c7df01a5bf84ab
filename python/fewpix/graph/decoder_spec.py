"""A fixed-point decoder graph with the sensing operator whose measurements it decodes."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph
from fewpix.graph.to_onnx import to_onnx
from fewpix.sensing.basis import KERNEL_COUNT, Basis
from fewpix.sensing.masked_input import CHANNEL_COUNT
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.policy import SamplingPolicy


@dataclass(frozen=True, eq=False)
class DecoderSpec:
    """The part of a model that the compiler and the hardware targets use.

    Attributes:
        name: The model's name.
        sensing: The sensing operator.
        decoder: The fixed-point graph that reconstructs images from the operator's measurements.
        policy: The sampling policy of an adaptive model, or None. Its weights are rounded to
            float16, as a model file stores them.
    """

    name: str
    sensing: SensingOperator = field(repr=False)
    decoder: Graph = field(repr=False)
    policy: SamplingPolicy | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not self.decoder.quantised:
            raise FewpixError(f"the decoder of {self.name} is not quantised")
        check_graph_matches_operator(self.decoder, self.sensing)
        if self.policy:
            if not self.basis:
                raise FewpixError(f"{self.name} has a policy, but not the kernels of a basis")
            object.__setattr__(self, "policy", _round_policy(self.policy))

    @property
    def basis(self) -> Basis | None:
        """The basis of a decoder that takes masked captures, or None for fixed patterns."""
        return find_basis(self.sensing)

    @property
    def is_adaptive(self) -> bool:
        """Whether the model has a policy, which selects the kernels of each tile during a scan."""
        return self.policy is not None

    @cached_property
    def identity(self) -> str:
        """The first 16 hex digits of the SHA-256 of the operator, the decoder and any policy."""
        content = self.sensing.identity.encode() + to_onnx(self.decoder).SerializeToString()
        for name, array in sorted(self.policy.weights.items()) if self.policy else ():
            content += name.encode() + array.astype("<f2").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]


def check_graph_matches_operator(graph: Graph, sensing: SensingOperator) -> None:
    """Raise FewpixError unless `graph` decodes `sensing`'s measurements at every frame size."""
    if find_basis(sensing):
        if graph.input_channels != CHANNEL_COUNT:
            raise FewpixError(
                f"the decoder takes {graph.input_channels} channels per tile, but the kernels are "
                f"an adaptive model's, whose masked input has {CHANNEL_COUNT}"
            )
    elif graph.input_channels != sensing.kernel_count:
        raise FewpixError(
            f"the decoder takes {graph.input_channels} measurements per tile, but there are "
            f"{sensing.kernel_count} kernels"
        )
    stride, min_tiles = sensing.tiling.stride, 1 + sensing.tiling.extra_tiles
    for extent in graph.shapes[graph.output.name][1:]:
        if extent.scale != stride or extent.get_length(min_tiles) < stride:
            raise FewpixError(
                f"the decoder outputs {extent.scale}n{extent.offset:+d} pixels for n tiles, which "
                f"is not the image of kernels at stride {stride}"
                + "; pad its convolutions, or set `origin=` and `extra_tiles=`"
                * (extent.scale == stride)
            )
    for name, shape in graph.shapes.items():
        if min(shape.get_size((min_tiles, min_tiles))) < 1:
            raise FewpixError(f"{name} is empty for a frame of one tile; pad its convolution")


def _round_policy(policy: SamplingPolicy) -> SamplingPolicy:
    """Return `policy` with float16 precision. Raise FewpixError unless it can be evaluated."""
    with np.errstate(over="ignore"):
        weights = {name: x.astype("f2").astype("f4") for name, x in policy.weights.items()}
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise FewpixError(f"the policy's weights {name!r} are not finite in float16")
    policy, tile = SamplingPolicy(weights), np.zeros((1, 1, KERNEL_COUNT), np.float32)
    try:
        policy.predict_error(tile, tile, tile > 0, 0)
    except (KeyError, IndexError, ValueError) as error:
        raise FewpixError(f"the policy has missing or misshapen weights: {error}") from error
    return policy
