"""The real orthonormal transforms between images and coefficient planes, both (..., H, W)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import Size, validate_size
from fewpix.sensing.walsh import transform_walsh

MAX_PIXELS = 4096**2


@dataclass(frozen=True)
class Transform(ABC):
    """A real orthonormal basis of the images of one size.

    Attributes:
        size: The (height, width) of an image, and of its coefficient plane.
        levels: The number of Haar levels; None for another basis.
    """

    name: ClassVar[str]
    size: Size
    levels: int | None = None

    @abstractmethod
    def analyse_images(self, images: np.ndarray) -> np.ndarray:
        """Return the coefficient planes of float32 `images`."""

    @abstractmethod
    def synthesise_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the images of float32 coefficient planes."""

    @abstractmethod
    def compute_norms(self) -> np.ndarray:
        """Return the plane of the L2 norms of the basis functions, scaled to an amplitude of 1."""


@dataclass(frozen=True)
class HadamardTransform(Transform):
    """Coefficient (u, v) is of the Walsh function with u sign changes down and v across."""

    name = "hadamard"

    def analyse_images(self, images: np.ndarray) -> np.ndarray:
        """Return the coefficient planes of float32 `images`."""
        return transform_walsh(images)

    def synthesise_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the images of float32 coefficient planes."""
        return transform_walsh(coefficients)

    def compute_norms(self) -> np.ndarray:
        """Return the square root of the pixel count, for each coefficient."""
        return np.full(self.size, np.sqrt(self.size[0] * self.size[1]), np.float32)


@dataclass(frozen=True)
class FourierTransform(Transform):
    """The cosine and the sine of each frequency, in the layout of `numpy.fft.fft2`.

    Frequency (u, v) has the phase `2 * pi * (u * row / H + v * column / W)`. Of (u, v) and
    (-u, -v), the one with the lower flat index holds the cosine of its phase, and the other the
    sine of that same phase. A frequency that is its own negative has only a cosine.
    """

    name = "fourier"

    @cached_property
    def conjugate_indices(self) -> np.ndarray:
        """The plane of the flat indices of (-u, -v)."""
        rows, columns = (-np.arange(length) % length for length in self.size)
        return rows[:, None] * self.size[1] + columns

    @cached_property
    def sine_mask(self) -> np.ndarray:
        """Whether each coefficient is that of a sine."""
        return self.conjugate_indices < self._flat_indices

    def analyse_images(self, images: np.ndarray) -> np.ndarray:
        """Return the coefficient planes of float32 `images`."""
        from scipy import fft

        spectra = fft.fft2(images, norm="ortho")
        return np.where(self.sine_mask, spectra.imag, spectra.real) * self._amplitudes

    def synthesise_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the images of float32 coefficient planes."""
        from scipy import fft

        spectra = coefficients * self._complex_amplitudes
        return np.ascontiguousarray(fft.ifft2(spectra, norm="ortho", overwrite_x=True).real)

    def compute_norms(self) -> np.ndarray:
        """Return the norm of each cosine and sine."""
        return np.float32(np.sqrt(self.size[0] * self.size[1])) / self._amplitudes

    @property
    def _flat_indices(self) -> np.ndarray:
        return np.arange(self.size[0] * self.size[1]).reshape(self.size)

    @cached_property
    def _amplitudes(self) -> np.ndarray:
        is_self_conjugate = self.conjugate_indices == self._flat_indices
        return np.where(is_self_conjugate, 1, np.sqrt(2)).astype(np.float32)

    @cached_property
    def _complex_amplitudes(self) -> np.ndarray:
        return (np.where(self.sine_mask, 1j, 1) * self._amplitudes).astype(np.complex64)


