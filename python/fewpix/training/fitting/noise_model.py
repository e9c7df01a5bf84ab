"""The measurement noise that `fit` trains for: that of a calibration, or a given SNR."""

import numpy as np
import torch
from torch import Tensor

from fewpix.networks.bench_encoder import apply_point_spread, clip_measurements
from fewpix.networks.encoder import FixedEncoder
from fewpix.optics.psf_estimation import PointSpread
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.operator import SensingOperator

# In grey levels, for a bench with no calibration and no stated SNR.
DEFAULT_NOISE = 4.0
# A real bench deviates from its specification, so each patch's noise is scaled within this range.
NOISE_SCALE_RANGE = (0.5, 1.2)
# Without a flat-field calibration, much of a real bench's error is in the gains of its tiles. A
# patch has gain errors with this probability, and they amount to this fraction of the RMS noise.
GAIN_ERROR_PROBABILITY, GAIN_ERROR_FRACTION = 0.4, 0.7


class NoisyEncoder(FixedEncoder):
    """Simulates calibrated measurements. In training mode, the noise varies between patches.

    Args:
        operator: The sensing operator.
        scenes: Sample scenes (count, 1, height, width), which define the signal level.
        snr: The RMS of the measurements of `scenes` over that of the noise, in dB. By default the
            noise is that of `calibration`, or `DEFAULT_NOISE`.
        calibration: Supplies the blur and the shift, and whether the tile gains are corrected.

    Attributes:
        noise: (M,), the standard deviation of each kernel's noise.
        gain: (M,), the factors by which a calibration compensates for the blur.
        gain_std: The standard deviation of a tile's gain error.
    """

    noise: Tensor
    gain: Tensor

    def __init__(
        self,
        operator: SensingOperator,
        scenes: Tensor,
        snr: float | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__(operator)
        signal = float(measure_scenes(FixedEncoder(operator), scenes).square().mean().sqrt())
        if snr is None:
            noise = (calibration.noise if calibration else DEFAULT_NOISE) / 255 * operator.norms
        else:
            noise = np.full(operator.kernel_count, signal / 10 ** (snr / 20))
        psf = PointSpread(calibration.blur, calibration.shift) if calibration else PointSpread()
        has_gain_error = not np.ptp(calibration.flat) if calibration else snr is not None
        relative_noise = float(np.sqrt(np.square(noise).mean())) / (signal or 1)
        self.bench = psf.bench
        self.gain_std = has_gain_error * GAIN_ERROR_FRACTION * min(relative_noise, 0.25)
        for name, values in (("noise", noise), ("gain", 1 / psf.get_attenuation(operator))):
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)

    @torch.no_grad()
    def forward(self, scenes: Tensor) -> Tensor:
        """Return the noisy measurements of `scenes`, clipped to the operator's range."""
        y = super().forward(apply_point_spread(scenes, self.bench)).permute(0, 2, 3, 1)
        noise_scale = y.new_ones(len(y), 1, 1, 1)
        if self.training:
            has_gain_error = torch.rand_like(noise_scale) < GAIN_ERROR_PROBABILITY
            y = y * (1 + self.gain_std * has_gain_error * torch.randn_like(y[..., :1]))
            noise_scale.uniform_(*NOISE_SCALE_RANGE)
        y = (y + noise_scale * self.noise * torch.randn_like(y)) * self.gain
        return clip_measurements(y, self.operator)


def measure_scenes(encoder: FixedEncoder, scenes: Tensor) -> Tensor:
    """Apply `encoder` in batches of four, since overlapping tiles multiply the memory use."""
    return torch.cat([encoder(batch) for batch in scenes.split(4)])
