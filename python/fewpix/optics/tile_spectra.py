"""Converting the spectra of a model's tile patterns to the capture of a cube."""

import numpy as np

from fewpix.baselines.conditional_mean import fill_missing_measurements
from fewpix.core.errors import FewpixError
from fewpix.optics.demodulation import NEGATIVE_SCENE_MESSAGE
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SensingOperator
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.dense import TiledOperator


def build_cube_capture(
    manifest: Manifest,
    values: np.ndarray,
    valid: np.ndarray,
    levels: Levels,
    calibration: Calibration | None = None,
) -> WholeImageCapture:
    """Return the capture of the exposures `values`, (pairs, 2 or 1, 1, 1, bands).

    Its operator has the kernels that any tile measured. The measurements that other tiles lack, or
    that are not `valid`, are estimated. Only the gains of `calibration` apply, as its offsets are
    those of one band.

    Raises:
        FewpixError: The scene is negative.
    """
    shape = *manifest.layout.tiles, manifest.sensing.kernel_count
    mask, selected = np.zeros(shape, bool), tuple(manifest.indices[valid].T)
    mask[selected] = True
    sensing, is_used = manifest.sensing, mask.any((0, 1))
    if sensing.border_kernels is None:
        sensing = SensingOperator(sensing.kernels[is_used], sensing.tiling)
    else:
        is_used[:] = True
    gains = calibration.flat[..., None] * calibration.gain if calibration else 1
    bands = []
    for differences in np.moveaxis(levels.compute_difference(values), -1, 0):
        y = np.zeros(shape)
        y[selected] = manifest.compute_measurements(differences).ravel()[valid]
        y = (gains * y)[..., is_used]
        bands.append(fill_missing_measurements(y, mask[..., is_used], sensing, manifest.size))
    operator, y = TiledOperator(sensing, manifest.size), np.reshape(bands, (len(bands), -1)).T
    back_projection = operator.adjoint(y.sum(1))
    if back_projection.sum() < -0.5 * np.abs(back_projection).sum():
        raise FewpixError(NEGATIVE_SCENE_MESSAGE)
    return WholeImageCapture(y, operator)
