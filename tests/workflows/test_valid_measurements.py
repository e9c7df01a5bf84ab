"""Valid measurements of unusual scenes and patterns give no error and no warning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage.data import camera

import fewpix
from fewpix import BasisExposures, BasisOperator, BasisPatterns, FewpixError, WholeImageCapture
from fewpix.whole_image.dense import DenseOperator

pytestmark = pytest.mark.filterwarnings("error")

SIZE = (32, 32)
ROWS, COLUMNS = np.indices(SIZE)
PHOTO = camera().reshape(32, 16, 32, 16).mean((1, 3)) / 255
SCENES = {
    "photo": PHOTO,
    "black": 0.0 * PHOTO,
    "half": 1.0 * (COLUMNS < 16),
    "checker": (ROWS // 4 + COLUMNS // 4) % 2.0,
    "point": 1.0 * ((ROWS == 9) & (COLUMNS == 20)),
    "falloff": np.exp(-(ROWS**2 + COLUMNS**2) / 200),
    "grating": (1 + np.cos(2 * np.pi * (3 * ROWS + 5 * COLUMNS) / 32)) / 2,
}
CROP = PHOTO[8:17, 10:21]
BINARY = np.random.default_rng(0).random((64, *CROP.shape)) < 0.5


def decode(y, **options):
    return fewpix.reconstruct(y, **{"baseline": "inverse", "dtype": "float32"} | options)


def add_noise(values, std):
    return values + np.random.default_rng(1).normal(0, std, values.shape)


def expose_scene(patterns, scene):
    return np.array([np.vdot(frame / 255, scene) for frame in patterns.iterate_frames()])


@pytest.mark.parametrize("basis", ["hadamard", "fourier", "haar"])
@pytest.mark.parametrize("name", SCENES)
def test_scene_is_accepted_at_any_noise(name, basis):
    operator = BasisOperator.create(basis, SIZE, 0.25)
    signed = operator.forward(SCENES[name]).astype(float)
    for std in (0, 10):
        y = add_noise(signed, std)
        image = decode(y, basis=basis, size=SIZE)
        assert_allclose(operator.forward(image), y, atol=1e-2)


@pytest.mark.parametrize("name", ["black", "point"])
def test_pairs_below_noise_are_accepted(name):
    patterns = BasisPatterns.create("hadamard", SIZE, ratio=0.1)
    raw = add_noise(expose_scene(patterns, SCENES[name]), 8) + 900
    image = decode(raw, basis="hadamard", size=SIZE, negative_first=True)
    assert image.sum() == pytest.approx(raw[1] - raw[0], abs=1e-2)


@pytest.mark.parametrize("position", [(0, 0), (9, 20), (25, 3)])
def test_point_in_natural_order_is_accepted(position):
    scene = 1.0 * ((position[0] == ROWS) & (position[1] == COLUMNS))
    y = BasisOperator.create("hadamard", SIZE, order="natural").forward(scene)
    assert_allclose(decode(y, basis="hadamard", order="natural", size=SIZE), scene, atol=1e-5)


def test_flat_cube_is_not_a_padded_plane():
    y = np.outer(np.eye(100)[0], np.full(32, 1024))
    assert_allclose(decode(y, basis="hadamard", size=SIZE), np.ones((*SIZE, 32)), atol=1e-5)


@pytest.mark.parametrize("name", ["photo", "checker"])
def test_noisy_haar_run_may_stop_early(name):
    patterns = BasisPatterns.create("haar", SIZE, ratio=0.25)
    raw = add_noise(expose_scene(patterns, SCENES[name]), 1)
    with pytest.warns(UserWarning, match="300 of 512"):
        BasisExposures.read(patterns, raw[:301])


def test_point_at_adc_limit_code_is_not_saturated():
    patterns = BasisPatterns.create("hadamard", SIZE, ratio=0.1)
    assert not BasisExposures.read(
        patterns, 255 * expose_scene(patterns, SCENES["point"])
    ).saturated


@pytest.mark.parametrize(
    "patterns",
    [np.eye(CROP.size).reshape(-1, *CROP.shape), np.tile(BINARY, (2, 1, 1)), BINARY[:20]],
    ids=["raster", "repeated", "few"],
)
@pytest.mark.parametrize("spectrum", [1.0, 0.9 ** np.arange(40)], ids=["grey", "cube"])
def test_complete_run_of_any_patterns_is_accepted(patterns, spectrum):
    y = np.multiply.outer(np.tensordot(patterns, CROP), spectrum)
    assert_allclose(np.tensordot(patterns, decode(y, kernels=patterns)), y, atol=1e-3)


def test_dark_level_is_subtracted_from_each_band():
    y = np.tensordot(BINARY, CROP)[:, None] + [0, 200]
    with pytest.warns(UserWarning, match="dark level"):
        cube = decode(y, kernels=BINARY, baseline="mmse")
    assert np.abs(cube - CROP[..., None]).mean() < 0.1


def test_subtracted_keeps_dark_level():
    y = np.tensordot(BINARY, CROP) + 200
    assert_allclose(np.tensordot(BINARY, decode(y, kernels=BINARY, subtracted=True)), y, atol=0.1)


def test_flattened_patterns_take_size(tmp_path):
    np.save(path := tmp_path / "matrix.npy", BINARY.reshape(64, -1))
    y = np.tensordot(BINARY, CROP)
    assert_allclose(decode(y, kernels=path, size=CROP.shape), decode(y, kernels=BINARY))


def test_tiled_kernels_decode_bands():
    cube = np.multiply.outer(PHOTO[:8, :12], [1, 0.5, 0, 1e-3])
    kernels = np.linalg.qr(np.random.default_rng(0).standard_normal((16, 16)))[0].reshape(16, 4, 4)
    y = np.einsum("mij,ricjb->rcmb", kernels, cube.reshape(2, 4, 3, 4, 4))
    assert_allclose(decode(y, kernels=kernels, stride=4), cube, atol=1e-3)


def test_blurred_point_is_explicable():
    capture = WholeImageCapture(1.0 * BINARY[:, 4, 5], DenseOperator(BINARY))
    assert fewpix.baseline(capture, "mmse").explicable


def test_noisy_scene_is_explicable():
    operator = BasisOperator.create("haar", SIZE, 0.25)
    capture = WholeImageCapture(add_noise(operator.forward(SCENES["falloff"]), 5), operator)
    assert fewpix.baseline(capture, "inverse").explicable


def test_negative_point_is_refused():
    y = BasisOperator.create("hadamard", SIZE, 0.25).forward(-SCENES["point"])
    with pytest.raises(FewpixError, match="negative scene"):
        decode(y, basis="hadamard", size=SIZE)
