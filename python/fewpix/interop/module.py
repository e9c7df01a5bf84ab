"""A model's sensing and float decoder as one differentiable `torch.nn.Module`."""

import numpy as np
import torch
from torch import Tensor, nn

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.interop.decoders import Noise, TileDecoder, WholeImageDecoder
from fewpix.interop.sensing import (
    Patterns,
    TileSensing,
    WholeImageSensing,
    create_sensing,
    resolve_model,
)
from fewpix.model import Model
from fewpix.sensing.capture import Capture
from fewpix.whole_image.capture import WholeImageCapture


class ImagingModule(nn.Module):
    """Measures and decodes images, (batch, channels, height, width), in which 1 is white.

    Measurements are (batch, channels, tile rows, tile columns, M) for a model's patterns, and
    (batch, channels, M) for whole-image patterns, in the units of a capture's `y`.

    Attributes:
        model: The model, whose weights do not change with `decoder`.
        sensing: The linear measurement. It has no parameters.
        decoder: The float decoder, whose weights are trainable.
    """

    def __init__(self, model: Model, sensing: TileSensing | WholeImageSensing) -> None:
        super().__init__()
        self.model, self.sensing = model, sensing
        is_tiled = isinstance(sensing, TileSensing)
        self.decoder = TileDecoder(model) if is_tiled else WholeImageDecoder(model)

    def forward(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the reconstruction of `images` from their noise-free measurements."""
        return self.decode(self.measure(images, mask), 0, mask)

    def measure(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the measurements of `images`. `mask` is as for `decode`."""
        y: Tensor = self.sensing(images, **self._build_mask_option(mask))
        return y

    def decode(self, y: Tensor, noise: Noise = None, mask: Tensor | None = None) -> Tensor:
        """Return the images of the measurements `y`, unclipped.

        Args:
            y: The measurements.
            noise: Their noise in grey levels: a number, or one for each image. By default it is
                estimated for whole-image patterns. Fixed-pattern models do not use it.
            mask: For an adaptive model's tiles, whether each element of `y` was measured. It
                replaces the module's mask.

        Raises:
            FewpixError: An argument has the wrong shape, or a measurement is out of range.
        """
        images: Tensor = self.decoder(y, self.sensing, noise, **self._build_mask_option(mask))
        return images

    def select_masks(self, images: Tensor, ratio: float | None = None) -> Tensor:
        """Return the `mask` that an adaptive scan at `ratio` selects for each channel of `images`.

        The scan is that of `Model.measure`, and has no gradient.
        """
        self.sensing.check_images(images)
        if not (isinstance(self.sensing, TileSensing) and self.model.is_adaptive):
            raise FewpixError("only the tiles of an adaptive model have a mask")
        planes = images.flatten(0, 1).float().numpy(force=True)
        masks = np.array([self.model.measure(plane, ratio=ratio).mask for plane in planes])
        return torch.as_tensor(masks, device=images.device).unflatten(0, images.shape[:2])

    def convert_capture(self, capture: Capture | WholeImageCapture) -> Tensor:
        """Return the measurements of `capture`, which has these patterns, as a batch of one."""
        return self.sensing.convert_capture(capture)

    def _build_mask_option(self, mask: Tensor | None) -> dict[str, Tensor]:
        if mask is not None and not isinstance(self.sensing, TileSensing):
            raise FewpixError("`mask=` needs the tiles of an adaptive model")
        return {} if mask is None else {"mask": mask}


def create_torch_module(
    model: Model | PathLike, patterns: Patterns, ratio: float | None = None
) -> ImagingModule:
    """Return a differentiable module that measures and decodes as the `float` target does.

    Args:
        model: A model, a shipped name or a file. Whole-image patterns need an adaptive model, such
            as "whole-best".
        patterns: An image's (height, width), for the model's own patterns; a `BasisOperator`; any
            patterns (M, height, width); or a capture, for its patterns and its mask.
        ratio: With a size, the sampling ratio of an adaptive model's uniform scan; by default 0.1.

    Raises:
        FewpixError: `patterns` or `ratio` does not suit `model`.

    Example:
        >>> module = create_torch_module("fast-10", (32, 48))
        >>> images = torch.full((2, 1, 32, 48), 0.5)
        >>> tuple(module.measure(images).shape), round(module(images).mean().item(), 2)
        ((2, 1, 2, 3, 26), 0.5)
    """
    model = resolve_model(model)
    return ImagingModule(model, create_sensing(model, patterns, ratio))
