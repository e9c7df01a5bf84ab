"""The `adaptive` and `hadamard` families: a masked decoder and its sampling policy.

Coefficients are in image layout here: kernel (u, v) of tile (r, c) is element (16r + u, 16c + v).
`graph/masked_decoder.py` builds the same decoder as a graph, from `MaskedDecoder.export_weights`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import WHITE
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv
from fewpix.networks.equivariant import D4_ORDER, EquivariantConv
from fewpix.networks.graph_module import GraphModule
from fewpix.networks.unrolled import IMAGE_CHANNELS, SHUFFLE_FACTOR, TAIL_GAIN, build_block
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE, Basis
from fewpix.sensing.policy import (
    CONSTANTS,
    FEATURE_COUNT,
    ErrorPrediction,
    SamplingPolicy,
    run_policy,
)

# A factor on the noise weights, so that they are near 1 like the other vectors.
_NOISE_SCALE = 4


class MatrixTransform(NamedTuple):
    """An orthonormal transform by the matrices `rows` and `columns`."""

    rows: Tensor
    columns: Tensor

    @classmethod
    def from_basis(cls, basis: Basis, images: Tensor) -> MatrixTransform:
        """Return the transform of `basis` for the size and the device of `images`."""
        tile_counts = (length // TILE_SIDE for length in images.shape[-2:])
        return cls(*(images.new_tensor(basis.build_axis_matrix(count)) for count in tile_counts))

    def analyse_images(self, images: Tensor) -> Tensor:
        """Return the coefficients of `images`, (batch, 1, height, width)."""
        with torch.autocast(images.device.type, enabled=False):
            return self.rows @ images.float() @ self.columns.mT

    def synthesise_images(self, coefficients: Tensor) -> Tensor:
        """Invert `analyse_images`."""
        return MatrixTransform(self.rows.mT, self.columns.mT).analyse_images(coefficients)


class MaskedBatch(NamedTuple):
    """The measurements of a batch of scenes in which 1 is white.

    Attributes:
        y: The coefficients, (batch, 1, height, width), which are 0 where not measured.
        gain: The consistency gain of each coefficient, which is 0 where not measured.
        noise: The standard deviation of a measurement, (batch, 1, 1, 1).
        transform: The transform whose coefficients `y` are.
    """

    y: Tensor
    gain: Tensor
    noise: Tensor
    transform: MatrixTransform

    @property
    def initial(self) -> Tensor:
        """The images of least norm that have these measurements."""
        return self.transform.synthesise_images(self.y)

    def project(self, images: Tensor) -> Tensor:
        """Return the measured part of `images`, weighted by `gain`."""
        return self.transform.synthesise_images(self.transform.analyse_images(images) * self.gain)

    def pack_inputs(self) -> Tensor:
        """Return the graph's input, (batch, 513, tile rows, tile columns): see `masked_input`."""
        y, gain = (functional.pixel_unshuffle(p, TILE_SIDE) for p in (self.y * WHITE, self.gain))
        return torch.cat([y, gain, (self.noise * WHITE).expand_as(y[:, :1])], 1)


class ProjectedBatch(NamedTuple):
    """A decoder's input for any linear measurements of scenes in which 1 is white.

    Attributes:
        initial: Estimates, (batch, 1, height, width), that reproduce the measurements. The sides
            are multiples of 4.
        noise: As for `MaskedBatch`.
        project: Returns the measured part of images, times the consistency gain.
    """

    initial: Tensor
    noise: Tensor
    project: Callable[[Tensor], Tensor]


