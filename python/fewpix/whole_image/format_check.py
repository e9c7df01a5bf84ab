"""Detecting bare measurements that are in another order or convention than the one assumed.

The thresholds were chosen on the validation images and on synthetic charts, with and without noise.
"""

import math
import os
import warnings
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.whole_image.basis_format import HAAR_CONVENTIONS, PLANE_ORDERS, BasisFormat
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.orders import ORDERS
from fewpix.whole_image.transforms import get_transform

# Fewer values are no evidence, and more than the first `_MAX_COUNT` add none.
_MIN_COUNT, _MAX_COUNT = 32, 2**16
# A value below this fraction of the largest is 0. A chart with mostly such values is not checked.
_ZERO_LEVEL = 1e-5
# Another Hadamard order fits if its log-likelihood of the spectral decay is higher by
# `_MIN_LIKELIHOOD`, and its roughness lower by `_SMALL_MARGIN`. If the two orders decay alike, its
# roughness must be lower by `_LARGE_MARGIN`.
_MIN_LIKELIHOOD, _MIN_CORRELATION, _SIMILAR_CORRELATION = 5, 0.15, 0.3
_SMALL_MARGIN, _LARGE_MARGIN = 0.03, 0.1
# An image whose roughness is below this has structure, so its order is right.
_MAX_ROUGHNESS = 0.8
# Another Haar order or convention fits if it reduces the image's total variation by this factor.
_MAX_VARIATION_RATIO = 0.88
# The undershoot is minus the lowest pixel of a coarse image, over the highest. A Haar format is
# impossible above the first limit, and plausible below the second.
_IMPOSSIBLE_UNDERSHOOT, _PLAUSIBLE_UNDERSHOOT = 0.4, 0.15
# Attenuating the details smooths any image, so another normalisation must do so by this factor.
_NORMALISATION_PENALTY = 4
# The side lengths to which a Haar image is reduced for its undershoot and its total variation.
_COARSE_SIDE, _MAX_SIDE = 16, 128
# Haar measurements are mostly noise unless the largest exceeds their median by this factor.
_MIN_PEAK_RATIO = 30
# A Haar measurement may be noise unless it exceeds their median by this factor.
_MIN_SIGNAL_RATIO = 8


def check_format(
    assumed: BasisFormat,
    specified: BasisFormat,
    y: np.ndarray,
    positions: np.ndarray,
    is_plane: bool,
) -> None:
    """Report if another format evidently fits `y`, which is at `positions` in the order.

    Args:
        assumed: The format with which `y` is to be decoded.
        specified: The part of it that the caller gave. Contradicting that is only a warning.
        y: The measurements, (M,) or (M, bands).
        positions: As for `BasisFormat.create_capture`.
        is_plane: Whether `y` comes from a coefficient plane.

    Raises:
        FewpixError: The measurements contradict a default.
    """
    if assumed.basis == "fourier" or len(y) < _MIN_COUNT:
        return
    if not (y := y.reshape(len(y), -1).mean(1, dtype=float)).any():
        return
    find_changes = _find_hadamard_order if assumed.basis == "hadamard" else _find_haar_format
    if not (changes := find_changes(assumed, y / np.abs(y).max(), positions, is_plane)):
        return
    message = f"the measurements fit {_format_keywords(changes)}"
    defaults = _resolve_defaults(assumed)
    if ":" in changes.get("order", ""):
        # The caller gave the file, but the meaning of its indices is a default.
        specified, defaults["order"] = replace(specified, order=None), f"sequency:{assumed.order}"
    if names := [name for name in changes if getattr(specified, name) is None]:
        keywords = _format_keywords({name: defaults[name] for name in names})
        raise FewpixError(
            f"{message}, and not the default; give that, or {keywords} to decode them as they are"
        )
    warnings.warn(f"{message} better; if that is their format, the image is wrong", stacklevel=2)


def _resolve_defaults(assumed: BasisFormat) -> dict[str, Any]:
    """Return the fields that can be corrected, with each default made explicit."""
    order = next(iter(ORDERS[assumed.basis])) if assumed.order is None else assumed.order
    return {
        "order": order,
        "levels": assumed.transform.levels,
        "convention": assumed.convention or HAAR_CONVENTIONS[0],
        "orthonormal": bool(assumed.orthonormal),
    }


def _format_keywords(values: dict[str, Any]) -> str:
    texts = {name: f'"{x}"' if isinstance(x, str) else x for name, x in values.items()}
    return " ".join(f"`{name}={text}`" for name, text in texts.items())


def _list_orders(assumed: BasisFormat, is_plane: bool) -> list[str]:
    """Return the orders to try. A file's entries may be rows of a Hadamard or a Walsh matrix."""
    orders = list(PLANE_ORDERS[assumed.basis] if is_plane else ORDERS[assumed.basis])
    is_file = isinstance(assumed.order, str | os.PathLike) and os.path.isfile(assumed.order)
    if is_file and assumed.basis == "hadamard":
        orders += [f"{name}:{assumed.order}" for name in ("natural", "walsh")]
    return orders