@dataclass(frozen=True)
class HaarTransform(Transform):
    """The Mallat pyramid, with the approximation at the top left.

    In each level, the top right quadrant holds left minus right, the bottom left holds top minus
    bottom, and the bottom right their product, as in `pywt.coeffs_to_array`.
    """

    name = "haar"

    @property
    def level_sizes(self) -> list[Size]:
        """The size of the region that each level divides into quadrants, finest first."""
        return [(self.size[0] >> n, self.size[1] >> n) for n in range(self.levels or 0)]

    def analyse_images(self, images: np.ndarray) -> np.ndarray:
        """Return the coefficient planes of float32 `images`."""
        planes = images.copy()
        for height, width in self.level_sizes:
            region = planes[..., :height, :width]
            _apply_butterfly(_split_polyphase(region), _split_quadrants(region))
        return planes

    def synthesise_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the images of float32 coefficient planes."""
        images = coefficients.copy()
        for height, width in reversed(self.level_sizes):
            region = images[..., :height, :width]
            _apply_butterfly(_split_quadrants(region), _split_polyphase(region))
        return images

    def compute_norms(self) -> np.ndarray:
        """Return the side length of each function's square support."""
        norms = np.empty(self.size, np.float32)
        for level, (height, width) in enumerate(self.level_sizes, 1):
            norms[:height, :width] = 2**level
        return norms


BASIS_NAMES = ("hadamard", "fourier", "haar")


def get_transform(basis: str, size: Size, levels: int | None = None) -> Transform:
    """Return the transform named `basis`. Haar `levels` defaults to the most that `size` allows.

    Raises:
        FewpixError: The name is unknown, or the basis does not exist for `size` and `levels`.
    """
    if basis not in BASIS_NAMES:
        raise FewpixError(f"`basis=` is one of {', '.join(BASIS_NAMES)}, not {basis!r}")
    height, width = size = validate_size(size, MAX_PIXELS)
    if basis == "haar":
        return _create_transform(HaarTransform, size, _validate_levels(size, levels))
    if levels is not None:
        raise FewpixError(f'`levels=` applies to `basis="haar"`, not to {basis}')
    if basis == "hadamard" and (height.bit_count(), width.bit_count()) != (1, 1):
        smaller = "x".join(str(1 << length.bit_length() - 1) for length in size)
        larger = "x".join(str(1 << (length - 1).bit_length()) for length in size)
        raise FewpixError(
            f"the sides of a Hadamard image are powers of two, not {height}x{width}; the nearest "
            f'values of `size=` are {smaller} and {larger}, and `basis="fourier"` takes any size'
        )
    return _create_transform(HadamardTransform if basis == "hadamard" else FourierTransform, size)


@lru_cache(maxsize=4)
def _create_transform(kind: type[Transform], size: Size, levels: int | None = None) -> Transform:
    """Return a shared instance, so that its cached planes are computed once."""
    return kind(size, levels)


def _validate_levels(size: Size, levels: int | None) -> int:
    """Return `levels`, by default the number of times that both sides of `size` can be halved."""
    height, width = size
    max_levels = min((length & -length).bit_length() - 1 for length in size)
    if not max_levels:
        raise FewpixError(
            f"the sides of a Haar image are even, not {height}x{width}; the nearest larger size is "
            f'{height + height % 2}x{width + width % 2}, and `basis="fourier"` takes any size'
        )
    if levels is not None and levels not in range(1, max_levels + 1):
        raise FewpixError(f"`levels=` is 1 to {max_levels} at {height}x{width}, not {levels}")
    return max_levels if levels is None else int(levels)


def _split_polyphase(region: np.ndarray) -> list[np.ndarray]:
    return [region[..., row::2, column::2] for row in (0, 1) for column in (0, 1)]


def _split_quadrants(region: np.ndarray) -> list[np.ndarray]:
    height, width = region.shape[-2] // 2, region.shape[-1] // 2
    rows, columns = (np.s_[:height], np.s_[height:]), (np.s_[:width], np.s_[width:])
    return [region[..., row, column] for row in rows for column in columns]


def _apply_butterfly(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
    """Write the orthonormal 2x2 Hadamard transform of `inputs` to `outputs`, which may overlap."""
    a, b, c, d = inputs
    top_sum, top_difference = (a + b) / 2, (a - b) / 2
    bottom_sum, bottom_difference = (c + d) / 2, (c - d) / 2
    np.add(top_sum, bottom_sum, out=outputs[0])
    np.add(top_difference, bottom_difference, out=outputs[1])
    np.subtract(top_sum, bottom_sum, out=outputs[2])
    np.subtract(top_difference, bottom_difference, out=outputs[3])
