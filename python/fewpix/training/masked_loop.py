"""The training loop of a masked decoder and its sampling policy."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewpix.networks.masked import MaskedBatch, MaskedNetwork, MatrixTransform, round_to_pixels
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE
from fewpix.sensing.masked_input import MAX_NOISE, compute_consistency_gain
from fewpix.sensing.policy import ROUNDING_VARIANCE
from fewpix.training import distributed
from fewpix.training.loop import PhaseRunner
from fewpix.training.loss import Loss
from fewpix.training.patches import PatchSampler
from fewpix.training.scan_pool import ScanPool, Sensor
from fewpix.training.whole_image_pool import WholeImagePool

# Adaptive scans reach 45 dB on smooth scenes, so the loss must be sensitive to that level.
PIXEL_EPSILON = 2e-5
# For each patch size: the divisor of the phase's `patch`, the factor on its `batch`, and the
# fraction of the steps.
PATCH_SIZES = (1, 1, 0.74), (2, 3, 0.16), (4, 6, 0.10)
# The likelihood is linear in the logarithm beyond this log ratio of squared error to variance.
ROBUST_LOG_RATIO = 4.5
# The weight of a coefficient far below the selection threshold, and that of the error map's loss.
MIN_COEFFICIENT_WEIGHT, ERROR_MAP_WEIGHT = 0.03, 0.02
# Gradients are clipped together, so the policy's are scaled to be smaller than the decoder's.
POLICY_WEIGHT = 0.1
# Validation scans crops of this side length, with these measurements per tile after each round.
VALIDATION_SIDE, VALIDATION_COUNTS = 256, np.geomspace(1, 26, 13)
# Quantisation is calibrated on scans that end after two or more of these rounds, with this noise.
CALIBRATION_SCAN_COUNT, CALIBRATION_COUNTS = 40, np.array([1, 3, 10, 26, 64])
CALIBRATION_NOISE = 0, 0, 0, 8, 30


class MaskedTrainer(PhaseRunner[MaskedNetwork]):
    """Trains `network` on scans that its own policy drives.

    A checkpoint does not hold the scans in progress, so a resumed run starts new ones.
    """

    def __init__(
        self,
        network: MaskedNetwork,
        loss: Loss,
        patches: PatchSampler,
        seed: Sequence[int],
        sensor: Sensor | None = None,
    ) -> None:
        super().__init__(network, network.device, loss, seed)
        phase, count = self.phase, self.phase.batch // distributed.get_world_size()
        self.sensor = sensor
        self.pools = [
            ScanPool(
                network.basis,
                patches,
                phase,
                max(phase.patch // divisor // TILE_SIDE, 1) * TILE_SIDE,
                count * factor,
                network.device,
                sensor,
            )
            for divisor, factor, _ in PATCH_SIZES
        ]
        self.whole_image_pool = WholeImagePool(patches, phase, count, network.device)

    def compute_loss(self, module: nn.Module, rng: np.random.Generator, bf16: bool) -> Tensor:
        """Return the sum of both networks' losses on one batch, and advance its scans."""
        if rng.random() < self.phase.whole_image:
            return self._compute_whole_image_loss(module, rng, bf16)
        pool = self.pools[rng.choice(len(self.pools), p=[share for *_, share in PATCH_SIZES])]
        scenes, batch = pool.sample_batch(rng)
        images, (log_variance, tile_mse) = module(batch, bf16)
        thresholds = pool.advance_scans(log_variance.detach(), rng)
        is_adaptive = pool.get_adaptive_flags()
        error = round_to_pixels(images) - scenes
        policy_loss = _compute_likelihood_loss(log_variance, thresholds, error, batch) * is_adaptive
        policy_loss += _compute_error_map_loss(tile_mse, error) * ERROR_MAP_WEIGHT
        loss: Tensor = self.loss(images, scenes, bf16)
        return loss + POLICY_WEIGHT * policy_loss.mean()

    def compute_psnr(self, scenes: Sequence[np.ndarray]) -> float:
        """Return the mean PSNR of adaptive scans at a ratio of 10 %. Only a sensor adds noise."""
        scores = []
        for scene in scenes:
            height, width = (min(n, VALIDATION_SIDE) // TILE_SIDE * TILE_SIDE for n in scene.shape)
            if height and width:
                crop = torch.from_numpy(scene[:height, :width]).to(self.device)[None, None]
                *_, (_, image) = simulate_scan(self.network, crop, VALIDATION_COUNTS, self.sensor)
                mse = (image - crop).square().mean().clamp(min=ROUNDING_VARIANCE)
                scores.append(-10 * float(mse.log10()))
        return float(np.mean(scores or np.nan))

    def _compute_whole_image_loss(
        self, module: nn.Module, rng: np.random.Generator, bf16: bool
    ) -> Tensor:
        """Return the decoder's loss on one pass over a batch of whole-image measurements."""
        scenes, batch = self.whole_image_pool.sample_batch(rng)
        images, _ = module(batch, bf16)
        loss: Tensor = self.loss(self.whole_image_pool.complete_pass(images), scenes, bf16)
        return loss


@torch.no_grad()
def simulate_scan(
    network: MaskedNetwork,
    scene: Tensor,
    counts: np.ndarray,
    sensor: Sensor | None = None,
    noise: float = 0,
) -> Iterator[tuple[MaskedBatch, Tensor]]:
    """Yield the measurements and the image after each round of an adaptive scan.

    Args:
        network: The decoder and the policy.
        scene: (1, 1, height, width), whose sides are multiples of 16.
        counts: The mean number of measurements per tile after each round, from 1.
        sensor: The bench, if there is one.
        noise: Without `sensor`, the standard deviation of white noise in grey levels.
    """
    transform = MatrixTransform.from_basis(network.basis, scene)
    if sensor:
        y, noise = sensor.measure_scenes(scene), sensor.noise
    else:
        y = transform.analyse_images(scene) + torch.randn_like(scene) * (noise / 255)
    attenuation = MAX_NOISE / max(noise, MAX_NOISE)
    y, noise = y * attenuation, noise * attenuation
    gain, level = float(compute_consistency_gain(np.array(noise))), y.new_full([1] * 4, noise / 255)
    scores, mask = torch.zeros_like(scene), torch.zeros_like(scene)
    scores[..., ::TILE_SIDE, ::TILE_SIDE] = 1
    for count in counts:
        scores = scores.masked_fill(mask > 0, torch.inf).flatten()
        mask.view(-1)[scores.topk(round(count * len(scores) / KERNEL_COUNT)).indices] = 1
        batch = MaskedBatch(y * mask, mask * gain, level, transform)
        image, (scores, _) = network(batch)
        yield batch, round_to_pixels(image / attenuation)


def sample_decoder_inputs(
    network: MaskedNetwork, patches: PatchSampler, sensor: Sensor | None = None
) -> list[np.ndarray]:
    """Return packed inputs from scans at many ratios and noise levels, to calibrate formats on."""
    torch.manual_seed(0)
    scenes = patches.sample_batch(CALIBRATION_SCAN_COUNT, 96, np.random.default_rng(0))
    inputs = []
    for index, scene in enumerate(torch.from_numpy(scenes).to(network.device).split(1)):
        counts = CALIBRATION_COUNTS[: 2 + index % (len(CALIBRATION_COUNTS) - 1)]
        noise = CALIBRATION_NOISE[index % len(CALIBRATION_NOISE)]
        *_, (batch, _) = simulate_scan(network, scene, counts, sensor, noise)
        inputs.append(batch.pack_inputs()[0].permute(1, 2, 0).contiguous().cpu().numpy())
    return inputs


def _compute_likelihood_loss(
    log_variance: Tensor, thresholds: Tensor, error: Tensor, batch: MaskedBatch
) -> Tensor:
    """Return each scan's Gaussian negative log-likelihood of its unmeasured coefficients' errors.

    Coefficients are weighted towards those near or above the selection threshold.
    """
    squared_error = batch.transform.analyse_images(error).square() + ROUNDING_VARIANCE / 8
    log_ratio = squared_error.log() - log_variance
    ratio = log_ratio.clamp(max=ROBUST_LOG_RATIO).exp() * (
        1 + (log_ratio - ROBUST_LOG_RATIO).relu()
    )
    weights = (log_variance.detach() - thresholds + 1).sigmoid() + MIN_COEFFICIENT_WEIGHT
    weights = weights * (batch.gain == 0)
    return ((ratio - log_ratio) * weights).sum((1, 2, 3)) / (weights.sum((1, 2, 3)) + 1)


def _compute_error_map_loss(tile_mse: Tensor, error: Tensor) -> Tensor:
    """Return each scan's loss of its predicted PSNR, plus that of its tiles' predicted errors."""
    actual = functional.avg_pool2d(error.square(), TILE_SIDE).clamp(min=ROUNDING_VARIANCE)
    image_log_ratio = (actual.mean((1, 2, 3)) / tile_mse.mean((1, 2, 3))).log()
    tile_loss = functional.smooth_l1_loss(tile_mse.log(), actual.log(), reduction="none")
    return 2 * image_log_ratio.abs() + tile_loss.mean((1, 2, 3))
