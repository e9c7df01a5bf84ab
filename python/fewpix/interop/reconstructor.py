"""A model's float decoder as a deepinv `Reconstructor`."""

from typing import Any

import numpy as np
import torch
from deepinv.models import Reconstructor
from deepinv.physics import GaussianNoise, SinglePixelCamera
from torch import Tensor

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.interop.decoders import Noise, TileDecoder, WholeImageDecoder
from fewpix.interop.physics import PatternPhysics
from fewpix.interop.sensing import TileSensing, WholeImageSensing, resolve_model
from fewpix.model import Model
from fewpix.whole_image.capture import DEFAULT_MODEL
from fewpix.whole_image.dense import DenseOperator
from fewpix.whole_image.operator import BasisOperator


class ModelReconstructor(Reconstructor):
    """Decodes the measurements of a `PatternPhysics` or of deepinv's `SinglePixelCamera`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.tile_decoder = model, TileDecoder(model)
        self.whole_image_decoder = WholeImageDecoder(model) if model.is_adaptive else None
        self._operator: BasisOperator | DenseOperator | None = None

    def forward(self, y: Tensor, physics: Any, noise: Noise = None, **options: Any) -> Tensor:
        """Return the images of `y`, (batch, channels, height, width).

        Args:
            y: The measurements, as `physics` returns them.
            physics: The forward operator.
            noise: As for `ImagingModule.decode`. By default it is that of a `GaussianNoise` in
                `physics`, if there is one.
            **options: Ignored, as by deepinv's own reconstructors.

        Raises:
            FewpixError: The model cannot decode the patterns of `physics`.
        """
        noise_gain = 1.0
        if isinstance(physics, PatternPhysics):
            sensing = physics.sensing
            sensing.check_measurements(y)
            y = y * sensing.norms
        elif isinstance(physics, SinglePixelCamera):
            y, operator = (
                _convert_hadamard(y, physics) if physics.fast else _convert_dense(y, physics)
            )
            sensing = WholeImageSensing(self._reuse_operator(operator))
            noise_gain = 1 if physics.fast else 1 / float(operator.norms.mean())
        else:
            raise FewpixError(
                "`physics` must be from `fewpix.create_physics`, or a SinglePixelCamera, not "
                f"{type(physics).__name__}"
            )
        if noise is None and isinstance(physics.noise_model, GaussianNoise):
            noise = 255 * noise_gain * physics.noise_model.sigma
        images: Tensor = self._select_decoder(sensing)(y, sensing, noise)
        return images

    def _select_decoder(self, sensing: TileSensing | WholeImageSensing) -> torch.nn.Module:
        if isinstance(sensing, TileSensing):
            sensing.template.check_compatible(self.model.sensing, self.model.name)
            return self.tile_decoder
        if self.whole_image_decoder is None:
            raise FewpixError(
                f'whole-image patterns need an adaptive model, such as `model="{DEFAULT_MODEL}"`, '
                f"not {self.model.name}"
            )
        return self.whole_image_decoder

    def _reuse_operator(
        self, operator: BasisOperator | DenseOperator
    ) -> BasisOperator | DenseOperator:
        """Return the previous operator if it equals `operator`, since its solver is cached."""
        previous, arrays = self._operator, operator.to_arrays()
        if not (
            previous
            and previous.to_header() == operator.to_header()
            and all(np.array_equal(x, arrays[key]) for key, x in previous.to_arrays().items())
        ):
            self._operator = previous = operator
        return previous


def create_reconstructor(model: Model | PathLike = DEFAULT_MODEL) -> ModelReconstructor:
    """Return a differentiable deepinv `Reconstructor`, which is called as `(y, physics)`.

    `physics` is a result of `create_physics` or, for an adaptive `model`, deepinv's
    `SinglePixelCamera` with any ordering.

    Example:
        >>> physics = SinglePixelCamera(64, (1, 16, 16), ordering="cake_cutting")
        >>> y = physics(torch.full((1, 1, 16, 16), 0.5))
        >>> round(create_reconstructor()(y, physics).mean().item(), 2)
        0.5
    """
    return ModelReconstructor(resolve_model(model))


def _convert_hadamard(y: Tensor, camera: SinglePixelCamera) -> tuple[Tensor, BasisOperator]:
    """Return the measurements and the patterns of a masked orthonormal plane in natural order."""
    size = tuple(camera.img_size[-2:])
    if y.ndim != 4 or y.shape[2:] != size:
        raise FewpixError(
            f"`y` must be (batch, channels, {size[0]}, {size[1]}), not {tuple(y.shape)}"
        )
    masks = camera.mask.reshape(-1, size[0] * size[1])
    if (masks != masks[0].bool()).any():
        raise FewpixError("the camera's mask must be 0 or 1, and equal for all images and channels")
    positions = np.flatnonzero(masks[0].numpy(force=True))
    natural = BasisOperator.create("hadamard", (size[0], size[1]), order="natural")
    operator = natural.select_measurements(positions)
    return y.flatten(2)[..., positions.tolist()] * y.new_tensor(operator.norms), operator


def _convert_dense(y: Tensor, camera: SinglePixelCamera) -> tuple[Tensor, DenseOperator]:
    """Return the measurements and the patterns of a camera that stores its matrix's SVD."""
    matrix = (camera.u * camera.mask) @ camera.vh
    return y, DenseOperator(matrix.numpy(force=True).reshape(-1, *camera.img_size[-2:]))
