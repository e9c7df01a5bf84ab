"""The optimisers of a phase, with one learning-rate schedule for all parameter groups."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fewpix.core.errors import FewpixError
from fewpix.networks.unrolled import TiedConv
from fewpix.training.recipe import Phase
from fewpix.training.soap import Soap

WARM_UP_STEPS = 50

type ParameterGroup = dict[str, Any]


class Optimiser:
    """Updates the trainable parameters of `network` with the optimisers that `phase` selects."""

    def __init__(self, network: nn.Module, phase: Phase) -> None:
        self.phase, self.parameters = phase, [p for p in network.parameters() if p.requires_grad]
        kernels, filters, vectors = _group_parameters(network, phase)
        self.filter_banks = [group["params"][0] for group in filters]
        self.matrix_views: list[tuple[Tensor, Tensor]] = []
        self.optimisers: list[torch.optim.Optimizer]
        if phase.optimiser == "adam":
            self.optimisers = [torch.optim.AdamW(kernels + vectors + filters)]
        elif phase.optimiser == "soap":
            self.optimisers = [Soap(kernels + filters), *_build_adam(vectors)]
        else:
            self.optimisers = _build_adam(kernels + vectors)
            # Muon accepts only matrices, so it updates a two-dimensional view of each filter bank.
            for group, bank in zip(filters, self.filter_banks, strict=True):
                group["params"] = [_view_as_matrix(bank.detach())]
                self.matrix_views.append((bank, *group["params"]))
            if filters:
                self.optimisers.append(torch.optim.Muon(filters))
        self.base_rates = [(g, g["lr"]) for member in self.optimisers for g in member.param_groups]

    def apply_gradients(self, step: int, progress: float) -> None:
        """Apply the gradients and clear them. `progress` is the completed fraction of the phase."""
        if self.phase.drop_every:
            factor = 0.1 ** (step // self.phase.drop_every)
        else:
            factor = min((step + 1) / WARM_UP_STEPS, 1, 2 * (1 - progress))
        for group, learning_rate in self.base_rates:
            group["lr"] = learning_rate * factor
        nn.utils.clip_grad_norm_(self.parameters, 1.0)
        for bank, matrix in self.matrix_views:
            gradient = torch.zeros_like(bank) if bank.grad is None else bank.grad
            matrix.grad = _view_as_matrix(gradient.contiguous(memory_format=torch.channels_last))
        for optimiser in self.optimisers:
            optimiser.step()
        if limit := self.phase.filter_limit:
            for bank in self.filter_banks:
                bank.detach().clamp_(-limit, limit)
        for parameter in self.parameters:
            parameter.grad = None

    def get_state(self, prefix: str) -> dict[str, Tensor]:
        """Return the state's tensors, named `{prefix}{optimiser index}/{parameter index}/{key}`."""
        return {
            f"{prefix}{optimiser_index}/{parameter_index}/{key}": value
            for optimiser_index, optimiser in enumerate(self.optimisers)
            for parameter_index, entries in optimiser.state_dict()["state"].items()
            for key, value in entries.items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Restore the result of `get_state`, whose names must be without their prefix."""
        for name, value in state.items():
            optimiser_index, index, key = name.split("/")
            optimiser = self.optimisers[int(optimiser_index)]
            parameter = [p for group in optimiser.param_groups for p in group["params"]][int(index)]
            optimiser.state[parameter][key] = value if key == "step" else value.to(parameter)


def _group_parameters(network: nn.Module, phase: Phase) -> tuple[list[ParameterGroup], ...]:
    """Return three lists of parameter groups.

    They have one group for each sensing or transposed convolution, one for each ordinary
    convolution, and one for all biases and other vectors.
    """
    kernels: list[ParameterGroup] = []
    filters: list[ParameterGroup] = []
    trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
    weights = {name: parameter for name, parameter in trainable.items() if parameter.ndim != 1}
    if unmatched := [key for key in phase.layer_rates if all(f".{key}." not in n for n in weights)]:
        raise FewpixError(f"layer_rates names no layer of this phase: {', '.join(unmatched)}")
    for name, weight in weights.items():
        layer = network.get_submodule(name.rpartition(".")[0])
        transposed = getattr(layer, "transposed", False)
        if name.startswith("encoder.") or isinstance(layer, TiedConv) or transposed:
            groups, learning_rate, decay = kernels, phase.kernel_rate, 0.0
        else:
            groups, learning_rate, decay = filters, phase.filter_rate, phase.weight_decay
        factors = (factor for key, factor in phase.layer_rates.items() if f".{key}." in name)
        learning_rate = math.prod(factors, start=learning_rate)
        groups.append({"params": [weight], "lr": learning_rate, "weight_decay": decay})
    vectors = [parameter for parameter in trainable.values() if parameter.ndim == 1]
    vector_group = {"params": vectors, "lr": phase.other_rate, "weight_decay": 0.0}
    return kernels, filters, [vector_group] if vectors else []


def _build_adam(groups: list[ParameterGroup]) -> list[torch.optim.Optimizer]:
    return [torch.optim.Adam(groups, betas=(0.9, 0.99))] if groups else []


def _view_as_matrix(bank: Tensor) -> Tensor:
    """Return a channels-last filter `bank` as (output channels, weights per filter)."""
    return bank.permute(0, 2, 3, 1).view(len(bank), -1)
