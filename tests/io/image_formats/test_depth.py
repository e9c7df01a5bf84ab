"""Declared and undeclared bit depths, and images written as uint16 and float32."""

import io

import numpy as np
import pytest
import tifffile
from imagecodecs import apng_encode, png_encode
from PIL import Image, PngImagePlugin

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.io.images import check_image_name, read_pixels, read_scene, validate_image, write_image
from fewpix.io.video import Video
from fewpix.optics.scene_calibration import read_reference_pair

COLOUR = np.random.default_rng(0).random((18, 20, 3))
GREY = COLOUR[..., 0]


def quantise_scene(scene, depth):
    return np.rint(scene * (2**depth - 1)).astype(np.uint16)


def save_png(path, pixels, depth=None):
    content, chunk = png_encode(np.ascontiguousarray(pixels)), io.BytesIO()
    if depth:
        PngImagePlugin.putchunk(chunk, b"sBIT", bytes([depth] * np.atleast_3d(pixels).shape[2]))
    path.write_bytes(content[:33] + chunk.getvalue() + content[33:])


def save_netpbm(path, pixels, depth=16):
    header = f"P{pixels.ndim + 3}\n# camera\n{pixels.shape[1]} {len(pixels)}\n{2**depth - 1}\n"
    path.write_bytes(header.encode() + pixels.astype(">u2").tobytes())


def save_ome(path, pixels, depth):
    tifffile.imwrite(path, pixels, ome=True, metadata={"SignificantBits": depth})


def save_npy(path, pixels):
    with open(path, "wb") as file:
        np.save(file, pixels.astype(">u2"))


DECLARING_WRITERS = {
    "sbit": save_png,
    "sbit-scaled": lambda path, pixels, depth: save_png(
        path, quantise_scene(pixels / (2**depth - 1), 16), depth
    ),
    "maxval": save_netpbm,
    "ome": save_ome,
    "ome-scaled": lambda path, pixels, depth: save_ome(
        path, quantise_scene(pixels / (2**depth - 1), 16), depth
    ),
    "packed": lambda path, pixels, depth: tifffile.imwrite(path, pixels, bitspersample=depth),
    "max-sample-value": lambda path, pixels, depth: tifffile.imwrite(
        path, pixels, extratags=[(281, "H", 1, 2**depth - 1)]
    ),
}


@pytest.mark.parametrize("scene", [GREY, COLOUR * 0.4], ids=["grey", "dim-colour"])
@pytest.mark.parametrize("depth", [10, 12, 14])
@pytest.mark.parametrize("writer", DECLARING_WRITERS)
def test_declared_depth_is_honoured(tmp_path, writer, depth, scene):
    DECLARING_WRITERS[writer](tmp_path / "image", quantise_scene(scene, depth), depth)
    np.testing.assert_allclose(read_scene(tmp_path / "image"), scene, atol=2**-depth)


@pytest.mark.parametrize("scene", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("depth", [8, 10, 12, 14])
@pytest.mark.parametrize("save", [save_png, save_netpbm, tifffile.imwrite, save_npy])
def test_undeclared_depth_needs_option(tmp_path, save, depth, scene):
    save(path := tmp_path / "image", pixels := quantise_scene(scene, depth))
    with pytest.raises(FewpixError, match=f"`bit_depth={depth}` for"):
        read_scene(path)
    np.testing.assert_allclose(read_scene(path, bit_depth=depth), scene, atol=2**-depth)
    np.testing.assert_array_equal(read_pixels(path, bit_depth=16), pixels)


@pytest.mark.parametrize(("bit_depth", "cause"), [(10, "does not fit"), (0, "1 to 16")])
def test_wrong_bit_depth_is_refused(tmp_path, bit_depth, cause):
    save_png(tmp_path / "a.png", quantise_scene(GREY, 12))
    with pytest.raises(FewpixError, match=cause):
        read_scene(tmp_path / "a.png", bit_depth=bit_depth)


@pytest.mark.parametrize(("declared", "option"), [(16, 12), (12, 16), (12, 10)])
def test_option_overrides_only_declared_16_bits(tmp_path, declared, option):
    save_ome(tmp_path / "a.tif", quantise_scene(GREY, 12), declared)
    np.testing.assert_allclose(read_scene(tmp_path / "a.tif", bit_depth=option), GREY, atol=2**-12)


def test_image_maximum_in_tag_declares_nothing(tmp_path):
    pixels = quantise_scene(GREY / 2, 12)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(281, "H", 1, int(pixels.max()))])
    with pytest.raises(FewpixError, match="`bit_depth="):
        read_scene(tmp_path / "a.tif")


