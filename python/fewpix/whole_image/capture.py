"""The capture of patterns that cover the whole image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, read_archive, write_archive
from fewpix.sensing.band_correction import check_calibration
from fewpix.sensing.calibration import Acquisition, Calibration
from fewpix.sensing.capture import VERSION, WHOLE_IMAGE_KEY
from fewpix.sensing.operator import SensingOperator, Size, check_noise
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.operator import BasisOperator, WholeImageOperator, count_measurements
from fewpix.whole_image.orders import resolve_order

DEFAULT_MODEL = "whole-best"
# The operator classes by the "kind" in a file's header.
_OPERATOR_TYPES: dict[str, Any] = {
    "basis": BasisOperator,
    "dense": DenseOperator,
    "tiled": TiledOperator,
}


@dataclass(frozen=True, eq=False)
class WholeImageCapture:
    """The measurements of one image, or of each band of a cube, by whole-image patterns.

    Attributes:
        y: float32 (M,), or (M, bands). Three bands without `wavelengths` are red, green and blue.
        operator: The patterns.
        noise: The standard deviation of a measurement, over its pattern's L2 norm and times 255: a
            number, or one for each band. If it is None, the decoder estimates it.
        wavelengths: The wavelength of each band in nanometres, (bands,).
        model: The name of the model that decodes the capture by default.
        calibration: The correction that every decoder applies to its image.
        acquisition: The settings with which `y` was computed from exposures.
        is_scale_known: Whether `y` is of a scene in which 1 is white. Otherwise an integer image is
            scaled to its peak.

    Example:
        >>> operator = BasisOperator.create("hadamard", (32, 32), ratio=0.25)
        >>> capture = WholeImageCapture(operator.forward(np.ones((32, 32))), operator)
        >>> capture.y.shape, capture.rate
        ((256,), 0.25)
    """

    y: np.ndarray = field(repr=False)
    operator: WholeImageOperator
    noise: float | np.ndarray | None = None
    wavelengths: np.ndarray | None = field(default=None, repr=False)
    model: str = DEFAULT_MODEL
    calibration: Calibration | None = field(default=None, repr=False)
    acquisition: Acquisition | None = field(default=None, repr=False)
    is_scale_known: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "y", _validate_measurements(self.y, self.measurement_count))
        if self.wavelengths is not None:
            wavelengths = self._validate_per_band("wavelengths", self.wavelengths)
            object.__setattr__(self, "wavelengths", wavelengths)
        if self.noise is not None:
            is_shared = np.ndim(self.noise) == 0
            noise = float(self.noise) if is_shared else self._validate_per_band("noise", self.noise)
            check_noise(float(np.min(noise)))
            object.__setattr__(self, "noise", noise)

    def __str__(self) -> str:
        suffix = " in colour" if self.is_colour else f" in {self.band_count} bands" * self.is_cube
        return f"{self.size[0]}x{self.size[1]}{suffix}"

    @property
    def size(self) -> Size:
        """The image's (height, width)."""
        return self.operator.size

    @property
    def measurement_count(self) -> int:
        """M, the number of measurements of each band."""
        return self.operator.measurement_count

    @property
    def rate(self) -> float:
        """The sampling ratio: measurements per pixel and band."""
        return self.measurement_count / math.prod(self.size)

    @property
    def readings_per_pixel(self) -> float:
        """The number of measurements per pixel, summed over the bands."""
        return self.y.size / math.prod(self.size)

    @property
    def band_count(self) -> int:
        """The number of bands; 1 for a grey image."""
        return self.y.size // len(self.y)

    @property
    def is_colour(self) -> bool:
        """Whether the bands are red, green and blue."""
        return self.band_count == 3 and self.wavelengths is None

    @property
    def is_cube(self) -> bool:
        """Whether the capture has a band axis that is not red, green and blue."""
        return self.y.ndim == 2 and not self.is_colour

    @property
    def bands(self) -> np.ndarray:
        """A view of `y` as (bands, M)."""
        return self.y.reshape(len(self.y), -1).T

    def get_band_noise(self, band: int) -> float | None:
        """Return the `noise` of one band, or None if it is unknown."""
        if self.noise is None:
            return None
        return float(np.broadcast_to(self.noise, self.band_count)[band])

    def select_measurements(self, indices: np.ndarray | slice) -> Self:
        """Return the capture of the measurements `y[indices]`."""
        return replace(self, y=self.y[indices], operator=self.operator.select_measurements(indices))

    def require_size(self, size: Size | None) -> Self:
        """Return this capture. Raise FewpixError if `size` is neither None nor its size."""
        if size and tuple(size) != self.size:
            raise FewpixError("the capture is {}x{}, not {}x{}".format(*self.size, *size))
        return self

    def attach_calibration(self, calibration: Calibration | PathLike | None) -> Self:
        """Return the capture with `calibration` or its file; with its own if that is None.

        Raises:
            FewpixError: The calibration is for other patterns, size or detector levels.
        """
        if calibration is None:
            return self
        calibration = Calibration.load(calibration)
        check_calibration(calibration, self.size)
        calibration.get_scale(self.acquisition)
        return replace(self, calibration=calibration)

    def select_coarsest(self, ratio: float) -> Self:
        """Return the capture of the coarsest measurements, at most `ratio` for each pixel.

        For patterns that are not a basis, those are the first: in each tile, if there are tiles.
        """
        operator = self.operator
        if isinstance(operator, TiledOperator):
            count = count_measurements(ratio, (operator.sensing.tiling.stride,) * 2)
            sensing = SensingOperator(operator.sensing.kernels[:count], operator.sensing.tiling)
            y = self.y.reshape(*operator.grid_shape, -1)[:, :, :count]
            y = y.reshape(-1, *self.y.shape[1:])
            return replace(self, y=y, operator=TiledOperator(sensing, self.size))
        count = count_measurements(ratio, self.size)
        if not isinstance(operator, BasisOperator):
            return self.select_measurements(slice(count))
        ranks = np.argsort(resolve_order(operator.transform, None)[1])[operator.indices]
        return self.select_measurements(np.sort(np.argsort(ranks)[:count]))

    def save(self, path: PathLike) -> None:
        """Write the measurements and the metadata to the `.npz` file `path`."""
        records = {"calibration": self.calibration, "acquisition": self.acquisition}
        header: dict[str, Any] = {"model": self.model, "size": self.size}
        header |= {"axes": ["measurement", "band"][: self.y.ndim]}
        header |= {WHOLE_IMAGE_KEY: self.operator.to_header(), "scale_known": self.is_scale_known}
        header |= {key: record.to_dict() for key, record in records.items() if record}
        fields = {"y": self.y, "noise": self.noise, "wavelengths": self.wavelengths}
        arrays = {name: np.asarray(value) for name, value in fields.items() if value is not None}
        write_archive(path, "capture", VERSION, header, arrays | self.operator.to_arrays())

    @classmethod
    def from_stored(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the capture that `save` serialised."""
        calibration, acquisition = header.get("calibration"), header.get("acquisition")
        operator = header[WHOLE_IMAGE_KEY]
        return cls(
            arrays["y"],
            _OPERATOR_TYPES[operator["kind"]].from_stored(operator, arrays),
            arrays.get("noise"),
            arrays.get("wavelengths"),
            str(header["model"]),
            calibration and Calibration.from_dict(calibration),
            acquisition and Acquisition.from_dict(acquisition),
            bool(header["scale_known"]),
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the capture file `path`. Raise FewpixError if it is damaged or has tile patterns."""
        with read_archive(path, "capture", VERSION) as (header, arrays):
            if WHOLE_IMAGE_KEY not in header:
                raise FewpixError(f"{path} is a capture of tiles, not of whole-image patterns")
            return cls.from_stored(header, arrays)

    def _validate_per_band(self, name: str, values: float | np.ndarray) -> np.ndarray:
        """Return `values` as float64 (bands,). Raise FewpixError on any other or on NaN."""
        array = np.asarray(values, float).ravel()
        if len(array) != self.band_count:
            raise FewpixError(f"`{name}=` has {len(array)} values, for {self.band_count} bands")
        if not np.isfinite(array).all():
            raise FewpixError(f"`{name}=` has a value that is NaN or infinite")
        return array


def _validate_measurements(y: np.ndarray, count: int) -> np.ndarray:
    """Return `y` as float32. Raise FewpixError unless it is finite, and (count[, bands])."""
    y = np.asarray(y)
    if y.ndim not in (1, 2) or len(y) != count or not y.size:
        raise FewpixError(
            f"the measurements have shape {y.shape}, and {count} patterns need ({count},) or "
            f"({count}, bands)"
        )
    if y.dtype.kind not in "fiu":
        raise FewpixError(f"measurements must be real numbers, not {y.dtype}")
    with np.errstate(over="ignore"):
        y = np.ascontiguousarray(y, np.float32)
    if len(indices := np.argwhere(~np.isfinite(y))):
        raise FewpixError(
            f"{len(indices)} of the measurements are NaN or infinite, the first at "
            f"{tuple(indices[0].tolist())}"
        )
    return y
