"""The linear maps from a scene to the measurements of patterns that cover all of it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import Size
from fewpix.whole_image.orders import CUSTOM_ORDER, OrderSource, resolve_order, validate_indices
from fewpix.whole_image.transforms import Transform, get_transform


class WholeImageOperator(Protocol):
    """The map `y[m] = sum(patterns[m] * scene)`, for M signed patterns of the image's size."""

    def __hash__(self) -> int:
        """Return a hash of the object's identity, by which its solver is cached."""

    @property
    def size(self) -> Size:
        """The image's (height, width)."""

    @property
    def measurement_count(self) -> int:
        """M, the number of patterns."""

    @property
    def norms(self) -> np.ndarray:
        """The L2 norm of each pattern, (M,)."""

    @property
    def is_orthogonal(self) -> bool:
        """Whether the patterns are mutually orthogonal."""

    def forward(self, images: np.ndarray) -> np.ndarray:
        """Return the float32 measurements, (..., M), of `images`, (..., H, W)."""

    def adjoint(self, y: np.ndarray) -> np.ndarray:
        """Return the back-projection, (..., H, W), of `y`, (..., M): the transpose of `forward`."""

    def select_measurements(self, indices: np.ndarray | slice) -> WholeImageOperator:
        """Return the operator of the measurements `y[indices]`."""

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a file's header. Its "kind" identifies the class."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file."""


