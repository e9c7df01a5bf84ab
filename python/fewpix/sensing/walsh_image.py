"""A whole-image Hadamard capture file, as the board's driver decodes it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, read_archive
from fewpix.sensing.band_correction import correct_band
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.capture import VERSION, WHOLE_IMAGE_KEY
from fewpix.sensing.normalisation import DecoderInput
from fewpix.sensing.operator import validate_size
from fewpix.sensing.walsh_frame import WalshFrame
from fewpix.sensing.white_level import estimate_white_level, join_bands


class WalshImage:
    """The decoding of all bands of the capture file `path`, as a `DecoderFrame`.

    A capture that declares no noise level is decoded as noiseless.

    Args:
        path: A capture of whole-image Hadamard patterns.
        dtype: The type of `image`.
        calibration: Replaces the calibration that the capture carries.

    Raises:
        FewpixError: The file is damaged, or has other patterns.
    """

    image: np.ndarray
    clipped = 0

    def __init__(self, path: PathLike, dtype: np.dtype, calibration: Calibration | None) -> None:
        self.dtype, self.is_metering = dtype, True
        with read_archive(path, "capture", VERSION) as (header, arrays):
            if header[WHOLE_IMAGE_KEY].get("basis") != "hadamard":
                raise FewpixError(
                    f"of the whole-image patterns, a board decodes only Hadamard, unlike {path}"
                )
            stored, acquisition = header.get("calibration"), header.get("acquisition")
            self._calibration = calibration or (stored and Calibration.from_dict(stored))
            self._acquisition = acquisition and Acquisition.from_dict(acquisition)
            self.size, self._is_scale_known = validate_size(header["size"]), header["scale_known"]
            y, indices = arrays["y"], arrays["indices"]
            if not (np.isfinite(y).all() and indices.max() < self.size[0] * self.size[1]):
                raise ValueError("a measurement is not finite, or its index is out of range")
            self._shape, bands = (*y.shape[1:], *self.size), y.reshape(len(y), -1).T
            pairs = zip(bands, np.broadcast_to(arrays.get("noise", 0), len(bands)), strict=True)
            self._frames = [WalshFrame(x, indices, self.size, float(noise)) for x, noise in pairs]
        self.inputs: list[DecoderInput] = [frame.inputs[0] for frame in self._frames]

    def submit_outputs(self, outputs: Iterable[np.ndarray]) -> None:
        """Accept the decoded `inputs`, one for each band."""
        for frame, output in zip(self._frames, outputs, strict=False):
            frame.submit_outputs([output])
        self.inputs = [plane for frame in self._frames for plane in frame.inputs]
        self.is_metering = False
        if not self.inputs:
            corrections = self._calibration, self._acquisition
            bands = np.stack([correct_band(frame.image, *corrections) for frame in self._frames])
            white = 1 if self._is_scale_known else estimate_white_level(bands)
            self.image = join_bands(bands.reshape(self._shape), self.dtype, white)
