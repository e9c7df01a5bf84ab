"""Converting the exposures of whole-image frames to signed measurements.

All exposures are (n, bands), in display order and complete groups, with NaN where they are clipped.
A measurement is NaN if it cannot be computed without such an exposure.
"""

import math
from dataclasses import replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.optics.basis_patterns import THREE_STEP_WEIGHTS, BasisPatterns
from fewpix.optics.frame_groups import MAD_TO_STD, FrameGroups
from fewpix.optics.haar_supports import subtract_support_sums
from fewpix.sensing.calibration import Levels
from fewpix.sensing.white_level import estimate_white_level
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.scale import is_negative_scene

# The minimum number of measurements from which their common offset is estimated, and the minimum
# significance of that offset in standard errors.
_MIN_OFFSET_COUNT, _MIN_SIGNIFICANCE = 32, 4
# As fractions of the DC measurement, a smaller offset is a rounding error, and a larger one is
# attributed to the scene.
_MIN_OFFSET, _MAX_OFFSET = 1e-5, 0.1
# Unpaired frames are clipped if the all-on exposure is low by this fraction, beyond its error.
_MIN_DEFICIT = 0.01


def compute_measurements(
    patterns: BasisPatterns, values: np.ndarray, levels: Levels
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the measurements, (m, bands), and each band's noise in grey levels if it is known."""
    if not patterns.pairs:
        values = values / levels.white
        return _demodulate_unpaired(patterns, values), _estimate_unpaired_noise(patterns, values)
    if patterns.is_differential:
        pairs = values.reshape(-1, 2, values.shape[1]) - np.array(levels.dark)[:, None]
        values = (pairs / np.array([[1], [levels.balance]])).reshape(values.shape)
    groups = FrameGroups.from_patterns(patterns, len(values))
    noise = groups.estimate_noise(values)
    values = groups.restore_clipped(values)
    counts = patterns.frame_counts[patterns.frame_stops <= len(values)]
    y, (cosines,) = np.empty((len(counts), values.shape[1])), np.nonzero(counts == 3)
    negatives = groups.starts[groups.counts == 2]
    y[counts == 2] = values[negatives + 1] - values[negatives]
    triples = values[groups.starts[groups.counts == 3, None] + np.arange(3)]
    y[cosines], y[cosines + 1] = np.einsum("kj,gkb->jgb", THREE_STEP_WEIGHTS * 4 / 3, triples)
    return y / levels.white, None if noise is None else 255 * noise / abs(levels.white)


def estimate_balance(patterns: BasisPatterns, values: np.ndarray) -> Levels:
    """Return the levels with the balance of Hadamard or Fourier pairs, and their dark level.

    An imbalance adds a fraction of the scene's total light to each difference, which is decoded as
    a spike in the first pixel. Unlike a real spike, it also adds that to the sum of the DC pair.
    The result is the default levels unless the imbalance is significant.
    """
    pairs = values.reshape(-1, 2, values.shape[1]).sum(2)
    is_dc = patterns.operator.indices[: len(pairs)] == 0
    others = pairs[~is_dc & ~np.isnan(pairs).any(1)]
    if patterns.operator.basis == "haar" or not is_dc.any() or len(others) < _MIN_OFFSET_COUNT:
        return Levels()
    (dark, all_on), sums = pairs[is_dc][0], others.sum(1)
    total = np.median(sums) - 2 * dark
    offset = _estimate_offset(np.diff(others), np.array([total])).item()
    median, bound = _estimate_median(np.diff(others)[:, 0], total)
    excess = dark + all_on - np.median(sums)
    excess_bound = _MIN_SIGNIFICANCE * MAD_TO_STD * _compute_mad(sums) + _MIN_OFFSET * abs(total)
    # With little noise the DC pair is the more precise, if the median difference confirms it.
    is_confirmed = abs(excess - median) < min(abs(median), bound)
    if is_confirmed and excess_bound < min(abs(excess), 2 * bound):
        offset = excess
    elif abs(excess) < abs(offset) / 2 and excess_bound < abs(offset):
        offset = 0
    if not 0 < abs(offset) < _MAX_OFFSET * abs(total):
        return Levels()
    return Levels(1, float((total + offset) / (total - offset)), (dark / values.shape[1],) * 2)


def find_unpaired_rails(patterns: BasisPatterns, values: np.ndarray) -> np.ndarray:
    """Return the value from which each band of unpaired frames is clipped, or infinity, (bands,).

    The mean Hadamard or Fourier frame passes half of the light of the all-on frame.
    """
    dark, all_on, positives = _split_references(patterns, values)
    positives = positives[patterns.operator.indices[: len(positives)] != 0]
    if patterns.operator.basis == "haar" or len(positives) < _MIN_OFFSET_COUNT:
        return np.full(values.shape[1], np.inf)
    references = values[1 : patterns.reference_count : 2]
    error = positives.std(0) / np.sqrt(len(positives)) + references.std(0)
    deficit = 2 * positives.mean(0) - dark - all_on
    is_clipped = deficit > 3 * _MIN_SIGNIFICANCE * error + _MIN_DEFICIT * np.abs(all_on - dark)
    return np.where(is_clipped, references.min(0) - np.ptp(references, 0), np.inf)


def check_sign(operator: BasisOperator, y: np.ndarray, is_differential: bool) -> None:
    """Raise FewpixError if `y`, (M, bands), is evidently of a negative scene."""
    if is_negative_scene(operator, y.sum(1)):
        remedy = "give a negative `white=` if the amplifier inverts"
        if is_differential:
            remedy = (
                "give `positive_first=True` if each pair starts with its positive exposure, or if "
                "the amplifier inverts"
            )
        raise FewpixError(f"these exposures give a negative scene; {remedy}")


def detect_unit_scale(capture: WholeImageCapture) -> WholeImageCapture:
    """Return `capture` with a known scale if its scene is well exposed for a white level of 1."""
    if capture.is_cube:
        return capture
    images = _invert_bands(capture)
    return replace(
        capture, is_scale_known=bool(images.max() > 0) and estimate_white_level(images) == 1
    )


def estimate_dither_noise(patterns: BasisPatterns, capture: WholeImageCapture) -> np.ndarray:
    """Return the error of dithered `patterns` on each band of `capture`, in grey levels.

    It is 0 for three steps, whose sums show it. In the sum of a pair it cancels.
    """
    if not patterns.dither or patterns.steps == 3:
        return np.zeros(capture.band_count)
    errors = np.tensordot(patterns.dither_errors, _invert_bands(capture), ((1, 2), (1, 2)))
    return np.asarray(255 * 2 * np.sqrt(np.square(errors).mean(0)) / capture.operator.norms.mean())


def _invert_bands(capture: WholeImageCapture) -> np.ndarray:
    """Return the plain inverse of each band, (bands, H, W)."""
    return capture.operator.adjoint(capture.bands / np.square(capture.operator.norms))


def _demodulate_unpaired(patterns: BasisPatterns, values: np.ndarray) -> np.ndarray:
    """Return the measurements of reference frames and positive frames, in their units."""
    dark, all_on, positives = _split_references(patterns, values)
    operator = patterns.operator.select_measurements(slice(len(positives)))
    if operator.basis == "haar":
        return subtract_support_sums(operator, positives - dark)
    is_dc, total = operator.indices == 0, all_on - dark
    y = 2 * (positives - dark)
    if len(others := y[~is_dc]) >= _MIN_OFFSET_COUNT:
        ordered = np.where(np.isnan(others), np.copysign(np.inf, np.nansum(others, 0)), others)
        total = np.where(np.isnan(total), np.median(ordered, 0), total)
        total[np.isinf(total)] = np.nan
        # The lamp's drift or the detector's nonlinearity changes only the all-on exposure.
        differences = (others - total)[~np.isnan(others).any(1)]
        y -= _estimate_offset(differences, total)
    y -= total
    y[is_dc] = total
    return y


def _estimate_unpaired_noise(patterns: BasisPatterns, values: np.ndarray) -> np.ndarray | None:
    """Return each band's noise in grey levels from the reference frames, unless they are clipped.

    The variance is interpolated between the all-off and the all-on frames by a frame's open area.
    """
    references, norms = values[: patterns.reference_count], patterns.operator.norms[:, None]
    if np.isnan(references).any():
        return None
    dark, all_on = (references[parity::2].var(0, ddof=1) for parity in (0, 1))
    is_haar = patterns.operator.basis == "haar"
    areas = np.square(norms) / (2 * math.prod(patterns.size)) if is_haar else np.array(0.5)
    weights = np.mean(norms**-2), np.mean(areas * norms**-2)
    return np.asarray(255 * 2 * np.sqrt(dark * (weights[0] - weights[1]) + all_on * weights[1]))


def _split_references(patterns: BasisPatterns, values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean all-off and all-on exposures, (bands,), and those of the patterns."""
    references, positives = np.split(values, [patterns.reference_count])
    return references[::2].mean(0), references[1::2].mean(0), positives


def _estimate_offset(y: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return the offset of the zero-mean patterns' measurements `y`, (m, bands), or 0, (bands,).

    `totals` is each band's DC measurement. The offset must exceed the bound of `_estimate_median`.
    """
    if len(y) < _MIN_OFFSET_COUNT:
        return np.zeros(y.shape[1])
    offsets, bounds = _estimate_median(y, totals)
    is_plausible = offsets * totals < _MAX_OFFSET * totals**2
    return np.where((np.abs(offsets) > bounds) & is_plausible, offsets, 0)


def _estimate_median(y: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the median of `y` along its first axis, and a bound on the scene's part of it.

    That is its sampling error, or else what the first pixel causes at the scene's mean brightness.
    """
    errors = MAD_TO_STD * _compute_mad(y) * np.sqrt(np.pi / 2 / len(y))
    return np.median(y, 0), np.maximum(_MIN_SIGNIFICANCE * errors, np.abs(totals) / len(y))


def _compute_mad(values: np.ndarray) -> np.ndarray:
    """Return the median absolute deviation of `values` along their first axis."""
    return np.asarray(np.median(np.abs(values - np.median(values, 0)), 0))
