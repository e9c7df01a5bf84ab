"""Sensing operators as PyTorch modules, with fixed or trainable kernels."""

from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from fewpix.core.errors import FewpixError
from fewpix.graph.rounding import round_with_compensation
from fewpix.sensing.lapped import build_lapped_kernels
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Tiling, round_to_slm_levels

# Upper bound on a lapped kernel's measurement, as a multiple of the stride. A value below 1 leaves
# the measurements one more fractional bit.
MAX_MEASUREMENT = 0.98
# Approximate correlation coefficient of adjacent pixels in a scene.
_PIXEL_CORRELATION = 0.98


class SensingModule(nn.Module):
    """Maps scenes (batch, 1, height, width) to measurements (batch, M, tile rows, tile columns)."""

    tiling: Tiling

    def get_kernels(self) -> Tensor:
        """Return the kernels of an interior tile, (M, height, width)."""
        raise NotImplementedError

    def forward(self, scenes: Tensor) -> Tensor:
        """Return the measurements of `scenes`."""
        kernels = self.get_kernels()
        return (self.extract_tiles(scenes, kernels) @ kernels.flatten(1).T).permute(0, 3, 1, 2)

    def extract_tiles(self, scenes: Tensor, kernels: Tensor) -> Tensor:
        """Return the pixels under each tile, (batch, tile rows, tile columns, pixels of a kernel).

        A matrix product over these is several times faster than a 32x32 convolution.
        """
        # The extra row and column of zeros supply the pixels outside a zero border.
        padded, stride = nn.functional.pad(scenes[:, 0], (0, 1, 0, 1)), self.tiling.stride
        for axis in (1, 2):
            sources = self.tiling.get_source_indices(scenes.shape[axis + 1], kernels.shape[axis])
            padded = padded.index_select(axis, torch.as_tensor(sources, device=padded.device))
        tiles = padded.unfold(1, kernels.shape[1], stride).unfold(2, kernels.shape[2], stride)
        return tiles.flatten(3)

    def to_operator(self) -> SensingOperator:
        """Return the operator, with its kernels rounded to the levels of an 8-bit SLM."""
        kernels = self.get_kernels().numpy(force=True)
        return SensingOperator(round_to_slm_levels(kernels), self.tiling)


class FixedEncoder(SensingModule):
    """Applies exactly the kernels of `operator`, including border kernels. It has no parameters."""

    kernels: Tensor
    border_kernels: Tensor | None

    def __init__(self, operator: SensingOperator) -> None:
        super().__init__()
        self.operator, self.tiling = operator, operator.tiling
        border = None if operator.border_kernels is None else torch.tensor(operator.border_kernels)
        self.register_buffer("kernels", torch.tensor(operator.kernels), persistent=False)
        # (16, M, pixels), because conversion to channels-last fails on a five-dimensional buffer.
        border = None if border is None else border.flatten(3).flatten(0, 1)
        self.register_buffer("border_kernels", border, persistent=False)

    def get_kernels(self) -> Tensor:
        """Return the kernels of an interior tile, (M, height, width)."""
        return self.kernels

    def forward(self, scenes: Tensor) -> Tensor:
        """Return the measurements of `scenes`."""
        if self.border_kernels is None:
            return super().forward(scenes)
        tiles = self.extract_tiles(scenes, self.kernels)
        y = tiles.new_empty(*tiles.shape[:3], len(self.kernels))
        for (row_case, rows), (column_case, columns) in product(*map(_split_axis, y.shape[1:3])):
            kernels = self.border_kernels[4 * row_case + column_case]
            y[:, rows, columns] = tiles[:, rows, columns].contiguous() @ kernels.T
        return y.permute(0, 3, 1, 2)

    def to_operator(self) -> SensingOperator:
        """Return the operator unchanged."""
        return self.operator


class TrainableEncoder(SensingModule):
    """Has unconstrained kernels, which are initialised to `kernels`, (M, height, width)."""

    def __init__(self, kernels: Tensor, tiling: Tiling) -> None:
        super().__init__()
        self.weight, self.tiling = nn.Parameter(kernels.clone()), tiling

    def get_kernels(self) -> Tensor:
        """Return the kernels at unit L2 norm, so that training cannot raise the SNR by gain."""
        return self.weight / self.weight.norm(dim=(1, 2), keepdim=True)


