"""Writing cubes, which are read back with other libraries, and their colour preview."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from spectral import envi

from fewpix import FewpixError
from fewpix.io.cube_preview import compute_colour_matching
from fewpix.io.cubes import write_cube

WAVELENGTHS = np.array([450, 490.25, 530, 570, 610.5])
# The bands' magnitudes span 24 decades.
CUBE = (np.random.default_rng(0).normal(size=(4, 6, 5)) * 1e-6 ** np.arange(5)).astype(np.float32)


def save_cube(path, cube=CUBE, wavelengths=WAVELENGTHS):
    return write_cube(path, np.moveaxis(cube, -1, 0), cube.shape[:2], cube.shape[2], wavelengths)


def render_preview(directory, spectra, wavelengths):
    save_cube(directory / "preview.png", np.array(spectra, np.float32)[None], wavelengths)
    return np.array(Image.open(directory / "preview.png"))[0].astype(int)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_npy_round_trip(tmp_path):
    save_cube(tmp_path / "cube.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "cube.npy"), CUBE, strict=True)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "cube.wavelengths.txt"), WAVELENGTHS)


@pytest.mark.parametrize("band_count", [1, 3, 4, 5])
def test_tiff_round_trip(band_count, tmp_path):
    save_cube(tmp_path / "cube.tif", CUBE[..., :band_count], WAVELENGTHS[:band_count])
    with tifffile.TiffFile(tmp_path / "cube.tif") as tiff:
        bands, labels = tiff.asarray().reshape(-1, 4, 6), tiff.imagej_metadata["Labels"]
    np.testing.assert_array_equal(np.moveaxis(bands, 0, -1), CUBE[..., :band_count], strict=True)
    assert np.ravel(labels).tolist() == [f"{x:g} nm" for x in WAVELENGTHS[:band_count]]


@pytest.mark.parametrize("name", ["cube.hdr", "cube.img"])
def test_envi_round_trip(name, tmp_path):
    save_cube(tmp_path / name)
    image = envi.open(tmp_path / "cube.hdr")
    np.testing.assert_array_equal(image.open_memmap(), CUBE)
    assert (image.bands.centers, image.bands.band_unit) == (WAVELENGTHS.tolist(), "Nanometers")


@pytest.mark.parametrize("name", ["cube.npy", "cube.tif", "cube.hdr", "cube.img", "cube.png"])
def test_earlier_cube_is_replaced(name, tmp_path):
    save_cube(tmp_path / name)
    files = save_cube(tmp_path / name, wavelengths=None)
    assert sorted(tmp_path.iterdir()) == sorted(files)


@pytest.mark.parametrize(
    ("name", "existing"),
    [
        ("cube.tif", "cube.preview.png"),
        ("cube.npy", "cube.wavelengths.txt"),
        ("cube.hdr", "cube.img"),
        ("cube.img", "cube.hdr"),
    ],
)
def test_unrelated_file_is_kept(name, existing, tmp_path):
    (tmp_path / existing).write_bytes(b"notes")
    with pytest.raises(FewpixError, match=f"overwrite .*{existing}"):
        save_cube(tmp_path / name)
    assert read_directory(tmp_path) == {existing: b"notes"}


@pytest.mark.parametrize("name", ["cube.npy", "cube.tif", "cube.hdr"])
@pytest.mark.parametrize("band_count", [4, 6])
def test_error_leaves_earlier_cube(name, band_count, tmp_path):
    save_cube(tmp_path / name)
    expected = read_directory(tmp_path)
    with pytest.raises(FewpixError, match="band"):
        write_cube(tmp_path / name, np.ones((band_count, 4, 6)), (4, 6), 5, WAVELENGTHS)
    assert read_directory(tmp_path) == expected


def test_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(FewpixError, match=r"\.npy, \.tif or \.hdr"):
        save_cube(tmp_path / "cube.jpg")


def test_colour_matching_is_near_cie_table():
    expected = [[0.3362, 0.038, 1.7721], [0.4334, 0.995, 0.0087], [1.0622, 0.631, 0.0008]]
    np.testing.assert_allclose(
        compute_colour_matching(np.array([450, 550, 600])), expected, atol=0.02
    )


@pytest.mark.parametrize(
    "wavelengths", [np.linspace(400, 700, 30), np.linspace(700, 400, 30), np.arange(900, 930), None]
)
def test_preview_colours(wavelengths, tmp_path):
    ranks = np.arange(30) if wavelengths is None else wavelengths.argsort().argsort()
    spectra = [ranks >= 20, (ranks >= 11) & (ranks < 16), ranks < 9, np.ones(30)]
    pixels = render_preview(tmp_path, 1e-9 * np.array(spectra), wavelengths)
    assert pixels[:3].argmax(1).tolist() == [0, 1, 2]
    assert pixels[3].min() > 220


def test_preview_removes_tint_but_keeps_hue(tmp_path):
    wavelengths = np.linspace(400, 700, 30)
    assert render_preview(tmp_path, [np.linspace(1, 1.8, 30)], wavelengths).min() == 255
    assert render_preview(tmp_path, [0.02 + (wavelengths > 600)], wavelengths)[0, 1:].max() < 100


def test_black_cube_has_black_preview(tmp_path):
    assert not render_preview(tmp_path, np.zeros((2, 5)), WAVELENGTHS).any()
