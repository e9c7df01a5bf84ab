"""Read MP4, QuickTime, Matroska and AVI files, and write H.264, with FFmpeg through PyAV."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from typing import IO

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, Colorspace, Interpolation

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic, translate_decode_errors
from fewpix.io.image_formats import UINT16_MAX, Page
from fewpix.io.video_formats import DEFAULT_FPS, VideoSource

# FFmpeg would also follow a playlist of other files or URLs, whatever its suffix.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,matroska,avi"}
# swscale's default conversion to RGB has a bias of -0.5 grey levels.
_ACCURATE_SCALING = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
)
# The 16-bit RGB value to which swscale converts white in limited-range YUV.
_LIMITED_RANGE_WHITE = 65283
_X264_OPTIONS = {"crf": "12", "preset": "veryfast"}


def open_video(path: PathLike, fps: float | None) -> VideoSource:
    """Open the first video stream, with its measured frame rate unless `fps` is set."""
    with _capture_errors() as messages, _open_container(path) as file:
        measured_fps = _measure_frame_rate(file)
        # FFmpeg only logs that a Matroska file is truncated. A streamed one states no duration.
        if file.duration and "matroska" in file.format.name:
            for _, source, message in messages:
                if source == file.format.name:
                    raise FewpixError(f"{path} is truncated or damaged: {message.strip()}")
    return lambda: _decode_pages(path), fps or measured_fps


def write_video(path: PathLike, frames: Iterator[np.ndarray], fps: float | None) -> None:
    """Write uint8 `frames` as H.264: 4:2:0, which all players support, or 4:4:4 at an odd size."""
    first, frame_rate = next(frames), Fraction(fps or DEFAULT_FPS).limit_denominator(65535)
    if not 0 < frame_rate.numerator < 2**31:
        raise FewpixError(f"{path} cannot show {fps:g} frames a second; give `fps=` or write .tif")
    height, width = first.shape[:2]
    pixel_format = "yuv444p" if height % 2 or width % 2 else "yuv420p"
    try:
        with open_atomic(path) as staged, av.open(str(staged), "w") as file:
            stream = file.add_stream(
                "libx264", frame_rate, _X264_OPTIONS, width=width, height=height
            )
            stream.codec_context.pix_fmt = pixel_format
            stream.codec_context.colorspace = Colorspace.ITU709
            stream.codec_context.color_range = ColorRange.MPEG
            for index, pixels in enumerate(chain([first], frames)):
                frame = _convert_to_yuv(pixels, pixel_format)
                frame.pts, frame.time_base = index, 1 / frame_rate
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
    except av.FFmpegError as error:
        message = f"cannot write {height}x{width} frames to {path}; try .tif: {error.strerror}"
        raise FewpixError(message) from error


@contextmanager
def _open_container(path: PathLike) -> Iterator[InputContainer]:
    """Yield the container of a video file, and convert FFmpeg's errors to FewpixError."""
    # FFmpeg receives a file object, because it would parse a name that contains a colon as a URL.
    errors = av.FFmpegError, OSError
    with open(path, "rb") as file, translate_decode_errors(path, "a video", *errors):
        if (missing_bytes := _read_riff_length(file) - file.seek(0, os.SEEK_END)) > 0:
            raise FewpixError(f"{path} is truncated: it lacks its last {missing_bytes} bytes")
        file.seek(0)
        with av.open(file, "r", container_options=_DEMUXER_OPTIONS) as container:
            if not container.streams.video:
                raise FewpixError(f"{path} holds no video")
            yield container


@contextmanager
def _capture_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Yield a list that collects FFmpeg's error log as (level, source, message)."""
    level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as messages:
            yield messages
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips_repeats)


