"""Correcting a decoded image for a bench's illumination, shift and blur.

A whole-image pattern mixes all pixels, so none of these is a gain of single measurements. They are
corrected after decoding, which also makes one calibration valid for every basis, order and ratio.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.operator import Size

# `Calibration.kernels` and `Calibration.model` for whole-image patterns.
WHOLE_IMAGE_KERNELS, WHOLE_IMAGE_MODEL = "whole-image", "whole-image patterns"
# The lowest relative illumination that is corrected. A higher gain would mainly amplify noise.
MIN_ILLUMINATION = 0.1
# The Tikhonov weight of the deconvolution along each axis, selected on the validation images.
_DEBLUR_WEIGHT = 0.15


def check_calibration(calibration: Calibration, size: Size) -> None:
    """Raise FewpixError unless `calibration` is for whole-image patterns of `size`."""
    if calibration.kernels != WHOLE_IMAGE_KERNELS:
        raise FewpixError(
            f"the calibration is for the kernels of {calibration.model or 'a model'}, not for "
            "whole-image patterns"
        )
    calibration.check_size(size)
    flat = calibration.flat
    is_grid = all(0 < count <= length for count, length in zip(flat.shape, size, strict=True))
    if calibration.gain.shape != (1,) or not is_grid or flat.min() <= 0:
        raise FewpixError("a whole-image calibration must have one gain and a positive flat field")


def correct_band(
    band: np.ndarray, calibration: Calibration | None, acquisition: Acquisition | None
) -> np.ndarray:
    """Return the decoded `band`, (H, W), corrected by `calibration` if there is one.

    `acquisition` has the settings with which the band's measurements were imported.

    Raises:
        FewpixError: The calibration is for other patterns, another size or other detector levels.
    """
    if calibration is None:
        return band
    check_calibration(calibration, (band.shape[0], band.shape[1]))
    scale = calibration.get_scale(acquisition)
    if acquisition and calibration.detector is None:
        # The gain of a calibration without levels applies to the detector's units.
        scale = acquisition.levels.white
    band = band * _compute_gains(calibration) * np.float32(scale)
    if calibration.blur or any(calibration.shift):
        for shift in calibration.shift:
            band = _deconvolve_rows(band.T, calibration.blur, shift)
    return np.ascontiguousarray(band, np.float32)


def interpolate_grid(grid: np.ndarray, size: Size) -> np.ndarray:
    """Return the image of `size` that is bilinear between the cell centres of `grid`.

    It is extrapolated beyond the outermost centres.

    >>> interpolate_grid(np.array([[1.0, 3.0]]), (1, 4)).tolist()
    [[0.5, 1.5, 2.5, 3.5]]
    """
    rows, columns = map(_compute_interpolation_weights, size, grid.shape)
    return np.asarray(rows @ grid @ columns.T)


def assign_cells(length: int, cell_count: int) -> np.ndarray:
    """Return the flat-field cell of each of `length` pixels along one axis."""
    return np.arange(length) * cell_count // length


def _compute_interpolation_weights(length: int, cell_count: int) -> np.ndarray:
    """Return the (`length`, `cell_count`) weights of `interpolate_grid` along one axis."""
    if cell_count == 1:
        return np.ones((length, 1))
    cells, pixels = assign_cells(length, cell_count), np.arange(length)
    centres = np.bincount(cells, pixels) / np.bincount(cells)
    lower = (np.searchsorted(centres, pixels) - 1).clip(0, cell_count - 2)
    fractions = ((pixels - centres[lower]) / np.diff(centres)[lower])[:, None]
    identity = np.eye(cell_count)
    return np.asarray(identity[lower] * (1 - fractions) + identity[lower + 1] * fractions)


@lru_cache(maxsize=2)
def _compute_gains(calibration: Calibration) -> np.ndarray:
    """Return the gain of each pixel, float32 (H, W)."""
    illumination = interpolate_grid(1 / calibration.flat, calibration.size)
    return np.asarray(calibration.gain[0] / illumination.clip(MIN_ILLUMINATION), np.float32)


def _deconvolve_rows(image: np.ndarray, blur: float, shift: float) -> np.ndarray:
    """Undo a Gaussian `blur` and a `shift`, in pixels, along each row. The border reflects."""
    length = image.shape[1]
    distances = length - np.abs(np.arange(2 * length) - length)
    kernel = np.exp(-0.5 * np.square(distances / max(blur, 1e-3)))
    transfer = np.fft.rfft(kernel / kernel.sum()).real
    gains = (1 + _DEBLUR_WEIGHT) * transfer / (np.square(transfer) + _DEBLUR_WEIGHT)
    response = gains * np.exp(1j * np.pi * shift * np.arange(length + 1) / length)
    spectra = np.fft.rfft(np.concatenate([image, image[:, ::-1]], 1))
    return np.fft.irfft(spectra * response)[:, :length]
