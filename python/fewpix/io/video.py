"""Read and write videos one frame at a time, as files or as directories of images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.io.images import (
    IMAGE_SUFFIXES,
    convert_to_scene,
    read_pixels,
    render_pages,
    validate_shape,
)
from fewpix.sensing.clip import check_fps

# The module of `video_formats` for each suffix.
_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm"), "movie"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".gif", ".png", ".webp"), "animation"),
    ".npy": "array",
}
_READ_ONLY_SUFFIXES = (".png", ".webp", ".webm")
# The modules that write only uint8 frames.
_8_BIT_FORMATS = ("movie", "animation")


@dataclass(frozen=True, eq=False)
class Video:
    """A sequence of images of one shape, which are read or computed as it is iterated.

    Iteration raises FewpixError if there are no frames, or if their shapes differ.
    `numpy.asarray` stacks the frames.

    Attributes:
        frames: Any iterable of (height, width) or (height, width, 3) images.
        fps: The frame rate in frames per second, or None if it is unknown.

    >>> video = Video([np.zeros((4, 6), np.uint8)] * 3, fps=25)
    >>> np.asarray(video).shape
    (3, 4, 6)
    """

    frames: Iterable[np.ndarray]
    fps: float | None = None

    def __post_init__(self) -> None:
        check_fps(self.fps)

    def __iter__(self) -> Iterator[np.ndarray]:
        shape = None
        for number, frame in enumerate(map(validate_shape, self.frames), 1):
            shape = shape or frame.shape
            if frame.shape != shape:
                raise FewpixError(f"frame {number} has shape {frame.shape}, not frame 1's {shape}")
            yield frame
        if shape is None:
            raise FewpixError("the video has no frames")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype)

    @classmethod
    def load(
        cls, path: PathLike, fps: float | None = None, *, bit_depth: int | None = None
    ) -> Video:
        """Open a video, whose frames are read from disk on each iteration.

        Args:
            path: A movie, an animation, a TIFF stack, a `.npy` array or a directory of numbered
                images. A still image gives a video of one frame.
            fps: The frame rate in frames per second, which overrides the file's.
            bit_depth: The significant bits, 1 to 16, of 16-bit frames that declare none.

        Raises:
            FewpixError: The file is corrupt or unsupported, or its bit depth is ambiguous.
        """
        content = read_image_or_video(path, fps, bit_depth=bit_depth)
        return content if isinstance(content, Video) else cls([content], fps)

    def save(self, path: PathLike) -> None:
        """Write the frames atomically, in the format of the suffix.

        TIFF, `.npy` and directories keep the type of the first frame if it is uint16 or float32.
        Otherwise the frames are written as uint8.

        Args:
            path: A name that ends in `.mp4`, `.m4v`, `.mov`, `.mkv`, `.avi`, `.gif`, `.tif`,
                `.tiff` or `.npy`. With no suffix or a trailing `/`, a directory of images.

        Raises:
            FewpixError: The format is unsupported, or cannot store the frame size or rate.
        """
        format_name, frames = get_video_format(path), iter(self)
        first = next(frames)
        keeps_type = format_name not in _8_BIT_FORMATS and first.dtype.name in ("uint16", "float32")
        dtype = np.dtype(first.dtype.name if keeps_type else np.uint8)
        converted = (_convert_frame(frame, dtype) for frame in chain([first], frames))
        _import_format(format_name).write_video(path, converted, self.fps and float(self.fps))


def has_image_suffix(path: PathLike) -> bool:
    """Return whether `path` has the suffix of an image or video format other than `.npy`."""
    return Path(path).suffix.lower() in (IMAGE_SUFFIXES | _FORMATS.keys()) - {".npy"}


def get_video_format(path: PathLike, dtype: DTypeLike = np.uint8) -> str:
    """Return the name of the module that writes `path`. Raise FewpixError if none can.

    `dtype` is the type of the frames, which the format must store without conversion.
    """
    suffix = Path(path).suffix.lower()
    if not suffix or Path(path).is_dir() or str(path).endswith("/"):
        return "directory"
    remedy = ".tif or .npy, or in / for a directory of frames"
    if suffix not in _FORMATS or suffix in _READ_ONLY_SUFFIXES:
        raise FewpixError(f"cannot write a video as {suffix}; end the name in .mp4, .gif, {remedy}")
    if _FORMATS[suffix] in _8_BIT_FORMATS and (dtype := np.dtype(dtype)) != np.uint8:
        raise FewpixError(f"cannot write {dtype} frames as {suffix}; end the name in {remedy}")
    return _FORMATS[suffix]


def read_image_or_video(
    path: PathLike, fps: float | None = None, *, bit_depth: int | None = None
) -> np.ndarray | Video:
    """Return a `Video` for a directory or a multi-frame file, and otherwise the still image.

    A video is in colour if any of its frames is. The arguments are those of `Video.load`.
    """
    format_name = "directory" if Path(path).is_dir() else _FORMATS.get(Path(path).suffix.lower())
    if not (source := format_name and _import_format(format_name).open_video(path, fps)):
        return read_pixels(path, bit_depth=bit_depth)
    read_pages, fps = source
    frames = render_pages(ReiterableFrames(read_pages), path, bit_depth=bit_depth)
    if not any(frame.ndim == 3 for frame in frames):
        return Video(frames, fps)
    return Video(ReiterableFrames(lambda: map(_convert_to_rgb, frames)), fps)


def _import_format(name: str) -> Any:
    """Import a module of `video_formats` on first use, so that only a movie loads FFmpeg."""
    return import_module(f"fewpix.io.video_formats.{name}")


def _convert_frame(frame: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return `frame` as `dtype`: uint8, uint16 or float32. White is the maximum, or 1.0."""
    if frame.dtype.name == dtype.name or frame.dtype.kind == dtype.kind == "f":
        return frame.astype(dtype, copy=False)
    scene = convert_to_scene(frame)
    return scene if dtype.kind == "f" else np.rint(scene * np.iinfo(dtype).max).astype(dtype)


def _convert_to_rgb(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 3 else np.repeat(frame[..., None], 3, 2)
