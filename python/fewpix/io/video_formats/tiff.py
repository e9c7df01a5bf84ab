"""Read and write TIFF stacks, with the frame rate in ImageJ's metadata."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import tifffile

from fewpix.core.files import PathLike, open_atomic
from fewpix.io.image_formats.tiff import count_pages, get_write_options, open_tiff
from fewpix.io.images import read_stored_pages, translate_image_errors
from fewpix.io.video_formats import VideoSource

# The length in seconds of each of ImageJ's time units.
_SECONDS = {"sec": 1, "s": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "min": 60}


def open_video(path: PathLike, fps: float | None) -> VideoSource | None:
    """Open a stack, with its stored frame rate unless `fps` is set. Return None for one page."""
    with translate_image_errors(path), open_tiff(path) as file:
        if count_pages(path) == 1:
            return None
        if (file.is_imagej or file.is_ome) and "C" in file.series[0].axes:
            raise ValueError("its channels are separate pages; save it as RGB, or one channel")
        metadata = file.imagej_metadata or {}
        if (description := file.pages.first.shaped_description or "").startswith("{"):
            metadata = json.loads(description)
        interval = metadata.get("finterval", 0) * _SECONDS.get(metadata.get("tunit", "sec"), 0)
        fps = fps or float(1 / interval if interval else metadata.get("fps") or 0) or None
    return lambda: read_stored_pages(path), fps


def write_video(path: PathLike, frames: Iterator[np.ndarray], fps: float | None) -> None:
    """Write an ImageJ stack, or BigTIFF for colour other than uint8, which ImageJ cannot store."""
    first = next(frames)
    is_imagej = first.ndim == 2 or first.dtype == np.uint8
    timing: dict[str, Any] = {"fps": fps, "finterval": 1 / fps} if fps else {}
    options = get_write_options(first)
    if not is_imagej:
        options["metadata"] = timing
    with open_atomic(path) as staged:
        with tifffile.TiffWriter(staged, imagej=is_imagej, bigtiff=not is_imagej) as file:
            for count, frame in enumerate(chain([first], frames), 1):  # noqa: B007
                file.write(frame, contiguous=True, **options)
        if is_imagej:
            # tifffile labelled the pages as channels, because their number was not known.
            axes = "TYXS"[: first.ndim + 1]
            description = tifffile.imagej_description((count, *first.shape), axes=axes, **timing)
            tifffile.tiffcomment(staged, description)
