"""Conversion between 46x46 kernels at stride 16 and four 4x4 convolutions of stride 2, padding 1.

The zero padding between the layers gives border tiles different kernels, so kernels here are
(4, 4, M, 46, 46), like `SensingOperator.border_kernels`. A stack is a list of weights
(out, in, 4, 4) from pixels to measurements. In reverse, as transposed convolutions, it is the
adjoint.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

STRIDE, KERNEL_SIDE, ORIGIN = 16, 46, 15
# The padding affects a border kernel only within this many pixels of the image's edge.
BORDER_WIDTH = 7
# The position of a tile along one axis. FIRST and LAST are bit flags, and ONLY has both.
BORDER_CASES = INTERIOR, FIRST, LAST, ONLY = range(4)


def collapse_stack(stack: Sequence[Tensor], row: int = INTERIOR, column: int = INTERIOR) -> Tensor:
    """Return the kernels (M, 46, 46) of a tile with the border cases `row` and `column`."""
    kernels = torch.eye(len(stack[-1])).to(stack[-1])[:, :, None, None]
    for level, weight in enumerate(reversed(stack), 1):
        kernels = functional.conv_transpose2d(kernels, weight, stride=2)
        overhang = 2**level - 1
        pads = [overhang * bool(case & flag) for case in (column, row) for flag in (FIRST, LAST)]
        kernels = functional.pad(functional.pad(kernels, [-pad for pad in pads]), pads)
    return kernels[:, 0]


def reflect_borders(kernels: Tensor) -> Tensor:
    """Return border kernels that approximate a reflected scene, by reflecting each overhang."""
    padded = functional.pad(kernels, [(KERNEL_SIDE - kernels.shape[1]) // 2] * 4)
    pixels, identity = torch.arange(KERNEL_SIDE), torch.eye(KERNEL_SIDE)
    reflected = ORIGIN + (ORIGIN - 1 - pixels).clamp(max=BORDER_WIDTH - 1)
    first = identity[:, torch.where(pixels < ORIGIN, reflected, pixels)]
    mappings = torch.stack([identity, first, first.flip(0, 1), first @ first.flip(0, 1)])
    return mappings[:, None, None] @ padded @ mappings[None, :, None].mT


def factorise_bank(
    kernels: Tensor, scales: Tensor, widths: Sequence[int], threshold: float
) -> tuple[list[Tensor], list[Tensor]]:
    """Factorise border kernels into a stack, by one truncated SVD per layer.

    A layer's channels are the leading singular vectors of the inputs that the taps of the next
    layer require. `widths` and both results are ordered from pixels to measurements.

    Args:
        kernels: (4, 4, M, 46, 46).
        scales: (M,), the weight of each measurement in the SVD.
        widths: The maximum channel count of each hidden layer.
        threshold: Channels with a singular value at or below this are dropped.

    Returns:
        The stack, and the singular values of the channels of each hidden layer.
    """
    stack, singular_values = [], []
    parts = _split_by_tap(kernels.double())
    for spacing, width in zip((4, 2, 1), reversed(widths), strict=True):
        rows = parts.flatten(3)
        weighted = (rows * scales[:, None, None, None]).flatten(0, 2)
        _, scales, basis = torch.linalg.svd(weighted, full_matrices=False)
        rank = min(width, int((scales > threshold).sum()))
        scales, basis = scales[:rank], basis[:rank]
        stack.append((rows @ basis.T).permute(0, 3, 1, 2))
        singular_values.append(scales.float())
        atoms = basis.view(rank, 1, 1, *parts.shape[3:])
        masks = _build_tap_masks(atoms.shape[-1], spacing)
        parts = _crop_to_taps(atoms * masks[:, None, :, None] * masks[None, :, None, :], spacing)
    stack.append(parts.flatten(3).permute(0, 3, 1, 2))
    return [weight.float() for weight in reversed(stack)], singular_values[::-1]


def _split_by_tap(kernels: Tensor) -> Tensor:
    """Return the contribution of each tap of the last layer to the kernels.

    An outer tap contributes the difference between the interior kernel and the border kernel.
    """
    mixing = kernels.new_zeros(4, len(BORDER_CASES), KERNEL_SIDE)
    mixing[(0, 3), INTERIOR], mixing[0, FIRST], mixing[3, LAST] = 1, -1, -1
    mixing[1:3, ONLY] = _build_tap_masks(KERNEL_SIDE, STRIDE // 2)[1:3]
    rows = torch.einsum("iay,abmyx->ibmyx", mixing, kernels)
    return _crop_to_taps(torch.einsum("jbx,ibmyx->mijyx", mixing, rows), STRIDE // 2)


def _build_tap_masks(side_length: int, spacing: int) -> Tensor:
    """Return (4, `side_length`), one-hot in the nearest of four taps `spacing` pixels apart."""
    nearest = ((torch.arange(side_length) - (spacing - 1)) // spacing).clamp(0, 3)
    return functional.one_hot(nearest, 4).T.double()


def _crop_to_taps(parts: Tensor, spacing: int) -> Tensor:
    """Crop each of `parts`, (count, 4, 4, side, side), to the receptive field of its tap."""
    fields = [slice(tap * spacing, parts.shape[-1] - (3 - tap) * spacing) for tap in range(4)]
    crops = [parts[:, i, j, fields[i], fields[j]] for i, j in product(range(4), repeat=2)]
    return torch.stack(crops, 1).unflatten(1, (4, 4))
