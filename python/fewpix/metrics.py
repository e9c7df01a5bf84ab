"""Compute quality metrics of 8-bit images, without cropping their borders."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np


def compute_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio, 10 log10(255**2 / MSE), in dB.

    Both images range from 0 to 255. The sum of squared errors is clamped to at least 1, so equal
    images have a finite PSNR.

    >>> round(compute_psnr(np.full((4, 4), 100), np.full((4, 4), 110)), 2)
    28.13
    """
    squared_error = max(float(np.square(image.astype(np.float64) - reference).sum()), 1.0)
    return float(10 * np.log10(255**2 * image.size / squared_error))


def compute_mean_psnr(images: Iterable[np.ndarray], references: Iterable[np.ndarray]) -> float:
    """Return the mean PSNR in dB of `images`, padded to whole tiles, cropped to `references`."""
    pairs = zip(images, references, strict=True)
    return fmean(compute_psnr(image[: len(ref), : ref.shape[1]], ref) for image, ref in pairs)


def compute_ssim(image: np.ndarray, reference: np.ndarray) -> float | None:
    """Return Wang's structural similarity, with an 11x11 Gaussian window and no downsampling.

    Both images range from 0 to 255. Return None if they are smaller than the window.
    """
    from skimage.metrics import structural_similarity

    if min(image.shape[:2]) < 11:
        return None
    options = {"data_range": 255, "gaussian_weights": True, "use_sample_covariance": False}
    channel_axis = 2 if image.ndim == 3 else None
    return float(structural_similarity(image, reference, channel_axis=channel_axis, **options))
