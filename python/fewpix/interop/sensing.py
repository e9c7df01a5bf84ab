"""The linear measurement of a batch of images, (batch, channels, height, width), in PyTorch."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.model import Model, load
from fewpix.networks.encoder import FixedEncoder
from fewpix.networks.linear_function import apply_linear_map
from fewpix.sensing.capture import Capture
from fewpix.sensing.operator import Size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.dense import DenseOperator
from fewpix.whole_image.operator import BasisOperator

type Patterns = (
    Size | Capture | WholeImageCapture | BasisOperator | DenseOperator | np.ndarray | Tensor
)


class Sensing(nn.Module):
    """Maps images to measurements, (batch, channels, *`measurement_shape`), in a capture's units.

    Attributes:
        size: The images' (height, width).
        measurement_shape: The shape of the measurements of one channel.
        norms: The L2 norm of each pattern, along the last axis of the measurements.
    """

    norms: Tensor

    def __init__(self, size: Size, measurement_shape: tuple[int, ...], norms: np.ndarray) -> None:
        super().__init__()
        self.size, self.measurement_shape = size, measurement_shape
        self.register_buffer("norms", torch.tensor(norms, dtype=torch.float32), persistent=False)

    def apply_adjoint(self, y: Tensor) -> Tensor:
        """Return the back-projection of `y`: the transpose of `forward`."""
        raise NotImplementedError

    def convert_capture(self, capture: Capture | WholeImageCapture) -> Tensor:
        """Return the measurements of `capture` as a batch of one.

        Raises:
            FewpixError: `capture` has other patterns, or subsampled chroma.
        """
        raise NotImplementedError

    def check_images(self, images: Tensor) -> None:
        """Raise FewpixError unless `images` is a floating-point batch of `size`."""
        _check_batch("images", images, self.size)

    def check_measurements(self, y: Tensor) -> None:
        """Raise FewpixError unless `y` is a floating-point batch of `measurement_shape`."""
        _check_batch("y", y, self.measurement_shape)


class TileSensing(Sensing):
    """A model's kernels. A channel's measurements are (tile rows, tile columns, M).

    Attributes:
        template: A grey capture with the size, the kernels and the mask.
        mask: Whether each coefficient of an adaptive model is measured; None for fixed patterns.
    """

    mask: Tensor | None

    def __init__(self, template: Capture) -> None:
        super().__init__(template.size, template.y.shape, template.sensing.norms)
        self.template, self.encoder = template, FixedEncoder(template.sensing)
        mask = None if template.mask is None else torch.tensor(template.mask)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the measurements of `images`, which are 0 outside `mask` or else `self.mask`."""
        self.check_images(images)
        planes = images.flatten(0, 1)[:, None]
        y = self.encoder(planes).permute(0, 2, 3, 1).unflatten(0, images.shape[:2])
        mask = self.resolve_mask(y, mask)
        return y if mask is None else y * mask

    def apply_adjoint(self, y: Tensor) -> Tensor:
        """As for `Sensing`."""
        self.check_measurements(y)
        pull_back = torch.func.vjp(self, y.new_zeros(*y.shape[:2], *self.size))[1]
        images: Tensor = pull_back(y)[0]
        return images

    def convert_capture(self, capture: Capture | WholeImageCapture) -> Tensor:
        """As for `Sensing`. The capture's calibration is applied."""
        if not isinstance(capture, Capture) or capture.chroma_block:
            raise FewpixError("these patterns need a grey or RGB capture of a model's tiles")
        capture.check_compatible(self.template.sensing, self.template.model, self.size)
        y = capture.apply_calibration().y
        return self.norms.new_tensor(y.reshape(1, -1, *self.measurement_shape))

    def resolve_mask(self, y: Tensor, mask: Tensor | None) -> Tensor | None:
        """Return `mask` or else `self.mask`, expanded to the shape of `y`."""
        if self.mask is None:
            if mask is not None:
                raise FewpixError(f"`mask=` needs an adaptive model, not {self.template.model}")
            return None
        mask = self.mask if mask is None else torch.as_tensor(mask, device=y.device).bool()
        try:
            return mask.expand_as(y)
        except RuntimeError as error:
            raise FewpixError(
                f"`mask=` has shape {tuple(mask.shape)}, and the measurements {tuple(y.shape)}"
            ) from error


class WholeImageSensing(Sensing):
    """The patterns of `operator`, which runs on the CPU. A channel's measurements are (M,)."""

    def __init__(self, operator: BasisOperator | DenseOperator) -> None:
        super().__init__(operator.size, (operator.measurement_count,), operator.norms)
        self.operator = operator

    def forward(self, images: Tensor) -> Tensor:
        """Return the measurements of `images`."""
        self.check_images(images)
        return apply_linear_map(images, self.operator.forward, self.operator.adjoint)

    def apply_adjoint(self, y: Tensor) -> Tensor:
        """As for `Sensing`."""
        self.check_measurements(y)
        return apply_linear_map(y, self.operator.adjoint, self.operator.forward)

    def convert_capture(self, capture: Capture | WholeImageCapture) -> Tensor:
        """As for `Sensing`. Each band is a channel."""
        probe = np.random.default_rng(0).random(self.size)
        if not (
            isinstance(capture, WholeImageCapture)
            and capture.size == self.size
            and np.array_equal(capture.operator.forward(probe), self.operator.forward(probe))
        ):
            raise FewpixError(f"the capture does not have these patterns: {self.operator}")
        return self.norms.new_tensor(capture.bands[None])


def resolve_model(model: Model | PathLike) -> Model:
    """Return `model`, loaded if it is a name or a path."""
    return model if isinstance(model, Model) else load(model)


def create_sensing(
    model: Model, patterns: Patterns, ratio: float | None = None
) -> TileSensing | WholeImageSensing:
    """Return the sensing module for the arguments of `create_torch_module`."""
    if isinstance(patterns, tuple | list):
        options: dict[str, Any] = {"ratio": ratio} if ratio is not None else {}
        options |= {"uniform": True} if model.is_adaptive else {}
        if len(patterns) != 2:
            raise FewpixError(f"an image size is (height, width), not {tuple(patterns)}")
        return TileSensing(model.measure(np.zeros(patterns, np.float32), **options))
    if ratio is not None:
        raise FewpixError("`ratio=` needs an image size, since other patterns have their own ratio")
    if isinstance(patterns, Capture):
        return TileSensing(_extract_template(patterns, model))
    source = patterns.operator if isinstance(patterns, WholeImageCapture) else patterns
    if isinstance(source, np.ndarray | Tensor):
        source = DenseOperator(torch.as_tensor(source).numpy(force=True))
    if not isinstance(source, BasisOperator | DenseOperator):
        raise FewpixError(
            "the patterns must be an image size, a BasisOperator, an array (M, height, width) or "
            f"a capture of those, not {type(source).__name__}"
        )
    return WholeImageSensing(source)


def _extract_template(capture: Capture, model: Model) -> Capture:
    """Return the first plane of `capture`. Raise FewpixError if the others have other masks."""
    capture.check_compatible(model.sensing, model.name)
    first, *others = capture.planes
    if any(x.size != first.size or np.any(x.mask != first.mask) for x in others):
        raise FewpixError("the capture's channels have different patterns; give one of `planes`")
    return replace(first, calibration=None, noise=capture.apply_calibration().noise)


def _check_batch(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape[2:] != shape or not tensor.is_floating_point() or not tensor.numel():
        raise FewpixError(
            f"`{name}` must be floating-point (batch, channels, {', '.join(map(str, shape))}), not "
            f"{tensor.dtype} {tuple(tensor.shape)}"
        )
