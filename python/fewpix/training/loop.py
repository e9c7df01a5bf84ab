"""The training loop of one phase, for a number of steps or until a deadline."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.io.images import quantise_to_uint8
from fewpix.metrics import compute_mean_psnr
from fewpix.networks.encoder import SensingModule
from fewpix.training import checkpoint, distributed
from fewpix.training.loss import Loss
from fewpix.training.optimiser import Optimiser
from fewpix.training.patches import PatchSampler

CHECKPOINT_INTERVAL_SECONDS = 120
DIVERGENCE_CHECK_INTERVAL = 20


class DivergenceError(FewpixError):
    """The loss is not finite."""


class Autoencoder(nn.Module):
    """An encoder and a decoder, on the GPU if there is one.

    Attributes:
        companion: An optional auxiliary decoder, which is trained on the same measurements.
    """

    def __init__(
        self, encoder: SensingModule, decoder: nn.Module, companion: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.companion = encoder, decoder, companion
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, scenes: Tensor, noise: Tensor | None = None, bf16: bool = False) -> Tensor:
        """Measure and reconstruct `scenes`.

        Args:
            scenes: (batch, 1, height, width), in which 1 is white.
            noise: (batch,), the standard deviation of the measurement noise in grey levels.
            bf16: Run the decoders in bfloat16 mixed precision.

        Returns:
            Grey levels divided by 256. Channel 1 is the companion's image, if there is one.
        """
        y = self.encoder(scenes)
        if noise is not None:
            norms = self.encoder.get_kernels().norm(dim=(1, 2))
            y = y + torch.randn_like(y) * (noise[:, None] * norms / 255)[..., None, None]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            images: Tensor = self.decoder(y)
            if self.companion is not None:
                images = torch.cat([images, self.companion(y)], 1)
        return images[..., : scenes.shape[2], : scenes.shape[3]].float()


class PhaseRunner[Network: nn.Module]:
    """Optimises `network` with the settings of `loss.phase`. A subclass supplies the batches.

    The random numbers of a step depend only on `seed`, the step's index and the process rank.
    """

    def __init__(
        self, network: Network, device: torch.device, loss: Loss, seed: Sequence[int]
    ) -> None:
        self.network, self.device, self.seed = network, device, seed
        self.loss, self.phase = loss.to(device), loss.phase
        self.optimiser = Optimiser(network, self.phase)
        label = "fixed point" if self.phase.quantised else "float"
        self.open_bar = partial(tqdm, desc=label, mininterval=1)
        self._set_training_mode()

    def compute_loss(self, module: nn.Module, rng: np.random.Generator, bf16: bool) -> Tensor:
        """Return the loss of one batch. `module` is the network or its parallel wrapper."""
        raise NotImplementedError

    def compute_psnr(self, scenes: Sequence[np.ndarray]) -> float:
        """Return the mean PSNR on `scenes`. The network is in evaluation mode."""
        raise NotImplementedError

    def run_phase(self, scenes: Sequence[np.ndarray], path: Path) -> None:
        """Train to the end of the phase, resuming from the checkpoint `path` if it exists.

        The PSNR on the validation `scenes` is displayed after each checkpoint.
        """
        total, is_main = self.phase.steps, distributed.is_main_process()
        start = checkpoint.load_checkpoint(path, self.network, self.optimiser)
        distributed.check_consistent(start, "checkpoints")
        module: nn.Module = self.network
        if distributed.get_world_size() > 1:
            # A whole-image batch does not use the policy.
            has_unused = self.phase.whole_image > 0
            module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=has_unused)
        bf16 = not self.phase.quantised and _has_native_bf16(self.device)
        next_save = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        with self.open_bar(total=total, initial=start, unit="step", disable=not is_main) as bar:
            for step in range(start, total):
                self._run_step(module, step, step / total, bf16)
                bar.update()
                if is_main and (step + 1 == total or time.monotonic() > next_save):
                    checkpoint.save_checkpoint(path, step + 1, self.network, self.optimiser)
                    if scenes:
                        bar.set_postfix_str(f"validation {self._validate_network(scenes):.2f} dB")
                    next_save = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def run_until(self, deadline: float) -> int:
        """Train in float32 until `deadline`, a `time.monotonic()` value, and return the step count.

        The phase's `steps` is ignored, and the learning-rate schedule follows the elapsed time.
        """
        start_time = now = time.monotonic()
        step, step_seconds = 0, 0.0
        with self.open_bar(total=1, bar_format="{l_bar}{bar}| {remaining}", leave=False) as bar:
            while now + step_seconds < deadline:
                progress = (now - start_time) / (deadline - start_time)
                bar.update(progress - bar.n)
                self._run_step(self.network, step, progress, bf16=False)
                # A decaying maximum of the step times predicts the next one.
                step, step_seconds = step + 1, max(0.9 * step_seconds, time.monotonic() - now)
                now = time.monotonic()
        return step

    def _run_step(self, module: nn.Module, step: int, progress: float, bf16: bool) -> None:
        """Update the weights from one batch."""
        rng = np.random.default_rng([*self.seed, step, distributed.get_rank()])
        torch.manual_seed(int(rng.integers(2**62)))
        loss = self.compute_loss(module, rng, bf16)
        # Reading the loss waits for a GPU. Once it is not finite, no later loss is.
        is_checked = self.device.type == "cpu" or step % DIVERGENCE_CHECK_INTERVAL == 0
        if is_checked and not loss.isfinite():
            raise DivergenceError(f"training diverged at step {step}; lower the learning rates")
        loss.backward()
        self.optimiser.apply_gradients(step, progress)

    @torch.no_grad()
    def _validate_network(self, scenes: Sequence[np.ndarray]) -> float:
        self.network.eval()
        psnr = self.compute_psnr(scenes)
        self._set_training_mode()
        return psnr

    def _set_training_mode(self) -> None:
        for module in self.network.train().modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(self.phase.batch_statistics)


class Trainer(PhaseRunner[Autoencoder]):
    """Trains an encoder with fixed patterns, and its decoder, on `patches`."""

    def __init__(
        self, network: Autoencoder, loss: Loss, patches: PatchSampler, seed: Sequence[int]
    ) -> None:
        super().__init__(network, network.device, loss, seed)
        self.patches = patches

    def compute_loss(self, module: nn.Module, rng: np.random.Generator, bf16: bool) -> Tensor:
        """Return the loss of the decoder and of any companion on one batch."""
        phase, scenes, noise = self.phase, self._sample_scenes(rng), None
        if phase.noise:
            fractions = torch.rand(len(scenes), device=scenes.device) / phase.noisy_share
            noise = phase.noise * fractions * (fractions <= 1)
        images, *companion_outputs = module(scenes, noise, bf16).split(1, 1)
        loss: Tensor = self.loss(images, scenes, bf16)
        for companion_images in companion_outputs:
            loss = loss + phase.companion_weight * self.loss(companion_images, scenes, bf16)
        return loss

    def compute_psnr(self, scenes: Sequence[np.ndarray]) -> float:
        """Return the mean PSNR on `scenes`. Only a bench encoder adds noise."""
        outputs = (self.network(torch.from_numpy(s)[None, None].to(self.device)) for s in scenes)
        images = [PIXEL_FORMAT.quantise(output[0, 0].cpu().numpy()) for output in outputs]
        return compute_mean_psnr(images, list(map(quantise_to_uint8, scenes)))

    def _sample_scenes(self, rng: np.random.Generator) -> Tensor:
        """Return this process's part of a batch."""
        phase, count = self.phase, self.phase.batch // distributed.get_world_size()
        scenes = self.patches.sample_batch(count, phase.patch, rng, phase.shrink, phase.striped)
        if rng.random() < phase.ragged:
            side_length = phase.patch - rng.integers(
                min(self.network.encoder.tiling.stride, phase.patch)
            )
            scenes = np.ascontiguousarray(scenes[..., :side_length, :side_length])
        return torch.from_numpy(scenes).to(self.device)


def _has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(map(torch.cpu.get_capabilities().get, ("amx_bf16", "avx512_bf16")))
