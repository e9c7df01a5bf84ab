"""The closed loop of adaptive sampling: request, measure, decode, and predict the error."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewpix.core.errors import FewpixError
from fewpix.sensing import colour
from fewpix.sensing.basis import KERNEL_COUNT
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.multiplex_selection import align_schedule, select_multiplexed
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.policy import ROUNDING_VARIANCE, SamplingPolicy
from fewpix.sensing.scan_budget import build_schedule, count_budget, plan_target_round, split_budget
from fewpix.sensing.scan_plane import DecodeFunction, PlaneEstimate, estimate_plane
from fewpix.sensing.scan_probes import ErrorCorrection, Probes, sample_coefficients
from fewpix.sensing.scan_selection import (
    compute_prior_scores,
    select_largest,
    select_uniform,
)
from fewpix.sensing.scan_settings import DEFAULT_RATIO, ScanSettings
from fewpix.sensing.scan_tiles import (
    compute_tile_weights,
    create_empty_capture,
    join_measurements,
    join_planes,
    list_plane_scales,
)

# The minimum weight of a tile in the selection, relative to the largest: 30 dB lower.
_MIN_WEIGHT = 1e-3
# A round aims this many dB above the target, to avoid further rounds of a few measurements.
_TARGET_MARGIN = 0.1
# Each round towards a target adds this many probes per tile or, within `_PROBE_RANGE` dB of it,
# this fraction of its size if that is more.
_PROBES_PER_TILE, _PROBE_FRACTION, _PROBE_RANGE, _MAX_PROBES = 0.2, 0.2, 4, 200
# The target is raised by up to this many dB, until the scan has the probes of this many rounds.
_EARLY_MARGIN, _MARGIN_ROUND_COUNT = 3, 2


class Scan:
    """One adaptive acquisition. `Model.start_scan` creates it.

    Call `request_indices`, measure those patterns and call `submit_measurements`, until there is no
    request. The scan has no other access to the scene.

    Args:
        capture: The measurements so far, which may be none. It sets the size, the colour format,
            the calibration and the noise level.
        policy: The policy that predicts the error of each coefficient.
        decode: The function that decodes a capture into a uint8 image.
        settings: The stopping rule and the other options.

    Attributes:
        settings: As above.
        budget: The maximum number of measurements.
        round_count: The number of rounds that were submitted.

    Example:
        >>> import fewpix
        >>> model = fewpix.load("adaptive-fast")
        >>> y = model.sensing.forward(np.eye(32))
        >>> scan = model.start_scan((32, 32), ratio=0.25)
        >>> while (indices := scan.request_indices()) is not None:
        ...     scan.submit_measurements(y[tuple(indices.T)])
        >>> scan.get_capture().rate
        0.25
    """

    def __init__(
        self,
        capture: Capture,
        policy: SamplingPolicy,
        decode: DecodeFunction,
        settings: ScanSettings,
    ) -> None:
        self.settings, self.round_count = settings, 0
        self._policy, self._decode = policy, decode
        self._correction = ErrorCorrection()
        self._probes: Probes | None = None
        self._takes_probes = True
        # The flat indices of the probes that the policy does not see, now and after the pending
        # round. It is trained on its own selections, and random ones bias its estimate by 2 dB.
        self._hidden = self._next_hidden = np.empty(0, np.intp)
        self._selection: np.ndarray | None = None
        self._grids = [(plane.y.shape[0], plane.y.shape[1]) for plane in capture.planes]
        # All arrays of coefficients are (tiles, 256), with the tiles of each plane in turn.
        self._plane_starts = np.cumsum([0, *map(math.prod, self._grids)])
        self._spent = join_measurements(capture)[1]
        self.budget = count_budget(settings.max_ratio, capture.size, len(self._grids))
        self.budget = min(self.budget, self._spent.size)
        # With a target, only the first round is scheduled, as that of the default ratio.
        planned_count = self.budget
        if settings.target_psnr is not None:
            planned_count = min(self.budget, int(DEFAULT_RATIO * self._spent.size))
        self._schedule = self._build_schedule(planned_count)
        self._weights = compute_tile_weights(capture, settings)
        self._set_capture(capture)

    @classmethod
    def start(
        cls,
        sensing: SensingOperator,
        policy: SamplingPolicy,
        decode: DecodeFunction,
        source: Size | Capture,
        ratio: float | None = None,
        *,
        model: str = "",
        noise: float | None = None,
        colour: bool = False,
        chroma: int | None = None,
        calibration: Calibration | None = None,
        acquisition: Acquisition | None = None,
        **settings: Any,
    ) -> Scan:
        """Start a scan of an image of (height, width) `source`, or resume the capture `source`.

        `model` is the name for the capture. The other arguments are those of `Model.start_scan`.
        """
        if isinstance(source, Capture):
            source.check_compatible(sensing, model)
            if (colour and len(source.planes) == 1) or chroma not in (None, source.chroma_block):
                raise FewpixError(f"a resumed scan keeps the format of its capture, {source}")
            capture = source
        else:
            capture = create_empty_capture(sensing, source, colour, chroma)
        fields = {"calibration": calibration, "acquisition": acquisition, "noise": noise}
        changes: dict[str, Any] = {k: value for k, value in fields.items() if value is not None}
        capture = replace(capture, model=model or capture.model, **changes)
        return cls(capture, policy, decode, ScanSettings(ratio, **settings))

    @property
    def spent_count(self) -> int:
        """The number of measurements that count towards the ratio, invalid ones included."""
        return int(np.count_nonzero(self._spent))

    @property
    def noise(self) -> float:
        """The standard deviation of a measurement in grey levels. It may be set between rounds."""
        return self._capture.noise

    @noise.setter
    def noise(self, level: float) -> None:
        selection = self._selection
        self._set_capture(replace(self._capture, noise=level))
        self._selection = selection

    @property
    def estimated_psnr(self) -> float:
        """The predicted PSNR of `get_image()` in dB, weighted by the region of interest."""
        tile_mse = np.concatenate([plane.error.tile_mse.ravel() for plane in self._get_estimates()])
        return -10 * math.log10(tile_mse @ self._weights * self._correction.factor)

    def request_indices(self) -> np.ndarray | None:
        """Return the patterns of the next round, or None if the scan is complete.

        The request is the same until it is submitted.

        Returns:
            Integers (n, 3) in ascending order: tile row, tile column and kernel index. A colour
            scan has (n, 4), whose first column is the plane: R, G and B, or Y, Cb and Cr.
        """
        selection = self._get_selection()
        if not len(selection):
            return None
        tiles, kernels = np.divmod(selection, KERNEL_COUNT)
        planes = np.searchsorted(self._plane_starts, tiles, "right") - 1
        rows, columns = np.divmod(
            tiles - self._plane_starts[planes], np.array(self._grids)[planes, 1]
        )
        return np.stack([planes, rows, columns, kernels][len(self._grids) == 1 :], 1)

    def submit_measurements(self, values: ArrayLike) -> None:
        """Accept one value for each requested pattern, in the units of `Capture.y`.

        NaN, or a masked element of a `numpy.ma` array, marks an invalid exposure. It counts towards
        the ratio, stays out of the mask and is not requested again.

        Raises:
            FewpixError: The scan is complete, or `values` has another length than the request, an
                infinity, or a value far outside its kernel's range. The scan is then unchanged.
        """
        selection = self._get_selection()
        measurements = _validate_measurements(values, len(selection))
        y, mask = join_measurements(self._capture)
        y.flat[selection], mask.flat[selection] = measurements, ~np.isnan(measurements)
        self._set_capture(self._build_capture(y, mask))
        self._spent.flat[selection] = True
        self.round_count += 1
        self._update_correction()

    def restore_state(
        self, capture: Capture, saturated: ArrayLike = (), round_count: int = 0
    ) -> None:
        """Replace all measurements by those of `capture`, and drop any pending request.

        Args:
            capture: The measurements, with their noise level and calibration.
            saturated: The indices, as in a request, of the invalid exposures so far.
            round_count: The number of rounds that `capture` took.

        Raises:
            FewpixError: `capture` has other kernels, another size or another colour format.
        """
        capture.check_compatible(self._capture.sensing, self._capture.model)
        if str(capture) != str(self._capture):
            raise FewpixError(f"the capture is {capture}, and the scan is {self._capture}")
        spent = join_measurements(capture)[1]
        indices = np.asarray(saturated, np.intp).reshape(-1, 3 + (len(self._grids) > 1))
        planes = indices[:, 0] if len(self._grids) > 1 else 0
        rows, columns, kernels = indices.T[-3:]
        tiles = self._plane_starts[planes] + rows * np.array(self._grids)[planes, 1] + columns
        spent[tiles, kernels] = True
        is_next_round = self._selection is not None and round_count == self.round_count + 1
        self._set_capture(capture)
        if not is_next_round:
            # A caller that restores every round would lose the probes of each.
            self._takes_probes = self._takes_probes and not round_count
            self._correction, self._probes = ErrorCorrection(), None
            self._next_hidden = np.empty(0, np.intp)
        self._spent, self.round_count = spent, round_count
        self._update_correction()

    def run(
        self,
        measure: Callable[[np.ndarray], ArrayLike],
        on_round: Callable[[Scan], object] | None = None,
    ) -> Capture:
        """Run all remaining rounds, and return the capture.

        Args:
            measure: Returns the measurements of the indices from `request_indices`.
            on_round: Is called with this scan after each round.
        """
        while (indices := self.request_indices()) is not None:
            self.submit_measurements(measure(indices))
            if on_round:
                on_round(self)
        return self.get_capture()

    def get_capture(self) -> Capture:
        """Return a copy of the measurements so far, which later rounds do not change."""
        return self._build_capture(*join_measurements(self._capture))

    def get_image(self) -> np.ndarray:
        """Return the uint8 image of the measurements so far, as `Model.reconstruct` decodes it."""
        height, width = self._capture.size
        is_decoded = len(self._grids) == 1 and not len(self._hidden)
        if is_decoded and (estimate := self._get_estimates()[0]).gain == 1:
            return estimate.image[:height, :width].copy()
        return self._decode(self._calibrated)

    def get_error_map(self) -> np.ndarray:
        """Return the predicted RMS error of each pixel in grey levels: float32 (height, width).

        It is constant within a tile, and for colour it is the RMS over red, green and blue.
        """
        height, width = self._capture.size
        total = np.zeros((height, width), np.float32)
        for estimate, (side, weight) in zip(
            self._get_estimates(), list_plane_scales(self._capture), strict=True
        ):
            tile_mse = estimate.error.tile_mse * np.float32(weight * self._correction.factor)
            total += tile_mse[np.arange(height) // side][:, np.arange(width) // side]
        return np.sqrt(total) * np.float32(colour.WHITE_LEVEL)

    def _set_capture(self, capture: Capture) -> None:
        """Replace the measurements. Raise FewpixError, with no change, if they are out of range."""
        calibrated = capture.apply_calibration()
        for plane in calibrated.planes:
            plane.clip_to_limits()
        self._capture, self._calibrated = capture, calibrated
        self._estimates: list[PlaneEstimate] = []
        self._selection = None

    def _update_correction(self) -> None:
        """Correct the predicted error by the measurements of the last round's probes, if any."""
        self._hidden = self._next_hidden
        if probes := self._probes:
            y, mask = (array.flat[probes.indices] for array in join_measurements(self._calibrated))
            noise = self._calibrated.noise / colour.WHITE_LEVEL
            self._correction = self._correction.add_probes(probes, np.where(mask, y, np.nan), noise)
            self._probes = None

    def _build_capture(self, y: np.ndarray, mask: np.ndarray) -> Capture:
        """Return the scan's capture with the coefficients `y` and their `mask`, (tiles, 256)."""
        capture = self._capture
        changes: dict[str, Any] = {}
        split = math.prod(capture.y.shape[:-1])
        if capture.chroma is not None:
            shape = capture.chroma.shape
            changes = {
                "chroma": y[split:].reshape(shape),
                "chroma_mask": mask[split:].reshape(shape),
            }
        y, mask = (array[:split].reshape(capture.y.shape) for array in (y, mask))
        return replace(capture, y=y, mask=mask, **changes)

    def _get_estimates(self) -> list[PlaneEstimate]:
        """Return the estimate of each plane, which is decoded at most once a round."""
        if not self._estimates:
            neutral = colour.NEUTRAL_LEVEL / colour.WHITE_LEVEL if self._capture.chroma_block else 0
            capture = self._calibrated
            if len(self._hidden):
                y, mask = join_measurements(self._capture)
                mask.flat[self._hidden] = False
                capture = self._build_capture(y, mask).apply_calibration()
            self._estimates = [
                estimate_plane(plane, self._decode, self._policy, neutral if index else 0)
                for index, plane in enumerate(capture.planes)
            ]
        return self._estimates

    def _get_selection(self) -> np.ndarray:
        """Return the flat indices of the pending request, which are none after the last round."""
        if self._selection is None:
            self._selection = self._select_coefficients()
        return self._selection

    def _build_schedule(self, total: int) -> list[int]:
        """Return the cumulative measurement count after each round, up to `total`."""
        schedule = build_schedule(len(self._spent), total, self.settings.max_rounds)
        if self.settings.group_limit == 1:
            return schedule
        return align_schedule(schedule, len(self._spent))

    def _select_round(self, scores: np.ndarray, count: int) -> np.ndarray:
        """Return the flat indices of `count` coefficients, by their log variances `scores`."""
        if self.settings.group_limit == 1 or not count:
            return select_largest(scores, count)
        noise = self._calibrated.noise / colour.WHITE_LEVEL
        weights = self._get_relative_weights()
        return select_multiplexed(
            scores, weights, count, self._spent, noise, self.settings.group_limit
        )

    def _get_relative_weights(self) -> np.ndarray:
        """Return each tile's weight in the selection, from `_MIN_WEIGHT` to 1."""
        return np.asarray(np.maximum(self._weights / self._weights.max(), _MIN_WEIGHT))

    def _select_coefficients(self) -> np.ndarray:
        spent_count, capture = self.spent_count, self._capture
        if spent_count >= self.budget or self.round_count >= self.settings.max_rounds:
            return np.empty(0, np.intp)
        if self.settings.uniform:
            shares = split_budget(self.budget, capture.size, len(self._grids), capture.chroma_block)
            mask = join_planes(list(map(select_uniform, self._grids, shares))) & ~self._spent
            return np.flatnonzero(mask)[: self.budget - spent_count]
        target, is_first = self.settings.target_psnr, spent_count < len(self._spent)
        if is_first:
            scores = join_planes(list(map(compute_prior_scores, self._grids)))
        elif target is not None and self.estimated_psnr >= (target := self._add_margin(target)):
            return np.empty(0, np.intp)
        else:
            scores = join_planes([plane.error.log_variance for plane in self._get_estimates()])
        scores += np.log(self._get_relative_weights())[:, None]
        probe_scores = scores.flat[self._hidden]
        scores[self._spent] = -np.inf
        if is_first or target is None:
            # A restored scan may have fewer rounds left than its schedule has.
            totals = self._schedule[self.round_count - self.settings.max_rounds :]
            count = next((n - spent_count for n in totals if n > spent_count), 0)
            return select_largest(scores, count) if is_first else self._select_round(scores, count)
        count, probe_count = self._count_target_measurements(scores, target), 0
        # A multiplexed round fills its groups.
        count += -count % min(self.settings.group_limit, len(scores))
        is_last = self.round_count + 1 == self.settings.max_rounds
        if self._takes_probes and not is_last:
            is_near = self.estimated_psnr > target - _PROBE_RANGE
            probe_count = int(
                max(is_near * count * _PROBE_FRACTION, len(scores) * _PROBES_PER_TILE)
            )
            probe_count = min(probe_count, _MAX_PROBES, (self.budget - spent_count) // 2)
        selection = self._select_round(scores, min(count, self.budget - spent_count - probe_count))
        # An earlier probe is revealed to the policy once the policy would have selected it.
        self._next_hidden = self._hidden[probe_scores < scores.flat[selection].min()]
        if probe_count:
            self._probes = self._sample_probes(scores, selection, probe_count)
            self._next_hidden = np.union1d(self._next_hidden, self._probes.indices)
            selection = np.union1d(selection, self._probes.indices)
        return selection

    def _add_margin(self, target: float) -> float:
        """Return the estimate at which a scan stops, which is higher until it has enough probes."""
        required = _MARGIN_ROUND_COUNT * min(int(len(self._spent) * _PROBES_PER_TILE), _MAX_PROBES)
        if not (self._takes_probes and required):
            return target
        return target + _EARLY_MARGIN * max(1 - len(self._correction.ratios) / required, 0)

    def _sample_probes(self, scores: np.ndarray, selection: np.ndarray, count: int) -> Probes:
        """Sample `count` probes from the coefficients of finite `scores` outside `selection`."""
        remaining_scores = scores - scores.max()
        total = np.exp(remaining_scores).sum(dtype=np.float64)
        remaining_scores.flat[selection] = -np.inf
        indices, probabilities = sample_coefficients(remaining_scores, count, self.spent_count)
        estimates = self._get_estimates()
        predictions = join_planes([x.coefficients / x.gain for x in estimates]).flat[indices]
        mse = 10 ** (-self.estimated_psnr / 10) / self._correction.factor
        variance = (self._calibrated.noise / colour.WHITE_LEVEL) ** 2
        # The noise of the measured coefficients is part of the MSE, but is partly removed.
        unmeasured_mse = max(mse - variance * float(self._spent.mean(1) @ self._weights), mse / 2)
        remaining_mse = unmeasured_mse * np.exp(remaining_scores).sum(dtype=np.float64) / total
        weights = self._weights[indices // KERNEL_COUNT] / (KERNEL_COUNT * probabilities)
        return Probes(indices, predictions, weights / max(remaining_mse, ROUNDING_VARIANCE))

    def _count_target_measurements(self, scores: np.ndarray, target: float) -> int:
        """Return the size of the next round towards `target`, which is above `estimated_psnr`."""
        spent_count, mse = self.spent_count, 10 ** (-self.estimated_psnr / 10)
        # The scores are proportional to the logarithm of each coefficient's share of the MSE.
        shares = np.sort(np.exp(scores - scores.max()), None)[::-1]
        reductions = shares[: self.budget - spent_count] * (mse / shares.sum(dtype=np.float64))
        remaining_rounds = self.settings.max_rounds - self.round_count
        excess = mse - 10 ** (-(target + _TARGET_MARGIN) / 10)
        return plan_target_round(reductions, excess, spent_count, remaining_rounds)


def _validate_measurements(values: ArrayLike, count: int) -> np.ndarray:
    """Return `values` as `count` float32 numbers, with NaN for the invalid exposures."""
    if not count:
        raise FewpixError("the scan is complete, and has no request for these measurements")
    array = np.ma.asanyarray(values)
    if array.dtype.kind not in "fiu":
        raise FewpixError(f"measurements must be real numbers, not {array.dtype}")
    if array.shape != (count,):
        raise FewpixError(
            f"the request has {count} patterns, so the measurements must have shape ({count},), "
            f"not {array.shape}"
        )
    with np.errstate(over="ignore"):
        measurements = np.asarray(array.astype(np.float32).filled(np.nan))
    if len(indices := np.flatnonzero(np.isinf(measurements))):
        raise FewpixError(
            f"{len(indices)} of the measurements are infinite, the first at index {indices[0]}; "
            "mark an invalid exposure with NaN"
        )
    return measurements
