"""Operators of a user's own patterns, over the whole image or repeated on a grid of tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import SensingOperator, Size, Tiling, validate_size

# Patterns are orthogonal if their normalised Gram matrix changes a vector by less than this.
_ORTHOGONALITY_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class DenseOperator:
    """The `WholeImageOperator` of `patterns`, (M, height, width), which it stores as float32.

    >>> DenseOperator(np.array([[[1, 1]], [[1, -1]]])).forward(np.array([[3, 1]])).tolist()
    [4.0, 2.0]
    """

    patterns: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "patterns", SensingOperator(self.patterns, Tiling(1)).kernels)
        if not self.patterns.any():
            raise FewpixError("every pattern is 0")

    def __str__(self) -> str:
        return f"{self.measurement_count} whole-image patterns"

    @property
    def size(self) -> Size:
        """The image's (height, width)."""
        return self.patterns.shape[1], self.patterns.shape[2]

    @property
    def measurement_count(self) -> int:
        """The number of patterns."""
        return len(self.patterns)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each pattern's L2 norm; 1 for a pattern of zeros."""
        norms = np.sqrt(np.vecdot(self._matrix, self._matrix))
        return np.where(norms, norms, 1)

    @cached_property
    def is_orthogonal(self) -> bool:
        """Whether the patterns are mutually orthogonal, by a test on a seeded random vector."""
        probe = np.random.default_rng(0).standard_normal(self.measurement_count, np.float32)
        result = self.forward(self.adjoint(probe / self.norms)) / self.norms
        return bool(np.abs(result - probe).max() < _ORTHOGONALITY_TOLERANCE)

    def forward(self, images: np.ndarray) -> np.ndarray:
        """Return the measurements (..., M) of `images`, (..., height, width)."""
        vectors = np.asarray(images, np.float32).reshape(*images.shape[:-2], -1)
        return np.asarray(vectors @ self._matrix.T)

    def adjoint(self, y: np.ndarray) -> np.ndarray:
        """Apply the transpose of `forward`."""
        return np.reshape(np.asarray(y, np.float32) @ self._matrix, (*y.shape[:-1], *self.size))

    def select_measurements(self, indices: np.ndarray | slice) -> DenseOperator:
        """Return the operator of the patterns at `indices`."""
        return DenseOperator(self.patterns[indices])

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a file's header."""
        return {"kind": "dense"}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file."""
        return {"kernels": self.patterns}

    @classmethod
    def from_stored(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the operator that `to_header` and `to_arrays` serialised."""
        return cls(arrays["kernels"])

    @property
    def _matrix(self) -> np.ndarray:
        return self.patterns.reshape(len(self.patterns), -1)


@dataclass(frozen=True, eq=False)
class TiledOperator:
    """The `WholeImageOperator` of `sensing` on an image of `size`.

    Its measurements are those of a tile capture, (tile rows, tile columns, M), flattened.
    """

    sensing: SensingOperator
    size: Size
    is_orthogonal = False

    def __str__(self) -> str:
        return f"{self.sensing.kernel_count} kernels at a stride of {self.sensing.tiling.stride}"

    @property
    def grid_shape(self) -> tuple[int, int, int]:
        """The (tile rows, tile columns, M) of the measurements before flattening."""
        return *self.sensing.tiling.count_tiles(self.size), self.sensing.kernel_count

    @property
    def measurement_count(self) -> int:
        """The number of measurements of all tiles."""
        return math.prod(self.grid_shape)

    @property
    def norms(self) -> np.ndarray:
        """The L2 norm of each measurement's kernel."""
        return np.resize(self.sensing.norms, self.measurement_count)

    def forward(self, images: np.ndarray) -> np.ndarray:
        """Return the flattened measurements of `images`, (..., height, width)."""
        y = [self.sensing.forward(image) for image in images.reshape(-1, *self.size)]
        return np.reshape(y, (*images.shape[:-2], -1))

    def adjoint(self, y: np.ndarray) -> np.ndarray:
        """Apply the transpose of `forward`."""
        images = [self.sensing.adjoint(grid, self.size) for grid in y.reshape(-1, *self.grid_shape)]
        return np.reshape(images, (*y.shape[:-1], *self.size))

    def select_measurements(self, indices: np.ndarray | slice) -> TiledOperator:
        """Raise FewpixError, because every tile must have every kernel."""
        raise FewpixError("with `stride=`, every tile needs a measurement of every kernel")

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a file's header."""
        return {"kind": "tiled", "size": self.size, "sensing": self.sensing.to_header()}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file."""
        return self.sensing.to_arrays()

    @classmethod
    def from_stored(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the operator that `to_header` and `to_arrays` serialised."""
        sensing = SensingOperator.from_stored(header["sensing"], arrays)
        return cls(sensing, validate_size(header["size"]))