class MaskedDecoder(nn.Module):
    """Refinement stages that alternate with the exact projection onto the measured kernels.

    It has no biases, and its first filters sum to zero over a replicated border. A uniform scene
    therefore decodes exactly, and scaling the measurements scales the image.
    """

    def __init__(self, channels: int, hidden: int, stages: int, blocks: int) -> None:
        super().__init__()
        build_conv = partial(EquivariantConv, has_bias=False)
        self.noise = nn.Parameter(torch.zeros(channels // D4_ORDER))
        self.stages = nn.ModuleList(
            nn.ModuleDict(
                {
                    "head": build_conv(IMAGE_CHANNELS, channels, 3, padding=1, from_pixels=True),
                    "blocks": nn.Sequential(
                        *(build_block(build_conv, channels, hidden) for _ in range(blocks))
                    ),
                    "tail": build_conv(
                        channels, IMAGE_CHANNELS, 3, padding=1, gain=TAIL_GAIN, to_pixels=True
                    ),
                }
            )
            for _ in range(stages)
        )

    def forward(self, batch: MaskedBatch | ProjectedBatch) -> Tensor:
        """Return the images, (batch, 1, height, width), in grey levels divided by 256."""
        initial = batch.initial * WHITE
        # Bfloat16 is precise enough for a correction, but loses the fine detail of a whole image.
        with torch.autocast(initial.device.type, enabled=False):
            padded = functional.pad(_space_to_depth(initial), (1, 1, 1, 1), "replicate")
            features = functional.conv2d(padded, self._compute_first_filters())
            features = features + self._compute_noise_weights()[:, None, None] * batch.noise * WHITE
        violation = correction = initial
        for index, stage in enumerate(self.stages):
            if index:
                features = features + stage.get_submodule("head")(_space_to_depth(violation))
            for block in stage.get_submodule("blocks").children():
                residual = block(features)
                features = features.to(residual.dtype) + residual
            cells = stage.get_submodule("tail")(features)
            correction = functional.pixel_shuffle(cells, SHUFFLE_FACTOR)
            violation = batch.project(correction)
        return initial + correction - violation

    @torch.no_grad()
    def export_weights(self) -> dict[str, np.ndarray]:
        """Return the weights by the names that `build_masked_graph` takes."""
        weights = {name: layer.expand_weight() for name, layer in self._get_layers().items()}
        weights["stages.0.head"] = self._compute_first_filters()
        weights["noise"] = self._compute_noise_weights()
        return {name: weight.cpu().numpy().copy() for name, weight in weights.items()}

    @torch.no_grad()
    def load_from_graph(self, graph: Graph) -> int:
        """Copy each convolution of a masked `graph` of equal name and shape; return the count."""
        weights = {node.name: torch.tensor(node.weight) for node in graph if isinstance(node, Conv)}
        copied_count = 0
        for name, layer in self._get_layers().items():
            if name in weights and weights[name].shape == layer.expand_weight().shape:
                # The graph's later heads read the negated projection.
                is_negated = name.endswith("head") and name != "stages.0.head"
                layer.load_weight(-weights[name] if is_negated else weights[name])
                copied_count += 1
        if len(noise := weights["noise"]) == len(self.noise) * D4_ORDER:
            self.noise.copy_(noise.view(len(self.noise), -1).mean(1) / _NOISE_SCALE)
        return copied_count

    def _get_layers(self) -> dict[str, EquivariantConv]:
        """Return the convolutions by their names in a graph."""
        return {
            # A block's convolutions are its modules 0 and 2, around the ReLU.
            name.removesuffix(".2") + ".1" * name.endswith(".2"): layer
            for name, layer in self.named_modules()
            if isinstance(layer, EquivariantConv)
        }

    def _compute_first_filters(self) -> Tensor:
        weight = self._get_layers()["stages.0.head"].expand_weight()
        return weight - weight.mean((1, 2, 3), keepdim=True)

    def _compute_noise_weights(self) -> Tensor:
        return self.noise.repeat_interleave(D4_ORDER) * _NOISE_SCALE


class MaskedGraphModule(GraphModule):
    """A masked decoder's graph as a module. Its batches must be in the graph's basis.

    The biases stay zero, so that the decoder remains equivariant to scale.
    """

    def __init__(self, graph: Graph, initial_graph: Graph | None = None) -> None:
        super().__init__(graph, initial_graph)
        for layer in self.layers:
            layer.get_parameter("bias").requires_grad_(False)

    def forward(self, batch: MaskedBatch) -> Tensor:  # type: ignore[override]
        """Return the images, as `MaskedDecoder` does."""
        return super().forward(batch.pack_inputs())


class PolicyModule(nn.Module):
    """The policy as a module, whose parameters are initially `weights`."""

    def __init__(self, weights: Mapping[str, Tensor | np.ndarray]) -> None:
        super().__init__()
        parameters = {
            name: nn.Parameter(torch.asarray(w, copy=True)) for name, w in weights.items()
        }
        self.weights = nn.ParameterDict(parameters)
        for name, constant in CONSTANTS.items():
            self.register_buffer(name, torch.from_numpy(constant), persistent=False)

    @classmethod
    def from_size(cls, width: int, blocks: int) -> PolicyModule:
        """Return an untrained policy with `width` hidden channels and `blocks` blocks."""
        # Each matrix's inputs, outputs, and the factor on its random initial weights.
        shapes = {"input": (FEATURE_COUNT, width, 1.0)}
        for block in range(blocks):
            shapes[f"reduce{block}"] = width, 3 * width // 8, 1
            shapes[f"context{block}"] = 9 * (3 * width // 8), width, 0.3
            shapes[f"expand{block}"] = width, width, 1
            shapes[f"project{block}"] = width, width, 0.3
        shapes |= {"output": (width, KERNEL_COUNT, 0.03), "calibration": (width, 1, 0.03)}
        weights = {
            name: torch.randn(inputs, outputs) * gain / inputs**0.5
            for name, (inputs, outputs, gain) in shapes.items()
        }
        # The initial prediction is the local level of the measurements, without its whitening.
        whitening = torch.from_numpy(CONSTANTS["whitening"]).clamp(min=1)
        weights |= {"bias": -whitening.log() / 2, "skip": torch.zeros(KERNEL_COUNT)}
        return cls(weights | {"level_gains": torch.tensor([0.4, 0.2])})

    def forward(self, estimate: Tensor, batch: MaskedBatch) -> ErrorPrediction:
        """Return the predicted error of the coefficients `estimate`, all in image layout."""
        estimate, y, mask = (
            functional.pixel_unshuffle(plane, TILE_SIDE).permute(0, 2, 3, 1).contiguous()
            for plane in (estimate, batch.y, (batch.gain > 0).float())
        )
        weights = dict(self.weights.items()) | dict(self.named_buffers())
        log_variance, tile_mse = run_policy(torch, weights, estimate, y, mask, batch.noise)
        log_variance = functional.pixel_shuffle(log_variance.permute(0, 3, 1, 2), TILE_SIDE)
        return ErrorPrediction(log_variance, tile_mse[:, None])

    def export_policy(self) -> SamplingPolicy:
        """Return the policy with the current weights."""
        return SamplingPolicy({n: w.detach().cpu().numpy().copy() for n, w in self.weights.items()})


class MaskedNetwork(nn.Module):
    """A masked decoder and the policy that selects its coefficients, on the GPU if there is one."""

    def __init__(self, basis: Basis, decoder: nn.Module, policy: PolicyModule) -> None:
        super().__init__()
        self.basis, self.decoder, self.policy = basis, decoder, policy
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.to(self.device)

    def forward(
        self, batch: MaskedBatch | ProjectedBatch, bf16: bool = False
    ) -> tuple[Tensor, ErrorPrediction | None]:
        """Return the images in grey levels divided by 256 and, for tiles, their predicted error."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            images: Tensor = self.decoder(batch)
            if isinstance(batch, ProjectedBatch):
                return images, None
            estimate = batch.transform.analyse_images(round_to_pixels(images))
            return images, self.policy(estimate, batch)


def build_network(
    basis: Basis,
    channels: int = 32,
    hidden: int = 48,
    stages: int = 2,
    blocks: int = 2,
    policy_width: int = 128,
    policy_blocks: int = 1,
) -> MaskedNetwork:
    """Return an untrained decoder and policy. The keywords are a recipe's `network` keys.

    Args:
        basis: The basis whose coefficients the policy selects.
        channels: The number of feature channels, a multiple of 8.
        hidden: The number of channels inside a residual block, a multiple of 8.
        stages: The number of refinement stages.
        blocks: The number of residual blocks in each stage.
        policy_width: The number of hidden channels of the policy, a multiple of 8.
        policy_blocks: The number of the policy's blocks, each of which sees one tile further.
    """
    if any(count % D4_ORDER for count in (channels, hidden, policy_width)):
        raise FewpixError(f"channels, hidden and policy_width must be multiples of {D4_ORDER}")
    decoder = MaskedDecoder(channels, hidden, stages, blocks)
    return MaskedNetwork(basis, decoder, PolicyModule.from_size(policy_width, policy_blocks))


def round_to_pixels(images: Tensor) -> Tensor:
    """Return a decoder's output as 8-bit pixels, scaled so that 1 is white, without a gradient."""
    return (images.detach() * 256).round().clamp(0, 255) / 255


def _space_to_depth(images: Tensor) -> Tensor:
    cells = functional.pixel_unshuffle(images, SHUFFLE_FACTOR)
    return cells.contiguous(memory_format=torch.channels_last)
