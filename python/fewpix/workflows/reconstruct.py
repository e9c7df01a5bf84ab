"""Decoding any measurements into an image, a cube or a video, as `fewpix reconstruct` does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.graph.model_file import shipped
from fewpix.io.images import check_image_name, write_image
from fewpix.io.recording import list_source_paths
from fewpix.io.video import Video, get_video_format
from fewpix.model import DecodeResult, Model, find_model_for_capture, load
from fewpix.sensing.capture import Capture
from fewpix.sensing.clip import Clip
from fewpix.whole_image.capture import DEFAULT_MODEL, WholeImageCapture
from fewpix.whole_image.reconstruction import WholeImageReconstruction
from fewpix.workflows.sources import Source, SourceOptions, open_source

_ENVI_SUFFIXES = ".hdr", ".img"


@dataclass
class DecodeSummary:
    """Totals over the decoded frames.

    Attributes:
        decoder_name: The model or the baseline.
        target: The target that ran it.
        is_video: Whether the measurements were a clip.
        fps: The clip's frame rate, if it has one.
        peak: The largest pixel value.
        worst_frame: The frame with the largest measurement residual.
        files: The files of a cube.
    """

    decoder_name: str
    target: str
    is_video: bool
    fps: float | None
    frame_count: int = 0
    clipped_count: int = 0
    cycle_count: int = 0
    peak: float = 0
    worst_frame: DecodeResult | None = None
    files: list[Path] = field(default_factory=list)

    def accumulate_frames(self, results: Iterable[DecodeResult]) -> Iterator[np.ndarray]:
        """Yield the image of each result, and add the result to the totals."""
        for result in results:
            self.frame_count += 1
            self.clipped_count += result.clipped
            self.cycle_count += result.cycles or 0
            self.peak = max(self.peak, result.image.max())
            if self.worst_frame is None or result.misfit > self.worst_frame.misfit:
                self.worst_frame = result
            yield result.image


@dataclass(frozen=True)
class _Decoding:
    """An opened `source`, and its `results`, which are decoded each time that they are iterated."""

    source: Capture | Clip | WholeImageCapture
    decoder_name: str
    target: str
    results: Iterable[DecodeResult]


def reconstruct(measurements: Source, **options: Any) -> np.ndarray | Video:
    """Decode a capture, or bare measurements and their patterns, as `fewpix reconstruct` does.

    Args:
        measurements: A capture or a clip; an array of bare measurements; the file of either; or a
            list of files of repeated runs.
        **options: The command's options. `basis` is "hadamard", "fourier" or "haar", with `size`,
            `order`, `levels`, `convention`, `orthonormal` and `steps`. `kernels` is any patterns
            (M, height, width) or their file, which cover the image or repeat every `stride` pixels.
            `ratio` decodes only the coarsest measurements, and `white` is their scale. `model` or
            `baseline` selects the decoder, and `noise` is in grey levels. `on`, `board`, `ip`,
            `calibration` and `dtype` are as for `Model.stream`. The others describe a recording,
            such as `positive_first`, `samples`, `variable` and `wavelengths`.

    Returns:
        An image (height, width) or (height, width, 3), a cube (height, width, bands) or, for a
        clip, a video whose frames are decoded on demand.

    Raises:
        FewpixError: The measurements cannot be read, or contradict the options or their defaults.

    Example:
        >>> image = reconstruct([2048.0, 0, 0, 0], basis="hadamard", size=(32, 32), dtype="float32")
        >>> image.mean().round(3).item()
        2.0
    """
    if isinstance(measurements, list | tuple):
        measurements = list_source_paths(measurements) or np.asarray(measurements)
    decoding = _prepare_decoding(measurements, **options)
    images = ReiterableFrames(lambda: (result.image for result in decoding.results))
    source = decoding.source
    return Video(images, source.fps) if isinstance(source, Clip) else next(iter(images))


def reconstruct_file(
    path: PathLike | list[PathLike], output: PathLike, *, dtype: str | None = None, **options: Any
) -> DecodeSummary:
    """Decode the measurements in `path` and write the image, cube or video to `output`.

    `path` may be a directory with one file a frame. The options are those of `reconstruct`.
    """
    is_envi = Path(output).suffix.lower() in _ENVI_SUFFIXES
    decoding = _prepare_decoding(path, dtype=dtype, **options)
    source = decoding.source
    fps = source.fps if isinstance(source, Clip) else None
    summary = DecodeSummary(decoding.decoder_name, decoding.target, isinstance(source, Clip), fps)
    images = summary.accumulate_frames(decoding.results)
    if isinstance(source, WholeImageCapture) and (source.is_cube or is_envi):
        summary.files = _write_cube(output, source, summary, images, dtype)
    elif summary.is_video:
        from tqdm import tqdm

        get_video_format(output, dtype or "uint8")
        # After each frame's residual, idle BLAS threads would spin on the decoder's cores.
        with threadpool_limits(None if options.get("baseline") else 1, "blas"):
            Video(tqdm(images, unit="frame", delay=1, leave=False, disable=None), fps).save(output)
    else:
        check_image_name(output, dtype or "uint8")
        write_image(output, next(images))
    return summary


def _write_cube(
    output: PathLike,
    capture: WholeImageCapture,
    summary: DecodeSummary,
    images: Iterator[np.ndarray],
    dtype: str | None,
) -> list[Path]:
    """Write the one cube of `images`, which is decoded once the output names are checked."""
    from fewpix.io.cubes import write_cube

    def generate_bands() -> Iterator[np.ndarray]:
        next(images)
        assert isinstance(summary.worst_frame, WholeImageReconstruction)
        yield from summary.worst_frame.bands

    if dtype not in (None, "float32") and Path(output).suffix.lower() != ".png":
        raise FewpixError(f'a cube is float32, to keep its weak bands; omit `dtype="{dtype}"`')
    shape = capture.size, capture.band_count
    return write_cube(output, generate_bands(), *shape, capture.wavelengths)


def _prepare_decoding(
    measurements: Source,
    model: Model | PathLike | None = None,
    baseline: str | None = None,
    noise: float | None = None,
    calibration: PathLike | None = None,
    dtype: DTypeLike | None = None,
    on: str | None = None,
    board: str | None = None,
    ip: PathLike | None = None,
    **options: Any,
) -> _Decoding:
    """Open `measurements` and select their decoder, for the arguments of `reconstruct`."""
    source_options = SourceOptions.pop_from(options)
    if options:
        raise TypeError(f"reconstruct() got an unexpected keyword argument {min(options)!r}")
    if baseline and (on not in (None, "fixed", "float") or ip):
        raise FewpixError("a baseline runs only on the CPU, in float; omit `on=` and `ip=`")
    decoder = model if model is None or isinstance(model, Model) else load(model)
    source = open_source(measurements, source_options, decoder)
    if noise is not None and not baseline:
        source = _override_noise(source, noise)
    captures: Iterable[Any] = source if isinstance(source, Clip) else [source]
    if baseline:
        from fewpix.workflows.baseline import baseline as decode_baseline

        decode = partial(
            decode_baseline, method=baseline, noise=noise, calibration=calibration, dtype=dtype
        )
        return _Decoding(source, baseline, "float", ReiterableFrames(lambda: map(decode, captures)))
    if isinstance(source, WholeImageCapture):
        decoder = decoder or _load_shipped(
            source.model if source.model in shipped() else DEFAULT_MODEL
        )
        on = on or "float"
    else:
        decoder, on = decoder or find_model_for_capture(next(iter(captures))), on or "fixed"
    stream = partial(
        decoder.stream, captures, on, board=board, ip=ip, calibration=calibration, dtype=dtype
    )
    return _Decoding(source, decoder.name, on, ReiterableFrames(stream))


# Repeated calls share the model, and so its compiled decoder.
_load_shipped = lru_cache(maxsize=1)(load)


def _override_noise(
    source: Capture | Clip | WholeImageCapture, noise: float
) -> Capture | Clip | WholeImageCapture:
    """Return `source` with the level `noise` in every frame. A frame of tiles must have a mask."""

    def convert_frame(frame: Capture) -> Capture:
        if frame.mask is None:
            raise FewpixError("`noise=` needs `baseline=`, or an adaptive model's capture")
        return replace(frame, noise=noise)

    if isinstance(source, WholeImageCapture):
        from fewpix.whole_image.scale import override_noise

        return override_noise(source, noise)
    if isinstance(source, Capture):
        return convert_frame(source)
    return replace(source, frames=ReiterableFrames(lambda: map(convert_frame, source.frames)))
