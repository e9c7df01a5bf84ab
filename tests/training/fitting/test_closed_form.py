"""The closed-form initial decoder of `fit`, including its linear layers."""

import tomllib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.data import camera

import fewpix
from fewpix.baselines.mmse import solve_mmse
from fewpix.graph.decoder_spec import check_graph_matches_operator
from fewpix.inference.runtime import Runtime
from fewpix.io.images import quantise_to_uint8
from fewpix.metrics import compute_psnr
from fewpix.sensing.lapped import build_lapped_kernels
from fewpix.training.fitting.closed_form import build_decoder, infer_bit_widths
from fewpix.training.fitting.kernels import build_operator
from fewpix.training.fitting.noise_model import NoisyEncoder
from fewpix.training.recipe import validate_recipe

SCENE = camera()[::2, ::2] / np.float32(255)
PATCHES = torch.from_numpy(SCENE.reshape(4, 64, 4, 64).swapaxes(1, 2).reshape(16, 1, 64, 64))


def sample_gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def build_initial_decoder(sensing):
    torch.manual_seed(0)
    return build_decoder(NoisyEncoder(sensing, PATCHES).eval(), PATCHES)


@pytest.mark.parametrize(
    "kernels, stride, origin, border",
    [
        (sample_gaussian(22, 15, 15), 15, None, None),
        (sample_gaussian(12, 11, 11) > 0, 11, None, None),
        (sample_gaussian(6, 10, 17), 7, None, None),
        (sample_gaussian(6, 5, 5), 8, None, None),
        (build_lapped_kernels(10, 8)[0], 8, None, None),
        (build_lapped_kernels(10, 8)[0], 8, 0, "zero"),
    ],
)
def test_initial_psnr_matches_mmse_baseline(kernels, stride, origin, border):
    sensing = build_operator(kernels, stride, origin, border)
    scene = SCENE[: 256 // stride * stride, : 200 // stride * stride]
    y = sensing.forward(scene)
    y += sensing.sample_noise(4, y.shape[:2], np.random.default_rng(0))
    actual, expected = (
        Runtime(build_initial_decoder(sensing)).decode_pixels(y),
        solve_mmse(y, sensing, scene.shape, 4),
    )
    image = quantise_to_uint8(scene)
    assert compute_psnr(actual, image) > compute_psnr(quantise_to_uint8(expected), image) - 0.3


@settings(max_examples=15)
@given(*[st.integers(1, 9)] * 3, st.integers(1, 3), st.sampled_from(["zero", "reflect"]), st.data())
def test_any_geometry_decodes_uniform_scene(height, width, stride, count, border, data):
    origin = data.draw(st.integers(0, min(height, width) - 1))
    sensing = build_operator(sample_gaussian(count, height, width) + 2, stride, origin, border)
    check_graph_matches_operator(graph := build_initial_decoder(sensing), sensing)
    image = Runtime(graph).decode_pixels(sensing.forward(np.full((30 * stride, 29 * stride), 0.4)))
    assert image.shape == (30 * stride, 29 * stride)
    assert np.median(image) == pytest.approx(102, abs=8)


@pytest.mark.parametrize("name", ["fast-10", "aefdr-25", "pcs-mse-4"])
def test_inferred_bit_widths_match_recipe(name):
    model = fewpix.load(name)
    assert (
        infer_bit_widths(model.decoder) == validate_recipe(tomllib.loads(model.recipe), name).bits
    )
