"""Read animated GIF, PNG and WebP, and write animated GIF."""

from collections.abc import Iterator

import numpy as np
from PIL import GifImagePlugin, Image, ImageSequence

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.io.image_formats import UINT16_MAX
from fewpix.io.image_formats.raster import open_image
from fewpix.io.images import read_stored_pages, translate_image_errors
from fewpix.io.video_formats import DEFAULT_FPS, VideoSource

# A GIF stores durations in ticks of 10 ms. Durations and image dimensions are 16-bit fields.
_TICK_MS = 10


def open_video(path: PathLike, fps: float | None) -> VideoSource | None:
    """Open an animation, with its mean frame rate unless `fps` is set. Return None for a still."""
    with translate_image_errors(path), open_image(path) as file:
        if file.format == "MPO" or not getattr(file, "is_animated", False):
            return None
        frame_count = duration_ms = 0
        for frame in ImageSequence.Iterator(file):
            frame.load()  # Pillow sets a WebP frame's duration only when it is loaded.
            frame_count, duration_ms = frame_count + 1, duration_ms + frame.info.get("duration", 0)
    mean_fps = 1000 * frame_count / duration_ms if duration_ms else None
    return lambda: read_stored_pages(path), fps or mean_fps


def write_video(path: PathLike, frames: Iterator[np.ndarray], fps: float | None) -> None:
    """Write uint8 `frames` as a looping GIF, one at a time.

    Pillow's `save` would keep every frame in memory, and merge consecutive equal frames.
    """
    frame_ticks = 1000 / _TICK_MS / (fps or DEFAULT_FPS)
    if not 1 <= frame_ticks < UINT16_MAX:
        raise FewpixError(f"a GIF cannot show {fps:g} frames a second; give `fps=`, or write .mp4")
    with open_atomic(path) as staged, staged.open("wb") as file:
        for index, frame in enumerate(frames):
            if max(frame.shape) > UINT16_MAX:
                raise FewpixError(f"a GIF has up to {UINT16_MAX} rows and columns; write .tif")
            image = Image.fromarray(frame)
            image = image.convert("P") if frame.ndim == 2 else image.quantize()
            if index == 0:
                header = GifImagePlugin.getheader(image.copy(), info={"loop": 0, "optimize": False})
                file.writelines(header[0])
            # Round the start times, not the durations, so that the error does not accumulate.
            duration_ms = _TICK_MS * (round((index + 1) * frame_ticks) - round(index * frame_ticks))
            chunks = GifImagePlugin.getdata(image, duration=duration_ms, include_color_table=True)
            file.writelines(chunks)
            chunks.clear()  # Pillow keeps this list alive in a reference cycle.
        file.write(b";")