def _find_hadamard_order(
    assumed: BasisFormat, y: np.ndarray, positions: np.ndarray, is_plane: bool
) -> dict[str, Any]:
    """Return the order in which `y` decays with sequency and gives a smoother image, if any."""
    # The largest value is the mean, which is no evidence.
    kept = np.delete(np.arange(len(y)), np.abs(y).argmax())[:_MAX_COUNT]
    y, positions = y[kept], positions[kept]
    if (median := np.median(np.abs(y))) < _ZERO_LEVEL:
        return {}
    log_magnitudes = np.log(np.maximum(np.abs(y), median))

    def measure_decay(operator: BasisOperator) -> tuple[float, float]:
        """Return the correlation of the magnitudes with a power law, and its log-likelihood."""
        u, v = np.divmod(operator.indices, operator.size[1])
        x, z = (x - x.mean() for x in (-np.log((u + 1.0) * (v + 1)), log_magnitudes))
        correlation = np.clip(x @ z / (np.linalg.norm(x) * np.linalg.norm(z) + 1e-9), 0, 0.99)
        return correlation, -len(y) / 2 * math.log(1 - correlation**2)

    operator = assumed.create_operator().select_measurements(positions)
    if (roughness := _compute_roughness(operator, y)) < _MAX_ROUGHNESS:
        return {}
    (correlation, likelihood), candidates = measure_decay(operator), {}
    for order in _list_orders(assumed, is_plane):
        try:
            other = replace(assumed, order=order).create_operator().select_measurements(positions)
        except FewpixError:
            continue
        other_correlation, other_likelihood = measure_decay(other)
        is_steeper = other_likelihood > likelihood + _MIN_LIKELIHOOD
        is_similar = other_correlation > max(_SIMILAR_CORRELATION, 0.8 * correlation)
        if other_likelihood > _MIN_LIKELIHOOD and other_correlation > _MIN_CORRELATION:
            margin = _SMALL_MARGIN if is_steeper else _LARGE_MARGIN if is_similar else None
            if margin and (value := _compute_roughness(other, y)) < roughness - margin:
                candidates[order] = value
    return {"order": min(candidates, key=candidates.__getitem__)} if candidates else {}


def _compute_roughness(operator: BasisOperator, y: np.ndarray) -> float:
    """Return the total variation of the inverse of `y`, over that of `y` with random signs."""
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (3, len(y)))
    variations = [_compute_variation(operator.adjoint(x)) for x in (y, *(signs * y))]
    return variations[0] / fmean(variations[1:])


def _compute_variation(image: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(image, axis=axis)).sum() for axis in (0, 1)))


def _find_haar_format(
    assumed: BasisFormat, y: np.ndarray, positions: np.ndarray, is_plane: bool
) -> dict[str, Any]:
    """Return the changes to `assumed` that give a smoother image, or make it non-negative."""
    if not _ZERO_LEVEL < (median := np.median(np.abs(y))) < 1 / _MIN_PEAK_RATIO:
        return {}
    # The finest levels amplify a detector's noise, which alone would make the image negative.
    signal = y if assumed.orthonormal else np.where(np.abs(y) > _MIN_SIGNAL_RATIO * median, y, 0)
    defaults = _resolve_defaults(assumed)
    choices: dict[str, Any] = {name: [default] for name, default in defaults.items()}
    choices |= {"order": _list_orders(assumed, is_plane), "convention": HAAR_CONVENTIONS}
    if _score_haar_format(assumed, signal, positions)[1] > _IMPOSSIBLE_UNDERSHOOT:
        max_levels = get_transform("haar", assumed.size).levels or 1
        choices |= {"levels": range(1, max_levels + 1), "orthonormal": (False, True)}
        y, max_variation, max_undershoot = signal, np.inf, _PLAUSIBLE_UNDERSHOOT
    else:
        # The scale of a value depends on its level, so a smoother image is evidence only between
        # formats that put each value in the same level.
        choices["order"] = [x for x in choices["order"] if x != "raster" or is_plane]
        variation, undershoot = _score_haar_format(assumed, y, positions)
        max_variation, max_undershoot = _MAX_VARIATION_RATIO * variation, undershoot + 0.02
    own_order = next(iter(ORDERS["haar"]))
    candidates: list[tuple[float, dict[str, Any]]] = [(np.inf, {})]
    for values in product(*choices.values()):
        pairs = zip(defaults.items(), values, strict=True)
        changes = {name: x for (name, default), x in pairs if not np.array_equal(x, default)}
        # The default order of a sequence is fewpix's own, and so has no other convention.
        if "convention" in changes and str(values[0]) == own_order:
            continue
        variation, undershoot = _score_haar_format(replace(assumed, **changes), y, positions)
        if variation < max_variation and undershoot < max_undershoot:
            penalty = _NORMALISATION_PENALTY if "orthonormal" in changes else 1
            candidates.append((variation * penalty, changes))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _score_haar_format(
    candidate: BasisFormat, y: np.ndarray, positions: np.ndarray
) -> tuple[float, float]:
    """Return the total variation of the inverse over its magnitude, and its coarse undershoot."""
    capture = candidate.create_capture(y[:_MAX_COUNT], positions[:_MAX_COUNT])
    image = capture.operator.adjoint(capture.y / np.square(capture.operator.norms))
    image, coarse = (_reduce_image(image, side) for side in (_MAX_SIDE, _COARSE_SIDE))
    undershoot = -coarse.min() / coarse.max() if coarse.max() > 0 else np.inf
    return _compute_variation(image) / (abs(float(image.sum())) or 1), float(undershoot)


def _reduce_image(image: np.ndarray, max_side: int) -> np.ndarray:
    """Halve `image` until a side is odd, or no side exceeds `max_side`."""
    while max(image.shape) > max_side and not (len(image) % 2 or image.shape[1] % 2):
        image = image[::2] + image[1::2]
        image = image[:, ::2] + image[:, 1::2]
    return image
