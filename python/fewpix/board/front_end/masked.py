"""Converting the front end's exposures to a masked capture, on the processor.

The fabric's correction produces a fixed number of measurements per tile, and no mask.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fewpix.board.front_end.shot import LightError, Shot, check_measurement_range
from fewpix.sensing.calibration import Acquisition, Calibration, Levels
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SensingOperator, Size


class Corrections(NamedTuple):
    """The `calibration` and the `acquisition` that each capture of a bench carries."""

    calibration: Calibration | None
    acquisition: Acquisition


def get_corrections(
    source: Calibration | Levels, sensing: SensingOperator, size: Size, table: Sequence[int] | None
) -> Corrections:
    """Return the corrections for frames with the look-up `table`, which is None if they are binary.

    Raises:
        FewpixError: `source` is for other kernels, another size, detector or look-up table.
    """
    if isinstance(source, Levels):
        return Corrections(None, Acquisition("photodiode", source, table))
    source.check_compatible(sensing, size, "photodiode")
    source.check_table(table)
    return Corrections(source, Acquisition("photodiode", source.levels, table))


def build_masked_capture(shot: Shot, manifest: Manifest, corrections: Corrections) -> Capture:
    """Return the capture of `shot`, without the pairs or groups that have a saturated exposure.

    Raises:
        LightError: The DC of most tiles is saturated, or the measurements are far out of range.
    """
    exposures = shot.exposures.copy()
    exposures[list(shot.saturated)] = np.nan
    pairs = exposures.reshape(len(manifest.pairs), -1, 1, 1)
    values = manifest.compute_measurements(corrections.acquisition.levels.compute_difference(pairs))
    shape = (*manifest.layout.tiles, manifest.sensing.kernel_count)
    selection = ... if manifest.request is None else tuple(manifest.request.T)
    y, mask = np.zeros(shape, np.float32), np.zeros(shape, bool)
    y[selection], mask[selection] = values, ~np.isnan(values)
    # A decoder interpolates a missing DC from the adjacent tiles, so most of them must have one.
    if np.isnan(y[..., 0]).mean() > 0.5:
        raise LightError(shot.describe_saturation(), shot)
    fields = y, manifest.size, manifest.sensing, manifest.model
    acquisition = replace(corrections.acquisition, multiplex=manifest.max_group_size)
    capture = Capture(
        *fields, mask=mask, calibration=corrections.calibration, acquisition=acquisition
    )
    check_measurement_range(capture.apply_calibration(), shot)
    return capture
