"""The conventions by which a user's values are measurements of a basis."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import Size
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.orders import CUSTOM_ORDER, OrderSource
from fewpix.whole_image.transforms import FourierTransform, HaarTransform, Transform, get_transform

# The signs and the positions of the Haar subbands. The first is that of `HaarTransform`.
HAAR_CONVENTIONS = ("pywavelets", "matlab", "wavelab")
# The orders that list a plane row by row. The first is the default for a plane.
PLANE_ORDERS = {"hadamard": ("sequency", "natural"), "haar": ("raster",), "fourier": ("raster",)}


@dataclass(frozen=True, eq=False)
class BasisFormat:
    """The interpretation of bare measurements. The fields are keywords of `fewpix.reconstruct`."""

    basis: str
    size: Size
    order: OrderSource = None
    levels: int | None = None
    convention: str | None = None
    orthonormal: bool | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", self.transform.size)
        if self.convention not in (None, *HAAR_CONVENTIONS):
            raise FewpixError(f"`convention=` is one of {', '.join(HAAR_CONVENTIONS)}")
        if self.convention and self.basis != "haar":
            raise FewpixError(f'`convention=` applies to `basis="haar"`, not to {self.basis}')

    @property
    def transform(self) -> Transform:
        """The orthonormal transform."""
        return get_transform(self.basis, self.size, self.levels)

    def create_operator(self) -> BasisOperator:
        """Return the operator of all of `order`."""
        return BasisOperator.create(self.basis, self.size, None, self.order, self.levels)

    def extract_plane(self, values: np.ndarray) -> np.ndarray | None:
        """Return `values` as a plane, (H, W) or (H, W, bands), or None if they are a sequence.

        A plane may be the top left of a larger one of zeros. A complex one may be flattened, or be
        the half that `numpy.fft.rfft2` returns, or have its zero frequency at the centre.
        """
        height, width = self.size
        is_named = isinstance(self.order, str) and self.order in PLANE_ORDERS[self.basis]
        if not (self.order is None or is_named):
            return None
        if np.iscomplexobj(values):
            return _extract_spectrum(values, self.size)
        if values.ndim not in (2, 3) or len(values) < height or values.shape[1] < width:
            return None
        # Another aspect ratio is of (M, bands), which a flat scene also pads with zeros.
        if len(values) * width != values.shape[1] * height:
            return None
        padding = values[height:], values[:, width:]
        return None if any(np.nan_to_num(x).any() for x in padding) else values[:height, :width]

    def create_capture(self, y: np.ndarray, positions: np.ndarray) -> WholeImageCapture:
        """Return the capture of `y`, (M,) or (M, bands), which is at `positions` in `order`.

        A complex value is `sum(scene * exp(-i * phase))`, and takes one position for both of its
        patterns.
        """
        operator = self.create_operator()
        if np.iscomplexobj(y):
            y = y * math.sqrt(math.prod(self.size)) if self.orthonormal else y
            return _split_complex(y, positions, operator)
        operator = operator.select_measurements(positions)
        if self.orthonormal:
            y = (y.T * operator.norms).T
        if isinstance(transform := operator.transform, HaarTransform) and self.convention:
            indices, signs = _convert_haar(transform, operator.indices, self.convention)
            y, operator = (y.T * signs).T, replace(operator, indices=indices)
        return WholeImageCapture(y, operator)


def list_measured_values(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the measured values of `plane`, (H, W) or (H, W, bands), and their flat positions.

    The values that were not measured are NaN or, if there is no NaN, 0 in every band.
    """
    values = plane.reshape(-1, *plane.shape[2:])
    rows = values.reshape(len(values), -1)
    is_measured = ~np.isnan(rows).all(1)
    if is_measured.all() and rows.any():
        is_measured = rows.any(1)
    if not is_measured.any():
        raise FewpixError("every coefficient of the plane is NaN")
    return values[is_measured], np.flatnonzero(is_measured)


def _extract_spectrum(values: np.ndarray, size: Size) -> np.ndarray | None:
    """Return complex `values` in the layout of `numpy.fft.fft2`, or None if they are a sequence."""
    height, width = size
    for shape in size, (height, width // 2 + 1):
        if len(values) == math.prod(shape) and values.ndim < 3:
            values = values.reshape(*shape, *values.shape[1:])
    if values.ndim in (2, 3) and values.shape[:2] == size:
        # No frequency of a non-negative scene is larger than its mean.
        corner, centre = np.nan_to_num(np.abs(values[[0, height // 2], [0, width // 2]]))
        return np.fft.ifftshift(values, (0, 1)) if centre.sum() > 1.001 * corner.sum() else values
    if values.ndim in (2, 3) and values.shape[:2] == (height, width // 2 + 1):
        padding = [(0, 0), (0, width - values.shape[1]), (0, 0)][: values.ndim]
        return np.pad(values, padding, constant_values=np.nan if np.isnan(values).any() else 0)
    return None


def _split_complex(y: np.ndarray, positions: np.ndarray, full: BasisOperator) -> WholeImageCapture:
    """Return the capture of the cosine and the sine of each frequency that `y` measures."""
    if not isinstance(transform := full.transform, FourierTransform):
        raise FewpixError(f'complex measurements need `basis="fourier"`, not {full.basis}')
    is_sine, frequencies = transform.sine_mask.ravel(), full.indices
    if full.order not in (CUSTOM_ORDER, *PLANE_ORDERS["fourier"]):
        frequencies = frequencies[~is_sine[frequencies]]
    if positions[-1] >= len(frequencies):
        raise FewpixError(f"there are {len(y)} complex values, for {len(frequencies)} frequencies")
    frequencies = frequencies[positions]
    # A frequency and its negative measure the same two patterns, so their values are averaged.
    indices = np.concatenate([frequencies, transform.conjugate_indices.ravel()[frequencies]])
    values = np.concatenate([y, y.conj()])
    indices, groups, counts = np.unique(indices, return_inverse=True, return_counts=True)
    sums = np.zeros((len(indices), *y.shape[1:]), complex)
    np.add.at(sums, groups, values)
    y = (np.where(is_sine[indices], sums.T.imag, sums.T.real) / counts).T
    return WholeImageCapture(y, replace(full, indices=indices))


def _convert_haar(
    transform: HaarTransform, indices: np.ndarray, convention: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the plane indices and the signs of the coefficients `indices` of `convention`."""
    targets = np.arange(math.prod(transform.size)).reshape(transform.size)
    signs = np.ones(transform.size, np.float32)
    for height, width in transform.level_sizes:
        right = np.s_[: height // 2, width // 2 : width]
        bottom = np.s_[height // 2 : height, : width // 2]
        if convention == "matlab":
            targets[right], targets[bottom] = targets[bottom].copy(), targets[right].copy()
        elif convention == "wavelab":
            signs[right] = signs[bottom] = -1
    return targets.ravel()[indices], signs.ravel()[indices]
