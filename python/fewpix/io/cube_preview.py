"""Render a hyperspectral cube as an sRGB image, one band at a time."""

import numpy as np

from fewpix.sensing.operator import Size

# The CIE 1931 colour-matching functions as sums of piecewise Gaussians: (weight, mean, standard
# deviation below the mean, and above it) in nm. From Wyman, Sloan and Shirley, "Simple Analytic
# Approximations to the CIE XYZ Color Matching Functions", JCGT 2(2), 2013.
_CIE_LOBES = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
# Linear sRGB from CIE XYZ (IEC 61966-2-1).
_XYZ_TO_RGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
# True colour needs a band in each of these blue, green and red ranges, in nm.
_PRIMARY_RANGES = ((420, 485), (500, 565), (590, 660))
# The quantile of each channel that is mapped to white.
_WHITE_QUANTILE = 0.995
# The white balance amplifies a channel by at most this, so a scene of one colour keeps its hue.
_MAX_BALANCE_GAIN = 2


def compute_colour_matching(wavelengths: np.ndarray) -> np.ndarray:
    """Return the CIE 1931 2° observer's X, Y and Z at `wavelengths` in nm, (bands, 3).

    >>> compute_colour_matching(np.array([555.0])).round(2).tolist()
    [[0.52, 1.0, 0.01]]
    """
    values = np.zeros((len(wavelengths), 3))
    for channel, lobes in enumerate(_CIE_LOBES):
        for weight, mean, lower_width, upper_width in lobes:
            widths = np.where(wavelengths < mean, lower_width, upper_width)
            values[:, channel] += weight * np.exp(-np.square((wavelengths - mean) / widths) / 2)
    return values


def is_visible(wavelengths: np.ndarray | None) -> bool:
    """Return whether `wavelengths` cover blue, green and red, so a preview has true colours."""
    return wavelengths is not None and all(
        ((wavelengths >= low) & (wavelengths <= high)).any() for low, high in _PRIMARY_RANGES
    )


def compute_band_weights(band_count: int, wavelengths: np.ndarray | None) -> np.ndarray:
    """Return each band's weights in linear red, green and blue. A flat spectrum is white.

    Unless `is_visible`, the first, middle and last third of the bands, by wavelength, are shown as
    blue, green and red.
    """
    positions = np.arange(band_count) if wavelengths is None else wavelengths
    ranks = positions.argsort().argsort()
    if is_visible(wavelengths):
        intervals = np.gradient(np.sort(positions))[ranks]
        weights = intervals[:, None] * compute_colour_matching(positions) @ _XYZ_TO_RGB.T
    if not is_visible(wavelengths) or weights.sum(0).min() <= 0:
        edges = np.linspace(band_count, 0, 4)
        weights = -np.diff((edges - ranks[:, None]).clip(0, 1), axis=1)
    return np.asarray(weights / weights.sum(0))


class CubePreview:
    """The colour preview of a cube of `band_count` bands of `size`, at `wavelengths` in nm."""

    def __init__(self, size: Size, band_count: int, wavelengths: np.ndarray | None = None) -> None:
        self._weights = compute_band_weights(band_count, wavelengths).astype(np.float32)
        self._linear = np.zeros((3, *size), np.float32)

    def add_band(self, index: int, band: np.ndarray) -> None:
        """Accumulate the (height, width) `band` that has this `index`."""
        self._linear += self._weights[index, :, None, None] * band

    def render_image(self) -> np.ndarray:
        """Return uint8 (height, width, 3) in sRGB, balanced so that the highlights are white."""
        whites = np.quantile(self._linear, _WHITE_QUANTILE, (1, 2))
        # A point source covers fewer pixels than the quantile excludes.
        peak = max(whites.max(), self._linear.max() / 4, np.finfo(np.float32).tiny)
        linear = np.moveaxis(self._linear, 0, -1) / whites.clip(peak / _MAX_BALANCE_GAIN)
        linear = linear.clip(0, 1)
        encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        return np.rint(255 * encoded).astype(np.uint8)
