"""The PyTorch module equals the `float` target, and its gradients match finite differences."""

import sys
from functools import cache

import numpy as np
import pytest
import torch
from skimage.data import astronaut

import fewpix
from fewpix.whole_image.decoder import get_solver
from fewpix.whole_image.dense import DenseOperator

load_model = cache(fewpix.load)
SCENES = (astronaut()[40:200:5, 130:330:5] / 255).astype(np.float32).transpose(2, 0, 1)[:2]
SIZE = SCENES.shape[1:]
SPECKLE = np.random.default_rng(0).random((64, 16, 16)) ** 3
OPERATORS = {
    "hadamard": fewpix.BasisOperator.create("hadamard", (32, 32), 0.2),
    "fourier": fewpix.BasisOperator.create("fourier", (21, 30), 0.2),
    "haar": fewpix.BasisOperator.create("haar", (32, 32), 0.2),
    "no-mean": fewpix.BasisOperator("hadamard", (16, 16), np.arange(1, 96)),
    "dense": DenseOperator(SPECKLE),
}


def crop_batch(size):
    return torch.tensor(SCENES[:, None, : size[0], : size[1]])


def convert_to_levels(images):
    return (255 * images).clamp(0, 255).numpy(force=True)


@pytest.mark.parametrize("brightness", [1, 0.1])
@pytest.mark.parametrize("name", ["fast-10", "dmd-10", "adaptive-fast"])
def test_tiles_equal_float_target(name, brightness):
    model = load_model(name)
    options = {"ratio": 0.2, "uniform": True} if model.is_adaptive else {}
    module = fewpix.create_torch_module(model, SIZE, options.get("ratio"))
    expected = [
        model.reconstruct(model.measure(x, **options), "float") for x in SCENES * brightness
    ]
    actual = convert_to_levels(module(crop_batch(SIZE) * brightness))[:, 0]
    # The target takes the brightest pixels of a dim scene from its metering pass.
    np.testing.assert_allclose(actual, expected, atol=0.55 if brightness == 1 else 1)


def test_selected_masks_equal_adaptive_scan():
    model, images = load_model("adaptive-fast"), crop_batch(SIZE)[:1]
    module = fewpix.create_torch_module(model, SIZE)
    actual = convert_to_levels(module(images, module.select_masks(images, 0.05)))[0, 0]
    expected = model.reconstruct(model.measure(SCENES[0], ratio=0.05), "float")
    np.testing.assert_allclose(actual, expected, atol=0.55)


def test_capture_provides_mask_and_noise():
    model = load_model("hadamard-fast")
    capture = model.measure(SCENES[0], noise=10, rounds=2)
    module = fewpix.create_torch_module(model, capture)
    actual = convert_to_levels(module.decode(module.convert_capture(capture)))[0, 0]
    np.testing.assert_allclose(actual, model.reconstruct(capture, "float"), atol=0.55)


@pytest.mark.parametrize("noise", [pytest.param(None, marks=pytest.mark.slow), 6])
@pytest.mark.parametrize("name", OPERATORS)
def test_whole_image_equals_float_target(name, noise):
    model, operator = load_model("hadamard-fast"), OPERATORS[name]
    y = operator.forward(crop_batch(operator.size)[:, 0].numpy()) * np.float32([[1], [500]])
    capture = fewpix.WholeImageCapture(y.T, operator, noise)
    module = fewpix.create_torch_module(model, capture)
    actual = module.decode(module.convert_capture(capture), noise)[0].permute(1, 2, 0)
    expected = model.reconstruct(capture, dtype="float32")
    np.testing.assert_allclose(actual.detach().numpy() / [1, 500], expected / [1, 500], atol=1e-3)


@pytest.mark.parametrize("name", ["hadamard", "dense", "overcomplete"])
def test_estimate_adjoint(name):
    rng = np.random.default_rng(0)
    operator = OPERATORS.get(name) or DenseOperator(rng.random((80, 8, 8)))
    solver = get_solver(operator)
    y, images = operator.forward(rng.random(operator.size)), rng.random(operator.size, np.float32)
    expected = np.vdot(solver.estimate(y), images)
    assert np.vdot(y, solver.apply_estimate_adjoint(images)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        ("fast-10", SIZE),
        ("adaptive-fast", SIZE),
        ("hadamard-fast", OPERATORS["hadamard"]),
        ("hadamard-fast", OPERATORS["fourier"]),
        ("hadamard-fast", SPECKLE),
    ],
    ids=["fixed", "adaptive", "hadamard", "fourier", "dense"],
)
def test_gradient_matches_finite_difference(name, patterns):
    module = fewpix.create_torch_module(load_model(name), patterns)
    images = (0.1 + 0.8 * crop_batch(module.sensing.size)[:1]).requires_grad_()
    weights = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    (module(images) * weights).sum().backward()
    step = 2e-3 * images.grad / images.grad.norm()
    with torch.no_grad():
        difference = ((module(images + step) - module(images - step)) * weights).sum() / 2
    assert difference.item() == pytest.approx((images.grad * step).sum().item(), rel=0.03)


@pytest.mark.parametrize("patterns", [SIZE, OPERATORS["haar"]], ids=["tiles", "whole-image"])
def test_gradient_step_reduces_loss(patterns):
    module = fewpix.create_torch_module(load_model("hadamard-fast"), patterns)
    images = crop_batch(module.sensing.size)[:1]
    loss = (module(images) - images).square().mean()
    loss.backward()
    torch.optim.Adam(module.parameters(), 1e-6).step()
    assert (module(images) - images).square().mean() < loss


def test_black_image_has_finite_gradient():
    module = fewpix.create_torch_module(load_model("hadamard-fast"), OPERATORS["hadamard"])
    images = torch.zeros(1, 1, 32, 32, requires_grad=True)
    module(images).sum().backward()
    assert images.grad.isfinite().all()


@pytest.mark.parametrize(
    ("name", "patterns", "ratio", "message"),
    [
        ("fast-10", SPECKLE, None, "needs an adaptive model"),
        ("fast-10", SIZE, 0.2, "adaptive"),
        ("fast-10", (1, 32, 32), None, "height, width"),
        ("hadamard-fast", SPECKLE, 0.2, "needs an image size"),
        ("hadamard-fast", "hadamard", None, "not str"),
    ],
)
def test_invalid_patterns(name, patterns, ratio, message):
    with pytest.raises(fewpix.FewpixError, match=message):
        fewpix.create_torch_module(load_model(name), patterns, ratio)


@pytest.mark.parametrize("images", [torch.zeros(SIZE), torch.zeros(1, 1, *SIZE, dtype=torch.uint8)])
def test_invalid_images(images):
    with pytest.raises(fewpix.FewpixError, match=r"floating-point \(batch, channels, 32, 40\)"):
        fewpix.create_torch_module(load_model("fast-10"), SIZE)(images)


def test_missing_extra_names_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "fewpix.interop.physics", raising=False)
    monkeypatch.setitem(sys.modules, "deepinv.physics", None)
    with pytest.raises(fewpix.FewpixError, match=r"fewpix\[deepinv\]"):
        fewpix.create_physics("fast-10", SIZE)
