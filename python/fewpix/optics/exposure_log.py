"""Storing exposures as they arrive, in a `.npy` file from which an acquisition can resume."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from fewpix.core.errors import FewpixError
from fewpix.core.files import open_atomic


def count_recorded_exposures(path: Path) -> int:
    """Return the number of exposures in `path` that are not NaN, or 0 if it does not exist."""
    stored = np.load(path, "r") if path.exists() else ()
    return bisect_left(stored, True, key=lambda values: bool(np.isnan(values).any()))


def record_resumably(
    path: Path,
    digest: str,
    count: int,
    expose_frames: Callable[[int], Iterable[ArrayLike]],
    count_usable: Callable[[int], int],
) -> np.ndarray:
    """Record `count` exposures in `path`, or complete an interrupted recording there.

    Args:
        path: The `.npy` file.
        digest: Identifies the frames. Only a recording with an equal digest is resumed.
        count: The number of frames.
        expose_frames: Yields the exposures from a start index on.
        count_usable: Maps the number of stored exposures to the index at which to resume.

    Raises:
        FewpixError: `check_resumable` or `record_exposures` raises it.
    """
    marker = check_resumable(path, digest)
    pending = range(count_usable(count_recorded_exposures(path)), count)
    exposures = expose_frames(pending.start)
    values = record_exposures(path, exposures, pending, lambda: marker.write_text(digest))
    marker.unlink()
    return values


def check_resumable(path: Path, digest: str) -> Path:
    """Return the file that holds `digest` while the recording `path` is incomplete.

    Raises:
        FewpixError: `path` exists, and is complete or has another digest.
    """
    marker = path.with_name(path.name + ".unfinished")
    if path.exists() and not (marker.is_file() and marker.read_text() == digest):
        raise FewpixError(f"{path} is not an interrupted run of these patterns; give another name")
    return marker


def record_exposures(
    path: Path,
    exposures: Iterable[ArrayLike],
    indices: range,
    on_create: Callable[[], object] = lambda: None,
) -> np.ndarray:
    """Store each of `exposures` immediately, and return the whole float32 array of `path`.

    Args:
        path: The `.npy` file. The first exposure creates it, with NaN for the pending ones.
        exposures: A number, a spectrum or a camera frame for each of `indices`.
        indices: The positions in the file, up to its length.
        on_create: Is called just before the file appears.

    Raises:
        FewpixError: An exposure is not finite, or has the wrong shape.
    """
    stored = np.load(path, "r+") if path.exists() else None
    progress = tqdm(indices, unit="frame", delay=1, disable=None)
    for index, exposure in zip(progress, exposures, strict=True):
        values = np.asarray(exposure, np.float32)
        if stored is None and values.ndim <= 2 and values.size:
            shape = (indices.stop, *values.shape)
            with open_atomic(path) as temporary_path:
                np.save(temporary_path, np.broadcast_to(np.float32(np.nan), shape))
                on_create()
            stored = np.load(path, "r+")
        if stored is None or values.shape != stored.shape[1:] or not np.isfinite(values).all():
            raise FewpixError(
                f"exposure {index} has shape {values.shape}; each must be a finite number, or a "
                "finite spectrum or 2-D frame of constant shape"
            )
        stored[index] = values
    assert stored is not None
    stored.flush()
    return np.array(stored)
