"""Read an SLM's look-up table, which maps each transmittance level to a drive level."""

import warnings

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import read_numeric_array
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.slm import LEVELS, validate_table


def read_lut(path: PathLike) -> np.ndarray:
    """Read a look-up table of 256 drive levels, with an optional column of indices.

    Warn if the table is the identity, which suggests that only the index column was saved.

    Returns:
        The uint8 drive levels, (256,), in index order.

    Raises:
        FewpixError: The file does not contain 256 integer drive levels from 0 to 255.
    """
    values = read_numeric_array(path, row_count=len(LEVELS)).squeeze()
    if values.shape == (len(LEVELS), 2):
        for indices, drive_levels in (values.T, values.T[::-1]):
            if np.array_equal(np.sort(indices), LEVELS):
                values = drive_levels[indices.argsort()]
                break
        else:
            raise FewpixError(f"neither column of {path} holds each index from 0 to {SLM_LEVELS}")
    # A single entry out of range is a typing error, which `validate_table` reports.
    if (values > SLM_LEVELS).sum() > 1 and (peak := values.max()) <= 2**16:
        raise FewpixError(
            f"{path} has {int(peak).bit_length()}-bit drive levels, up to {peak:g}, and `lut=` "
            f"takes 0 to {SLM_LEVELS}; load this table in the SLM's driver and omit `lut=`, or "
            "measure the response with `for_calibration=True` and give `calibration=`"
        )
    if np.array_equal(values, LEVELS):
        warnings.warn(f"the table in {path} changes no level; is a column missing?", stacklevel=2)
    try:
        return validate_table(values)
    except FewpixError as error:
        raise FewpixError(f"{path}: {error}") from error
