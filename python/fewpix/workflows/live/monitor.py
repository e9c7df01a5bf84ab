"""Decoding the latest samples, and the figures that help to align a bench."""

import math
import time
from collections import deque
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy import ndimage

from fewpix.core.errors import FewpixError
from fewpix.optics.exposures import Exposures
from fewpix.workflows.live.buffer import Snapshot
from fewpix.workflows.live.sequence import PatternSequence

# The seconds over which the exposure rate is averaged.
_RATE_WINDOW = 2.0
# The number of the latest measurements' exposures that give the signal level, if each frame passes
# half the light of the whole scene.
_SIGNAL_EXPOSURES = 32
# The standard deviation in pixels of the focus score's derivative filter, which suppresses noise.
_FOCUS_SCALE = 0.7


@dataclass(frozen=True, eq=False)
class LiveStatus:
    """The state of a live view. A figure is None until there is data for it.

    Attributes:
        image: The latest image, float32 (height, width), scaled so that its peak is 1.
        focus: The focus score of `image`, from the first complete frame on. Higher is sharper.
        best_focus: The highest `focus` so far.
        centroid: The (down, right) offset in pixels of the light's centroid from the centre.
        signal: The detector's mean value in the latest exposures.
        peak: The detector's value of greatest magnitude in the latest frame.
        full_scale: The magnitude at which the detector saturates, if it is known.
        saturated: The number of saturated exposures in the latest frame.
        frames: The number of complete frames.
        progress: The fraction of the current frame that has been exposed.
        exposures_per_second: The recent rate of exposures.
        frames_per_second: The recent rate of frames.
        message: Why the latest data has no image, or "".
    """

    image: np.ndarray | None = field(default=None, repr=False)
    focus: float | None = None
    best_focus: float | None = None
    centroid: tuple[float, float] | None = None
    signal: float | None = None
    peak: float | None = None
    full_scale: float | None = None
    saturated: int = 0
    frames: int = 0
    progress: float = 0
    exposures_per_second: float = 0
    frames_per_second: float = 0
    message: str = "waiting for exposures"

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes other than `image`, as a JSON object."""
        return {x.name: getattr(self, x.name) for x in fields(self) if x.name != "image"}


class Monitor:
    """Converts snapshots of `length` samples a frame to a `LiveStatus`.

    `options` are the keywords of `Exposures.read`.
    """

    def __init__(self, sequence: PatternSequence, length: int, options: dict[str, Any]) -> None:
        self._sequence, self._length, self._options = sequence, length, options
        full_scale = options.get("full_scale")
        self.status = LiveStatus(full_scale=None if full_scale == math.inf else full_scale)
        self._counts, self._decoded_count = deque([(time.monotonic(), 0)]), 0

    def update_status(self, snapshot: Snapshot) -> LiveStatus:
        """Return the status of `snapshot`, which is decoded unless it was the last to be.

        Raises:
            FewpixError: The samples do not have the format that `options` describe.
        """
        frames, remainder = divmod(snapshot.sample_count, self._length)
        rate = self._measure_sample_rate(snapshot.sample_count) / self._length
        changes: dict[str, Any] = {"frames": frames, "progress": remainder / self._length}
        changes["frames_per_second"] = rate
        changes["exposures_per_second"] = rate * self._sequence.exposure_count
        if len(snapshot.samples) and snapshot.sample_count != self._decoded_count:
            self._decoded_count = snapshot.sample_count
            changes |= self._measure_signal(snapshot) | self._decode_samples(snapshot.samples)
            if frames and changes["image"] is not None:
                changes["focus"] = focus = compute_focus(changes["image"])
                changes["best_focus"] = max(focus, self.status.best_focus or 0)
        self.status = replace(self.status, **changes)
        return self.status

    def _measure_sample_rate(self, sample_count: int) -> float:
        now, counts = time.monotonic(), self._counts
        if sample_count < counts[-1][1]:
            counts.clear()
        counts.append((now, sample_count))
        while len(counts) > 2 and now - counts[1][0] > _RATE_WINDOW:
            counts.popleft()
        return (sample_count - counts[0][1]) / max(now - counts[0][0], 1e-3)

    def _measure_signal(self, snapshot: Snapshot) -> dict[str, float]:
        samples, patterns = snapshot.samples, self._sequence.basis_patterns
        recent = samples
        if patterns and patterns.operator.basis != "haar" and not self._options.get("subtracted"):
            count = min(_SIGNAL_EXPOSURES * self._options.get("samples", 1), len(samples))
            recent = samples[np.arange(snapshot.position - count, snapshot.position)]
        peak = max(float(samples.min()), float(samples.max()), key=abs)
        return {"signal": float(recent.mean(dtype=float)), "peak": peak}

    def _decode_samples(self, samples: np.ndarray) -> dict[str, Any]:
        """Return the attributes that depend on the image. A bad signal gives only a message."""
        changes: dict[str, Any] = {"image": None, "focus": None, "centroid": None, "saturated": 0}
        try:
            exposures = self._read_exposures(samples)
            changes["saturated"] = len(exposures.saturated)
            image = self._decode_exposures(exposures)
        except FewpixError:
            # Saturated exposures still show where the light is.
            exposures = self._read_exposures(samples, full_scale=math.inf)
            try:
                image = self._decode_exposures(exposures)
            except FewpixError as error:
                return changes | {"message": str(error)}
        if not (peak := image.max()) > 0:
            return changes | {"message": "there is no signal"}
        image = (image / peak).clip(0)
        centroid = np.subtract(ndimage.center_of_mass(image), np.subtract(image.shape, 1) / 2)
        return changes | {"image": image, "centroid": tuple(centroid.tolist()), "message": ""}

    def _read_exposures(self, samples: np.ndarray, **overrides: Any) -> Any:
        options: dict[str, Any] = {**self._options, **overrides, "partial": True}
        manifest: Any = self._sequence.manifest
        exposures = Exposures.read(manifest, samples, **options)
        if samples.ndim == 2 and exposures.values.ndim in (2, 5):
            # The view of a spectrometer is the mean of its bands.
            options["average_bands"] = True
            return Exposures.read(manifest, samples, **options)
        return exposures

    def _decode_exposures(self, exposures: Any) -> np.ndarray:
        image = self._sequence.model.decode(exposures.capture(), dtype="float32").image
        return image.mean(2) if image.ndim == 3 else image


def compute_focus(image: np.ndarray) -> float:
    """Return 100 times the RMS gradient of `image` over its RMS value, at any brightness.

    >>> edge = np.repeat([[0.0, 1.0]], 8, 1).repeat(16, 0)
    >>> compute_focus(edge) > compute_focus(ndimage.gaussian_filter(edge, 1))
    True
    """
    gradient = ndimage.gaussian_gradient_magnitude(image, _FOCUS_SCALE)
    return 100 * float(np.linalg.norm(gradient) / np.linalg.norm(image))
