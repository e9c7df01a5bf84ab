"""Read the binary files of data acquisition systems: headerless samples, and TDMS."""

import struct
from pathlib import Path

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, translate_decode_errors


def map_raw_samples(
    path: PathLike, dtype: str, offset: int = 0, channel_count: int = 1, is_partial: bool = False
) -> np.ndarray:
    """Memory-map a raw binary file as (samples, `channel_count`).

    Args:
        path: The file.
        dtype: A NumPy type, such as "int16" or ">u2". It is little-endian unless it starts with >.
        offset: The number of header bytes.
        channel_count: The number of interleaved channels.
        is_partial: Whether an incomplete last sample is discarded, instead of being an error.

    Raises:
        FewpixError: `dtype` is not a real number type, or the file's size does not match.
    """
    try:
        sample_type = np.dtype(dtype)
    except TypeError, ValueError, SyntaxError:
        sample_type = np.dtype(object)
    if sample_type.kind not in "fiu":
        raise FewpixError(
            f"`raw_dtype=` must be a NumPy number type, such as int16, float32 or '>u2' for "
            f"big-endian, not {dtype!r}"
        )
    byte_count = max(Path(path).stat().st_size - offset, 0)
    sample_count, remainder = divmod(byte_count, sample_type.itemsize * channel_count)
    if not sample_count or (remainder and not is_partial):
        raise FewpixError(
            f"{path} has {byte_count} bytes after `raw_offset={offset}`, which are not whole "
            f"samples of `raw_dtype={dtype}` and `raw_channels={channel_count}`"
        )
    return np.asarray(np.memmap(path, sample_type, "r", offset, (sample_count, channel_count)))


def read_tdms_channels(path: PathLike) -> dict[str, np.ndarray]:
    """Return the scaled values of each channel of a TDMS file, by `group/channel`."""
    from nptdms import TdmsFile

    errors = struct.error, TypeError, IndexError
    with open(path, "rb") as file, translate_decode_errors(path, "a TDMS file", *errors):
        groups = TdmsFile.read(file).groups()
        return {f"{x.group_name}/{x.name}": x[:] for group in groups for x in group.channels()}
