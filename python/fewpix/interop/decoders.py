"""The `float` target as differentiable modules, which decode each channel by itself.

The gain, the noise estimate and the choice of components are computed without a gradient.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import WHITE
from fewpix.graph.ir import Graph
from fewpix.interop.sensing import TileSensing, WholeImageSensing
from fewpix.model import Model
from fewpix.networks.graph_module import GraphModule
from fewpix.networks.linear_function import ArrayMap, apply_linear_map
from fewpix.networks.masked import MaskedDecoder, ProjectedBatch
from fewpix.sensing.capture import Capture
from fewpix.sensing.normalisation import DecoderInput, NormalisedCapture
from fewpix.sensing.operator import Size, check_noise
from fewpix.whole_image.decoder import (
    BLACK_QUANTILE,
    Problem,
    get_solver,
    measures_mean,
    prepare_problem,
)
from fewpix.whole_image.dense_solver import DenseSolver
from fewpix.whole_image.passes import Pass, average_passes
from fewpix.whole_image.solver import OrthogonalSolver

type Noise = float | Tensor | None


class TileDecoder(nn.Module):
    """The float graph of `model`, with the gain that `reconstruct` applies to a dim scene."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = GraphModule(model.reference)

    def forward(
        self, y: Tensor, sensing: TileSensing, noise: Noise = None, mask: Tensor | None = None
    ) -> Tensor:
        """Return the images of `y`. The arguments are those of `ImagingModule.decode`."""
        sensing.check_measurements(y)
        mask, template = sensing.resolve_mask(y, mask), sensing.template
        planes = y.flatten(0, 1)
        captures = _list_captures(template, y, mask, noise)
        inputs = [self._select_input(capture, planes) for capture in captures]
        gains = y.new_tensor([x.gain for x in inputs])[:, None, None, None]
        scaled = (planes * gains).clamp(*map(y.new_tensor, template.sensing.limits))
        if mask is not None:
            packed, count = y.new_tensor(np.stack([x.y for x in inputs])), y.shape[-1]
            scaled = torch.where(mask.flatten(0, 1), scaled * WHITE, packed[..., :count])
            scaled = torch.cat([scaled, packed[..., count:]], -1)
        images = self._run_network(scaled, sensing.size) / (WHITE * gains)
        return images.reshape(*y.shape[:2], *sensing.size)

    @torch.no_grad()
    def _select_input(self, capture: Capture, like: Tensor) -> DecoderInput:
        """Return the input of the last pass over `capture`, after any metering pass."""
        frame = NormalisedCapture(capture, np.dtype(np.uint8))
        (first,) = frame.inputs
        if not frame.is_metering:
            return first
        levels = 256 * self._run_network(like.new_tensor(first.y[None]), first.size)
        frame.submit_outputs(_convert_to_array(levels[0]))
        return frame.inputs[0] if frame.inputs else first

    def _run_network(self, inputs: Tensor, size: Size) -> Tensor:
        images: Tensor = self.network(inputs.permute(0, 3, 1, 2))
        return images[..., : size[0], : size[1]]


