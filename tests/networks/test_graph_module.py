"""The PyTorch backend is bit-exact with the fixed-point runtime."""

import numpy as np
import pytest
import torch

import fewpix
from fewpix.networks.graph_module import GraphModule
from graphs import (
    build_random_model,
    build_random_plane_model,
    build_small_masked_model,
    measure_decoder_input,
)


def assert_matches_fixed_runtime(model, y):
    with torch.no_grad():
        image = GraphModule(model.decoder)(torch.tensor(y).permute(2, 0, 1)[None])[0, 0]
    pixels = model.fixed_runtime.decode_pixels(y)
    assert len(np.unique(pixels)) > 1
    np.testing.assert_array_equal(image.numpy() * 256, pixels)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_match_fixed_runtime(seed):
    model = build_random_model(seed)
    stride = model.sensing.tiling.stride
    scene = np.random.default_rng(seed).random((4 * stride, 5 * stride))
    assert_matches_fixed_runtime(model, model.sensing.forward(scene))


@pytest.mark.parametrize("size", [(16, 16), (32, 48)])
@pytest.mark.parametrize("seed", range(12))
def test_random_plane_graphs_match_fixed_runtime(seed, size):
    model = build_random_plane_model(seed)
    scene = np.random.default_rng(seed).random(size)
    assert_matches_fixed_runtime(model, model.sensing.forward(scene))


@pytest.mark.parametrize("basis", ["lapped", "walsh"])
def test_masked_decoder_matches_fixed_runtime(basis):
    model, scene = build_small_masked_model(basis), np.random.default_rng(0).random((32, 48))
    assert_matches_fixed_runtime(model, measure_decoder_input(model, scene))


@pytest.mark.parametrize("name", ["fast-10", "pcs-mse-10", "aefdr-10"])
def test_each_family_matches_fixed_runtime(name):
    model = fewpix.load(name)
    scene = np.random.default_rng(0).random((6, 8)).round().repeat(6, 0).repeat(7, 1)
    assert_matches_fixed_runtime(model, model.sensing.forward(scene))
