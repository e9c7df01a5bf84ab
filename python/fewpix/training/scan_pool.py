"""A pool of scans in progress, from which a masked decoder and its policy are trained.

Each training step advances the scans of its batch by one round, so that on-policy masks cost no
extra forward pass. A finished scan is replaced by a new patch.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from fewpix.networks.encoder import FixedEncoder
from fewpix.networks.masked import MaskedBatch, MatrixTransform
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE, UNIFORM_ORDER, Basis
from fewpix.sensing.masked_input import MAX_NOISE, compute_consistency_gain
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Phase

# The number of scans in a pool, in batches.
POOL_BATCHES = 6
# The range of the factor by which a round multiplies a scan's number of measurements.
GROWTH_RANGE = 1.1, 1.9
# A scan ends at one of these mean numbers of measurements per tile, chosen at random.
FINAL_COUNTS = 100, 100, 100, 240
# The fractions of scans that are uniform, that have a region of interest, and that lose exposures.
UNIFORM_SHARE, REGION_SHARE, DROPOUT_SHARE = 0.1, 0.06, 0.06
# Noise levels are log-uniform, over this ratio below the phase's `noise`.
NOISE_RANGE_RATIO = 64
# The noise level that a bench reports is an estimate, within this range of factors.
NOISE_ESTIMATE_RANGE = 0.7, 1.6
# A priority that overrides any score of the policy.
_FORCED = 1e4


class Sensor:
    """A simulated bench that measures all 256 kernels of `encoder`.

    Attributes:
        noise: The standard deviation of its random error in grey levels, over the lowest tenth of
            the frequencies and the scenes `samples`.
    """

    def __init__(self, encoder: FixedEncoder, samples: Tensor) -> None:
        self.encoder = encoder
        difference = (encoder(samples) - encoder(samples))[:, UNIFORM_ORDER[: KERNEL_COUNT // 10]]
        self.noise = 255 * float(difference.square().mean() / 2) ** 0.5

    def measure_scenes(self, scenes: Tensor) -> Tensor:
        """Return the measurements of `scenes`, in image layout and on their device."""
        return functional.pixel_shuffle(self.encoder(scenes.cpu()), TILE_SIDE).to(scenes.device)


class ScanPool:
    """Scans of square patches of `side_length` pixels, of which `batch_size` advance in a step.

    Args:
        basis: The basis of the tiles.
        patches: The source of the scenes.
        phase: The noise and downscaling settings.
        side_length: A multiple of 16.
        batch_size: The number of scans in a batch.
        device: The device that stores the pool.
        sensor: The bench that measures the scenes. By default the coefficients are exact but
            for the phase's white noise.
    """

    def __init__(
        self,
        basis: Basis,
        patches: PatchSampler,
        phase: Phase,
        side_length: int,
        batch_size: int,
        device: torch.device,
        sensor: Sensor | None = None,
    ) -> None:
        self.patches, self.phase, self.sensor = patches, phase, sensor
        self.side_length, self.batch_size, self.device = side_length, batch_size, device
        size = POOL_BATCHES * batch_size
        # For each scan: its scene, its noisy coefficients, their priorities, and its mask.
        self.planes = torch.zeros(4, size, 1, side_length, side_length, device=device)
        self.transform = MatrixTransform.from_basis(basis, self.planes)
        self.is_adaptive = np.zeros(size, bool)
        self.noise, self.counts, self.final_counts = np.zeros((3, size))
        self.indices = np.arange(0)

    def sample_batch(self, rng: Generator) -> tuple[Tensor, MaskedBatch]:
        """Select the scans of the next step, and return their scenes and their measurements."""
        self.indices = rng.choice(len(self.counts), self.batch_size, replace=False)
        if len(finished := self.indices[(self.counts >= self.final_counts)[self.indices]]):
            self._start_scans(finished, rng)
        scenes, y, _, mask = self.planes[:, self._upload(self.indices)]
        noise = self.noise[self.indices, None, None, None]
        gain = mask * self._upload(compute_consistency_gain(noise))
        return scenes, MaskedBatch(y * mask, gain, self._upload(noise / 255), self.transform)

    def advance_scans(self, log_variance: Tensor, rng: Generator) -> Tensor:
        """Add a round to the scans of the last batch, and return each one's selection threshold."""
        self.counts[self.indices] *= rng.uniform(*GROWTH_RANGE, self.batch_size)
        is_adaptive = self._upload(self.is_adaptive[self.indices, None, None, None])
        return self._extend_masks(self.indices, log_variance * is_adaptive)

    def get_adaptive_flags(self) -> Tensor:
        """Return 1 for each scan of the last batch that is adaptive, and else 0."""
        return self._upload(self.is_adaptive[self.indices])

    def _extend_masks(self, indices: np.ndarray, scores: Tensor | float) -> Tensor:
        """Extend each mask to its count by `scores` plus the priorities; return the thresholds."""
        positions = self._upload(indices)
        priorities, mask = self.planes[2:, positions]
        totals = (priorities + scores).masked_fill(mask > 0, _FORCED)
        ratios = self.counts[indices, None].clip(max=KERNEL_COUNT) / KERNEL_COUNT
        ranks = (ratios * self.side_length**2).astype(np.int64) - 1
        ordered = totals.flatten(1).sort(descending=True).values
        thresholds = ordered.gather(1, self._upload(ranks))[..., None, None]
        self.planes[3, positions] = (totals >= thresholds).float()
        return thresholds

    def _start_scans(self, indices: np.ndarray, rng: Generator) -> None:
        """Replace the scans at `indices` by new patches after their first round."""
        phase, count, is_first = self.phase, len(indices), self.counts[indices] == 0
        # Small patches stand for small scenes, which show a whole object.
        reduction = phase.patch / self.side_length
        patches = self.patches.sample_batch(
            count, self.side_length, rng, phase.shrink * reduction, phase.striped
        )
        self.is_adaptive[indices] = rng.random(count) >= UNIFORM_SHARE
        self.noise[indices] = sample_noise_levels(phase, count, rng)
        # The first scans end at random counts, so that the pool's scans are not in step.
        final_counts = rng.choice(FINAL_COUNTS, count)
        self.final_counts[indices] = final_counts ** np.where(is_first, rng.random(count), 1)
        self.counts[indices] = 1

        scenes = self._upload(patches)
        if self.sensor:
            y = self.sensor.measure_scenes(scenes)
            self.noise[indices] = self.sensor.noise * rng.uniform(*NOISE_ESTIMATE_RANGE, count)
        else:
            y = self.transform.analyse_images(scenes)
            y += torch.randn_like(y) * self._upload(self.noise[indices, None, None, None] / 255)
        # A scan attenuates a scene whose noise exceeds the decoder's range.
        gains = MAX_NOISE / self.noise[indices].clip(min=MAX_NOISE)
        self.noise[indices] *= gains
        scenes, y = (x * self._upload(gains[:, None, None, None]) for x in (scenes, y))
        priorities = np.stack([self._sample_priorities(index, rng) for index in indices])
        planes = scenes, y, self._upload(priorities[:, None]), torch.zeros_like(y)
        self.planes[:, self._upload(indices)] = torch.stack(planes)
        self._extend_masks(indices, 0)

    def _sample_priorities(self, index: int, rng: Generator) -> np.ndarray:
        """Return what scan `index` adds to the policy's scores, or else its fixed order."""
        tile_count = self.side_length // TILE_SIDE
        ranks = np.argsort(UNIFORM_ORDER).reshape(TILE_SIDE, TILE_SIDE).astype(np.float32)
        priorities = np.tile(ranks * -float(not self.is_adaptive[index]), (tile_count, tile_count))
        if self.is_adaptive[index] and rng.random() < REGION_SHARE:
            top, left = rng.integers(tile_count, size=2) * TILE_SIDE
            priorities[top:, left:] = rng.uniform(-6, 6)
        if rng.random() < DROPOUT_SHARE:
            priorities[rng.random(priorities.shape) < rng.uniform(0, 0.1)] = -_FORCED
        priorities[::TILE_SIDE, ::TILE_SIDE] = _FORCED
        return priorities

    def _upload(self, array: np.ndarray) -> Tensor:
        """Copy `array` to the device without waiting for it, as float32 unless it holds indices."""
        tensor = torch.from_numpy(array if array.dtype.kind == "i" else array.astype(np.float32))
        is_cuda = self.device.type == "cuda"
        return (tensor.pin_memory() if is_cuda else tensor).to(self.device, non_blocking=True)


def sample_noise_levels(phase: Phase, count: int, rng: Generator) -> np.ndarray:
    """Return the noise of `count` scenes in grey levels: 0, or else log-uniform."""
    is_noisy = rng.random(count) < phase.noisy_share
    return np.asarray(phase.noise * is_noisy / NOISE_RANGE_RATIO ** rng.random(count))