class WholeImageDecoder(nn.Module):
    """The masked decoder of the adaptive `model`, in the passes of `decode_bands`.

    Raises:
        FewpixError: `model` has fixed patterns.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = _build_masked_decoder(model.projected_decoder.graph)

    def forward(self, y: Tensor, sensing: WholeImageSensing, noise: Noise = None) -> Tensor:
        """Return the images of `y`. The arguments are those of `ImagingModule.decode`."""
        sensing.check_measurements(y)
        if not y.isfinite().all():
            raise FewpixError("`y` has a measurement that is NaN or infinite")
        solver, bands = get_solver(sensing.operator), y.flatten(0, 1)
        pairs = zip(_convert_to_array(bands), _list_noise_levels(noise, y), strict=True)
        problems = [prepare_problem(solver, band, level) for band, level in pairs]
        scales = y.new_tensor([problem.scale for problem in problems])[:, None]
        solvers = [cast(OrthogonalSolver | DenseSolver, problem.solver) for problem in problems]
        adjoints = [x.apply_estimate_adjoint for x in solvers]
        initial = _apply_maps(bands / scales, [x.estimate for x in solvers], adjoints)
        black_levels = y.new_tensor([problem.black_level for problem in problems])[:, None, None]

        def restore_measurements(images: Tensor) -> Tensor:
            images = torch.maximum(images, black_levels)
            return images + _apply_maps(initial - images, [x.project for x in solvers])

        images = average_passes(initial, partial(self._refine, problems), restore_measurements)
        if not measures_mean(solver, sensing.size):
            images = images - images.flatten(1).quantile(BLACK_QUANTILE, 1)[:, None, None]
        return (images * scales[..., None]).unflatten(0, y.shape[:2])

    def _refine(self, problems: list[Problem], images: Tensor, offset: Size) -> Tensor:
        """Run the pass with `offset` over `images`, (len(problems), height, width)."""
        steps = [Pass(x.solver, x.initial.shape, x.image_noise, offset) for x in problems]
        batch = ProjectedBatch(
            steps[0].pad_images(images)[:, None],
            images.new_tensor([step.noise / 255 for step in steps])[:, None, None, None],
            lambda corrections: _apply_maps(corrections, [step.project for step in steps]),
        )
        refined: Tensor = self.network(batch)[:, 0] / WHITE
        return steps[0].crop_images(refined)


def _list_captures(
    template: Capture, y: Tensor, mask: Tensor | None, noise: Noise
) -> list[Capture]:
    """Return a capture for each channel of each image. Fixed patterns have no noise level."""
    planes = _convert_to_array(y.flatten(0, 1))
    if mask is None:
        return [replace(template, y=plane) for plane in planes]
    levels = _list_noise_levels(template.noise if noise is None else noise, y)
    triples = zip(planes, mask.flatten(0, 1).numpy(force=True), levels, strict=True)
    return [replace(template, y=plane, mask=x, noise=level or 0) for plane, x, level in triples]


def _build_masked_decoder(graph: Graph) -> MaskedDecoder:
    """Return the module that has the layers and the weights of the masked `graph`."""
    names = [node.name for node in graph]
    stage_count = sum(name.startswith("stages.") and name.endswith(".head") for name in names)
    block_count = sum(name.startswith("stages.0.blocks.") and name.endswith(".1") for name in names)
    layers = "stages.0.head", "stages.0.blocks.0.0"
    channels, hidden = (graph.shapes[name].channels for name in layers)
    # The random initial weights must not advance the caller's generator.
    with torch.random.fork_rng([]):
        decoder = MaskedDecoder(channels, hidden, stage_count, block_count)
    decoder.load_from_graph(graph)
    return decoder


def _apply_maps(
    batch: Tensor, maps: Sequence[ArrayMap], adjoints: Sequence[ArrayMap] | None = None
) -> Tensor:
    """Apply one of the linear `maps` to each item of `batch`. By default they are symmetric."""
    triples = zip(batch, maps, adjoints or maps, strict=True)
    return torch.stack([apply_linear_map(*triple) for triple in triples])


def _list_noise_levels(noise: Noise, y: Tensor) -> Sequence[float | None]:
    """Return `noise`, a number or one for each image, for each channel of each image of `y`."""
    if noise is None:
        return [None] * (len(y) * y.shape[1])
    if (levels := torch.as_tensor(noise).reshape(-1, 1)).numel() not in (1, len(y)):
        raise FewpixError(f"`noise=` has {levels.numel()} values, for {len(y)} images")
    check_noise(float(levels.min()))
    check_noise(float(levels.max()))
    return levels.expand(y.shape[:2]).flatten().tolist()


def _convert_to_array(tensor: Tensor) -> np.ndarray:
    return tensor.float().numpy(force=True)