@dataclass(frozen=True, eq=False)
class BasisOperator:
    """A sequence of Hadamard, Fourier or Haar patterns, applied by a fast transform.

    Each pattern has an amplitude of 1, so a measurement is `norms` times its orthonormal
    coefficient.

    Attributes:
        basis: "hadamard", "fourier" or "haar".
        size: The image's (height, width).
        indices: The flat index of each measurement in the coefficient plane, (M,).
        levels: The number of Haar levels; by default the most that `size` allows.
        order: The name of the order from which `indices` was taken, for reports.

    Example:
        >>> operator = BasisOperator.create("hadamard", (4, 4), ratio=0.25)
        >>> operator.indices.tolist(), operator.forward(np.ones((4, 4))).tolist()
        ([0, 1, 4, 2], [16.0, 0.0, 0.0, 0.0])
    """

    basis: str
    size: Size
    indices: np.ndarray = field(repr=False)
    levels: int | None = None
    order: str = CUSTOM_ORDER

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", self.transform.size)
        object.__setattr__(self, "levels", self.transform.levels)
        object.__setattr__(self, "indices", validate_indices(self.indices, math.prod(self.size)))

    def __str__(self) -> str:
        return f"{self.basis} patterns in {self.order} order"

    @classmethod
    def create(
        cls,
        basis: str,
        size: Size,
        ratio: float | None = None,
        order: OrderSource = None,
        levels: int | None = None,
    ) -> Self:
        """Return the operator of the first patterns of an order.

        Args:
            basis: "hadamard", "fourier" or "haar".
            size: The image's (height, width).
            ratio: The maximum number of measurements per pixel. By default all of `order` is used.
            order: A name, an array or a file; see `resolve_order`. The default is coarse to fine.
            levels: The number of Haar levels.

        Raises:
            FewpixError: An argument is invalid.
        """
        transform = get_transform(basis, size, levels)
        count = None if ratio is None else count_measurements(ratio, transform.size)
        name, indices = resolve_order(transform, order)
        return cls(basis, size, indices[:count], levels, name)

    @cached_property
    def transform(self) -> Transform:
        """The orthonormal transform."""
        return get_transform(self.basis, self.size, self.levels)

    @property
    def measurement_count(self) -> int:
        """M, the number of patterns."""
        return len(self.indices)

    @cached_property
    def norms(self) -> np.ndarray:
        """The L2 norm of each pattern, float32 (M,)."""
        return self.transform.compute_norms().ravel()[self.indices]

    @property
    def is_orthogonal(self) -> bool:
        """True: the patterns of a basis are mutually orthogonal."""
        return True

    @cached_property
    def mask(self) -> np.ndarray:
        """Whether each coefficient of the (H, W) plane is measured."""
        return self.scatter_values(np.ones(self.measurement_count, bool))

    @cached_property
    def identity(self) -> str:
        """A 16-digit hexadecimal digest of the patterns and their order."""
        digest = hashlib.sha256(json.dumps([self.basis, self.size, self.levels]).encode())
        digest.update(self.indices.astype("<i4").data)
        return digest.hexdigest()[:16]

    def analyse_images(self, images: np.ndarray) -> np.ndarray:
        """Return all orthonormal coefficients, float32 (..., H, W), of `images`."""
        return self.transform.analyse_images(self._validate_planes(images))

    def synthesise_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the float32 images, (..., H, W), that have the orthonormal `coefficients`."""
        return self.transform.synthesise_coefficients(self._validate_planes(coefficients))

    def scatter_values(self, values: np.ndarray) -> np.ndarray:
        """Return planes, (..., H, W), that hold `values`, (..., M), at `indices`, and else 0."""
        planes = np.zeros((*values.shape[:-1], math.prod(self.size)), values.dtype)
        planes[..., self.indices] = values
        return planes.reshape(*values.shape[:-1], *self.size)

    def gather_values(self, planes: np.ndarray) -> np.ndarray:
        """Return the elements, (..., M), of `planes`, (..., H, W), at `indices`."""
        return planes.reshape(*planes.shape[:-2], -1).take(self.indices, -1)

    def forward(self, images: np.ndarray) -> np.ndarray:
        """Return the float32 measurements, (..., M), of `images`, (..., H, W)."""
        return self.gather_values(self.analyse_images(images)) * self.norms

    def adjoint(self, y: np.ndarray) -> np.ndarray:
        """Return the back-projection, (..., H, W), of `y`, (..., M): the transpose of `forward`."""
        return self.synthesise_coefficients(self.scatter_values(y * self.norms))

    def select_measurements(self, indices: np.ndarray | slice) -> Self:
        """Return the operator of the measurements `y[indices]`."""
        return replace(self, indices=self.indices[indices])

    def render_patterns(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the signed patterns of the measurements `indices`, float32 (n, H, W)."""
        selection = self.select_measurements(indices)
        patterns = selection.adjoint(np.eye(selection.measurement_count, dtype=np.float32))
        return patterns.clip(-1, 1) if self.basis == "fourier" else np.rint(patterns)

    def to_header(self) -> dict[str, Any]:
        """Return the JSON object for a file's header."""
        header = {"kind": "basis", "basis": self.basis, "size": self.size}
        return header | {"levels": self.levels, "order": self.order}

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their names in a file."""
        return {"indices": self.indices.astype("<i4")}

    @classmethod
    def from_stored(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the operator that `to_header` and `to_arrays` serialised."""
        size, order = tuple(header["size"]), str(header["order"])
        return cls(header["basis"], size, arrays["indices"], header["levels"], order)

    def _validate_planes(self, planes: np.ndarray) -> np.ndarray:
        """Return `planes` as float32. Raise FewpixError unless their last two axes are `size`."""
        planes = np.asarray(planes, np.float32)
        if planes.shape[-2:] != self.size:
            raise FewpixError(f"the patterns have size {self.size}, not {planes.shape[-2:]}")
        return planes


def count_measurements(ratio: float, size: Size) -> int:
    """Return the largest measurement count that does not exceed `ratio` times the pixel count.

    Raises:
        FewpixError: `ratio` is not above 0 and up to 1, or allows no measurement.
    """
    if not 0 < ratio <= 1:
        raise FewpixError(f"`ratio=` is above 0 and up to 1, not {ratio}")
    if not (count := math.floor(round(ratio * math.prod(size), 6))):
        raise FewpixError(f"`ratio={ratio:g}` allows no measurement at {size[0]}x{size[1]}")
    return count
