"""Measurement orders: sequences of flat indices into a transform's coefficient plane."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.walsh import compute_natural_sequencies, factor_sequencies
from fewpix.whole_image.transforms import FourierTransform, HaarTransform, Transform

OrderSource = PathLike | np.ndarray | Sequence[int] | None


def _list_raster(transform: Transform) -> np.ndarray:
    """Return the plane row by row."""
    return np.arange(transform.size[0] * transform.size[1])


def _list_walsh(transform: Transform) -> np.ndarray:
    """Return the rows of the 1-D Walsh matrix, each reshaped to an image column by column."""
    return factor_sequencies(*transform.size).ravel()


def _list_natural(transform: Transform) -> np.ndarray:
    """Return the rows of Sylvester's Hadamard matrix, each reshaped to an image row by row."""
    rows, columns = map(compute_natural_sequencies, transform.size)
    return (rows[:, None] * len(columns) + columns).ravel()


def _list_cake_cutting(transform: Transform) -> np.ndarray:
    """Sort the Walsh order by the number of connected regions, (u + 1) * (v + 1)."""
    indices = _list_walsh(transform)
    u, v = np.divmod(indices, transform.size[1])
    return indices[np.argsort((u + 1) * (v + 1), stable=True)]


def _list_zigzag(transform: Transform) -> np.ndarray:
    """Return the antidiagonals u + v, each from its bottom left to its top right."""
    u, v = np.divmod(_list_raster(transform), transform.size[1])
    return np.lexsort((v, u + v))


def _sort_frequencies(transform: FourierTransform, norm: float) -> np.ndarray:
    """Sort by the `norm` of the frequency in cycles per pixel, with each sine after its cosine."""
    height, width = transform.size
    u, v = (np.minimum(np.arange(length), length - np.arange(length)) for length in transform.size)
    # Integer keys make the ties independent of rounding.
    down, across = u[:, None] * width, v * height
    radii = np.maximum(down, across) if norm == np.inf else down**norm + across**norm
    cosine_indices = np.minimum(_list_raster(transform), transform.conjugate_indices.ravel())
    return np.lexsort((cosine_indices, radii.ravel()))


