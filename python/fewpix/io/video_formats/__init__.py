"""Define what the video format modules share. `fewpix.io.video` selects a module for a file.

Each format module has `open_video(path, fps)` and `write_video(path, frames, fps)`.
"""

from collections.abc import Callable, Iterator

from fewpix.io.image_formats import Page

# The frame rate that is written if the format requires one and the video has none.
DEFAULT_FPS = 25.0

# A function that reads a file's frames from the start, and the frame rate, if it is known.
VideoSource = tuple[Callable[[], Iterator[Page]], float | None]
