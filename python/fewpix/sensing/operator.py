"""The sensing operator: the linear map from a scene to its compressive measurements.

A *kernel* is a signed sensing pattern, and a *tile* is the block of the scene that it covers.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fewpix.core.errors import FewpixError

Size = tuple[int, int]

SLM_LEVELS = 255
MAX_PIXELS = 2**30
BORDERS = ("zero", "reflect", "borrow")
# The maximum number of kernel weights that are converted to float64 at once.
_BATCH_WEIGHTS = 2**21


def validate_size(size: Sequence[int], max_pixels: int = MAX_PIXELS) -> Size:
    """Return `size` as (height, width). Raise FewpixError unless its area is 1 to `max_pixels`."""
    if len(size) != 2 or not all(int(length) == length >= 1 for length in size):
        raise FewpixError(f"an image size must be an integer height and width from 1, not {size}")
    height, width = map(int, size)
    if height * width > max_pixels:
        raise FewpixError(f"a frame has up to {max_pixels:,} pixels, not {height}x{width}")
    return height, width


@dataclass(frozen=True)
class Tiling:
    """The positions of the tiles in the image.

    Along each axis, tile `r` starts at pixel `r * stride - origin`, and `n` pixels have
    `ceil(n / stride) + extra_tiles` tiles.

    Attributes:
        stride: The distance between adjacent tiles, in pixels.
        origin: The number of pixels by which the first tile starts before the image.
        border: The padding mode. "zero" pads with black. "reflect" mirrors the scene, first to a
            multiple of `stride` and then about the edge of that grid. An SLM implements that by
            adding each weight outside the image to its mirror pixel, which makes binary kernels
            grey. "borrow" keeps them binary: it fills a partial tile with the preceding pixels,
            nearest first, and pads with black beyond the grid. No pixel then occurs twice in a
            tile, except along an axis shorter than a tile, which is mirrored.
        extra_tiles: The number of additional tiles at the end of each axis.

    >>> Tiling(4, border="borrow").get_source_indices(6, kernel_length=4).tolist()
    [0, 1, 2, 3, 4, 5, 3, 2]
    """

    stride: int
    origin: int = 0
    border: str = "zero"
    extra_tiles: int = 0

    def __post_init__(self) -> None:
        counts = (self.stride - 1, self.origin, self.extra_tiles)
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise FewpixError(f"{self} needs integers: stride from 1, and the others from 0")
        if self.border not in BORDERS:
            raise FewpixError(f"the border mode must be one of {BORDERS}, not {self.border!r}")

    def count_tiles(self, size: Size) -> Size:
        """Return the number of tile rows and columns for an image of `size` (height, width)."""
        rows, columns = (-(-length // self.stride) + self.extra_tiles for length in size)
        return rows, columns

    def get_full_size(self, tiles: Size) -> Size:
        """Return the largest (height, width) that has `tiles` (rows, columns)."""
        height, width = ((count - self.extra_tiles) * self.stride for count in tiles)
        return height, width

    def get_source_indices(self, length: int, kernel_length: int) -> np.ndarray:
        """Return the source pixel of each position along a padded axis of `length` pixels.

        The index `length` denotes zero padding.
        """
        padded_length = (self.count_tiles((length, length))[0] - 1) * self.stride + kernel_length
        padding = self.origin, max(padded_length - self.origin - length, 0)
        pixels, missing = np.arange(length), -length % self.stride
        if self.border == "borrow" and length > self.stride:
            pixels = np.append(pixels, length // self.stride * self.stride - 1 - np.arange(missing))
        elif self.border != "zero":
            pixels = np.pad(pixels, (0, missing), "symmetric")
        if self.border == "reflect":
            return np.pad(pixels, padding, "symmetric")[:padded_length]
        return np.pad(pixels, padding, constant_values=length)[:padded_length]


@dataclass(frozen=True, eq=False)
class SensingOperator:
    """The linear map `y[r, c, m] = sum(kernels[m] * scene in tile (r, c))`.

    Attributes:
        kernels: The M patterns, float32 (M, height, width).
        tiling: The positions of the tiles.
        border_kernels: Optional (4, 4, M, height, width) kernels that replace `kernels`. They are
            indexed by a tile's vertical and horizontal position: interior, first, last or only.

    >>> box_filter = SensingOperator(np.ones((1, 2, 2), np.float32), Tiling(stride=2))
    >>> box_filter.forward(np.ones((2, 4), np.float32)).tolist()
    [[[4.0], [4.0]]]
    """

    kernels: np.ndarray
    tiling: Tiling
    border_kernels: np.ndarray | None = None

    def __post_init__(self) -> None:
        shape = self.kernels.shape
        if len(shape) != 3 or 0 in shape:
            raise FewpixError(f"kernels must have shape (M, height, width), not {shape}")
        if self.border_kernels is not None and self.border_kernels.shape != (4, 4, *shape):
            raise FewpixError(f"border kernels must have shape {(4, 4, *shape)}")
        for name in ("kernels", "border_kernels"):
            if (array := getattr(self, name)) is None:
                continue
            if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
                raise FewpixError(f"the {name} contain values that are not finite numbers")
            # Adding zero turns -0.0 into 0.0, so that equal kernels have equal identities.
            object.__setattr__(self, name, np.ascontiguousarray(array, "<f4") + np.float32(0))

    @property
    def kernel_count(self) -> int:
        """M, the number of measurements per tile."""
        return len(self.kernels)

    def get_sampling_ratio(self, size: Size | None = None) -> float:
        """Return the measurements per pixel of one tile, or of an image of `size`.

        The ratio of an image includes its border tiles.
        """
        if size is None:
            return self.kernel_count / self.tiling.stride**2
        rows, columns = self.tiling.count_tiles(size)
        return rows * columns * self.kernel_count / (size[0] * size[1])

    @cached_property
    def identity(self) -> str:
        """A 16-digit hexadecimal digest of the kernels and the tiling."""
        digest = hashlib.sha256(json.dumps([self.to_header(), self.kernels.shape]).encode())
        for array in self.to_arrays().values():
            digest.update(array.data)
        return digest.hexdigest()[:16]

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum measurement, each (M,), over all scenes from 0 to 1."""
        kernels = self.kernels[None, None] if self.border_kernels is None else self.border_kernels
        low = np.minimum(kernels, 0).sum((-2, -1)).min((0, 1))
        return low, np.maximum(kernels, 0).sum((-2, -1)).max((0, 1))

    @cached_property
    def inverse_limits(self) -> np.ndarray:
        """The reciprocal of each kernel's limit of larger magnitude; 0 for a kernel of zeros."""
        low, high = self.limits
        larger = np.where(high >= -low, high, low)
        return np.divide(1, larger, out=np.zeros_like(larger), where=larger != 0)

    @property
    def peak(self) -> float:
        """The maximum magnitude of any measurement."""
        return float(np.abs(self.limits).max())

    @cached_property
    def norms(self) -> np.ndarray:
        """Each kernel's L2 norm, which normalises noise and residuals; 1 for a kernel of zeros."""
        norms = np.linalg.norm(self.kernels, axis=(1, 2))
        return np.where(norms, norms, 1)

    def sample_noise(
        self, level: float, tiles: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray:
        """Return Gaussian noise (*tiles, M) with a standard deviation of `level / 255 * norms`."""
        deviation = level / 255 * self.norms
        return (rng.standard_normal((*tiles, self.kernel_count)) * deviation).astype(np.float32)

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Return the float32 measurements (tile rows, tile columns, M) of a (height, width) scene.

        The sums are accumulated in float64, one row of tiles at a time.
        """
        size = (scene.shape[0], scene.shape[1])
        rows, columns = self._get_source_indices(size)
        zero_rows, zero_columns = rows == size[0], np.flatnonzero(columns == size[1])
        rows, tiles = rows.clip(max=size[0] - 1), self.tiling.count_tiles(size)
        y = np.empty((*tiles, self.kernel_count), np.float32)
        strip = np.empty((self.kernels.shape[1], len(columns)))
        windows = sliding_window_view(strip, self.kernels.shape[1:])[0, :: self.tiling.stride]
        for batch in self.list_kernel_batches():
            for row, span, kernels in self._iterate_runs(tiles, batch, np.float64):
                if span.start == 0:
                    pixels = self._get_tile_slice(row, 1)
                    strip[:] = scene[rows[pixels]].take(columns, 1, mode="clip")
                    strip[zero_rows[pixels]] = strip[:, zero_columns] = 0
                matrix = kernels.reshape(len(kernels), -1)
                y[row, span, batch] = windows[span].reshape(-1, matrix.shape[1]) @ matrix.T
        return y

    def adjoint(self, y: np.ndarray, size: Size) -> np.ndarray:
        """Return the back-projection of `y` to an image of `size`: the transpose of `forward`."""
        rows, columns = self._get_source_indices(size)
        padded, tiles = np.zeros((len(rows), len(columns))), self.tiling.count_tiles(size)
        for row, span, kernels in self._iterate_runs(tiles, slice(None), np.float32):
            for column, patch in enumerate(np.tensordot(y[row, span], kernels, 1), span.start):
                padded[self._get_tile_slice(row, 1), self._get_tile_slice(column, 2)] += patch
        scene = np.zeros((size[0] + 1, size[1] + 1))
        np.add.at(scene, np.ix_(rows, columns), padded)
        return scene[:-1, :-1].astype(np.float32)

    def list_kernel_batches(self) -> list[slice]:
        """Return slices of the kernel axis that are small enough to convert to float64."""
        step = max(_BATCH_WEIGHTS // self.kernels[0].size, 1)
        return [slice(start, start + step) for start in range(0, self.kernel_count, step)]

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a file's header. `identity` hashes these keys, in order."""
        grid = {"stride": self.tiling.stride, "origin": self.tiling.origin}
        return grid | {"border": self.tiling.border, "extra_tiles": self.tiling.extra_tiles}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the kernel arrays by their names in a file."""
        border = {} if self.border_kernels is None else {"border_kernels": self.border_kernels}
        return {"kernels": self.kernels, **border}

    @classmethod
    def from_stored(
        cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> SensingOperator:
        """Return the operator that `to_header` and `to_arrays` serialised."""
        if unknown := set(header) - {"stride", "origin", "border", "extra_tiles"}:
            raise ValueError(f"the tiling has the unknown key {min(unknown)!r}")
        origin, border = header.get("origin", 0), header.get("border", "zero")
        tiling = Tiling(header["stride"], origin, border, header.get("extra_tiles", 0))
        return cls(arrays["kernels"], tiling, arrays.get("border_kernels"))

    def _get_source_indices(self, size: Size) -> Iterator[np.ndarray]:
        """Yield the source pixels of the padded rows, and then of the padded columns."""
        return map(self.tiling.get_source_indices, size, self.kernels.shape[1:])

    def _get_tile_slice(self, index: int, kernel_axis: int) -> slice:
        """Return the padded pixels of tile `index` along `kernel_axis`: 1 is rows, 2 columns."""
        start = index * self.tiling.stride
        return slice(start, start + self.kernels.shape[kernel_axis])

    def _iterate_runs(
        self, tiles: Size, batch: slice, dtype: type
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Yield (row, columns, `batch` of kernels) for each run of tiles with equal kernels."""
        rows, columns = tiles
        kernels = self.kernels if self.border_kernels is None else self.border_kernels
        kernels = kernels[..., batch, :, :].astype(dtype, copy=False)
        for row in range(rows):
            if self.border_kernels is None:
                yield row, slice(0, columns), kernels
                continue
            for start, stop in pairwise(sorted({0, 1, columns - 1, columns})):
                index = get_border_index(row, rows), get_border_index(start, columns)
                yield row, slice(start, stop), kernels[index]


def get_border_index(tile: int, tile_count: int) -> int:
    """Return the index into `border_kernels` of `tile`, along an axis of `tile_count` tiles."""
    return (tile == 0) + 2 * (tile == tile_count - 1)


def round_to_slm_levels(kernels: np.ndarray) -> np.ndarray:
    """Round each (..., height, width) kernel to the levels that an 8-bit SLM displays exactly."""
    step = np.abs(kernels).max((-2, -1), keepdims=True) / SLM_LEVELS
    step = np.where(step > 0, step, 1)
    return (np.rint(kernels / step) * step).astype(np.float32)


def check_noise(level: float) -> None:
    """Raise FewpixError unless the noise `level` is finite and non-negative."""
    if not 0 <= level < np.inf:
        raise FewpixError(f"the noise must be a number of grey levels from 0, not {level}")
