"""Relating a capture's measurements, which may be in any units, to the scene's white level."""

import math
from dataclasses import replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.white_level import estimate_white_level
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import get_solver
from fewpix.whole_image.operator import WholeImageOperator

# A pattern has zero mean if its sum is below this fraction of its L2 norm. That of a non-negative
# pattern is at least 1.
MIN_RELATIVE_SUM = 0.9


def is_negative_scene(operator: WholeImageOperator, y: np.ndarray) -> bool:
    """Return whether the measurements `y`, (M,), are evidently of a negative scene.

    Noise alone can make the mean negative, but its back-projection is symmetric about 0.
    """
    y = y / (np.abs(y).max() or 1)
    has_mean = operator.forward(np.ones(operator.size)) > MIN_RELATIVE_SUM * operator.norms
    if -y[has_mean].sum() <= 0.5:
        return False
    image = operator.adjoint(y)
    return bool(-image.min() > 2 * image.max())


def apply_white_level(capture: WholeImageCapture, white: float) -> WholeImageCapture:
    """Return `capture` divided by `white`, the signal of one open pixel of a white scene."""
    if not 0 < white < math.inf:
        raise FewpixError(f"`white=` must be a finite number above 0, not {white}")
    noise = None if capture.noise is None else capture.noise / white
    return replace(capture, y=capture.y / white, noise=noise, is_scale_known=True)


def override_noise(capture: WholeImageCapture, noise: float) -> WholeImageCapture:
    """Return `capture` with a `noise` in grey levels of the image, whose white may be estimated."""
    if capture.is_scale_known or not noise:
        return replace(capture, noise=noise)
    brightest = capture.bands[np.abs(capture.bands).max(1).argmax()]
    peak = float(np.abs(brightest).max()) or 1
    scene = get_solver(capture.operator).estimate(brightest / peak) * peak
    return replace(capture, noise=noise * estimate_white_level(scene))
