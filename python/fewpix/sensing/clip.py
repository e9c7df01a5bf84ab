"""Clips: the captures of a video's frames, streamed to and from one file."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic, read_archive, write_archive
from fewpix.core.npy_stream import FrameWriter, ReiterableFrames, read_frames
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.capture import FRAME_AXIS, VERSION, Capture, has_frame_axis
from fewpix.sensing.operator import SensingOperator

# The first version of the capture format that can store a clip.
_MIN_VERSION = 2
# The further members of a masked clip that have a frame axis.
_MASKED_MEMBERS = "mask", "chroma_mask", "noise"


def check_fps(fps: float | None) -> None:
    """Raise FewpixError unless `fps` is None, or finite and positive."""
    if fps is not None and not 0 < fps < math.inf:
        raise FewpixError(f"a frame rate must be a finite number above 0, not {fps}")


@dataclass(frozen=True, eq=False)
class Clip:
    """A sequence of captures with equal size, colour format and kernels.

    Iteration yields the captures one at a time, and raises FewpixError if they differ in those
    respects or if there is none.

    Attributes:
        frames: Any iterable of captures.
        fps: The frame rate in frames per second, or None if it is unspecified.
        temporal: Whether a model decodes each frame with those before it, as the frames of a
            `VideoScan` require. Otherwise each frame is decoded as a still.

    >>> import fewpix, numpy as np
    >>> capture = fewpix.load("fast-10").measure(np.zeros((32, 48)))
    >>> [frame.size for frame in Clip([capture, capture], fps=25)]
    [(32, 48), (32, 48)]
    """

    frames: Iterable[Capture]
    fps: float | None = None
    temporal: bool = False
    # The common level of the frames whose white level is estimated, once it is known.
    _white_level: float | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_fps(self.fps)

    def __iter__(self) -> Iterator[Capture]:
        expected = None
        for number, frame in enumerate(map(self._unify_white_level, self.frames), 1):
            expected = expected or (str(frame), frame.sensing.identity)
            if str(frame) != expected[0]:
                raise FewpixError(f"frame {number} is {frame}, and the first is {expected[0]}")
            if frame.sensing.identity != expected[1]:
                raise FewpixError(f"frame {number} was measured with other kernels than the first")
            if self.temporal and frame.mask is None:
                raise FewpixError("`temporal=True` needs the captures of an adaptive model")
            yield frame
        if expected is None:
            raise FewpixError("the clip has no frames")

    def save(self, path: PathLike) -> int:
        """Write all frames to the capture file `path`, atomically, and return the frame count.

        Raises:
            FewpixError: The frames differ in their calibration or their white level.
        """
        with open_atomic(path) as temporary_path, ExitStack() as stack:
            writers: dict[str, FrameWriter] = {}
            for frame in _require_equal_corrections(self):
                for name, array in frame.to_arrays().items():
                    if name not in writers:
                        file = stack.enter_context(TemporaryFile(dir=temporary_path.parent))
                        writers[name] = FrameWriter(file)
                    writers[name].append(array)
            header = frame.to_header()
            header |= {"axes": [FRAME_AXIS, *header["axes"]], "fps": self.fps and float(self.fps)}
            header |= {"temporal": True} if self.temporal else {}
            version = max(frame.format_version, _MIN_VERSION)
            write_archive(temporary_path, "capture", version, header, frame.sensing.to_arrays())
            compression = zipfile.ZIP_STORED if frame.mask is None else zipfile.ZIP_DEFLATED
            with zipfile.ZipFile(temporary_path, "a", compression) as archive:
                for name, writer in writers.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        writer.write(member)
        return writers["y"].frame_count

    @classmethod
    def load(cls, path: PathLike) -> Clip:
        """Open the capture file `path`, whose frames are read lazily. A still gives one frame."""
        with read_archive(path, "capture", VERSION) as (header, _):
            if has_frame_axis(header, path):
                frames = ReiterableFrames(lambda: _read_captures(path))
                acquisition = header.get("acquisition")
                white = Acquisition.from_dict(acquisition).levels.white if acquisition else None
                return cls(frames, header["fps"], bool(header.get("temporal")), _white_level=white)
        return cls([Capture.load(path)])

    def _unify_white_level(self, frame: Capture) -> Capture:
        """Convert `frame`, if its white level is estimated, to the largest, to prevent flicker.

        An iterator cannot be read twice, so its first frame sets the level.
        """
        if not (frame.acquisition and frame.acquisition.white_estimated):
            return frame
        white, levels = self._white_level, frame.acquisition.levels
        if white is None:
            candidates = [frame] if isinstance(self.frames, Iterator) else self.frames
            white = max(x.acquisition.levels.white for x in candidates if x.acquisition)
            object.__setattr__(self, "_white_level", white)
        scale = levels.white / white
        if scale == 1:
            return frame
        acquisition = replace(frame.acquisition, levels=replace(levels, white=white))
        return replace(frame, y=frame.y * scale, noise=frame.noise * scale, acquisition=acquisition)


def _require_equal_corrections(frames: Iterable[Capture]) -> Iterator[Capture]:
    """Yield `frames`, which share one header and so need equal calibrations and acquisitions."""
    expected = None
    for number, frame in enumerate(frames, 1):
        records = _list_fields(frame.calibration), frame.acquisition and frame.acquisition.to_dict()
        expected = expected or records
        is_equal = len(records[0]) == len(expected[0]) and records[1] == expected[1]
        if not (is_equal and all(map(np.array_equal, records[0], expected[0]))):
            raise FewpixError(
                f"frame {number} has another calibration or white level than the first; import "
                "all frames with one calibration, or one `white=`"
            )
        yield frame


def _list_fields(calibration: Calibration | None) -> list[Any]:
    """Return the values of the fields of `calibration`, which compare faster than its JSON."""
    return [getattr(calibration, x.name) for x in fields(calibration)] if calibration else []


def is_clip(path: PathLike) -> bool:
    """Return whether the capture file `path` contains a clip rather than a still."""
    with read_archive(path, "capture", VERSION) as (header, _):
        return has_frame_axis(header, path)


def _read_captures(path: PathLike) -> Iterator[Capture]:
    """Yield the frames of the clip file `path`, reading one at a time."""
    with read_archive(path, "capture", VERSION) as (header, arrays), ExitStack() as stack:
        archive = stack.enter_context(zipfile.ZipFile(path))
        sensing = SensingOperator.from_stored(header["sensing"], arrays)
        names = ["y", "chroma"] if "chroma_block" in header else ["y"]
        names += [name for name in _MASKED_MEMBERS if name in list(arrays)]
        members = [stack.enter_context(archive.open(f"{name}.npy")) for name in names]
        corrections: dict[str, Any] = {}
        for values in zip(*map(read_frames, members), strict=True):
            frame = Capture.from_stored(header, dict(zip(names, values, strict=True)), sensing)
            yield replace(frame, **corrections) if corrections else frame
            # The corrections are parsed once, and the later frames share them.
            for name in ("calibration", "acquisition"):
                if header.get(name):
                    corrections[name] = getattr(frame, name)
                    header = {**header, name: None}
