"""A pool of whole-image reconstructions in progress, from which a masked decoder is trained.

A decoder refines an image in several passes. Each training step runs one pass on one batch, and
keeps the result as the input of that batch's next pass.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from fewpix.graph.fixed_point import WHITE
from fewpix.networks.linear_function import apply_linear_map
from fewpix.networks.masked import ProjectedBatch
from fewpix.training.bench_scenes import sample_bench_scenes
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Phase
from fewpix.training.scan_pool import sample_noise_levels
from fewpix.whole_image.decoder import MIN_SIGNAL_TO_NOISE
from fewpix.whole_image.dense import DenseOperator
from fewpix.whole_image.dense_solver import DenseSolver
from fewpix.whole_image.operator import BasisOperator, WholeImageOperator
from fewpix.whole_image.passes import PASS_OFFSETS, Pass, restore_measurements
from fewpix.whole_image.solver import OrthogonalSolver, Solver

POOL_BATCHES = 24
# For each scene size: the divisor of the phase's `patch`, the factor on its `batch`, and the
# fraction of the batches.
SCENE_SIZES = (1, 1, 0.2), (2, 3, 0.42), (4, 9, 0.38)
# The relative frequency of each basis and order. "jittered" is a perturbed default order.
ORDER_WEIGHTS = {
    ("hadamard", "cake-cutting"): 30,
    ("hadamard", "zigzag"): 12,
    ("hadamard", "jittered"): 8,
    ("hadamard", "sequency"): 2,
    ("fourier", "circular"): 12,
    ("fourier", "square"): 3,
    ("fourier", "jittered"): 5,
    ("haar", "coarse-to-fine"): 10,
    ("haar", "subband"): 10,
    ("haar", "jittered"): 3,
}
# The mean and the standard deviation of the logarithm of a basis's sampling ratio.
LOG_RATIO = np.log(0.14), 0.75
# The fraction of batches with random patterns, among scenes up to `MAX_RANDOM_SIDE` pixels wide.
RANDOM_SHARE, MAX_RANDOM_SIDE = 0.25, 64
RANDOM_KINDS, RANDOM_RATIOS = ("gaussian", "gaussian", "speckle", "tiles"), (0.05, 0.1, 0.25, 0.4)
# The noise level that a decoder is given is an estimate, within this range of factors.
NOISE_ESTIMATE_RANGE = 0.5, 1.25


@dataclass
class _Reconstruction:
    """A batch of `scenes`, (batch, side, side), whose next pass has the input `images`."""

    scenes: np.ndarray
    solver: Solver
    initial: np.ndarray
    images: np.ndarray
    noise: float
    pass_index: int = 0

    @property
    def next_pass(self) -> Pass:
        """The pass whose input is `images`."""
        return Pass(self.solver, self.scenes.shape[1:], self.noise, PASS_OFFSETS[self.pass_index])


class WholeImagePool:
    """Batches of `batch_size` scenes of the phase's `patch`, or of more smaller ones."""

    def __init__(
        self, patches: PatchSampler, phase: Phase, batch_size: int, device: torch.device
    ) -> None:
        self.patches, self.phase, self.batch_size, self.device = patches, phase, batch_size, device
        self.pending: list[_Reconstruction] = []

    def sample_batch(self, rng: Generator) -> tuple[Tensor, ProjectedBatch]:
        """Select the batch of the next step, and return its scenes and the decoder's input."""
        if rng.random() * POOL_BATCHES >= len(self.pending):
            self.pending.append(self._start_reconstruction(rng))
        else:
            self.pending.append(self.pending.pop(rng.integers(len(self.pending))))
        state = self.pending[-1]
        step, project = state.next_pass, state.next_pass.project
        scenes, images = (
            torch.from_numpy(array[:, None]).to(self.device)
            for array in (state.scenes, step.pad_images(state.images))
        )
        noise = images.new_full((1, 1, 1, 1), state.noise / 255)
        projection = partial(apply_linear_map, forward=project, adjoint=project)
        return scenes, ProjectedBatch(images, noise, projection)

    def complete_pass(self, outputs: Tensor) -> Tensor:
        """Store a decoder's `outputs` for the last batch, and return them without their padding."""
        state = self.pending[-1]
        outputs = state.next_pass.crop_images(outputs)
        state.pass_index += 1
        if state.pass_index < len(PASS_OFFSETS):
            images = outputs.detach()[:, 0].float().cpu().numpy() / np.float32(WHITE)
            state.images = restore_measurements(images, state.initial, state.solver)
        else:
            self.pending.pop()
        return outputs

    def _start_reconstruction(self, rng: Generator) -> _Reconstruction:
        divisor, factor, _ = SCENE_SIZES[rng.choice(3, p=[share for *_, share in SCENE_SIZES])]
        side_length = self.phase.patch // divisor
        scenes = sample_bench_scenes(self.patches, self.batch_size * factor, side_length, rng)
        operator, solver = _sample_operator(side_length, rng)
        noise = float(sample_noise_levels(self.phase, 1, rng)[0])
        y = operator.forward(scenes)
        y += noise / 255 * operator.norms * rng.standard_normal(y.shape, np.float32)
        noise *= rng.uniform(*NOISE_ESTIMATE_RANGE)
        solver = solver.discard_components(MIN_SIGNAL_TO_NOISE * (noise / 255) ** 2)
        initial = solver.estimate(y)
        return _Reconstruction(scenes, solver, initial, initial, noise * solver.noise_gain)


def _sample_operator(side_length: int, rng: Generator) -> tuple[WholeImageOperator, Solver]:
    """Return a subset of a basis, or random patterns, and its solver."""
    if side_length <= MAX_RANDOM_SIDE and rng.random() < RANDOM_SHARE:
        kind, ratio = str(rng.choice(RANDOM_KINDS)), float(rng.choice(RANDOM_RATIOS))
        return _build_random_operator(kind, side_length, ratio)
    weights = np.array(list(ORDER_WEIGHTS.values()))
    basis, order = list(ORDER_WEIGHTS)[rng.choice(len(weights), p=weights / weights.sum())]
    operator = _build_complete_operator(basis, side_length, None if order == "jittered" else order)
    ranks = np.arange(operator.measurement_count)
    if order == "jittered":
        ranks = np.argsort(ranks * rng.lognormal(0, rng.uniform(0.2, 1.2), len(ranks)))
    count = max(round(rng.lognormal(*LOG_RATIO) * len(ranks)), 4)
    operator = operator.select_measurements(ranks[:count])
    return operator, OrthogonalSolver(operator)


@cache
def _build_complete_operator(basis: str, side_length: int, order: str | None) -> BasisOperator:
    return BasisOperator.create(basis, (side_length, side_length), order=order)


@cache
def _build_random_operator(
    kind: str, side_length: int, ratio: float
) -> tuple[WholeImageOperator, Solver]:
    """Return seeded patterns of one of `RANDOM_KINDS`. They are cached, as their solver is slow."""
    rng, count = np.random.default_rng(0), max(round(ratio * side_length**2), 1)
    patterns = rng.standard_normal((count, side_length, side_length), np.float32)
    if kind == "speckle":
        field = patterns + 1j * rng.standard_normal(patterns.shape, np.float32)
        patterns = np.abs(ndimage.gaussian_filter(field, 1.2, axes=(1, 2))) ** 2
    elif kind == "tiles":
        halves = np.arange(side_length) * 2 // side_length
        patterns *= 2 * halves[:, None] + halves == np.arange(count)[:, None, None] % 4
    return DenseOperator(patterns), DenseSolver(patterns)
