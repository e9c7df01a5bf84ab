"""The inputs of a comparison: scenes at the bench's size, and the noise of a real bench."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage import data

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.model_file import shipped
from fewpix.io.images import find_images, quantise_to_uint8, read_pixels
from fewpix.model import load
from fewpix.optics.bench import Bench
from fewpix.sensing.band_correction import WHOLE_IMAGE_KERNELS
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.sensing.colour import compute_luma
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.patterns import Patterns
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.workflows.measure import resample_scene

_SAMPLES = data.camera, data.astronaut, data.chelsea, data.coffee


def load_scenes(source: PathLike | None, size: Size, count: int) -> list[np.ndarray]:
    """Return up to `count` grey uint8 scenes, each cropped centrally and resized to `size`.

    `source` is an image; a directory, whose images are sampled evenly; or None for scikit-image's
    four photographs.
    """
    if source is None:
        images = (read_sample() for read_sample in _SAMPLES[:count])
    else:
        paths = [Path(source)] if Path(source).is_file() else find_images(source)
        count = min(count, len(paths))
        images = (read_pixels(paths[index * len(paths) // count]) for index in range(count))
    scenes = (resample_scene(image, size) for image in images)
    return [quantise_to_uint8(compute_luma(x) if x.ndim == 3 else x) for x in scenes]


def apply_calibration_noise(bench: Bench, calibration: Calibration) -> Bench:
    """Return `bench` with the detector of `calibration`, and the read noise that gives its noise.

    Raises:
        FewpixError: `calibration` is for the kernels of a model that is not shipped.
    """
    detector = calibration.detector or "photodiode"
    if calibration.kernels == WHOLE_IMAGE_KERNELS:
        variance_gain = 2 / math.prod(calibration.size)
    elif calibration.model in shipped():
        sensing = load(calibration.model).sensing
        calibration.check_compatible(sensing, calibration.size)
        variance_gain = _compute_variance_gains(sensing, calibration.size, detector).mean()
    else:
        raise FewpixError(
            f"`calibration=` is for {calibration.model or 'a model'}, which is not shipped; give a "
            "`capture=` that carries it, or a `bench=`"
        )
    return _replace_noise(bench, detector, calibration.noise, variance_gain)


def apply_capture_noise(bench: Bench, capture: Capture | WholeImageCapture) -> Bench:
    """Return `bench` with the detector of `capture`, and the read noise that gives its noise.

    Raises:
        FewpixError: `capture` records no noise level.
    """
    acquisition, calibration = capture.acquisition, capture.calibration
    detector = acquisition.detector if acquisition else "photodiode"
    if isinstance(capture, WholeImageCapture):
        noise = 0 if capture.noise is None else float(np.sqrt(np.square(capture.noise).mean()))
        noise *= capture.is_scale_known
        variance_gain = 2 * np.mean(capture.operator.norms**-2.0)
    else:
        noise = capture.noise or (calibration.get_noise(acquisition) if calibration else 0)
        multiplex = acquisition.multiplex if acquisition else 1
        gains = _compute_variance_gains(capture.sensing, capture.size, detector, multiplex)
        mask = True if capture.mask is None else capture.mask.reshape(-1, *gains.shape).any(0)
        variance_gain = gains.mean(where=mask)
    if not noise:
        raise FewpixError(
            "`capture=` records no noise level relative to white; give one that was imported from "
            "Hadamard pairs with `white=`, or a `calibration=`"
        )
    return _replace_noise(bench, detector, noise, variance_gain)


def _compute_variance_gains(
    sensing: SensingOperator, size: Size, detector: str, multiplex: int = 1
) -> np.ndarray:
    """Return each measurement's variance over its kernel's energy, at a read noise of 1."""
    manifest = Patterns(sensing, size, detector, multiplex=multiplex).build_manifest()
    variances = manifest.sum_by_measurement(
        np.full((len(manifest.pairs), *manifest.layout.cells), 2)
    )
    return np.asarray(variances * np.square(manifest.scales / sensing.norms))


def _replace_noise(bench: Bench, detector: str, noise: float, variance_gain: float) -> Bench:
    """Return `bench` with only read noise, which gives measurements `noise` in grey levels."""
    read_noise = noise / 255 / math.sqrt(variance_gain)
    return replace(bench.remove_noise(), detector=detector, read_noise=read_noise)