def _list_subbands(transform: HaarTransform, is_interleaved: bool = False) -> np.ndarray:
    """Return the approximation, and then the three detail subbands of each level, coarsest first.

    Each subband is in raster order. If `is_interleaved`, the positions are dispersed over the image
    instead, the two edge subbands alternate, and the diagonal one follows them.
    """
    plane = _list_raster(transform).reshape(transform.size)
    parts: list[np.ndarray] = []
    for height, width in reversed(transform.level_sizes):
        quadrants = plane[:height, :width].reshape(2, height // 2, 2, -1).swapaxes(1, 2)
        approximation, right, bottom, diagonal = quadrants.reshape(4, -1)
        details = [bottom, right, diagonal]
        if is_interleaved:
            positions = _disperse_positions(height // 2, width // 2)
            details = [np.stack([bottom, right], 1)[positions].ravel(), diagonal[positions]]
        parts += details if parts else [approximation, *details]
    return np.concatenate(parts)


def _disperse_positions(height: int, width: int) -> np.ndarray:
    """Return a grid's flat indices in the order of a Bayer matrix: each prefix is evenly spread."""
    rows, columns = np.ogrid[:height, :width]
    ranks = np.zeros((height, width), np.int64)
    for bit in range((max(height, width) - 1).bit_length()):
        ranks = 4 * ranks + 2 * ((rows ^ columns) >> bit & 1) + (rows >> bit & 1)
    return np.argsort(ranks, None)


# The orders of each basis by name. The first is the default, and goes from coarse to fine.
ORDERS: dict[str, dict[str, Callable[[Any], np.ndarray]]] = {
    "hadamard": {
        "cake-cutting": _list_cake_cutting,
        "zigzag": _list_zigzag,
        "sequency": _list_raster,
        "walsh": _list_walsh,
        "natural": _list_natural,
        "spyrit": _list_raster,
    },
    "fourier": {
        "circular": lambda transform: _sort_frequencies(transform, 2),
        "diamond": lambda transform: _sort_frequencies(transform, 1),
        "square": lambda transform: _sort_frequencies(transform, np.inf),
        "raster": _list_raster,
    },
    "haar": {
        "coarse-to-fine": lambda transform: _list_subbands(transform, is_interleaved=True),
        "subband": _list_subbands,
        "raster": _list_raster,
    },
}
CUSTOM_ORDER = "custom"


def resolve_order(transform: Transform, order: OrderSource) -> tuple[str, np.ndarray]:
    """Return the name of `order`, or `CUSTOM_ORDER`, and its flat plane indices.

    Args:
        transform: The basis.
        order: None for the default; a name in `ORDERS`; an array, or a file of one, as for
            `convert_order_array`; or "NAME:FILE", whose entries are positions in the order NAME.

    Raises:
        FewpixError: `order` is neither a name nor a file, or its entries are invalid.
    """
    named_orders = ORDERS[transform.name]
    if order is None:
        order = next(iter(named_orders))
    if not isinstance(order, str | os.PathLike):
        return CUSTOM_ORDER, convert_order_array(transform, np.asarray(order))
    if (text := os.fspath(order)) in named_orders:
        return text, named_orders[text](transform)
    name, _, path = text.partition(":")
    if name in named_orders and os.path.isfile(path):
        values = _read_order_file(path)
        if name == "spyrit" and values.shape == transform.size:
            return CUSTOM_ORDER, _sort_by_significance(values)
        return CUSTOM_ORDER, named_orders[name](transform)[convert_order_array(transform, values)]
    if not os.path.isfile(text):
        raise FewpixError(
            f"`order=` for {transform.name} is one of {', '.join(named_orders)}, or a file of "
            f"indices; {text!r} is neither"
        )
    return CUSTOM_ORDER, convert_order_array(transform, _read_order_file(text))


def _read_order_file(path: str) -> np.ndarray:
    # The file readers load Pillow and tifffile, which a named order does not need.
    from fewpix.io.array_io import read_numeric_array

    return read_numeric_array(path, name="order")


def _sort_by_significance(plane: np.ndarray) -> np.ndarray:
    return np.argsort(-plane.astype(float), None, stable=True)


def convert_order_array(transform: Transform, values: np.ndarray) -> np.ndarray:
    """Return the flat plane indices of a user's order.

    Args:
        transform: The basis.
        values: (M,) flat indices `u * W + v`, or (M, 2) pairs (u, v), either from 0 or, if the
            lowest is 1, from 1. Negative Fourier frequencies wrap. Or (H, W) ranks, lowest first;
            or, if the mean has the highest, significances as in SPyRiT.

    Raises:
        FewpixError: The shape is another, or an index is fractional, out of range or repeated.
    """
    size = transform.size
    if values.shape == size and min(size) > 2:
        is_significance = values[0, 0] == values.max()
        return _sort_by_significance(values if is_significance else -values.astype(float))
    is_pairs = values.ndim == 2 and values.shape[1] == 2
    if not values.size or not (is_pairs or values.size == max(values.shape, default=1)):
        raise FewpixError(
            f"an order is (M) indices, (M, 2) pairs (u, v) or {size} ranks, not {values.shape}"
        )
    if values.dtype.kind not in "iuf" or not (np.isfinite(values) & (values == values // 1)).all():
        raise FewpixError("the indices of an order must be integers")
    indices = values.astype(np.int64) - (values.min() == 1)
    if not is_pairs:
        return validate_indices(indices.ravel(), size[0] * size[1])
    lowest = -(np.array(size) // 2) if transform.name == "fourier" else 0
    if len(invalid := indices[((indices < lowest) | (indices >= size)).any(1)]):
        raise FewpixError(f"the order's pair {invalid[0].tolist()} is outside the plane of {size}")
    return validate_indices(np.ravel_multi_index(tuple(indices.T), size, "wrap"), size[0] * size[1])


def validate_indices(indices: np.ndarray, pixel_count: int) -> np.ndarray:
    """Return `indices` as int64. Raise FewpixError unless they are distinct and in range."""
    indices = np.asarray(indices)
    if indices.ndim != 1 or not len(indices) or indices.dtype.kind not in "iu":
        raise FewpixError(f"the indices must be (M) integers, not {indices.shape} {indices.dtype}")
    if len(invalid := indices[(indices < 0) | (indices >= pixel_count)]):
        raise FewpixError(f"the order's index {invalid[0]} is outside 0 to {pixel_count - 1}")
    indices = indices.astype(np.int64, copy=False)
    if (counts := np.bincount(indices)).max() > 1:
        raise FewpixError(f"the order has the index {counts.argmax()} {counts.max()} times")
    return indices
