"""Read and write `.npy` videos of (frames, height, width) or (frames, height, width, 3)."""

import tempfile
from collections.abc import Iterator

import numpy as np

from fewpix.core.files import PathLike, open_atomic
from fewpix.core.npy_stream import FrameWriter, read_npy_frames, read_npy_header
from fewpix.io.image_formats import npy
from fewpix.io.images import translate_image_errors
from fewpix.io.video_formats import VideoSource
from fewpix.sensing.operator import validate_size


def open_video(path: PathLike, fps: float | None) -> VideoSource | None:
    """Open an array of frames. Return None if its shape is that of a still image."""
    with translate_image_errors(path):
        with open(path, "rb") as file:
            shape = read_npy_header(file)[0]
        is_still = len(shape) < 3 or (len(shape) == 3 and shape[2] <= 4)
        validate_size(shape[:2] if is_still else shape[1:3])
        if is_still:
            return None
        if len(shape) == 3 and shape[0] == 3 and not fps:
            raise ValueError(
                f"its shape {shape} may be colour or three frames; put colour on the last axis, "
                "or save the frames as a TIFF stack; `measure` also takes `fps=` for frames"
            )
    white_level = npy.read_white_level(path)
    return lambda: (npy.create_page(frame, white_level) for frame in read_npy_frames(path)), fps


def write_video(path: PathLike, frames: Iterator[np.ndarray], fps: float | None) -> None:
    """Write `frames` as one array. The format cannot store `fps`."""
    with open_atomic(path) as staged, tempfile.TemporaryFile(dir=staged.parent) as scratch:
        writer = FrameWriter(scratch)
        peak: np.generic = np.uint8(0)
        for frame in frames:
            writer.append(frame)
            peak = np.maximum(peak, frame.max())
        with staged.open("wb") as file:
            writer.write(file)
            npy.declare_depth(file, peak)
