"""The fast transforms, the orders and the capture file of whole-image bases."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import fewpix
from fewpix import BasisOperator, FewpixError, WholeImageCapture
from fewpix.sensing.basis import build_walsh_functions
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.whole_image.dense import DenseOperator, TiledOperator
from fewpix.whole_image.orders import ORDERS

CASES = [
    ("hadamard", (8, 16), None),
    ("hadamard", (1, 4), None),
    ("fourier", (6, 9), None),
    ("fourier", (4, 8), None),
    ("haar", (8, 24), None),
    ("haar", (8, 8), 2),
]


def generate_images(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(("basis", "size", "levels"), CASES)
def test_transform_matches_orthogonal_patterns(basis, size, levels):
    operator, images = BasisOperator.create(basis, size, levels=levels), generate_images(2, *size)
    matrix = operator.render_patterns().reshape(operator.measurement_count, -1)
    assert_allclose(matrix @ matrix.T, np.diag(operator.norms**2), atol=1e-4)
    assert_allclose(operator.forward(images), images.reshape(2, -1) @ matrix.T, atol=1e-4)
    assert_allclose(
        operator.synthesise_coefficients(operator.analyse_images(images)), images, atol=1e-5
    )


@pytest.mark.parametrize(("basis", "size", "levels"), CASES)
def test_every_order_is_permutation_from_mean(basis, size, levels):
    for order in ORDERS[basis]:
        operator = BasisOperator.create(basis, size, order=order, levels=levels)
        assert operator.mask.all()
        assert operator.indices[0] == 0


def test_long_axes_match_walsh_matrix():
    image = generate_images(512, 512)
    actual = BasisOperator("hadamard", image.shape, np.arange(1)).analyse_images(image)
    matrix = build_walsh_functions(512)
    assert_allclose(actual, matrix @ image @ matrix.T, atol=1e-3)


def test_natural_order_is_sylvester_matrix():
    patterns = BasisOperator.create("hadamard", (4, 8), order="natural").render_patterns()
    assert_array_equal(patterns.reshape(32, -1), scipy.linalg.hadamard(32))


def test_walsh_order_counts_sign_changes_by_column():
    patterns = BasisOperator.create("hadamard", (4, 8), order="walsh").render_patterns()
    assert_array_equal(np.count_nonzero(np.diff(patterns.mT.reshape(32, -1)), 1), np.arange(32))


def test_cake_cutting_sorts_by_region_count():
    patterns = BasisOperator.create("hadamard", (8, 8)).render_patterns()
    down, across = (np.count_nonzero(np.diff(x), 1) for x in (patterns[:, :, 0], patterns[:, 0]))
    assert np.diff((down + 1) * (across + 1)).min() >= 0


def test_fourier_sine_follows_its_cosine():
    patterns = BasisOperator.create("fourier", (4, 8)).render_patterns(slice(1, 3))
    phase = np.broadcast_to(2 * np.pi * np.arange(8) / 8, (4, 8))
    assert_allclose(patterns, [np.cos(phase), np.sin(phase)], atol=1e-6)


def test_haar_subband_signs():
    plane = BasisOperator.create("haar", (2, 2)).analyse_images([[8, 4], [2, 0]])
    assert plane.tolist() == [[7, 3], [5, 1]]


def test_haar_ratio_takes_whole_levels():
    mask = BasisOperator.create("haar", (32, 32), 0.1, levels=3).mask
    assert mask[:8, :8].all()
    assert mask[:16, :16].sum() == 102


@pytest.mark.parametrize(
    "order",
    [
        [0, 1, 4, 6],
        [1, 2, 5, 7],
        [[0, 0], [0, 1], [1, 0], [1, 2]],
        [[1, 1], [1, 2], [2, 1], [2, 3]],
    ],
)
def test_custom_order_from_file(order, tmp_path):
    np.savetxt(path := tmp_path / "order.csv", order, "%d", ",")
    assert BasisOperator.create("hadamard", (4, 4), order=path).indices.tolist() == [0, 1, 4, 6]


@pytest.mark.parametrize("sign", [1, -1])
def test_custom_order_of_ranks_or_significances(sign):
    expected = BasisOperator.create("hadamard", (4, 4)).indices
    ranks = sign * np.argsort(expected).reshape(4, 4)
    assert_array_equal(BasisOperator.create("hadamard", (4, 4), order=ranks).indices, expected)


def test_custom_order_of_matrix_rows(tmp_path):
    np.save(tmp_path / "rows.npy", rows := [0, 9, 3])
    operator = BasisOperator.create("hadamard", (4, 4), order=f"natural:{tmp_path}/rows.npy")
    assert_array_equal(operator.render_patterns().reshape(3, -1), scipy.linalg.hadamard(16)[rows])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hadamard", (48, 64)), "32x64 and 64x64"),
        (("haar", (15, 16)), "16x16"),
        (("haar", (16, 16), None, None, 5), "1 to 4"),
        (("fourier", (16, 16), None, None, 2), "applies to"),
        (("dct", (16, 16)), "hadamard, fourier, haar"),
        (("hadamard", (4, 4), 0.01), "no measurement"),
        (("hadamard", (4, 4), np.nan), "above 0"),
        (("hadamard", (4, 4), None, "spiral"), "cake-cutting"),
        (("hadamard", (4, 4), None, [0, 2, 2]), "index 2 2 times"),
        (("hadamard", (4, 4), None, [0, 16]), "outside"),
        (("hadamard", (4, 4), None, [0, 0.5]), "integers"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises(FewpixError, match=message):
        BasisOperator.create(*arguments)


@pytest.mark.parametrize(
    "operator",
    [
        BasisOperator.create("haar", (8, 8), 0.5, levels=2),
        DenseOperator(generate_images(5, 8, 8)),
        TiledOperator(SensingOperator(generate_images(5, 4, 4), Tiling(4)), (8, 8)),
    ],
    ids=str,
)
def test_capture_round_trip(operator, tmp_path):
    images = generate_images(2, 8, 8)
    capture = WholeImageCapture(operator.forward(images).T, operator, np.array([1, 2]), [500, 600])
    capture.save(tmp_path / "capture.npz")
    loaded = fewpix.Capture.load(tmp_path / "capture.npz")
    assert_array_equal(loaded.y, capture.y)
    assert_array_equal(loaded.operator.forward(images).T, capture.y)
    assert loaded.noise.tolist() == [1, 2]
    assert loaded.wavelengths.tolist() == [500, 600]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.ones(3)}, "shape"),
        ({"y": np.full(4, np.nan)}, "NaN"),
        ({"y": np.ones(4, complex)}, "real"),
        ({"y": np.ones(4), "noise": -1}, "noise"),
        ({"y": np.ones((4, 2)), "wavelengths": [500]}, "for 2 bands"),
    ],
)
def test_invalid_capture(options, message):
    with pytest.raises(FewpixError, match=message):
        WholeImageCapture(operator=BasisOperator.create("hadamard", (2, 2)), **options)


def test_coarsest_selection_ignores_measurement_order():
    capture = fewpix.measure(generate_images(16, 16), "hadamard", 1, order="natural")
    expected = BasisOperator.create("hadamard", (16, 16), 0.1).mask
    assert_array_equal(capture.select_coarsest(0.1).operator.mask, expected)
