"""Read and write a video as a directory of numbered images."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.io.image_formats import Page
from fewpix.io.images import IMAGE_SUFFIXES, list_numbered_files, read_single_page, write_image
from fewpix.io.video_formats import VideoSource

# This file stores the frame count and rate, and marks a directory that fewpix may overwrite.
_METADATA_FILE = "fewpix-frames.json"


def open_video(path: PathLike, fps: float | None) -> VideoSource:
    """Open the images directly in the directory `path`, in natural order."""
    if not (paths := list_numbered_files(path, IMAGE_SUFFIXES)):
        raise FewpixError(f"{path} holds no frames; give the directory that contains the images")
    return lambda: _read_pages(paths), fps or _read_metadata(Path(path, _METADATA_FILE))[1]


def write_video(path: PathLike, frames: Iterator[np.ndarray], fps: float | None) -> None:
    """Write `frames` as 000001.png and so on, or as TIFF if they are float32.

    Raises:
        FewpixError: `path` is a file, or contains a file that an earlier call did not write.
    """
    if Path(path).is_file():
        raise FewpixError(f"{path} is a file; a video name with no suffix must be a directory")
    previous_count = _read_metadata(Path(path, _METADATA_FILE))[0]
    suffix = ".png" if Path(path, _format_name(0, ".png")).exists() else ".tif"
    replaceable = {_METADATA_FILE, *(_format_name(i, suffix) for i in range(previous_count))}
    if unexpected := {entry.name for entry in Path(path).glob("*")} - replaceable:
        raise FewpixError(f"{path} holds {min(unexpected)}; write the frames to a new directory")
    with open_atomic(path, replaceable) as staged:
        for index, frame in enumerate(frames):
            name = _format_name(index, ".tif" if frame.dtype.kind == "f" else ".png")
            write_image(staged / name, frame)
        (staged / _METADATA_FILE).write_text(json.dumps({"frames": index + 1, "fps": fps}))


def _read_pages(paths: list[Path]) -> Iterator[Page]:
    """Yield the page of each file. Raise FewpixError if its size differs from the first's."""
    size = None
    for path in paths:
        page = read_single_page(path)
        size = size or page.pixels.shape[:2]
        if page.pixels.shape[:2] != size:
            raise FewpixError(
                f"{path} has the size {page.pixels.shape[:2]} and {paths[0].name} has {size}; a "
                "directory is read as the frames of one video"
            )
        yield page


def _format_name(index: int, suffix: str) -> str:
    return f"{index + 1:06}{suffix}"


def _read_metadata(path: Path) -> tuple[int, float | None]:
    """Return the frame count and rate in a metadata file, or (0, None) if it does not exist."""
    if not path.is_file():
        return 0, None
    try:
        metadata = json.loads(path.read_bytes())
        return int(metadata["frames"]), None if metadata["fps"] is None else float(metadata["fps"])
    except (ValueError, KeyError, TypeError) as error:
        raise FewpixError(f"{path} is damaged; delete it") from error