class LappedEncoder(TrainableEncoder):
    """Has kernels two strides wide, each even or odd along each axis, and a reflected border.

    The measurements of a tile just outside the image then equal those of its interior neighbour
    times `signs`. That tile needs no exposure, and the decoder's border is exact.

    Attributes:
        signs: (2, M), the parity of each kernel along the rows and the columns, 1 or -1.
    """

    signs: Tensor

    def __init__(self, kernel_count: int, stride: int = 16) -> None:
        kernels, signs = build_lapped_kernels(kernel_count, stride)
        super().__init__(torch.from_numpy(kernels), Tiling(stride, stride // 2, "reflect"))
        self.register_buffer("signs", torch.from_numpy(signs), persistent=False)

    @classmethod
    def from_operator(cls, kernel_count: int, initial: SensingOperator | None) -> LappedEncoder:
        """Return an encoder with the kernels of `initial`. Raise FewpixError if not lapped."""
        encoder = cls(kernel_count)
        expected = encoder.tiling, encoder.weight.shape
        if initial is None or (initial.tiling, initial.kernels.shape) != expected:
            raise FewpixError("this network starts from lapped kernels or from a fast parent")
        encoder.weight.data.copy_(torch.tensor(initial.kernels))
        return encoder

    def get_kernels(self) -> Tensor:
        """Return the symmetrised kernels, at unit L2 norm or less.

        The lowest-frequency kernel is scaled down to `MAX_MEASUREMENT`, because its measurements
        would slightly exceed a power of two.
        """
        kernels: Tensor = self.weight
        for axis in (1, 2):
            kernels = kernels + self.signs[axis - 1, :, None, None] * kernels.flip(axis)
        peak = kernels.relu().sum((1, 2), keepdim=True) / (MAX_MEASUREMENT * self.tiling.stride)
        return kernels / torch.maximum(kernels.norm(dim=(1, 2), keepdim=True), peak)

    def to_operator(self) -> SensingOperator:
        """Return the operator, with its kernels rounded to SLM levels by error compensation.

        Rounding to nearest would leak the much stronger low frequencies of a scene into the
        measurements of high-frequency kernels.
        """
        kernels, signs = self.get_kernels().numpy(force=True), self.signs.numpy(force=True).T
        step = np.abs(kernels).max((1, 2), keepdims=True) / SLM_LEVELS
        levels = kernels / step
        for parity in np.unique(signs, axis=0):
            selected = (signs == parity).all(1)
            levels[selected] = _round_symmetric(levels[selected], parity)
        return SensingOperator(levels * step, self.tiling)


def _round_symmetric(levels: np.ndarray, parity: np.ndarray) -> np.ndarray:
    """Round `levels` to integers with high-frequency errors, preserving peaks and `parity`."""
    half, positions = levels.shape[1] // 2, np.arange(levels.shape[1])
    covariance = _PIXEL_CORRELATION ** np.abs(positions[:, None] - positions)
    # These matrices extend the top-left quadrant to the whole kernel.
    rows, columns = (np.vstack([np.eye(half), sign * np.eye(half)[::-1]]) for sign in parity)
    moments = np.kron(rows.T @ covariance @ rows, columns.T @ covariance @ columns)
    exact = levels[:, :half, :half].reshape(len(levels), -1)
    low = np.where(np.rint(exact) == SLM_LEVELS, SLM_LEVELS, -SLM_LEVELS)
    high = np.where(np.rint(exact) == -SLM_LEVELS, -SLM_LEVELS, SLM_LEVELS)
    quadrants = round_with_compensation(exact, moments, low, high).reshape(-1, half, half)
    return np.asarray(rows @ quadrants @ columns.T)


def mirror_border(y: Tensor, signs: Tensor) -> Tensor:
    """Pad `y` (batch, M, rows, columns) by one tile: its neighbours times `signs`, (2, M)."""
    row_signs, column_signs = signs[:, :, None, None]
    y = torch.cat([y[:, :, :1] * row_signs, y, y[:, :, -1:] * row_signs], 2)
    return torch.cat([y[..., :1] * column_signs, y, y[..., -1:] * column_signs], 3)


def _split_axis(tile_count: int) -> list[tuple[int, slice]]:
    """Return each index into `border_kernels` along an axis, and the tiles that use it."""
    if tile_count == 1:
        return [(3, slice(0, 1))]
    return [(0, slice(1, -1)), (1, slice(0, 1)), (2, slice(-1, None))]
