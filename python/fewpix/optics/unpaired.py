"""Recovering signed measurements from the positive frames alone."""

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.optics.exposure_model import ExposureModel

# The minimum number of zero-mean patterns from which the dark level is estimated.
_MIN_PATTERN_COUNT = 8
# The estimate is applied only if it is this many standard errors from 0.
_MIN_SIGNIFICANCE = 3


def subtract_all_on(
    positive: np.ndarray, references: np.ndarray, is_zero_mean: np.ndarray
) -> np.ndarray:
    """Return positive minus negative exposures, given only the `positive` ones, (patterns, ...).

    The two frames of a pair sum to an all-on frame, so the difference is `2 * positive - all_on`,
    plus the dark level. The measurements of zero-mean patterns are distributed about 0, so their
    median is the dark level, which is subtracted if it is significant.

    Args:
        positive: The exposure of each positive frame.
        references: The index of each pattern's all-on frame, (patterns,).
        is_zero_mean: Whether each signed pattern sums to 0, (patterns,).

    >>> subtract_all_on(np.array([8, 5, 2]), np.zeros(3, int), np.array([False, True, True]))
    array([ 8,  2, -4])
    """
    differences = 2 * positive - positive[references]
    if len(values := differences[is_zero_mean]) < _MIN_PATTERN_COUNT:
        return differences
    dark = np.median(values, 0)
    # For a normal distribution, the median's standard error is 1.86 MAD / sqrt(n).
    error = 1.86 * np.median(np.abs(values - dark), 0) / np.sqrt(len(values))
    return np.asarray(differences - dark * (np.abs(dark) > _MIN_SIGNIFICANCE * error))


def subtract_tile_references(model: ExposureModel, positive: np.ndarray) -> np.ndarray:
    """Apply `subtract_all_on` to tiles' exposures, (pairs, 1, cell rows, cell columns, bands).

    Raises:
        FewpixError: The two frames of a pair are not complementary, or a tile has no all-on frame.
    """
    labels, areas, _ = model.statistics
    labels, negative_areas, areas = labels[::2].ravel(), areas[::2].ravel(), areas[1::2].ravel()
    all_on = np.flatnonzero((negative_areas == 0) & (areas > 0))
    by_label = np.full(labels.max() + 1, -1)
    by_label[labels[all_on]] = all_on
    is_lit = negative_areas + areas > 0
    references = np.where(is_lit, by_label[labels], np.arange(len(labels)))
    if references.min() < 0 or not np.allclose(negative_areas + areas, areas[references]):
        raise FewpixError(
            "`unpaired=True` needs binary patterns that include each tile's all-on frame: those of "
            "a dmd model, or of a hadamard model with `uniform=True`, without multiplexing"
        )
    is_zero_mean = is_lit & (negative_areas == areas)
    values = positive.reshape(len(labels), -1)
    return subtract_all_on(values, references, is_zero_mean).reshape(positive.shape)
