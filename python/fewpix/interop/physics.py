"""Patterns as a deepinv `LinearPhysics`."""

from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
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


class PatternPhysics(LinearPhysics):
    """The measurements of `sensing`, with each pattern scaled to an L2 norm of 1.

    A basis then has orthonormal rows, as deepinv's step sizes assume, and `GaussianNoise(sigma)` is
    a noise of `255 * sigma` grey levels. `options` are the keywords of `LinearPhysics`.
    """

    def __init__(self, sensing: TileSensing | WholeImageSensing, **options: Any) -> None:
        device = options.pop("device", "cpu")
        super().__init__(img_size=(1, *sensing.size), **options)
        self.sensing = sensing
        self.to(device)

    def A(self, x: Tensor, **options: Any) -> Tensor:
        """Return the measurements of the images `x`, (batch, channels, height, width)."""
        y: Tensor = self.sensing(x)
        return y / self.sensing.norms

    def A_adjoint(self, y: Tensor, **options: Any) -> Tensor:
        """Apply the transpose of `A`."""
        self.sensing.check_measurements(y)
        return self.sensing.apply_adjoint(y / self.sensing.norms)

    def A_dagger(self, y: Tensor, **options: Any) -> Tensor:
        """Return the images of least norm that fit `y`; by deepinv's solver unless orthogonal."""
        is_orthogonal = (
            isinstance(self.sensing, WholeImageSensing) and self.sensing.operator.is_orthogonal
        )
        images: Tensor = self.A_adjoint(y) if is_orthogonal else super().A_dagger(y, **options)
        return images

    def convert_capture(self, capture: Capture | WholeImageCapture) -> Tensor:
        """Return the measurements of `capture` in the units of `A`, as a batch of one.

        Raises:
            FewpixError: `capture` has other patterns or another mask.
        """
        y, sensing = self.sensing.convert_capture(capture), self.sensing
        if isinstance(sensing, TileSensing) and sensing.mask is not None:
            assert isinstance(capture, Capture)
            if (torch.tensor(capture.mask) != sensing.mask.cpu()).any():
                raise FewpixError("the capture has another mask; create the physics from it")
        return y / sensing.norms


def create_physics(
    model: Model | PathLike, patterns: Patterns, ratio: float | None = None, **options: Any
) -> PatternPhysics:
    """Return a deepinv `LinearPhysics`, in which each pattern has an L2 norm of 1.

    Args:
        model: As for `create_torch_module`, as are `patterns` and `ratio`.
        **options: The keywords of `LinearPhysics`, such as `noise_model` and `device`.

    Example:
        >>> physics = create_physics("fast-10", (32, 48))
        >>> tuple(physics(torch.zeros(2, 1, 32, 48)).shape)
        (2, 1, 2, 3, 26)
    """
    return PatternPhysics(create_sensing(resolve_model(model), patterns, ratio), **options)
