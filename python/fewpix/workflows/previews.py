"""Writing the image and the error map of each round of a scan."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, list_files, open_atomic
from fewpix.io.images import write_image
from fewpix.sensing.scan import Scan

# The grey levels of an error image for each grey level of predicted RMS error.
ERROR_GAIN = 8
_PREVIEW_NAME = re.compile(r"(image|error)-\d+\.png")


@contextmanager
def open_previews(directory: PathLike) -> Iterator[Callable[[Scan], None]]:
    """Yield an `on_round` callback that writes `image-NN.png` and `error-NN.png` to `directory`.

    The files appear on success, and replace those of an earlier scan. Other files are kept.
    """
    directory = Path(directory)
    if directory.exists() and not directory.is_dir():
        raise FewpixError(f"`previews=` must be a directory, and {directory} is a file")
    with open_atomic(directory, list_previews(directory)) as staged:
        staged.mkdir()

        def write_round(scan: Scan) -> None:
            error = np.rint(scan.get_error_map() * ERROR_GAIN).clip(max=255).astype(np.uint8)
            write_image(staged / f"image-{scan.round_count:02d}.png", scan.get_image())
            write_image(staged / f"error-{scan.round_count:02d}.png", error)

        yield write_round


def list_previews(directory: PathLike) -> list[str]:
    """Return the names of the files in `directory` that `open_previews` replaces."""
    return list(filter(_PREVIEW_NAME.fullmatch, list_files(Path(directory))))
