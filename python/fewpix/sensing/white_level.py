"""Converting bands in the measurements' units, of any scale, to an image."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.sensing.colour import convert_levels

# The lowest peak of a scene that is well exposed at a white level of 1.
MIN_PEAK = 0.22
# The conventional white levels, each with the lowest relative peak of a scene that has it.
_MIN_PEAKS = {1.0: MIN_PEAK, 255.0: 0.6}
# The highest relative peak of such a scene, and of its mean over a window, which allow for ringing.
_MAX_PEAK, _MAX_SMOOTHED_PEAK, _WINDOW_SIDE = 1.5, 1.1, 5


def estimate_white_level(scene: np.ndarray) -> float:
    """Return 1 or 255 if `scene` is well exposed at that white level, and otherwise its peak.

    `scene` is (..., height, width).

    >>> [estimate_white_level(np.array([[0.0, peak]])) for peak in (0.8, 200, 5000)]
    [1.0, 255.0, 5000.0]
    """
    if (peak := float(scene.max())) <= 0:
        return 1.0
    for white, min_peak in _MIN_PEAKS.items():
        if min_peak <= peak / white <= _MAX_PEAK:
            return white if _compute_smoothed_peak(scene) <= _MAX_SMOOTHED_PEAK * white else peak
    return peak


def _compute_smoothed_peak(scene: np.ndarray) -> float:
    """Return the highest mean of `scene` over a square window in its last two axes."""
    for axis in (-2, -1):
        scene = sliding_window_view(scene, min(_WINDOW_SIDE, scene.shape[axis]), axis).mean(-1)
    return float(scene.max())


def join_bands(bands: np.ndarray, dtype: np.dtype, white: float) -> np.ndarray:
    """Return float32 `bands`, (H, W) or (bands, H, W), as (H, W) or (H, W, bands) of `dtype`.

    An integer type has its maximum at `white`. float32 keeps the units of `bands`.
    """
    image = bands if bands.ndim == 2 else np.moveaxis(bands, 0, -1)
    if dtype.kind == "f":
        return image
    return np.ascontiguousarray(convert_levels(image / np.float32(white), dtype, white_level=1))
