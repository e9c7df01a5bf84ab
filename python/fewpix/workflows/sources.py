"""Opening any input of `fewpix.reconstruct` as a capture or a clip."""

import os
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import read_kernels
from fewpix.io.measurement_files import convert_to_capture, is_capture_file, open_measurements
from fewpix.io.recording_format import RecordingFormat
from fewpix.model import Model
from fewpix.sensing.capture import Capture, is_whole_image_file
from fewpix.sensing.clip import Clip
from fewpix.sensing.operator import Size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.orders import OrderSource

type Source = Capture | WholeImageCapture | Clip | np.ndarray | PathLike | list[PathLike]

# The options that apply only together with another.
_DEPENDENT_OPTIONS = {
    "basis": ("order", "levels", "convention", "orthonormal", "steps"),
    "kernels": ("kernel_variable", "kernel_axes", "stride"),
    "stride": ("origin", "border"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceOptions:
    """The keywords of `fewpix.reconstruct` that describe its input."""

    recording: RecordingFormat
    size: Size | None = None
    fps: float | None = None
    ratio: float | None = None
    white: float | None = None
    basis: str | None = None
    order: OrderSource = None
    levels: int | None = None
    convention: str | None = None
    orthonormal: bool | None = None
    steps: int | None = None
    kernels: np.ndarray | PathLike | None = None
    kernel_variable: str | None = None
    kernel_axes: str | None = None
    stride: int | None = None
    origin: int | None = None
    border: str | None = None

    def __post_init__(self) -> None:
        if self.basis is not None and self.kernels is not None:
            raise FewpixError("give `basis=` or `kernels=`, not both")
        for required, dependents in _DEPENDENT_OPTIONS.items():
            for name in dependents if getattr(self, required) is None else ():
                if getattr(self, name) is not None:
                    raise FewpixError(f"`{name}=` needs `{required}=`")

    @classmethod
    def pop_from(cls, options: dict[str, Any]) -> SourceOptions:
        """Remove the keys of `options` that describe the input, and return them."""
        names = [field.name for field in fields(cls) if field.name in options]
        recording = RecordingFormat.pop_from(options)
        return cls(recording=recording, **{name: options.pop(name) for name in names})

    @property
    def has_patterns(self) -> bool:
        """Whether the options give the patterns of bare measurements."""
        return self.basis is not None or self.kernels is not None


def open_source(
    source: Source, options: SourceOptions, model: Model | None
) -> Capture | Clip | WholeImageCapture:
    """Return `source` as a capture or a clip for `model`, which is None if the caller gave none.

    Raises:
        FewpixError: `source` cannot be read, or an option does not apply to it.
    """
    if not (
        options.has_patterns or isinstance(source, WholeImageCapture) or is_whole_image_file(source)
    ):
        return _open_tiles(source, options, model)
    # The readers of recordings load SciPy, which a capture of tiles does not need.
    from fewpix.whole_image.scale import apply_white_level

    if options.fps is not None:
        raise FewpixError("whole-image measurements are one frame; omit `fps=`")
    capture = (_open_bare if options.has_patterns else _open_capture)(source, options)
    capture = capture.require_size(options.size)
    if options.ratio is not None:
        capture = capture.select_coarsest(options.ratio)
    if options.white is not None:
        capture = apply_white_level(capture, options.white)
    return _convert_to_tiles(capture, model) if model and not model.is_adaptive else capture


def _open_tiles(source: Any, options: SourceOptions, model: Model | None) -> Capture | Clip:
    """Open a capture of tiles, or the bare measurements of the kernels of `model`."""
    names = [name for name in options.recording.list_specified_options() if name != "variable"]
    if names := names + [x for x in ("ratio", "white") if getattr(options, x) is not None]:
        raise FewpixError(
            f"`{names[0]}=` needs `basis=` or `kernels=`; for a model's exposures, run "
            "`fewpix import` first"
        )
    if isinstance(source, list):
        raise FewpixError("several files are repeated runs, which need `basis=` or `kernels=`")
    sensing, name = (model.sensing, model.name) if model else (None, "")
    if isinstance(source, str | os.PathLike):
        variable = options.recording.variable
        return open_measurements(source, sensing, name, options.size, options.fps, variable)
    if isinstance(source, Clip):
        return source
    return convert_to_capture(source, sensing, name, options.size)


def _open_capture(source: Any, options: SourceOptions) -> WholeImageCapture:
    """Open a whole-image capture or its file, and select its bands."""
    from fewpix.workflows.bare_measurements import BAND_OPTIONS, select_capture_bands

    if names := set(options.recording.list_specified_options()) - BAND_OPTIONS:
        raise FewpixError(f"`{min(names)}=` describes a recording, and this is a capture; omit it")
    capture = source if isinstance(source, WholeImageCapture) else WholeImageCapture.load(source)
    return select_capture_bands(capture, options.recording)


def _open_bare(source: Any, options: SourceOptions) -> WholeImageCapture:
    """Open the bare measurements of the patterns that `options` gives."""
    from fewpix.training.fitting.kernels import build_operator
    from fewpix.whole_image.basis_format import BasisFormat
    from fewpix.workflows import bare_measurements as bare

    is_path, recording, size = (
        isinstance(source, str | os.PathLike),
        options.recording,
        options.size,
    )
    if isinstance(source, Capture | WholeImageCapture | Clip) or (
        is_path and is_capture_file(source)
    ):
        raise FewpixError("a capture has its own patterns; omit `basis=` and `kernels=`")
    if options.kernels is None:
        if size is None:
            raise FewpixError("`basis=` needs the image's `size=`")
        conventions = options.order, options.levels, options.convention, options.orthonormal
        specified = BasisFormat(str(options.basis), size, *conventions)
        return bare.read_basis_measurements(source, specified, recording, options.steps)
    kernels = read_kernels(options.kernels, options.kernel_variable, options.kernel_axes, size)
    if options.stride is None:
        if size and kernels.ndim == 3 and kernels.shape[1:] != tuple(size):
            raise FewpixError(
                "the patterns are {}x{}, not {}x{}; if they are the kernels of tiles, give their "
                "`stride=`".format(*kernels.shape[1:], *size)
            )
        return bare.read_dense_measurements(source, kernels, recording)
    sensing = build_operator(kernels, options.stride, options.origin, options.border)
    return bare.read_tiled_measurements(source, sensing, size, recording)


def _convert_to_tiles(capture: WholeImageCapture, model: Model) -> Capture:
    """Return `capture` for the fixed-pattern `model`. Raise FewpixError if the kernels differ."""
    patterns, kernels = capture.operator.to_arrays().get("kernels"), model.sensing.kernels
    grid = (*model.sensing.tiling.count_tiles(capture.size), len(kernels))
    if (
        patterns is None
        or patterns.shape != kernels.shape
        or not np.allclose(patterns, kernels, atol=1e-6 * np.abs(kernels).max())
        or capture.measurement_count != np.prod(grid)
        or capture.is_cube
    ):
        raise FewpixError(
            f"{model.name} decodes only images of its own kernels; omit `model=`, or give an "
            "adaptive model"
        )
    y = capture.y.T.reshape(*capture.y.shape[1:], *grid)
    return Capture(y, capture.size, model.sensing, model.name)
