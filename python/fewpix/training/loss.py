"""The training loss: a pixel term, an optional perceptual term and a term for uniform patches."""

import torch
from torch import Tensor, nn

from fewpix.graph.fixed_point import WHITE
from fewpix.networks.vgg import VggFeatures
from fewpix.training.recipe import Phase

# Added to a patch's mean squared error inside the logarithm, so uniform patches do not dominate.
PIXEL_EPSILON, FEATURE_EPSILON = 1e-4, 1.0
# The order of the p-norm that is a smooth approximation of the maximum error.
PEAK_NORM_ORDER = 6


class Loss(nn.Module):
    """The loss that `phase` specifies. `vgg_weights` is read only for a perceptual loss."""

    def __init__(self, phase: Phase, vgg_weights: str = "", epsilon: float = PIXEL_EPSILON) -> None:
        super().__init__()
        self.phase, self.epsilon = phase, epsilon
        self.features = VggFeatures(phase.perceptual, vgg_weights) if phase.perceptual else None

    def forward(self, images: Tensor, scenes: Tensor, bf16: bool = False) -> Tensor:
        """Return the scalar loss of `images`, in grey levels over 256, against `scenes`."""
        error = images - scenes * WHITE
        # Overshoot beyond black or white is no error, because the output is clipped.
        error = error.masked_fill(((scenes == 0) & (error < 0)) | ((scenes == 1) & (error > 0)), 0)
        loss = self.phase.pixel_weight * self._reduce_error(error, self.epsilon)
        if self.phase.flat_weight:
            is_uniform = scenes.amin((1, 2, 3)) == scenes.amax((1, 2, 3))
            peaks = error[is_uniform].flatten(1).double().norm(PEAK_NORM_ORDER, 1)
            loss = loss + self.phase.flat_weight * peaks.sum().float() / len(scenes)
        if self.features is None:
            return loss
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bf16):
            difference = self.features(scenes + error / WHITE) - self.features(scenes)
        return loss + self._reduce_error(difference.float(), FEATURE_EPSILON)

    def _reduce_error(self, error: Tensor, epsilon: float) -> Tensor:
        """Return the mean over patches of the MSE, or of its logarithm, which tracks mean PSNR."""
        mse = error.square().mean((1, 2, 3))
        return ((mse + epsilon).log() if self.phase.loss == "log" else mse).mean()
