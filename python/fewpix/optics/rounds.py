"""The rounds of a scan on a bench: the patterns that follow a capture, and merging their result."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, Protocol

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.calibration import Acquisition, ScanProgress
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import Size
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.scan import Scan
from fewpix.sensing.scan_settings import ScanSettings

# The stored value of a region of interest that is an array of weights, which is not stored.
_ROI_WEIGHTS = "weights"


class AdaptiveModel(Protocol):
    """The part of `Model` that a bench needs."""

    @property
    def identity(self) -> str:
        """A digest of the kernels, the decoder and the policy."""

    def start_scan(self, size: Size, ratio: float | None = None, **options: Any) -> Scan:
        """Return a scan that has no measurements."""


def get_progress(capture: Capture | None) -> ScanProgress:
    """Return the progress that `capture` records, or that of a scan with no round."""
    return (capture and capture.acquisition and capture.acquisition.progress) or ScanProgress()


def restore_scan(scan: Scan, capture: Capture) -> None:
    """Replace the state of `scan` by the measurements and the progress of `capture`."""
    progress = get_progress(capture)
    scan.restore_state(capture, progress.saturated, progress.round_count)


def resume_scan(model: AdaptiveModel, capture: Capture, **settings: Any) -> Scan:
    """Return the scan that continues `capture`.

    `settings` are fields of `ScanSettings`. Those that are None or False are taken from `capture`.

    Raises:
        FewpixError: `capture` has other kernels, or its scan had weights for `roi` and `settings`
            does not.
    """
    provided = {key: x for key, x in settings.items() if x is not None and x is not False}
    stored = get_progress(capture).settings
    options = {x.name: stored[x.name] for x in fields(ScanSettings) if x.name in stored} | provided
    if isinstance(options.get("roi"), str):
        raise FewpixError("a capture does not store the weights of `roi=`; give them in each round")
    scan = model.start_scan(capture.size, **options)
    restore_scan(scan, capture)
    return scan


def request_patterns(
    scan: Scan, detector: str = "photodiode", order: str | None = None
) -> RequestPatterns | None:
    """Return the patterns of the next round of `scan`, or None if it is complete.

    `order` is as for `RequestPatterns`.

    Example:
        >>> import fewpix
        >>> scan = fewpix.load("hadamard-fast").start_scan((32, 32), ratio=0.25, uniform=True)
        >>> request_patterns(scan).exposure_count
        512
    """
    if (indices := scan.request_indices()) is None:
        return None
    capture, settings = scan.get_capture(), serialise_settings(scan.settings)
    arguments = capture.sensing, capture.size, indices, detector, capture.model
    return RequestPatterns(
        *arguments, scan.round_count, settings, multiplex=scan.settings.multiplex, order=order
    )


def serialise_settings(settings: ScanSettings) -> dict[str, Any]:
    """Return the JSON object of `settings`, in which an array of weights is only named."""
    record = {key: np.asarray(x).tolist() for key, x in vars(settings).items() if key != "roi"}
    if not settings.multiplex:
        del record["multiplex"]
    roi = np.asarray(settings.roi)
    return record | {"roi": _ROI_WEIGHTS if roi.ndim == 2 else roi.tolist()}


def check_round(manifest: Manifest, previous: Capture | None) -> None:
    """Raise FewpixError unless the request in `manifest` can be added to the capture `previous`."""
    if previous is None:
        if manifest.round_index:
            raise FewpixError(
                f"these patterns are round {manifest.round_index + 1} of a scan; give the capture "
                "of the earlier rounds as `previous=`"
            )
        return
    if previous.mask is None or previous.mask.ndim != 3 or previous.chroma_block:
        raise FewpixError("`previous=` must be a grey capture of an adaptive model")
    previous.check_compatible(manifest.sensing, manifest.model, manifest.size)
    check_same_display(previous, manifest.layout.detector, manifest.table)
    round_count = get_progress(previous).round_count
    if previous.mask[tuple(manifest.indices.T)].any():
        raise FewpixError(
            "`previous=` already contains measurements of these patterns; import each round once"
        )
    if manifest.round_index not in (0, round_count):
        raise FewpixError(
            f"these patterns follow {manifest.round_index} rounds, and `previous=` has "
            f"{round_count}; import the rounds in order"
        )


def check_same_display(previous: Capture, detector: str, table: Sequence[int] | None) -> None:
    """Raise FewpixError unless the rounds of `previous` had `detector` and the look-up `table`."""
    if (earlier := previous.acquisition) is None:
        return
    if earlier.detector != detector:
        raise FewpixError(f'the earlier rounds have `detector="{earlier.detector}"`')
    if not np.array_equal(earlier.table or (), table or ()):
        raise FewpixError(
            "the earlier rounds have another look-up table; write the patterns of every round with "
            "the same `gamma=`, `lut=` or `calibration=`"
        )


def _check_same_levels(earlier: Acquisition, current: Acquisition) -> None:
    """Raise FewpixError unless two rounds have equal levels, except for an estimated white."""
    white = earlier.levels.white if earlier.white_estimated else current.levels.white
    if replace(current.levels, white=white) != earlier.levels:
        raise FewpixError(
            f"the detector levels ({current.levels}) differ from those of the earlier rounds "
            f"({earlier.levels}); omit `white=`, `balance=` and `calibration=`"
        )


def merge_rounds(previous: Capture, current: Capture) -> Capture:
    """Return the measurements of both captures, at the white level of `current`.

    A noise level of 0 means that a round gave no estimate, so it is excluded from the mean.

    Raises:
        FewpixError: The captures have different detector levels.
    """
    assert current.acquisition and current.mask is not None and previous.mask is not None
    scale = 1.0
    if earlier := previous.acquisition:
        _check_same_levels(earlier, current.acquisition)
        scale = earlier.levels.white / current.acquisition.levels.white
    before, after = get_progress(previous), get_progress(current)
    saturated = before.saturated + after.saturated
    progress = ScanProgress(before.round_count + 1, saturated, after.settings or before.settings)
    noises = np.array([previous.noise * abs(scale), current.noise])
    weights = (noises > 0) * [previous.measurement_count, current.measurement_count]
    return replace(
        current,
        y=previous.y * np.float64(scale) + current.y,
        mask=previous.mask | current.mask,
        noise=np.sqrt(weights @ noises**2 / max(weights.sum(), 1)),
        acquisition=replace(current.acquisition, progress=progress),
    )
