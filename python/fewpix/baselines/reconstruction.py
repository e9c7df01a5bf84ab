"""The result of decoding a capture with a model or a baseline."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fewpix.baselines.residual import RESIDUAL_WARNING_THRESHOLD, compute_residual, is_feasible
from fewpix.sensing.capture import Capture
from fewpix.sensing.normalisation import NormalisedCapture


@dataclass(frozen=True)
class Reconstruction:
    """A reconstructed image and its diagnostics.

    Attributes:
        image: (height, width) or (height, width, 3), of the requested data type.
        capture: The capture as it was decoded, after any calibration.
        clipped: The number of measurements that were clipped to the operator's range.
        cycles: The clock cycles that a hardware simulation took, or None for another target.
    """

    image: np.ndarray
    capture: Capture = field(repr=False)
    clipped: int = 0
    cycles: int | None = None

    @classmethod
    def from_frame(cls, frame: NormalisedCapture, cycle_count: int = 0) -> Reconstruction:
        """Return the result of the completed `frame`, which took `cycle_count` if that is not 0."""
        return cls(frame.image, frame.capture, frame.clipped, cycle_count or None)

    @cached_property
    def misfit(self) -> float:
        """The RMS measurement residual `A image - y`, in grey levels times a kernel's L2 norm."""
        return compute_residual(*self._normalise_peak())

    @property
    def explicable(self) -> bool:
        """Whether any scene from black to white fits the capture. If not, `image` is wrong."""
        threshold = np.hypot(RESIDUAL_WARNING_THRESHOLD, self.capture.noise)
        return bool(self.misfit <= threshold) or is_feasible(*self._normalise_peak())

    def _normalise_peak(self) -> tuple[np.ndarray, Capture]:
        """Return the image and the capture, divided by the peak of a float image that exceeds 1."""
        image, capture = self.image, self.capture
        if image.dtype.kind != "f" or capture.chroma_block or (peak := image.max()) <= 1:
            return image, capture
        return image / peak, replace(capture, y=capture.y / peak)
