"""Captures: compressive measurements with the metadata to decode them, and their validation."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from fewpix.core import files
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, read_archive, write_archive
from fewpix.core.npy_stream import read_array
from fewpix.sensing import colour
from fewpix.sensing.basis import Basis
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.masks import attach_mask, find_basis, infer_mask, validate_mask
from fewpix.sensing.operator import SensingOperator, Size, check_noise, validate_size

VERSION = 5
# The header key of the patterns in a whole-image capture, which is format version 5.
WHOLE_IMAGE_KEY = "operator"
FRAME_AXIS = "frame"
MAX_CHROMA_BLOCK = 16
# The axis names in a file's header, by the number of dimensions of `y`.
_AXES = {3: ["row", "column", "reading"], 4: ["rgb", "row", "column", "reading"]}
# The excess over a kernel's limits that is attributed to noise, as a fraction of their range.
_LIMIT_TOLERANCE = 0.25
_WHOLE_IMAGE_PACKAGE = "fewpix.whole_image"


@dataclass(frozen=True, eq=False)
class Capture:
    """The compressive measurements of one image.

    Attributes:
        y: float32 (tile rows, tile columns, M) for a grey image or for luma, or (3, tile rows,
            tile columns, M) for red, green and blue. The gains of `calibration` are not included.
        size: The image's (height, width).
        sensing: The operator that produced the measurements.
        model: The name of the model that the operator belongs to.
        chroma: (2, chroma tile rows, chroma tile columns, M) for Cb and Cr, if `y` is luma.
        chroma_block: The chroma subsampling factor along each axis.
        calibration: The correction that every decoder applies to `y`.
        acquisition: The settings with which `y` was computed from exposures. A calibration that
            contradicts them is refused.
        mask: For an adaptive model's kernels, whether each element of `y` was measured; by default
            all were. `y` is set to 0 where it is false. It is None for fixed patterns.
        chroma_mask: The same for `chroma`.
        noise: The standard deviation of a masked capture's measurements, in grey levels.

    >>> import fewpix
    >>> capture = fewpix.load("fast-10").measure(np.zeros((32, 48)))
    >>> capture.y.shape, round(capture.rate, 3)
    ((2, 3, 26), 0.102)
    """

    y: np.ndarray
    size: Size
    sensing: SensingOperator
    model: str = ""
    chroma: np.ndarray | None = None
    chroma_block: int | None = None
    calibration: Calibration | None = field(default=None, repr=False)
    acquisition: Acquisition | None = field(default=None, repr=False)
    mask: np.ndarray | None = field(default=None, repr=False)
    chroma_mask: np.ndarray | None = field(default=None, repr=False)
    noise: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", validate_size(self.size))
        if self.chroma is None and self.chroma_block is None:
            self._validate_field("y", self.size, (), (3,))
        else:
            block = validate_chroma_block(self.chroma_block)
            object.__setattr__(self, "chroma_block", block)
            self._validate_field("y", self.size, ())
            self._validate_field("chroma", colour.get_chroma_size(self.size, block), (2,))
        check_noise(self.noise)
        object.__setattr__(self, "noise", float(self.noise))
        if self.chroma is None and self.chroma_mask is not None:
            raise FewpixError("the capture has a chroma_mask but no chroma")
        if self.basis:
            self._apply_mask("y", "mask")
            if self.chroma is not None:
                self._apply_mask("chroma", "chroma_mask")
        elif self.mask is not None or self.chroma_mask is not None or self.noise:
            raise FewpixError(
                "a mask or a noise level requires the kernels of an adaptive model, and "
                f"{self.model or 'this capture'} has fixed patterns"
            )

    def __str__(self) -> str:
        suffix = " in colour" if self.y.ndim == 4 else ""
        if self.chroma_block:
            suffix = f" in luma, and chroma of {self.chroma_block}x{self.chroma_block} pixels"
        return f"{self.size[0]}x{self.size[1]}{suffix}"

    @classmethod
    def from_measurements(
        cls, y: np.ndarray, sensing: SensingOperator, size: Size | None = None, model: str = ""
    ) -> Capture:
        """Return a capture of the array `y`. `size` defaults to that of the full tile grid.

        For an adaptive model's kernels, the elements that were not measured are the masked ones of
        a `numpy.ma.MaskedArray`, or else those that are NaN, or else those that are 0.

        Raises:
            FewpixError: The shape of `y` does not match `sensing` and `size`.
        """
        mask = ~np.ma.getmaskarray(y) if isinstance(y, np.ma.MaskedArray) else None
        y, count = np.asarray(y), sensing.kernel_count
        expected = f"(tile rows, tile columns, {count})"
        if y.ndim not in _AXES or min(y.shape[-3:-1]) <= sensing.tiling.extra_tiles:
            raise FewpixError(f"the measurements have shape {y.shape}, not {expected}")
        if y.shape[-1] != count:
            raise FewpixError(
                f"the measurements have shape {y.shape}, and their last axis must hold the "
                f"{count} measurements of a tile: {expected}"
            )
        size = size or sensing.tiling.get_full_size((y.shape[-3], y.shape[-2]))
        if not find_basis(sensing):
            mask = None if mask is None or mask.all() else mask
        elif mask is None and y.dtype.kind in "fiu":
            mask = infer_mask(y)
        return cls(y, size, sensing, model, mask=mask)

    @property
    def basis(self) -> Basis | None:
        """The complete basis that `mask` selects from, or None for fixed patterns."""
        return find_basis(self.sensing)

    @property
    def measurement_count(self) -> int:
        """The total number of measurements, chroma included."""
        pairs = (self.y, self.mask), (self.chroma, self.chroma_mask)
        present = ((y, mask) for y, mask in pairs if y is not None)
        return sum(y.size if mask is None else int(np.count_nonzero(mask)) for y, mask in present)

    @property
    def readings_per_pixel(self) -> float:
        """The number of measurements per pixel, summed over the colour channels."""
        return self.measurement_count / (self.size[0] * self.size[1])

    @property
    def rate(self) -> float:
        """The sampling ratio: measurements, border tiles included, per pixel and colour channel."""
        channel_count = 3 if self.y.ndim == 4 or self.chroma_block else 1
        return self.measurement_count / (channel_count * self.size[0] * self.size[1])

    @property
    def planes(self) -> list[Capture]:
        """The single-channel captures that a decoder takes: grey; R, G and B; or Y, Cb and Cr."""
        if self.y.ndim == 3 and not self.chroma_block:
            return [self]
        if self.chroma is None or not self.chroma_block:
            return [self._select_plane(self.y, self.mask, index, self.size) for index in range(3)]
        size = colour.get_chroma_size(self.size, self.chroma_block)
        chroma = (self._select_plane(self.chroma, self.chroma_mask, i, size) for i in range(2))
        return [self._select_plane(self.y, self.mask, slice(None), self.size), *chroma]

    def apply_calibration(self, calibration: Calibration | None = None) -> Capture:
        """Return the capture corrected by `calibration`, which defaults to `self.calibration`.

        A masked capture's `noise` is raised to the calibration's, and its unmeasured `y` stays 0.

        Raises:
            FewpixError: The calibration is for other kernels, another size or other detector
                settings, or the capture has subsampled chroma.
        """
        calibration = calibration or self.calibration
        if calibration is None:
            return self
        if self.chroma_block:
            raise FewpixError("a calibration is for one size, and cannot correct subsampled chroma")
        detector = self.acquisition.detector if self.acquisition else None
        calibration.check_compatible(self.sensing, self.size, detector)
        gain = calibration.gain * np.float32(calibration.get_scale(self.acquisition))
        y = calibration.flat[..., None] * (gain * self.y + calibration.offset)
        noise = 0 if self.mask is None else max(self.noise, calibration.get_noise(self.acquisition))
        return replace(self, y=y, calibration=None, acquisition=None, noise=noise)

    def split_planes(self, image: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the planes of `image`, from 0 to 1, that correspond to `planes`."""
        return colour.split_planes(image, self.chroma_block)

    def check_compatible(
        self, sensing: SensingOperator, model: str, size: Size | None = None
    ) -> None:
        """Raise FewpixError unless the capture has `size` and the operator `sensing` of `model`."""
        if self.sensing.identity != sensing.identity:
            if bool(self.basis) != bool(find_basis(sensing)):
                kinds = "fixed-pattern", "adaptive"
                raise FewpixError(
                    f"the capture has {'a' if self.basis else 'no'} mask and the kernels of the "
                    f"{kinds[bool(self.basis)]} model {self.model or self.sensing.identity}, which "
                    f"the {kinds[not self.basis]} model {model} cannot decode; omit `model=`"
                )
            raise FewpixError(
                f"the capture was made with the kernels of {self.model or 'another model'} "
                f"({self.sensing.identity}), not those of {model} ({sensing.identity}); "
                'decode it without `model=`, or with `baseline="mmse"`'
            )
        if size and tuple(size) != self.size:
            raise FewpixError("the capture is {}x{}, not {}x{}".format(*self.size, *size))

    def clip_to_limits(self, gain: float = 1) -> tuple[np.ndarray, int]:
        """Return `gain * y` clipped to the kernels' limits, and the count of clipped values.

        Raises:
            FewpixError: A measurement is not finite, or exceeds its limits by more than a quarter
                of their range; or the capture has chroma.
        """
        if gain != 1:
            return replace(self, y=self.y * np.float32(gain)).clip_to_limits()
        if self.chroma_block:
            raise FewpixError("`y` is only the luma of this capture; decode each of its `planes`")
        low, high = self.sensing.limits
        clipped = np.minimum(np.maximum(self.y, low), high)
        count = int(np.count_nonzero(clipped != self.y))
        if count and not (np.abs(self.y - clipped) <= _LIMIT_TOLERANCE * (high - low)).all():
            raise FewpixError(self._describe_range_error(clipped))
        return clipped, count

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a capture file's header."""
        header = {"model": self.model, "size": self.size, "axes": _AXES[self.y.ndim]}
        records = {"calibration": self.calibration, "acquisition": self.acquisition}
        corrections = {key: record.to_dict() for key, record in records.items() if record}
        block = {"chroma_block": self.chroma_block} if self.chroma_block else {}
        return {**header, **corrections, "sensing": self.sensing.to_header(), **block}

    @property
    def format_version(self) -> int:
        """The lowest file format version that can store this capture, for older board drivers."""
        if self.mask is not None:
            return 4
        return 3 if self.calibration else 2 if self.chroma_block else 1

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file. A clip adds a frame axis to each."""
        arrays = {"y": self.y, "chroma": self.chroma}
        if self.mask is not None:
            arrays |= {"mask": self.mask, "chroma_mask": self.chroma_mask}
            arrays["noise"] = np.array(self.noise)
        return {name: array for name, array in arrays.items() if array is not None}

    @classmethod
    def from_stored(
        cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], sensing: SensingOperator
    ) -> Capture:
        """Return the capture that `to_header` and `to_arrays` serialised."""
        calibration, acquisition = header.get("calibration"), header.get("acquisition")
        is_masked = header.get("version", VERSION) >= 4 and find_basis(sensing)
        return cls(
            arrays["y"],
            tuple(header["size"]),
            sensing,
            str(header["model"]),
            arrays.get("chroma"),
            header.get("chroma_block"),
            calibration and Calibration.from_dict(calibration),
            acquisition and Acquisition.from_dict(acquisition),
            arrays["mask"] if is_masked else arrays.get("mask"),
            arrays["chroma_mask"] if is_masked and "chroma" in arrays else None,
            np.asarray(arrays.get("noise", 0)).item(),
        )

    def save(self, path: PathLike) -> None:
        """Write the measurements, the kernels and the metadata to the `.npz` file `path`."""
        header, arrays = self.to_header(), self.to_arrays() | self.sensing.to_arrays()
        is_sparse = self.mask is not None
        write_archive(path, "capture", self.format_version, header, arrays, compressed=is_sparse)

    @classmethod
    def load(cls, path: PathLike) -> Any:
        """Read the capture file `path`: a `Capture`, or a `WholeImageCapture`.

        Raises:
            FewpixError: The file is damaged or contains a clip.
        """
        # `whole_image` depends on this package, and is absent from a board's driver.
        if is_whole_image_file(path) and find_spec(_WHOLE_IMAGE_PACKAGE):
            return import_module(f"{_WHOLE_IMAGE_PACKAGE}.capture").WholeImageCapture.load(path)
        return load_tile_capture(path)

    def _validate_field(self, name: str, size: Size, *leading_shapes: tuple[int, ...]) -> None:
        """Convert field `name` to float32 if it is (*leading shape, *tiles of `size`, M)."""
        y = np.asarray(getattr(self, name))
        grid = (*self.sensing.tiling.count_tiles(size), self.sensing.kernel_count)
        if y.shape not in [(*shape, *grid) for shape in leading_shapes]:
            raise FewpixError(
                f"the measurements have shape {y.shape}, but a {size[0]}x{size[1]} image has "
                f"{(*leading_shapes[0], *grid)}: (tile rows, tile columns, measurements per tile)"
            )
        if y.dtype.kind not in "fiu":
            raise FewpixError(f"measurements must be real numbers, not {y.dtype}")
        with np.errstate(over="ignore"):
            object.__setattr__(self, name, np.ascontiguousarray(y, np.float32))

    def _apply_mask(self, name: str, mask_name: str) -> None:
        """Validate field `mask_name`, and set field `name` to 0 where that is false."""
        y = getattr(self, name)
        mask = validate_mask(getattr(self, mask_name), y.shape, mask_name)
        object.__setattr__(self, mask_name, mask)
        object.__setattr__(self, name, np.where(mask, y, np.float32(0)))

    def _select_plane(
        self, y: np.ndarray, mask: np.ndarray | None, index: int | slice, size: Size
    ) -> Capture:
        """Return the single-channel capture of `y[index]` and `mask[index]`."""
        mask = None if mask is None else mask[index]
        return Capture(y[index], size, self.sensing, self.model, mask=mask, noise=self.noise)

    def _describe_range_error(self, clipped: np.ndarray) -> str:
        """Return the error message for the measurement that is furthest from `clipped`."""
        if len(indices := np.argwhere(~np.isfinite(self.y))):
            count, first = len(indices), tuple(indices[0].tolist())
            return f"{count} of the measurements are NaN or infinite, the first at {first}"
        index = np.unravel_index(np.abs(self.y - clipped).argmax(), self.y.shape)
        low, high = (limit[index[-1]] for limit in self.sensing.limits)
        return (
            f"measurement {tuple(map(int, index))} is {self.y[index]:g}, out of the range "
            f"{low:.3g} to {high:.3g} of its kernel; if these are ADC counts, or of a scene on a "
            "0..255 scale, scale them so that the scene ranges from 0 to 1"
        )


def validate_chroma_block(block: int | None) -> int:
    """Return the chroma subsampling factor `block`. Raise FewpixError if it is out of range."""
    if block is None or block not in range(1, MAX_CHROMA_BLOCK + 1):
        raise FewpixError(f"a chroma pixel is 1 to {MAX_CHROMA_BLOCK} pixels wide, not {block!r}")
    return int(block)


def has_frame_axis(header: Mapping[str, Any], path: PathLike) -> bool:
    """Return whether the `header` of `path` is a clip's. Raise FewpixError on invalid axes."""
    if WHOLE_IMAGE_KEY in header:
        raise FewpixError(f"{path} has whole-image patterns, and this needs a capture of tiles")
    is_clip = bool(header["axes"][:1] == [FRAME_AXIS])
    if header["axes"][is_clip:] not in _AXES.values():
        raise FewpixError(
            f"the header of {path} has the axes {header['axes']}; they must be {_AXES[3]} or "
            f"{_AXES[4]}, after {FRAME_AXIS!r} in a clip"
        )
    return is_clip


def is_whole_image_file(source: object) -> bool:
    """Return whether `source` is the path of a capture file with whole-image patterns."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):
        return False
    with suppress(FewpixError), read_archive(source, "capture", VERSION) as (header, _):
        return WHOLE_IMAGE_KEY in header
    return False


def load_tile_capture(path: PathLike) -> Capture:
    """Read the capture file `path`. Raise FewpixError unless it is a still of tile patterns."""
    with read_archive(path, "capture", VERSION) as (header, arrays):
        if has_frame_axis(header, path):
            raise FewpixError(f"{path} is a clip, but a still is required; use Clip.load")
        sensing = SensingOperator.from_stored(header["sensing"], arrays)
        return Capture.from_stored(header, arrays, sensing)


def read_capture(path: PathLike) -> Capture | np.ndarray:
    """Read a capture file, or the array in a `.npy` file or a headerless `.npz` file's `y`."""
    file_format = "a .npz capture or .npy array of measurements"
    with open(path, "rb") as file, files.translate_decode_errors(path, file_format):
        if not files.is_archive(path):
            return read_array(file)
        with files.Archive(file) as archive:
            if "header" not in archive:
                return attach_mask(np.asarray(archive["y"]), archive.get("mask"))
    return load_tile_capture(path)
