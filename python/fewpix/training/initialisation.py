"""Network initialisation: from the lapped transform, random weights or pretrained models."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fewpix.core.errors import FewpixError
from fewpix.graph.model_file import SUFFIX
from fewpix.graph.ops import Conv
from fewpix.model import Model, load
from fewpix.networks import autoencoder, best, dmd, fast, pcs
from fewpix.networks.encoder import FixedEncoder, LappedEncoder, SensingModule
from fewpix.networks.reparameterised import Reparameterised
from fewpix.networks.unrolled import TiedConv
from fewpix.sensing.operator import SensingOperator
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Recipe

# A builder takes the kernel count, the initial operator (None for random kernels) and the recipe's
# `network` settings.
NETWORK_BUILDERS: dict[str, Callable[..., tuple[SensingModule, nn.Module]]] = {
    "fast": fast.build_network,
    "best": best.build_network,
    "dmd": dmd.build_network,
    "aefd": partial(autoencoder.build_network, has_refiner=False),
    "aefdr": partial(autoencoder.build_network, has_refiner=True),
    "pcs": pcs.build_network,
}


def load_pretrained(name: str, directory: Path) -> Model:
    """Load the `parent` `name`: a file in `directory` (suffix optional), or a shipped model."""
    local_paths = filter(Path.is_file, (directory / f"{name}{SUFFIX}", directory / name))
    try:
        return load(next(local_paths, name))
    except FewpixError as error:
        raise FewpixError(f"the recipe's parent cannot be loaded: {error}") from error


def initialise_network(
    recipe: Recipe, pretrained: Sequence[Model], patches: PatchSampler | None = None
) -> tuple[SensingModule, nn.Module]:
    """Return the encoder and the decoder of `recipe` before the first training step.

    Args:
        recipe: The family, its settings and the random seed.
        pretrained: The models that the recipe's `parent` names. A later one overrides an earlier.
        patches: The data on which the `dmd` family optimises its kernels, unless it inherits them.
    """
    build, kernel_count = NETWORK_BUILDERS[recipe.family], recipe.kernel_count
    check_network_settings(
        recipe, fast.build_decoder if recipe.family in ("fast", "dmd") else build
    )
    for model in pretrained:
        if model.is_adaptive:
            raise FewpixError(f"the parent {model.name} is adaptive, but {recipe.family} is not")
    inherited = [m.sensing for m in pretrained if m.sensing.kernel_count == kernel_count]
    lapped = LappedEncoder(kernel_count).to_operator()
    initial = inherited[-1] if inherited else lapped if recipe.start == "lapped" else None
    if initial and initial.tiling.stride != lapped.tiling.stride:
        raise FewpixError(f"a parent's kernels must have the stride {lapped.tiling.stride}")
    if recipe.family == "dmd" and initial and initial.tiling != dmd.TILING and patches:
        scenes = patches.sample_batch(dmd.SCENE_COUNT, 128, np.random.default_rng(recipe.seed))[
            :, 0
        ]
        initial = dmd.optimise_binary_kernels(kernel_count, scenes)
    torch.manual_seed(recipe.seed)
    encoder, decoder = build(kernel_count, initial, **recipe.network)
    for model in pretrained:
        copied_count = _copy_layers(model, decoder, initial)
        if not (copied_count or model.sensing in inherited or recipe.has_companion):
            raise FewpixError(f"the parent {model.name} has no kernels or layers for this network")
    trains_kernels = any(phase.trains_kernels for phase in recipe.phases)
    if initial and initial.tiling == encoder.tiling and not trains_kernels:
        # Keep the patterns bit-identical, so the new model decodes the pretrained one's captures.
        encoder.requires_grad_(False)
        encoder = FixedEncoder(initial)
    return encoder, decoder


def check_network_settings(recipe: Recipe, build: Callable[..., object]) -> None:
    """Raise FewpixError unless each `network` key of `recipe` is an integer keyword of `build`."""
    parameters = inspect.signature(build).parameters
    settings = {name for name, entry in parameters.items() if type(entry.default) is int}
    for key in recipe.network.keys() - settings:
        raise FewpixError(f"the {recipe.family} network has no setting {key!r}")


def build_companion(encoder: SensingModule, pretrained: Sequence[Model]) -> nn.Module:
    """Return an auxiliary `fast` decoder for `encoder`, with the matching `pretrained` layers."""
    assert isinstance(encoder, LappedEncoder)
    decoder = fast.build_decoder(encoder)
    for model in pretrained:
        _copy_layers(model, decoder, None)
    return decoder


@torch.no_grad()
def _copy_layers(source: Model, decoder: nn.Module, sensing: SensingOperator | None) -> int:
    """Copy each convolution of `source` with a matching name and shape, and return their number.

    Batch normalisation is already folded into the stored weights. A layer that is tied to the
    kernels is copied only if the operator of `source` is `sensing`.
    """
    layers, copied_count = dict(decoder.named_modules()), 0
    for node in source.reference:
        layer = layers.get(node.name)
        if isinstance(layer, TiedConv) and source.sensing != sensing:
            continue
        conv = layer.to_conv() if isinstance(layer, Reparameterised) else layer
        if isinstance(node, Conv) and isinstance(conv, nn.Conv2d | nn.ConvTranspose2d):
            weight = torch.tensor(node.weight.swapaxes(0, 1) if node.transposed else node.weight)
            if weight.shape == conv.weight.shape:
                conv.weight.copy_(weight)
                if conv.bias is not None:
                    conv.bias.copy_(torch.tensor(node.bias))
                if isinstance(layer, Reparameterised):
                    layer.load_from_conv(conv)
                copied_count += 1
    return copied_count
