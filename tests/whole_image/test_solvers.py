"""The linear solvers against explicit matrices, and their noise estimates."""

import numpy as np
import pytest
from scipy import linalg, ndimage
from skimage import data

from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.whole_image.decoder import get_solver
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.solver import compute_prior_spectrum, invert_dct

SIZE = 8, 16
SCENE = data.camera()[40:296, 130:386].reshape(32, 8, 32, 8).mean((1, 3)) / 255


def build_operator(kind, size=SIZE, ratio=0.3):
    rng, shape = np.random.default_rng(0), (round(ratio * size[0] * size[1]), *size)
    match kind:
        case "gaussian":
            return DenseOperator(rng.standard_normal(shape))
        case "speckle":
            return DenseOperator(ndimage.gaussian_filter(rng.normal(size=shape), (0, 1, 1)) ** 2)
        case "repeated":
            return DenseOperator(np.tile(rng.integers(2, size=shape), (2, 1, 1)))
        case "overdetermined":
            return DenseOperator(rng.random((2 * size[0] * size[1], *size)))
        case "scrambled":
            patterns = BasisOperator.create("hadamard", size, ratio).render_patterns()
            return DenseOperator(patterns * rng.choice([-1, 1], size))
        case "tiles" | "overlapping":
            kernels = rng.standard_normal((5, 4, 4) if kind == "tiles" else (3, 6, 6))
            return TiledOperator(SensingOperator(kernels, Tiling(4)), size)
    return BasisOperator.create(kind, size, ratio)


BASES = ["hadamard", "fourier", "haar"]
DENSE = ["gaussian", "speckle", "repeated", "overdetermined", "scrambled"]


def build_matrix(operator):
    return operator.forward(np.eye(128).reshape(-1, *SIZE)).T.astype(float)


@pytest.mark.parametrize("kind", [*BASES, *DENSE, "tiles", "overlapping"])
def test_projection_and_inverse_equal_the_pseudo_inverse(kind):
    operator, scenes = build_operator(kind), np.random.default_rng(1).random((2, *SIZE))
    matrix, solver = build_matrix(operator), get_solver(operator)
    expected = scenes.reshape(2, -1) @ linalg.pinv(matrix, rtol=1e-6) @ matrix
    tolerance = 0.05 if kind == "overlapping" else 1e-3
    for image in solver.project(scenes), solver.invert(operator.forward(scenes)):
        np.testing.assert_allclose(image.reshape(2, -1), expected, atol=tolerance)


@pytest.mark.parametrize("kind", [*BASES, *DENSE])
@pytest.mark.parametrize("noise", [0, 20])
def test_estimate_equals_the_wiener_filter(kind, noise):
    operator = build_operator(kind)
    matrix, y = build_matrix(operator), operator.forward(SCENE[8:16, :16])
    functions = invert_dct(np.eye(128).reshape(-1, *SIZE)).reshape(128, -1)
    cross = functions.T * compute_prior_spectrum(SIZE).ravel() @ functions @ matrix.T
    gram = matrix @ cross + np.diag((noise / 255 * operator.norms) ** 2)
    expected = cross @ linalg.pinv(gram, rtol=1e-12) @ y
    np.testing.assert_allclose(get_solver(operator).estimate(y, noise).ravel(), expected, atol=0.02)


@pytest.mark.parametrize("kind", ["tiles", "overlapping"])
def test_tiled_estimate_reproduces_its_measurements(kind):
    operator = build_operator(kind, (30, 32))
    y = operator.forward(SCENE[:30] * 1e3)
    np.testing.assert_allclose(operator.forward(get_solver(operator).estimate(y)), y, atol=5)


@pytest.mark.parametrize(
    ("kind", "ratio"),
    [*((basis, 1) for basis in BASES), ("speckle", 0.4), ("repeated", 0.1)],
)
@pytest.mark.parametrize("noise", [0, 30])
def test_noise_estimate_is_near_the_level(kind, ratio, noise):
    operator = build_operator(kind, SCENE.shape, ratio)
    y = operator.forward(SCENE)
    y += noise / 255 * operator.norms * np.random.default_rng(0).standard_normal(len(y))
    assert 255 * get_solver(operator).estimate_noise(y) == pytest.approx(noise, rel=0.35, abs=2)


def test_scrambled_patterns_and_gratings_are_not_noise():
    grating = np.resize([0.0, 1], SCENE.shape)
    for kind, scene in ("scrambled", SCENE), ("hadamard", grating):
        operator = build_operator(kind, SCENE.shape, 1)
        assert 255 * get_solver(operator).estimate_noise(operator.forward(scene)) < 2


@pytest.mark.parametrize("height", range(2, 40, 4))
def test_uniform_scene_is_estimated_exactly(height):
    for width in range(6, 30, 3):
        operator = BasisOperator.create("fourier", (height, width), 1 / min(height, width))
        image = get_solver(operator).estimate(operator.forward(np.ones(operator.size)))
        np.testing.assert_allclose(image, 1, atol=1e-4)
