"""Simulating the measurements of whole-image Hadamard, Fourier or Haar patterns."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import convert_to_scene, read_pixels, validate_image
from fewpix.optics.measurement import SCAN_OPTIONS
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.operator import Size, check_noise, validate_size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.orders import OrderSource

DEFAULT_RATIO = 0.1


def measure(
    image: np.ndarray | PathLike,
    basis: str,
    ratio: float | None = None,
    *,
    order: OrderSource = None,
    levels: int | None = None,
    size: Size | None = None,
    noise: float = 0,
    seed: int = 0,
    bench: Any = None,
    calibration: Calibration | PathLike | None = None,
    bit_depth: int | None = None,
) -> WholeImageCapture:
    """Simulate the measurements of an image by patterns that cover all of it.

    Args:
        image: An array or a file, as for `Model.measure`. A colour image gives three bands.
        basis: "hadamard", "fourier" or "haar".
        ratio: The maximum number of measurements per pixel; by default 0.1.
        order: As for `BasisOperator.create`, and so is `levels`.
        size: The (height, width) to which the centre of the image is resampled first.
        noise: As for `Model.measure`, and so are `seed`, `bench`, `calibration` and `bit_depth`.

    Raises:
        FewpixError: An argument is invalid, or the basis does not exist at the image's size.

    Example:
        >>> measure(np.zeros((32, 64)), "hadamard", ratio=0.25).y.shape
        (512,)
    """
    check_noise(noise)
    if calibration is not None and bench is None:
        raise FewpixError("a calibration corrects a bench; give one with `bench=`")
    if isinstance(image, str | os.PathLike):
        image = read_pixels(image, bit_depth=bit_depth)
    scene, rng = resample_scene(image, size), np.random.default_rng(seed)
    ratio = DEFAULT_RATIO if ratio is None else ratio
    operator = BasisOperator.create(basis, scene.shape[:2], ratio, order, levels)
    if bench is None:
        y = operator.forward(scene if scene.ndim == 2 else np.moveaxis(scene, 2, 0)).T
        capture = WholeImageCapture(y, operator, noise=0, is_scale_known=True)
    else:
        from fewpix.optics.basis_bench import measure_on_bench

        capture = measure_on_bench(operator, scene, bench, rng, calibration)
    if not noise:
        return capture
    errors = rng.standard_normal(capture.y.T.shape) * (noise / 255 * operator.norms)
    total_noise = None if capture.noise is None else np.hypot(capture.noise, noise)
    return replace(capture, y=capture.y + errors.T, noise=total_noise)


def pop_basis_options(basis: str | None, options: dict[str, Any], **others: Any) -> dict[str, Any]:
    """Remove from `options` the keywords of `measure` that select the patterns, and return them.

    Raises:
        FewpixError: There is no `basis`, and one of those is set; or there is, and `options` sets
            a keyword of an adaptive scan, or `others` has a value.
    """
    names = ("order", "levels", "size", "ratio") if basis else ("order", "levels", "size")
    selected = {name: x for name in names if (x := options.pop(name, None)) is not None}
    if not basis and selected:
        raise FewpixError(f"`{next(iter(selected))}=` needs `basis=`")
    others |= {name: options.get(name) for name in SCAN_OPTIONS}
    if basis and (
        unused := [x for x in others if others[x] is not None and others[x] is not False]
    ):
        raise FewpixError(f"`{unused[0]}=` applies to a model's tiles; omit it, or omit `basis=`")
    return selected


def resample_scene(image: np.ndarray, size: Size | None) -> np.ndarray:
    """Return `image` from 0 to 1. If there is a `size`, crop its centre and average it to that."""
    scene = convert_to_scene(validate_image(image))
    if size is None or (size := validate_size(size)) == scene.shape[:2]:
        return scene
    from skimage.transform import resize_local_mean

    factor = min(len(scene) / size[0], scene.shape[1] / size[1])
    height, width = (max(round(length * factor), 1) for length in size)
    top, left = (len(scene) - height) // 2, (scene.shape[1] - width) // 2
    resampled = resize_local_mean(scene[top : top + height, left : left + width], size)
    return np.asarray(resampled, np.float32).clip(0, 1)
