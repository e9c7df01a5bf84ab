"""Differentiating through a linear map that is written in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

type ArrayMap = Callable[[np.ndarray], np.ndarray]


def apply_linear_map(tensor: Tensor, forward: ArrayMap, adjoint: ArrayMap) -> Tensor:
    """Return `forward(tensor)` on the device of `tensor`. Its gradient applies `adjoint`."""
    return _LinearFunction.apply(tensor, forward, adjoint)


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, forward: ArrayMap, adjoint: ArrayMap) -> Tensor:
        ctx.transposed_maps = adjoint, forward
        result = forward(tensor.detach().float().cpu().numpy())
        return torch.from_numpy(np.ascontiguousarray(result)).to(tensor)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return apply_linear_map(gradients[0], *ctx.transposed_maps), None, None
