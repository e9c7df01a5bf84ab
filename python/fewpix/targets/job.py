"""What a target receives: a request for each stream and, on hardware, a job for each batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.sensing.operator import Size


class Request(NamedTuple):
    """The decoder of a stream of captures, and the hardware to run it on.

    Attributes:
        model: The decoder.
        board: The name or file of the board to compile for, or None for the target's default.
        ip: The directory of an existing design, or None to compile one.
    """

    model: DecoderSpec
    board: str | None
    ip: PathLike | None


class Job(NamedTuple):
    """Single-channel frames of one size, for a hardware target.

    Attributes:
        model: See `Request`, as for `board` and `ip`.
        y: The measurements, of shape (frames, tile rows, tile columns, M).
        size: The (height, width) of each frame in pixels.
    """

    model: DecoderSpec
    y: np.ndarray
    size: Size
    board: str | None
    ip: PathLike | None

    def quantise_measurements(self) -> np.ndarray:
        """Return `y` as the int16 values that the IP's input stream carries."""
        return self.model.decoder.input.fixed_format.quantise(self.y).astype(np.int16)


# One uint8 image per frame, at least of the job's size, and the total clock cycles if counted.
type JobResult = tuple[list[np.ndarray], int | None]
type JobRunner = Callable[[Job], JobResult]
