"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of the gradient covariance along each axis.

The low frequencies of a photograph are a thousand times stronger than its high frequencies. An
optimiser that preconditions them separately needs far fewer steps on the layers that carry images.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Decay rates of the first moment, and of the second moment and the covariances.
BETA1, BETA2 = 0.9, 0.99
# Steps between updates of the covariances.
COVARIANCE_INTERVAL = 2
# Steps between eigendecompositions. The interval grows at `LATE_STEP`, as the bases converge.
EARLY_INTERVAL, LATE_INTERVAL, LATE_STEP = 20, 100, 2000
# Adjacent axes are merged while the merged length is at most this.
MAX_MERGED_LENGTH = 160


class Soap(torch.optim.Optimizer):
    """The SOAP optimiser, with decoupled weight decay.

    Parameters with the same shape and settings are stacked, since call overhead dominates.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        merged_groups: dict[tuple[Any, ...], dict[str, Any]] = {}
        for group in groups:
            for parameter in group["params"]:
                key = parameter.shape, group.get("lr"), group.get("weight_decay")
                merged_groups.setdefault(key, group | {"params": []})["params"].append(parameter)
        super().__init__(merged_groups.values(), {"lr": 1e-3, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update each group of parameters that has gradients."""
        for group in self.param_groups:
            parameters, shape = group["params"], group["params"][0].shape
            if all(parameter.grad is None for parameter in parameters):
                continue
            gradients = torch.stack(
                [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
            ).contiguous()
            state = self.state[parameters[0]]
            updates = _compute_update(gradients.view(-1, *_merge_axes(shape)), state)
            weights = torch.stack(parameters).mul_(1 - group["lr"] * group["weight_decay"])
            weights.sub_(updates.view(-1, *shape), alpha=group["lr"])
            for parameter, weight in zip(parameters, weights, strict=True):
                parameter.copy_(weight)


def _compute_update(gradients: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Return the preconditioned update for `gradients`, which are stacked along axis 0.

    The moments in `state` are in the eigenbasis. Its keys are stored in checkpoints.
    """
    count, axes = len(gradients), range(1, gradients.ndim)
    if not state:
        state["step"] = torch.tensor(0)
        state["mean"], state["square"] = torch.zeros_like(gradients), torch.zeros_like(gradients)
        for axis, length in zip(axes, gradients.shape[1:], strict=True):
            state[f"covariance{axis}"] = gradients.new_zeros(count, length, length)
            state[f"basis{axis}"] = torch.eye(length).to(gradients).repeat(count, 1, 1)
    bases, step = [state[f"basis{axis}"] for axis in axes], int(state["step"].add_(1))
    rotated = _change_basis(gradients, bases)
    state["mean"].lerp_(rotated, 1 - BETA1)
    state["square"].lerp_(rotated.square_(), 1 - BETA2)
    bias_correction = (1 - BETA2**step) ** 0.5 / (1 - BETA1**step)
    direction = state["mean"] / state["square"].sqrt().add_(1e-8).div_(bias_correction)

    if step % COVARIANCE_INTERVAL == 0:
        decay = BETA2**COVARIANCE_INTERVAL
        for axis in axes:
            rows = gradients.movedim(axis, 1).flatten(2)
            state[f"covariance{axis}"].baddbmm_(rows, rows.mT, beta=decay, alpha=1 - decay)
    interval = EARLY_INTERVAL if step < LATE_STEP else LATE_INTERVAL
    if step % interval == 0 or step == COVARIANCE_INTERVAL:
        for axis in axes:
            # On a GPU, the solver synchronises many times for each of these small matrices.
            eigenvectors = torch.linalg.eigh(state[f"covariance{axis}"].cpu().double())[1]
            state[f"basis{axis}"] = eigenvectors.to(gradients).contiguous()
        rotations = [bases[axis - 1].mT @ state[f"basis{axis}"] for axis in axes]
        state["mean"] = _change_basis(state["mean"], rotations)
        state["square"] = _change_basis(state["square"], [matrix.square() for matrix in rotations])
    return _change_basis(direction, [basis.mT for basis in bases])


def _change_basis(stack: Tensor, bases: list[Tensor]) -> Tensor:
    """Multiply each axis by its basis. Each product moves axis 1 to the end, without a copy."""
    shape = stack.shape
    for basis in bases:
        stack = stack.view(*basis.shape[:2], -1).mT.bmm(basis)
    return stack.view(shape)


def _merge_axes(shape: torch.Size) -> list[int]:
    """Return `shape` with short adjacent axes merged. Axis 0 stays separate."""
    merged = [shape[-1]]
    for length in reversed(shape[1:-1]):
        if length == 1 or length * merged[0] <= MAX_MERGED_LENGTH:
            merged[0] *= length
        else:
            merged.insert(0, length)
    return [shape[0], *merged]
