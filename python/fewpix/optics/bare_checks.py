"""Checking the declared format of bare measurements against their values.

Without a pattern directory any number of values is plausible, so the count does not reveal an
omitted option. In each function, `values` is one number for each exposure and `y` one for each
signed measurement, both summed over the bands.
"""

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.io.recording_format import RecordingFormat
from fewpix.whole_image.operator import WholeImageOperator
from fewpix.whole_image.scale import MIN_RELATIVE_SUM, is_negative_scene

# A pattern is a DC pattern if its sum exceeds its L2 norm by this factor.
_MIN_DC_SUM = 4
# The minimum number of values for a statistical check.
_MIN_COUNT = 12
# Signed measurements have each sign in at least this fraction of the values.
_MIN_SIGN_FRACTION = 0.1
# A half-open frame gives at least this fraction of the exposure of its whole support.
_MIN_HALF_EXPOSURE = 0.2
# A difference is significant if it exceeds this many standard deviations.
_MIN_SIGNIFICANCE = 6
# Values are repetitions if their variance is below this fraction of that between measurements.
_MAX_VARIANCE_RATIO = 0.1
_MAX_RUN_COUNT, _MAX_SAMPLE_COUNT = 64, 1024
# A smaller fraction of the largest value is rounding error.
_TOLERANCE = 1e-5
# Noise may exceed the later measurements, so only this many are tested for repeated samples.
_LEADING_COUNT = 40
# The error in the DC pair's sum, over its difference, below which the values are evidently pairs,
# and above which they evidently are not.
_PAIRED_ERROR, _UNPAIRED_ERROR = 0.1, 0.5
_OVERRIDE = "(if the scene causes that, give `repeats=1`)"
_PAIR_OPTIONS = "`positive_first=True` or `negative_first=True`"


def check_signed(y: np.ndarray, operator: WholeImageOperator, pattern_sums: np.ndarray) -> None:
    """Raise FewpixError if `y` is raw exposures rather than signed measurements."""
    areas = np.square(operator.norms / operator.norms.max())
    relative = y / areas / (y[np.abs(y).argmax()] or 1)
    relative = relative[np.abs(pattern_sums) < MIN_RELATIVE_SUM * operator.norms]
    if (
        len(relative) >= _MIN_COUNT
        and np.quantile(relative, 1 / 3) > _MIN_HALF_EXPOSURE
        and np.mean(relative < 0) < _MIN_SIGN_FRACTION
    ):
        raise FewpixError(
            f"nearly all values have one sign, so they are raw exposures; give {_PAIR_OPTIONS} if "
            "they are pairs, `unpaired=True` if each pattern has one frame, or `subtracted=True` "
            "if they are signed measurements"
        )


def check_dc_pair(y: np.ndarray, relative_sums: np.ndarray, values: np.ndarray) -> None:
    """Raise FewpixError unless a DC pair spans the exposures, as far as those exceed the noise.

    `relative_sums` is each pattern's sum over its L2 norm.
    """
    dc, span = y[relative_sums > _MIN_DC_SUM], np.ptp(values)
    is_significant = span > 2 * _bound_noise(values)
    if len(values) >= _MIN_COUNT and is_significant and len(dc) and np.abs(dc).max() < span / 4:
        raise FewpixError(
            "the two exposures of the DC pair are nearly equal; check `samples=` and `start=`, or "
            'give `layout="halves"` if all first exposures precede the second ones'
        )


def check_sign(y: np.ndarray, operator: WholeImageOperator, options: RecordingFormat) -> None:
    """Raise FewpixError if `y` is evidently of a negative scene."""
    if is_negative_scene(operator, y):
        remedy = "give `subtracted=True` `positive_first=True` if they are negative minus positive"
        if options.declares_pairs:
            name = "negative_first" if options.positive_first else "positive_first"
            remedy = f"give `{name}=True` instead, also if the amplifier inverts"
        raise FewpixError(f"these measurements give a negative scene; {remedy}")


def check_pairing(values: np.ndarray, options: RecordingFormat) -> None:
    """Raise FewpixError if `options` misdeclare whether `values` are complementary pairs.

    `values` starts with the all-on pattern. All pairs have the same sum.
    """
    if len(values) < _MIN_COUNT:
        return
    sums = values[:-1:2] + values[1::2]
    error, contrast = abs(sums[0] - np.median(sums)), abs(values[1] - values[0])
    if options.declares_pairs and error > max(_UNPAIRED_ERROR * contrast, _bound_noise(sums)):
        raise FewpixError(
            "the first pair's sum differs from the others', so these are not pairs; check "
            f"`samples=`, `start=` and `layout=`, or omit {_PAIR_OPTIONS} for signed measurements"
        )
    are_pairs = np.abs(sums - np.median(sums)).max() < _PAIRED_ERROR * contrast
    if options.unpaired and are_pairs and options.repeats != 1:
        raise FewpixError(f"these are pairs; give {_PAIR_OPTIONS}, not `unpaired=True` {_OVERRIDE}")


def check_repetition(y: np.ndarray, operator: WholeImageOperator, options: RecordingFormat) -> None:
    """Raise FewpixError if `y` repeats each measurement or each run.

    Some orders repeat by themselves, such as the natural one for a scene in the top half. The
    measurements of the scene's brightest pixel alone then repeat too, and `y` is accepted. Repeated
    samples of pairs are left to `check_dc_pair`, as a pair's exposures are nearly equal anyway.
    """
    image = operator.adjoint(y / (np.abs(y).max() or 1))
    point = np.zeros_like(image)
    point.flat[image.argmax()] = 1
    response = operator.forward(point)
    divisors = [n for n in range(len(y) // _MIN_COUNT, 1, -1) if not len(y) % n]
    for length in () if options.declares_pairs else (n for n in divisors if n <= _MAX_SAMPLE_COUNT):
        if _are_samples(y.reshape(-1, length)) and not _are_equal(response.reshape(-1, length).T):
            raise FewpixError(
                f"each {length} consecutive values are nearly equal; give the number of values for "
                f"each pattern, such as `samples={length * options.samples}` {_OVERRIDE}"
            )
    for count in (n for n in divisors if n <= _MAX_RUN_COUNT):
        if _are_equal(y.reshape(count, -1)) and not _are_equal(response.reshape(count, -1)):
            total = count * options.repeat_count
            raise FewpixError(
                f"the values repeat {total} times; give `repeats={total}` {_OVERRIDE}"
            )


def _bound_noise(values: np.ndarray) -> float:
    """Return an upper bound on the noise in `values`, from the last third, the finest patterns."""
    return float(_MIN_SIGNIFICANCE * values[2 * len(values) // 3 :].std())


def _are_equal(rows: np.ndarray) -> bool:
    """Return whether `rows` differ from each other much less than they vary along their length."""
    return bool(rows.var(0, ddof=1).mean() < _MAX_VARIANCE_RATIO * rows.var(1).mean())


def _are_samples(blocks: np.ndarray) -> bool:
    """Return whether each row of `blocks` is constant, and the first and most end in a step."""
    # The first half of an exposure's samples may be unsettled.
    settled = blocks[:_LEADING_COUNT, (blocks.shape[1] - 1) // 2 :]
    limits = _MIN_SIGNIFICANCE * settled[:-1].std(1, ddof=1) + _TOLERANCE * np.abs(settled).max()
    is_step = np.abs(np.diff(settled.mean(1))) > limits
    return bool(is_step[0] and is_step.mean() > 0.5 and _are_equal(settled.T))
