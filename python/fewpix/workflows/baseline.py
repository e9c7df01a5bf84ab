"""Decoding any capture with a classical solver."""

import numpy as np
from numpy.typing import DTypeLike

from fewpix.baselines.decoders import check_baseline, decode_tile_baseline
from fewpix.baselines.reconstruction import Reconstruction
from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.operator import check_noise
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import decode_bands
from fewpix.whole_image.reconstruction import WholeImageReconstruction
from fewpix.whole_image.scale import override_noise


def baseline(
    capture: Capture | WholeImageCapture,
    method: str = "mmse",
    noise: float | None = None,
    calibration: Calibration | PathLike | None = None,
    dtype: DTypeLike | None = None,
) -> Reconstruction | WholeImageReconstruction:
    """Reconstruct `capture` with a classical solver, which needs no model.

    Args:
        capture: The measurements and their sensing operator.
        method: `"inverse"` is the image of least norm that fits the measurements. `"mmse"` is the
            linear MMSE estimate under a Gaussian image prior. `"tv"` starts from that and minimises
            the squared residual plus the total variation, by FISTA.
        noise: The standard deviation of the measurement noise in grey levels. For tiles, the
            default is the larger of the capture's and the calibration's, and at least 1 is assumed.
            For whole-image patterns it is the capture's, or else an estimate.
        calibration: A calibration or its file, as for `Model.stream`. The default is the capture's.
        dtype: The image's data type, as for `Model.stream`.

    Raises:
        FewpixError: `method`, `noise` or `dtype` is invalid, or the calibration does not match.

    >>> import fewpix
    >>> capture = fewpix.load("fast-10").measure(np.full((16, 16), 128, np.uint8))
    >>> int(baseline(capture).image.mean().round())
    128
    """
    check_baseline(method)
    check_noise(noise or 0)
    if isinstance(capture, Capture):
        dtype = np.uint8 if dtype is None else dtype
        return decode_tile_baseline(capture, method, noise, calibration, dtype)
    capture = capture if noise is None else override_noise(capture, noise)
    capture = capture.attach_calibration(calibration)
    return WholeImageReconstruction.collect_bands(decode_bands(capture, method), capture, dtype)