def _read_riff_length(file: IO[bytes]) -> int:
    """Return the length in bytes that an AVI declares; 0 for a streamed AVI or another format.

    FFmpeg reads an AVI that is truncated as a shorter video, and logs nothing.
    """
    end = 0
    # An AVI has a chunk for each gigabyte.
    while file.read(4) == b"RIFF" and (length := file.read(4)) != b"\xff" * 4:
        end = file.seek(int.from_bytes(length, "little"), os.SEEK_CUR)
    return end


def _measure_frame_rate(file: InputContainer) -> float | None:
    """Return the frame count over the duration in seconds, from the timestamps of all packets.

    The header's nominal rate, which is more precise, is returned if the timestamps agree with it.
    """
    stream = file.streams.video[0]
    nominal = float(stream.average_rate or stream.guessed_rate or 0)
    count, start, end = 0, math.inf, -math.inf
    for packet in file.demux(stream):
        if packet.size and not packet.is_discard:
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None:
                count, start = count + 1, min(start, timestamp)
                end = max(end, timestamp + (packet.duration or 0))
    if count < 2 or end <= start or not stream.time_base:
        return nominal or None
    duration = (end - start) * float(stream.time_base)
    # Timestamps are rounded to the time base, and the last frame's duration can be missing.
    if nominal and -1.1 < duration * nominal - count < 0.5:
        return nominal
    return count / duration


def _decode_pages(path: PathLike) -> Iterator[Page]:
    """Yield each frame. Raise FewpixError if a packet is corrupt or missing."""
    with _open_container(path) as file:
        stream = file.streams.video[0]
        packet_count = 0
        for packet in file.demux(stream):
            packet_count += bool(packet.size)
            for frame in packet.decode():
                if packet.is_corrupt or frame.is_corrupt:
                    raise FewpixError(f"{path} is truncated or damaged, at frame {packet_count}")
                yield _convert_frame(frame, path)
        if packet_count < max(len(stream.index_entries), 1):
            raise FewpixError(f"{path} is truncated after {packet_count} frames")


def _convert_frame(frame: av.VideoFrame, path: PathLike) -> Page:
    """Return `frame` with its display matrix applied, as uint16 if it has more than 8 bits."""
    bit_depth = max(component.bits for component in frame.format.components)
    pixel_format = "gray16le" if len(frame.format.components) == 1 else "rgb48le"
    pixel_format = "rgb24" if bit_depth <= 8 else pixel_format
    pixels = frame.to_ndarray(format=pixel_format, interpolation=_ACCURATE_SCALING)
    # `frame.side_data` would keep the frame alive in a reference cycle.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if (matrix := side_data.get("DISPLAYMATRIX")) is not None:
        # The matrix maps (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5]
        if (a or d) and (b or c):
            raise FewpixError(f"{path} is rotated {frame.rotation} degrees, not a multiple of 90")
        pixels = pixels.swapaxes(0, 1) if b else pixels
        pixels = pixels[:: -1 if (b or d) < 0 else 1, :: -1 if (a or c) < 0 else 1]
    is_yuv = len(frame.format.components) >= 3 and not frame.format.is_rgb
    if bit_depth > 8 and is_yuv and frame.color_range != ColorRange.JPEG:
        return Page(np.minimum(pixels, _LIMITED_RANGE_WHITE), _LIMITED_RANGE_WHITE)
    # FFmpeg scales 9 to 15 bits to 16. A 16-bit format can hold a sensor's 12 bits unscaled.
    return Page(pixels, UINT16_MAX if 8 < bit_depth < 16 else None)


def _convert_to_yuv(pixels: np.ndarray, pixel_format: str) -> av.VideoFrame:
    """Convert uint8 grey or RGB `pixels` to limited-range BT.709 YUV in `pixel_format`."""
    colour = np.ascontiguousarray(np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3)))
    return av.VideoFrame.from_ndarray(colour, "rgb24").reformat(
        format=pixel_format,
        dst_colorspace=Colorspace.ITU709,
        src_color_range=ColorRange.JPEG,
        dst_color_range=ColorRange.MPEG,
        interpolation=_ACCURATE_SCALING,
    )