def test_dark_sbit_data_with_unknown_alignment_is_refused(tmp_path):
    save_png(tmp_path / "a.png", quantise_scene(GREY / 20, 12) << 4, 12)
    with pytest.raises(FewpixError, match="`bit_depth="):
        read_scene(tmp_path / "a.png")


def test_black_sbit_frame_uses_video_white_level(tmp_path):
    for index, scene in enumerate([GREY * 0, GREY]):
        save_png(tmp_path / f"{index}.png", quantise_scene(scene, 12), 12)
    np.testing.assert_allclose(np.asarray(Video.load(tmp_path))[1] / 65535, GREY, atol=2**-12)


@pytest.mark.parametrize("save", [save_png, tifffile.imwrite])
def test_16_bit_alpha_is_composited(tmp_path, save):
    alpha = GREY[::-1, :, None]
    save(tmp_path / "image", quantise_scene(np.dstack([COLOUR, alpha]), 16))
    np.testing.assert_allclose(read_scene(tmp_path / "image"), 1 - (1 - COLOUR) * alpha, atol=1e-4)


def test_16_bit_colour_animation_keeps_all_bits(tmp_path):
    frames = quantise_scene(np.stack([COLOUR, COLOUR[::-1], 1 - COLOUR]), 16)
    (tmp_path / "a.png").write_bytes(apng_encode(frames))
    np.testing.assert_array_equal(Video.load(tmp_path / "a.png"), frames)


def test_uint16_array_is_full_range():
    pixels, model = quantise_scene(GREY, 12), fewpix.load("fast-10")
    np.testing.assert_allclose(model.measure(pixels).y, model.measure(pixels / 65535).y, atol=1e-6)


@pytest.mark.parametrize("source", ["images", "images/a.png"])
def test_evaluate_takes_bit_depth(tmp_path, source):
    write_image(tmp_path / "reference.png", quantise_scene(quantise_scene(GREY, 12) / 4095, 16))
    (tmp_path / "images").mkdir()
    save_png(tmp_path / "images/a.png", quantise_scene(GREY, 12))
    result = fewpix.evaluate("fast-10", tmp_path / source, bit_depth=12)
    assert result.psnr == fewpix.evaluate("fast-10", tmp_path / "reference.png").psnr


@pytest.mark.parametrize("scene", [GREY, COLOUR], ids=["grey", "colour"])
def test_read_reference_pair_takes_bit_depth(tmp_path, scene):
    fewpix.load("fast-10").measure(scene).save(tmp_path / "a.npz")
    save_png(tmp_path / "a.png", quantise_scene(scene, 12))
    _, reference = read_reference_pair(tmp_path / "a.npz", tmp_path / "a.png", bit_depth=12)
    np.testing.assert_allclose(reference, scene, atol=2**-12)


@pytest.mark.parametrize("scene", [GREY, COLOUR, GREY / 50, COLOUR / 50, GREY[:3, :4], GREY[:1]])
@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.ppm", "a.pgm", "a.npy", "a"])
def test_uint16_round_trip(tmp_path, name, scene):
    write_image(tmp_path / name, pixels := quantise_scene(scene, 16))
    np.testing.assert_array_equal(read_pixels(tmp_path / name), pixels, strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "a.npy"])
def test_other_readers_accept_declared_uint16(tmp_path, name):
    write_image(path := tmp_path / name, pixels := quantise_scene(GREY / 50, 16))
    np.testing.assert_array_equal(np.load(path) if name == "a.npy" else Image.open(path), pixels)


@pytest.mark.parametrize("scene", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(("name", "load"), [("a.tif", tifffile.imread), ("a.npy", np.load)])
def test_float32_is_written_unclipped(tmp_path, name, load, scene):
    write_image(tmp_path / name, pixels := (900 * scene - 7).astype(np.float32))
    np.testing.assert_array_equal(load(tmp_path / name), pixels, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.jpg", "uint16"), ("a.bmp", "uint16"), ("a.png", "float32"), ("a", "float32")],
)
def test_unsupported_dtype_is_refused(name, dtype):
    with pytest.raises(FewpixError, match=rf"{dtype}; .*\.tif"):
        check_image_name(name, dtype)


@pytest.mark.parametrize("scene", [GREY * 1.24, GREY * 1.1, GREY - 0.1])
def test_large_clipping_error_is_refused(tmp_path, scene):
    tifffile.imwrite(tmp_path / "a.tif", scene.astype(np.float32))
    with pytest.raises(FewpixError, match=r"scale or clip it to 0\.\.1"):
        read_scene(tmp_path / "a.tif")


def test_sparse_overshoot_is_accepted():
    scene = GREY.copy()
    scene[0, :2] = 1.03, -0.03
    assert validate_image(scene) is scene
