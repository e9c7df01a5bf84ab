"""The closed loop of adaptive video, in which each frame measures what the last cannot predict."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT
from fewpix.sensing.capture import Capture
from fewpix.sensing.policy import SamplingPolicy
from fewpix.sensing.scan import Scan
from fewpix.sensing.scan_plane import DecodeFunction
from fewpix.sensing.scan_selection import compute_prior_scores
from fewpix.sensing.scan_settings import ScanSettings
from fewpix.sensing.video_filter import PlaneState, TemporalDecoder, render_image

# The default number of rounds in each frame but the first.
_FRAME_ROUNDS = 8
# With a target PSNR, the measurements per tile in the first round of such a frame.
_PROBE_COUNT = 2
# The weight of a tile outside the region of interest in that round, relative to the largest.
_MIN_WEIGHT = 1e-3


class VideoScan(Scan):
    """The adaptive acquisition of a video. `Model.start_video_scan` creates it.

    Scan each frame as a still, and then call `start_next_frame`. The settings, the budget, the
    capture and the estimates are those of one frame. `Clip(captures, temporal=True)` decodes to the
    images that `get_image` returned.

    Example:
        >>> import fewpix
        >>> model = fewpix.load("adaptive-fast")
        >>> scan, captures = model.start_video_scan((32, 32), ratio=0.25), []
        >>> for y in map(model.sensing.forward, [np.eye(32), np.eye(32, k=1)]):
        ...     captures.append(scan.run(lambda indices: y[tuple(indices.T)]))
        ...     scan.start_next_frame()
        >>> np.asarray(model.reconstruct(fewpix.Clip(captures, temporal=True))).shape
        (2, 32, 32)
    """

    def __init__(
        self,
        capture: Capture,
        policy: SamplingPolicy,
        decode: DecodeFunction,
        settings: ScanSettings,
    ) -> None:
        self._decoder = TemporalDecoder(policy, decode)
        super().__init__(capture, policy, decode, settings)
        # The estimates come from the temporal filter, which has its own error model.
        self._takes_probes = False

    def start_next_frame(self) -> None:
        """End this frame, complete or not, and start the next with its estimate as the prior."""
        self._decoder.states = self._get_estimates()
        if not (self.settings.rounds or self.settings.uniform):
            self.settings = replace(
                self.settings, rounds=min(_FRAME_ROUNDS, self.settings.max_rounds)
            )
        self._schedule = self._build_schedule(self.budget)
        if self.settings.target_psnr is not None:
            self._schedule = [min(_PROBE_COUNT * len(self._spent), self.budget)]
        mask = np.zeros_like(self._spent)
        self.restore_state(self._build_capture(mask.astype(np.float32), mask))

    def get_image(self) -> np.ndarray:
        """Return this frame's uint8 image, from its measurements so far and the earlier frames."""
        return render_image(self._get_estimates(), self._capture, np.dtype(np.uint8))

    def _set_capture(self, capture: Capture) -> None:
        super()._set_capture(capture)
        self._states: list[PlaneState] = []

    def _get_estimates(self) -> list[PlaneState]:  # type: ignore[override]
        """Return the state of each plane, which is computed at most once a round."""
        self._states = self._states or self._decoder.estimate_planes(self._calibrated)
        return self._states

    def _select_coefficients(self) -> np.ndarray:
        """Start a later frame with each tile's DC, and then the largest predicted variances."""
        if self.spent_count or self.settings.uniform or not self._decoder.states:
            return super()._select_coefficients()
        planes = []
        for grid, state in zip(self._grids, self._decoder.states, strict=True):
            scores = compute_prior_scores(grid)
            scores[..., 1:] = state.rank_coefficients(state.extrapolated_variance + state.change)[
                ..., 1:
            ]
            planes.append(scores.reshape(-1, KERNEL_COUNT))
        scores = np.concatenate(planes)
        scores[:, 1:] += np.log(self._weights / self._weights.max() + _MIN_WEIGHT)[:, None]
        return self._select_round(scores, self._schedule[0])
