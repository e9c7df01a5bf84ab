"""AE-FD and AE-FDR, and the factorisation of their kernels."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from skimage import data

from fewpix.io.images import convert_to_scene
from fewpix.metrics import compute_psnr
from fewpix.networks import autoencoder
from fewpix.networks.encoder import FixedEncoder, LappedEncoder
from fewpix.networks.factorise import (
    BORDER_CASES,
    FIRST,
    INTERIOR,
    ONLY,
    collapse_stack,
    factorise_bank,
)

SIDES = st.integers(1, 70)


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return autoencoder.LayeredEncoder(3).requires_grad_(False)


@pytest.fixture(scope="module")
def sensing(encoder):
    return encoder.to_operator()


@settings(max_examples=12)
@given(SIDES, SIDES)
@example(16, 16)
@example(16, 64)
@example(48, 32)
def test_collapsed_kernels_match_layered_encoder(encoder, sensing, height, width):
    scene = np.random.default_rng(height).random((height, width), np.float32)
    layered = encoder(torch.tensor(scene)[None, None])[0].permute(1, 2, 0).numpy()
    # The tolerance covers 8-bit SLM rounding. Wrong border kernels give 20 times the error.
    np.testing.assert_allclose(sensing.forward(scene), layered, atol=0.015)


@settings(max_examples=12)
@given(SIDES, SIDES)
def test_fixed_encoder_matches_operator(sensing, height, width):
    scene = np.random.default_rng(width).random((height, width), np.float32)
    y = FixedEncoder(sensing)(torch.tensor(scene)[None, None])[0].permute(1, 2, 0)
    np.testing.assert_allclose(y, sensing.forward(scene), atol=1e-4)


def test_border_kernel_differs_from_cropped_interior_kernel(encoder):
    interior, first = (
        collapse_stack(list(encoder.stack), row, INTERIOR) for row in (INTERIOR, FIRST)
    )
    assert not first[:, :15].any()
    assert (first - interior)[:, 15:22].abs().max() > 0.1 * interior.abs().max()
    torch.testing.assert_close(first[:, 22:], interior[:, 22:])


def test_factorisation_inverts_collapse(encoder):
    def collapse_all_cases(stack):
        return torch.stack(
            [torch.stack([collapse_stack(stack, r, c) for c in BORDER_CASES]) for r in BORDER_CASES]
        )

    kernels = collapse_all_cases(list(encoder.stack))
    stack, _ = factorise_bank(kernels, torch.ones(3), autoencoder.WIDTHS, threshold=1e-6)
    assert kernels[ONLY, ONLY].any()
    torch.testing.assert_close(collapse_all_cases(stack), kernels, atol=1e-5, rtol=0)


def test_layer_sizes_match_paper():
    encoder, decoder = autoencoder.build_network(26, None, has_refiner=True)
    assert [len(weight) for weight in encoder.stack] == [64, 128, 256, 26]
    assert sum(layer.weight.numel() for layer in decoder.deconvs) == 762_880
    refiner = [m for m in decoder.refiner.modules() if isinstance(m, torch.nn.Conv2d)]
    assert [m.in_channels for m in refiner] == [1, 64, 32, 2, 64, 32, 3, 64, 32, 4, 64, 32, 5]


@torch.no_grad()
def test_initial_psnr_matches_lapped_transform():
    image = data.camera()[64:192, 160:304]
    scene, lapped = convert_to_scene(image), LappedEncoder(10).to_operator()
    encoder, decoder = autoencoder.build_network(10, lapped, has_refiner=True)
    actual = decoder.eval()(encoder(torch.tensor(scene)[None, None]))[0, 0].numpy() * 256
    transform = lapped.adjoint(lapped.forward(scene), scene.shape) * 255
    interior = np.s_[8:-8, 8:-8]
    assert (
        compute_psnr(actual[interior], image[interior])
        > compute_psnr(transform[interior], image[interior]) - 0.2
    )
    assert compute_psnr(actual, image) > compute_psnr(actual[interior], image[interior]) - 0.5
