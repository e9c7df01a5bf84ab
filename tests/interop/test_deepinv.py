"""The physics and the reconstructor, against deepinv itself."""

from functools import cache

import deepinv
import numpy as np
import pytest
import torch
from deepinv.physics import GaussianNoise, SinglePixelCamera
from skimage.data import astronaut

import fewpix

load_model = cache(fewpix.load)
IMAGES = torch.tensor(astronaut()[40:200:5, 130:290:5] / 255).float().permute(2, 0, 1)[None]
GREY, SIZE = IMAGES[:, 1:2], (32, 32)
HADAMARD = fewpix.BasisOperator.create("hadamard", SIZE, 0.25)
CASES = {
    "fixed": ("fast-10", SIZE),
    "adaptive": ("adaptive-fast", SIZE),
    "hadamard": ("hadamard-fast", HADAMARD),
    "fourier": ("hadamard-fast", fewpix.BasisOperator.create("fourier", SIZE, 0.25)),
    "dense": ("hadamard-fast", np.random.default_rng(0).standard_normal((128, *SIZE))),
}
parametrize_cases = pytest.mark.parametrize("case", CASES)


def create_physics(case, **options):
    name, patterns = CASES[case]
    return fewpix.create_physics(load_model(name), patterns, **options)


@cache
def create_reconstructor(name="hadamard-fast"):
    return fewpix.create_reconstructor(load_model(name)).requires_grad_(False)


def compute_psnr(images, reference):
    return deepinv.metric.PSNR()(images, reference).mean().item()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@parametrize_cases
def test_adjointness(case):
    assert create_physics(case).adjointness_test(IMAGES, num_samples=4) < 1e-4


def test_tile_adjoint_in_inference_mode():
    physics = create_physics("fixed")
    expected = physics.A_adjoint(y := physics(GREY))
    with torch.inference_mode():
        torch.testing.assert_close(physics.A_adjoint(y), expected)


@parametrize_cases
def test_pseudo_inverse_fits_measurements(case):
    physics = create_physics(case)
    y = physics(GREY)
    assert (physics(physics.A_dagger(y)) - y).norm() < 1e-3 * y.norm()


@pytest.mark.parametrize("case", [pytest.param("fixed", marks=pytest.mark.slow), "hadamard"])
def test_total_variation_improves_on_pseudo_inverse(case):
    physics, prior = create_physics(case), deepinv.optim.TVPrior(n_it_max=10)
    y, step_size = physics(GREY), 1 / physics.compute_sqnorm(GREY, verbose=False).item()
    solver = deepinv.optim.FISTA(deepinv.optim.L2(), prior, 0.002, step_size, max_iter=25)
    assert compute_psnr(solver(y, physics), GREY) > compute_psnr(physics.A_dagger(y), GREY)


@parametrize_cases
def test_reconstructor_equals_module(case):
    name, patterns = CASES[case]
    physics = create_physics(case, noise_model=GaussianNoise(4 / 255))
    module = fewpix.create_torch_module(load_model(name), patterns)
    actual = create_reconstructor(name)(physics.A(GREY), physics)
    torch.testing.assert_close(actual, module.decode(module.measure(GREY), 4), atol=1e-3, rtol=0)


@pytest.mark.parametrize("ordering", ["sequency", "cake_cutting", "zig_zag", "xy", None])
def test_single_pixel_camera(ordering):
    options = {"ordering": ordering} if ordering else {"fast": False}
    camera = SinglePixelCamera(200, (3, *SIZE), rng=torch.Generator().manual_seed(0), **options)
    images = create_reconstructor()(y := camera(IMAGES), camera, noise=0)
    torch.testing.assert_close(camera(images), y, atol=1e-3, rtol=0)
    assert compute_psnr(images, IMAGES) > compute_psnr(camera.A_dagger(y), IMAGES) + 0.5


def test_rectangular_camera():
    camera, images = SinglePixelCamera(100, (1, 16, 32), ordering="zig_zag"), GREY[..., :16, :]
    decoded = create_reconstructor()(y := camera(images), camera, noise=0)
    torch.testing.assert_close(camera(decoded), y, atol=1e-3, rtol=0)


def test_camera_noise_model_is_used():
    camera = SinglePixelCamera(256, (1, *SIZE), ordering="xy", noise_model=GaussianNoise(0.1))
    y, reconstruct = camera(GREY), create_reconstructor()
    torch.testing.assert_close(reconstruct(y, camera), reconstruct(y, camera, noise=25.5))


@pytest.mark.parametrize(("order", "ordering"), [("zigzag", "zig_zag"), ("walsh", "sequency")])
def test_orders_select_same_patterns(order, ordering):
    operator = fewpix.BasisOperator.create("hadamard", SIZE, 0.25, order)
    physics = fewpix.create_physics(load_model("hadamard-fast"), operator)
    camera = SinglePixelCamera(256, (1, *SIZE), ordering=ordering)
    torch.testing.assert_close(physics.A_adjoint_A(GREY), camera.A_adjoint_A(GREY))


def test_capture_converts_to_physics_units():
    capture = fewpix.WholeImageCapture(HADAMARD.forward(GREY[0, 0].numpy()), HADAMARD)
    physics = fewpix.create_physics(load_model("hadamard-fast"), capture)
    torch.testing.assert_close(physics.convert_capture(capture), physics(GREY))
    with pytest.raises(fewpix.FewpixError, match="does not have these patterns"):
        create_physics("fourier").convert_capture(capture)


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [("fast-10", "hadamard", "adaptive model"), ("hadamard-fast", "adaptive", "kernels")],
)
def test_incompatible_model(name, case, message):
    physics = create_physics(case)
    with pytest.raises(fewpix.FewpixError, match=message):
        create_reconstructor(name)(physics(GREY), physics)


def test_unsupported_physics():
    with pytest.raises(fewpix.FewpixError, match="not Denoising"):
        create_reconstructor()(GREY, deepinv.physics.Denoising())
