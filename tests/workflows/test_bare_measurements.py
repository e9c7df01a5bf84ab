"""Decoding bare measurements from their basis or their patterns, and refusing a wrong default."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from skimage.data import camera

import fewpix
from fewpix import BasisOperator, FewpixError
from fewpix.io.images import read_pixels
from fewpix.whole_image.orders import ORDERS

pytestmark = pytest.mark.filterwarnings("error")

ROOT = Path(__file__).parents[2]
REAL_DATA = ROOT.parent / "shared/data/real"
SIZE = (32, 32)
SCENE = camera().reshape(32, 16, 32, 16).mean((1, 3)) / 255
ROWS, COLUMNS = np.indices(SIZE)
CHARTS = {
    "flat": np.ones(SIZE),
    "checker": (ROWS // 3 + COLUMNS // 3) % 2,
    "bars": COLUMNS // 4 % 2,
    "grid": (ROWS % 6 == 0) | (COLUMNS % 6 == 0),
    "star": np.sin(16 * np.arctan2(ROWS - 16, COLUMNS - 16)) > 0,
    "point": (ROWS == 9) & (COLUMNS == 20),
    "random": np.random.default_rng(0).random(SIZE),
}


def invert(y, basis, **options):
    options = {"size": SIZE, "baseline": "inverse", "dtype": "float32"} | options
    return fewpix.reconstruct(y, basis=basis, **options)


def measure_scene(basis, scene=SCENE, **options):
    return BasisOperator.create(basis, SIZE, **options).forward(scene)


def create_haar_plane(convention="pywavelets"):
    """Return two levels of orthonormal coefficients, computed independently of the product."""
    plane = SCENE
    details = []
    for _ in range(2):
        a, b, c, d = (plane[i::2, j::2] for i in (0, 1) for j in (0, 1))
        plane, across, down = (a + b + c + d) / 2, (a - b + c - d) / 2, (a + b - c - d) / 2
        edges = {
            "pywavelets": (across, down),
            "matlab": (down, across),
            "wavelab": (-across, -down),
        }
        details.append((*edges[convention], (a - b - c + d) / 2))
    for right, bottom, diagonal in reversed(details):
        plane = np.block([[plane, right], [bottom, diagonal]])
    return plane


@pytest.mark.parametrize(("basis", "order"), [(b, o) for b in ORDERS for o in ORDERS[b]])
def test_sequence_inverts(basis, order):
    assert_allclose(invert(measure_scene(basis, order=order), basis, order=order), SCENE, atol=1e-5)


@pytest.mark.parametrize("basis", ORDERS)
def test_early_stop_equals_ratio(basis):
    y = measure_scene(basis)
    assert_allclose(invert(y[:256], basis), invert(y, basis, ratio=0.25), atol=1e-6)


def test_default_decoder_improves_on_inverse_at_any_scale():
    y = measure_scene("hadamard", ratio=0.25) * 1e4
    image = fewpix.reconstruct(y, basis="hadamard", size=SIZE, dtype="float32")
    assert np.std(image / 1e4 - SCENE) < 0.95 * np.std(invert(y, "hadamard") / 1e4 - SCENE)


@pytest.mark.parametrize(("scale", "white"), [(1, 1), (255, 255), (1e4, 1e4 * SCENE.max())])
def test_integer_image_white_level(scale, white):
    image = invert(measure_scene("hadamard") * scale, "hadamard", dtype=None)
    assert_allclose(image, SCENE * scale / white * 255, atol=0.51)


def test_white_sets_scale():
    assert_allclose(invert(measure_scene("haar") * 40, "haar", white=40), SCENE, atol=1e-5)


def test_noise_is_relative_to_estimated_white():
    y, options = measure_scene("hadamard", SCENE / SCENE.max()), {"baseline": "mmse", "noise": 20}
    expected = invert(y, "hadamard", **options)
    assert_allclose(invert(y * 1e4, "hadamard", **options) / 1e4, expected, atol=1e-3)


@pytest.mark.parametrize(
    "transform",
    [
        np.fft.fft2,
        np.fft.rfft2,
        lambda x: np.fft.fft2(x).ravel(),
        lambda x: np.fft.fftshift(np.fft.fft2(x)),
    ],
)
def test_complex_plane_inverts(transform):
    assert_allclose(invert(transform(SCENE), "fourier"), SCENE, atol=1e-5)


def test_complex_sequence_with_frequency_pairs():
    pairs = np.array([(0, 0), (0, -1), (-2, 1), (3, 3)])
    spectrum, mask = np.fft.fft2(SCENE), np.zeros(SIZE)
    mask[*pairs.T] = mask[*-pairs.T] = 1
    image = invert(spectrum[*pairs.T], "fourier", order=pairs)
    assert_allclose(image, np.fft.ifft2(spectrum * mask).real, atol=1e-5)


@pytest.mark.parametrize("steps", [3, 4])
def test_phase_steps_remove_dark_level(steps):
    operator = BasisOperator.create("fourier", SIZE).select_measurements(slice(41))
    cosines = operator.indices[~operator.transform.sine_mask.ravel()[operator.indices]]
    exposures = [
        7
        + (SCENE * (1 + np.cos(2 * np.pi * ((u * ROWS + v * COLUMNS) / 32 + k / steps)))).sum() / 2
        for u, v in zip(*np.divmod(cosines, 32), strict=True)
        for k in range(steps)
    ]
    expected = invert(operator.forward(SCENE), "fourier")
    assert_allclose(invert(exposures, "fourier", steps=steps), expected, atol=1e-5)


@pytest.mark.parametrize("convention", ["pywavelets", "matlab", "wavelab"])
def test_haar_plane_in_padded_matlab_file(convention, tmp_path):
    plane = np.pad(create_haar_plane(convention), (0, 32))
    scipy.io.savemat(path := tmp_path / "haar.mat", {"W": plane, "F": SCENE})
    image = invert(path, "haar", variable="W", levels=2, convention=convention)
    assert_allclose(image, SCENE, atol=1e-5)


@pytest.mark.parametrize("marker", [0, np.nan])
def test_plane_marks_unmeasured_coefficients(marker):
    operator = BasisOperator.create("hadamard", SIZE, 0.25)
    plane = np.where(operator.mask, operator.analyse_images(SCENE), marker)
    expected = invert(operator.forward(SCENE), "hadamard", baseline="mmse")
    assert_allclose(
        invert(plane, "hadamard", baseline="mmse", orthonormal=True), expected, atol=5e-3
    )


@pytest.mark.parametrize("ratio", [0.25, 1])
@pytest.mark.parametrize("order", ["zigzag", "sequency", "walsh", "natural"])
def test_wrong_default_order_is_refused(order, ratio):
    with pytest.raises(FewpixError, match=f'fit `order="{order}"`'):
        invert(measure_scene("hadamard", order=order, ratio=ratio), "hadamard")


def test_wrong_explicit_order_warns():
    with pytest.warns(UserWarning, match='fit `order="natural"`'):
        invert(measure_scene("hadamard", order="natural"), "hadamard", order="cake-cutting")


def test_order_file_of_matrix_rows_is_refused(tmp_path):
    np.save(path := tmp_path / "rows.npy", rows := np.random.default_rng(0).permutation(1024))
    with pytest.raises(FewpixError, match='fit `order="natural:'):
        invert(measure_scene("hadamard", order="natural")[rows], "hadamard", order=path)


def test_square_array_with_sequence_order_is_refused():
    with pytest.raises(FewpixError, match="has the image's size"):
        invert(measure_scene("hadamard").reshape(SIZE), "hadamard", order="zigzag")


def test_wrong_haar_defaults_are_refused():
    with pytest.raises(FewpixError, match='fit `levels=2` `convention="wavelab"`'):
        invert(create_haar_plane("wavelab"), "haar")


def test_negative_plane_is_refused():
    with pytest.raises(FewpixError, match="negative scene"):
        invert(-np.fft.fft2(SCENE), "fourier")


@pytest.mark.parametrize("basis", ["hadamard", "haar"])
@pytest.mark.parametrize("name", CHARTS)
def test_charts_are_accepted(name, basis):
    for noise in (0, 5):
        y = fewpix.measure(CHARTS[name].astype(float), basis, 1, noise=noise).y
        assert_allclose(invert(y, basis), CHARTS[name], atol=0.1)
        invert(y[:256], basis)


def test_dense_patterns_decode_after_early_stop():
    patterns = BasisOperator.create("hadamard", SIZE, 0.25).render_patterns()
    y = np.tensordot(patterns, SCENE)[:128]
    with pytest.warns(UserWarning, match="first 128 of 256"):
        image = invert(y, None, kernels=patterns)
    assert_allclose(image, invert(y, "hadamard"), atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 4, 64), (16, 64), (1024,)])
def test_tiled_kernels_invert(shape):
    kernels = np.linalg.qr(np.random.default_rng(0).standard_normal((64, 64)))[0].reshape(64, 8, 8)
    y = np.einsum("mij,ricj->rcm", kernels, SCENE.reshape(4, 8, 4, 8)).reshape(shape)
    assert_allclose(invert(y, None, kernels=kernels, stride=8), SCENE, atol=1e-3)


def test_fixed_model_decodes_its_own_kernels():
    model = fewpix.load("fast-10")
    capture = model.measure(SCENE)
    image = fewpix.reconstruct(capture.y, kernels=model.sensing.kernels, stride=16, model=model)
    assert_array_equal(image, model.reconstruct(capture))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "does not identify"),
        ({"basis": "haar"}, "needs the image's `size=`"),
        ({"order": "zigzag"}, "needs `basis=`"),
        ({"stride": 8}, "needs `kernels=`"),
        ({"positive_first": True}, "needs `basis=` or `kernels=`"),
        ({"basis": "haar", "kernels": np.ones((4, 2, 2))}, "not both"),
        ({"kernels": np.ones((4, 2, 2)), "size": SIZE}, "give their `stride=`"),
        ({"kernels": np.ones((4, 2, 2)), "model": "fast-10"}, "its own kernels"),
        ({"basis": "haar", "size": SIZE, "steps": 3}, "fourier"),
        ({"basis": "haar", "size": SIZE, "on": "rtl"}, "only Hadamard"),
        ({"basis": "hadamard", "size": SIZE, "on": "rtl", "model": "adaptive-fast"}, "Walsh"),
    ],
)
def test_invalid_options(options, message):
    with pytest.raises(FewpixError, match=message):
        fewpix.reconstruct(np.array([9.0, 1, -2, 1]), **options)


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="the real acquisitions are absent")
def test_manual_decodes_real_acquisitions(run_command, tmp_path, monkeypatch):
    warnings.filterwarnings("ignore", ".*exposures reach 65535")
    monkeypatch.chdir(tmp_path)
    for path in (*REAL_DATA.glob("one-pix/*"), *REAL_DATA.glob("spirit/*")):
        Path(path.name).symlink_to(path)
    text = (ROOT / "docs/whole-image.md").read_text("utf-8").replace("\\\n", "")
    section = text.partition("## Public acquisitions")[2].partition("\n## ")[0]
    for line in re.findall(r"^fewpix (.*)", section, re.M):
        assert run_command(line).stderr == "", line
    assert np.load("cube.npy").shape == (32, 32, 64)
    # The file's `F` is a camera's image of the same target.
    reference = scipy.io.loadmat("Jaszczak_Haar_4_128x128.mat")["F"][::2, ::2]
    image = read_pixels("jaszczak.png")
    assert np.corrcoef(np.ravel(image), reference.ravel())[0, 1] > 0.8
