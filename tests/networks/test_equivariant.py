"""Convolutions that are equivariant under D4 or its flip subgroup."""

from functools import partial

import pytest
import torch
from torch import nn

from fewpix.networks.equivariant import EquivariantConv
from fewpix.networks.export import copy_for_inference


def build_network(order):
    conv = partial(EquivariantConv, order=order)
    torch.manual_seed(0)
    layers = [
        conv(16, 24, 3, padding=1, from_pixels=True),
        conv(24, 16, 2, padding=1, gain=4),
        conv(16, 8, 2, gain=2),
        conv(8, 4, 1, to_pixels=True),
    ]
    for layer in layers:
        layer.bias.data.normal_(std=0.1)
    hidden = [part for layer in layers[:-1] for part in (layer, nn.ReLU())]
    return nn.Sequential(nn.PixelUnshuffle(4), *hidden, layers[-1], nn.PixelShuffle(2))


@pytest.mark.parametrize("order", [4, 8])
def test_network_is_equivariant(order):
    module, image = build_network(order), torch.randn(2, 1, 12, 20)
    assert module(image).std() > 0.01
    for flip in (lambda x: x.flip(2), lambda x: x.flip(3)):
        torch.testing.assert_close(module(flip(image)), flip(module(image)))
    rotated = module(image.rot90(1, (2, 3))).rot90(-1, (2, 3))
    assert torch.allclose(rotated, module(image), atol=1e-5) == (order == 8)


@pytest.mark.parametrize(("order", "target_order"), [(8, 8), (4, 4), (8, 4)])
def test_conversion_to_conv_round_trips(order, target_order):
    module, image = build_network(order), torch.randn(2, 1, 12, 20)
    fused = copy_for_inference(module)
    assert not any(isinstance(layer, EquivariantConv) for layer in fused)
    torch.testing.assert_close(fused(image), module(image))

    target = build_network(target_order)
    for layer, source in zip(target, fused, strict=True):
        if isinstance(layer, EquivariantConv):
            layer.weight.data.zero_(), layer.bias.data.zero_()
            layer.load_from_conv(source)
    torch.testing.assert_close(copy_for_inference(target).state_dict(), fused.state_dict())
