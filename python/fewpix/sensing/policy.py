"""The sampling policy: a network on the tile grid that predicts the error of each coefficient.

The forward pass is written once, in operations that NumPy and PyTorch share: the board runs it in
NumPy, and training differentiates it in PyTorch.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fewpix.sensing.basis import KERNEL_COUNT, KERNEL_FREQUENCIES, TILE_SIDE

# A NumPy array or a PyTorch tensor.
Array = Any

# The features of a tile: three for each kernel, four differences of DC, and four of the noise.
FEATURE_COUNT = 3 * KERNEL_COUNT + 8
# For each local average of magnitudes, the weight of an adjacent tile and of an adjacent frequency.
_TILE_WEIGHTS, _FREQUENCY_DECAYS = (0.1, 0.05), (0.35, 0.3)
_FREQUENCY_DISTANCES = np.abs(np.subtract.outer(*[np.arange(TILE_SIDE)] * 2))
_IS_AC = KERNEL_FREQUENCIES > 0
# The constants of the forward pass. `whitening` offsets the decay of a photograph's spectrum.
CONSTANTS = {
    "is_ac": _IS_AC.astype(np.float32),
    "whitening": ((1 + KERNEL_FREQUENCIES) ** 1.4 * _IS_AC).astype(np.float32),
    "smoothing": np.stack(
        [np.kron(*[decay**_FREQUENCY_DISTANCES] * 2) for decay in _FREQUENCY_DECAYS]
    ).astype(np.float32),
}
# The orientations are the scene, its rotation by 180°, and the transpositions of both. Training
# sees one at random. The mean of all four has less variance, which gains about 0.2 dB.
_ORIENTATION_COUNT = 4
_TRANSPOSED_KERNELS = np.arange(KERNEL_COUNT).reshape(TILE_SIDE, TILE_SIDE).T.ravel()
# The rows of the input layer for the scalars; and for the magnitudes, the mask and the level.
_SCALAR_ROWS = slice(2 * KERNEL_COUNT, FEATURE_COUNT - KERNEL_COUNT)
_KERNEL_ROWS = [
    slice(start, start + KERNEL_COUNT) for start in (0, KERNEL_COUNT, _SCALAR_ROWS.stop)
]
# A larger grid is evaluated in strips of about this many tiles, which bounds the working memory.
_STRIP_TILES = 2048
_KEY_PREFIX = "policy."
# The variance of rounding to 8 bits, for a scene from 0 to 1.
ROUNDING_VARIANCE = 1 / (12 * 255**2)


class ErrorPrediction(NamedTuple):
    """The expected error of a decoded image, for a scene in which 1 is white.

    Attributes:
        log_variance: The natural logarithm of each coefficient's squared error, (..., tile rows,
            tile columns, 256). It is meaningful only for the coefficients that are not measured.
        tile_mse: The mean squared error of each tile's pixels, (..., tile rows, tile columns).
    """

    log_variance: Array
    tile_mse: Array


@dataclass(frozen=True, eq=False)
class SamplingPolicy:
    """The trained policy of an adaptive model.

    Attributes:
        weights: The float32 arrays by name. A matrix is (inputs, outputs).
    """

    weights: Mapping[str, np.ndarray] = field(repr=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights in float16, by their names in a file."""
        return {_KEY_PREFIX + name: array.astype("<f2") for name, array in self.weights.items()}

    @classmethod
    def from_stored(cls, arrays: Mapping[str, np.ndarray]) -> SamplingPolicy | None:
        """Return the policy that `to_arrays` serialised, or None if `arrays` has none."""
        keys = (key for key in arrays if key.startswith(_KEY_PREFIX))
        weights = {key.removeprefix(_KEY_PREFIX): arrays[key].astype(np.float32) for key in keys}
        return cls(weights) if weights else None

    def predict_error(
        self, estimate: np.ndarray, y: np.ndarray, mask: np.ndarray, noise: float
    ) -> ErrorPrediction:
        """Return the expected error of the image that was decoded from `y`.

        Args:
            estimate: The coefficients of that image, rounded to 8 bits and scaled so that 1 is
                white: float32 (tile rows, tile columns, 256), from `Basis.analyse_image`.
            y: The measurements, of the same shape and scale.
            mask: Whether each coefficient was measured.
            noise: The standard deviation of a measurement, in grey levels.
        """
        weights, level = {**self.weights, **CONSTANTS}, np.float32(noise / 255)
        # The local averages and each context block read one more tile in every direction.
        halo = 1 + _count_blocks(weights)
        row_count = max(_STRIP_TILES // y.shape[1], 8 * halo)
        log_variance, tile_mse = np.empty(y.shape, np.float32), np.empty(y.shape[:2], np.float32)
        for start in range(0, len(y), row_count):
            margin, stop = min(start, halo), start + row_count
            rows = slice(start - margin, stop + halo)
            inputs = estimate[rows], y[rows], mask[rows].astype(np.float32), level
            strip = run_policy(np, weights, *inputs, _ORIENTATION_COUNT)
            log_variance[start:stop], tile_mse[start:stop] = (x[margin:][:row_count] for x in strip)
        return ErrorPrediction(log_variance, tile_mse)


def run_policy(
    xp: Any,
    weights: Mapping[str, Array],
    estimate: Array,
    y: Array,
    mask: Array,
    noise: Array,
    orientation_count: int = 1,
) -> ErrorPrediction:
    """Evaluate the policy with the array module `xp`, which is `numpy` or `torch`.

    Args:
        xp: The array module.
        weights: The trained weights and `CONSTANTS`.
        estimate: As for `SamplingPolicy.predict_error`, like `y`, with any leading axes.
        y: The measurements.
        mask: 1.0 where a coefficient was measured, and otherwise 0.0.
        noise: Its standard deviation for a scene from 0 to 1. It broadcasts to (..., 1, 1, 1).
        orientation_count: The number of orientations, 1, 2 or 4, over which to average.
    """

    def estimate_level(index: int, magnitudes: Array, selection: Array) -> Array:
        """Return the logarithm of the mean whitened magnitude near each coefficient.

        `selection` is 1.0 where `magnitudes` count. It has one channel if they all do.
        """
        smoothing = weights["smoothing"][index]
        matrices = smoothing, smoothing if selection.shape[-1] > 1 else smoothing.sum(0)[None]
        total, count = (
            _multiply_matrix(_blur_tiles(x, _TILE_WEIGHTS[index]), matrix)
            for x, matrix in zip(
                (magnitudes * weights["whitening"], selection), matrices, strict=True
            )
        )
        return xp.log((total + 3e-9) / (count + 1e-8) + 0.01) + 1.2

    dc, magnitudes = estimate[..., :1], _compress_magnitude(xp, estimate)
    measured_level = estimate_level(0, abs(y) * mask, mask * weights["is_ac"])
    estimated_level = estimate_level(1, abs(estimate), xp.ones_like(dc))
    planes = magnitudes, mask, measured_level / 2
    gains = 2 * weights["level_gains"]
    log_variance = measured_level * gains[0] + estimated_level * gains[1] - 2
    log_correction: Array = 0
    # The input and output layers act on single tiles, so both rotations share their products, and
    # a transposition only permutes their weights.
    rotations = (False, True)[:orientation_count]
    transpositions = (False, True)[: orientation_count // len(rotations)]
    for transposes in transpositions:
        order = _TRANSPOSED_KERNELS if transposes else slice(None)
        matrices = (weights["input"][rows][order] for rows in _KERNEL_ROWS)
        first, second, third = map(_multiply_matrix, planes, matrices)
        projection = first + second + third
        hidden: Array = 0
        for rotates in rotations:
            inputs = [_reorient_grid(xp, x, transposes, rotates) for x in (projection, dc)]
            output = _run_hidden_layers(xp, weights, inputs[0], inputs[1], noise)
            hidden = hidden + _reorient_grid(xp, output, transposes, rotates)
        scale = 4 / len(transpositions)
        hidden = hidden / len(rotations)
        term = _multiply_matrix(hidden, weights["output"][:, order] * scale)
        term = term + magnitudes * (weights["skip"][order] * scale)
        log_variance = log_variance + term + weights["bias"][order] * scale
        log_correction = log_correction + _multiply_matrix(hidden, weights["calibration"])

    # The robust loss of `log_variance` underestimates a sum, so a second output corrects the sum.
    variance = xp.exp(log_variance.clip(max=4)) * (1 - mask) + noise**2 * mask
    correction = xp.exp((log_correction[..., 0] / len(transpositions)).clip(-6, 6))
    return ErrorPrediction(log_variance, variance.mean(-1) * correction + ROUNDING_VARIANCE)


def _run_hidden_layers(
    xp: Any, weights: Mapping[str, Array], projection: Array, dc: Array, noise: Array
) -> Array:
    """Return the last hidden features. `projection` is the input layer's sum over the kernels."""

    def apply_layer(name: str, inputs: Array) -> Array:
        return _multiply_matrix(inputs, weights[name])

    ones = xp.ones_like(dc)
    neighbours = (_shift_tiles(xp, dc, axis, step, 1) for axis in (-2, -3) for step in (1, -1))
    scalars = [*(neighbour - dc for neighbour in neighbours), noise * ones, 8 * noise * ones]
    scalars = [_compress_magnitude(xp, xp.concatenate(scalars, axis=-1)), ones, ones * (noise > 0)]
    features = xp.concatenate(scalars, axis=-1)
    hidden = (projection + _multiply_matrix(features, weights["input"][_SCALAR_ROWS])).clip(0)
    for block in range(_count_blocks(weights)):
        window = apply_layer(f"reduce{block}", hidden)
        for axis in (-2, -3):
            previous, following = (_shift_tiles(xp, window, axis, step, 0) for step in (-1, 1))
            window = xp.concatenate([previous, window, following], axis=-1)
        hidden = (hidden + apply_layer(f"context{block}", window)).clip(0)
        expanded = apply_layer(f"expand{block}", hidden).clip(0)
        hidden = hidden + apply_layer(f"project{block}", expanded)
    return hidden


def _count_blocks(weights: Mapping[str, Array]) -> int:
    return sum(name.startswith("context") for name in weights)


def _compress_magnitude(xp: Any, values: Array) -> Array:
    return xp.log(abs(values) * 128 + 1) / 2


def _reorient_grid(xp: Any, tensor: Array, transposes: bool, rotates: bool) -> Array:
    """Transpose the tile grid of `tensor`, and rotate it by 180°. This is its own inverse."""
    tensor = tensor.swapaxes(-2, -3) if transposes else tensor
    return xp.flip(tensor, (-3, -2)) if rotates else tensor


def _multiply_matrix(inputs: Array, matrix: Array) -> Array:
    """Return `inputs @ matrix` as one matrix product, which NumPy would split by tile row."""
    return (inputs.reshape(-1, len(matrix)) @ matrix).reshape(*inputs.shape[:-1], -1)


def _shift_tiles(xp: Any, tensor: Array, axis: int, step: int, edge_factor: int) -> Array:
    """Return each tile's neighbour at `step`, 1 or -1, along `axis`.

    Outside the grid it is the edge tile times `edge_factor`.
    """
    tensor = tensor.swapaxes(0, axis)
    if step > 0:
        return xp.concatenate([tensor[1:], tensor[-1:] * edge_factor]).swapaxes(0, axis)
    return xp.concatenate([tensor[:1] * edge_factor, tensor[:-1]]).swapaxes(0, axis)


def _blur_tiles(tensor: Array, weight: float) -> Array:
    """Convolve the tile grid with (`weight`, 1, `weight`) along each axis."""
    for axis in (-2, -3):
        source = tensor.swapaxes(0, axis)
        scaled, blurred = source * weight, source + 0
        blurred[1:] += scaled[:-1]
        blurred[:-1] += scaled[1:]
        tensor = blurred.swapaxes(0, axis)
    return tensor
