"""Reading, writing and finding still images."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fewpix.core.errors import FewpixError
from fewpix.io.images import find_images, quantise_to_uint8, read_pixels, read_scene, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 20), np.uint8)
COLOUR = np.stack([PIXELS, PIXELS[::-1], 255 - PIXELS], -1)


def create_palette_image():
    image = Image.fromarray(255 - PIXELS)
    image.putpalette([level for index in range(256) for level in [255 - index] * 3])
    return image


def create_rotated_image():
    image = Image.fromarray(np.rot90(PIXELS))
    image.getexif()[0x0112] = 6
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey \u00e9.PNG", Image.fromarray(PIXELS)),
        ("uint16.png", Image.fromarray(PIXELS.astype(np.uint16) * 257)),
        ("uint16.tif", Image.fromarray(PIXELS.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray(PIXELS / np.float32(255))),
        ("palette.tif", create_palette_image()),
        ("rgb.bmp", Image.fromarray(PIXELS).convert("RGB")),
        ("alpha.png", Image.fromarray(PIXELS).convert("LA")),
        ("cmyk.tif", Image.fromarray(PIXELS).convert("CMYK")),
        ("rotated.png", create_rotated_image()),
    ],
)
def test_grey_encodings_give_equal_pixels(tmp_path, name, image):
    image.save(tmp_path / name, **({"exif": image.getexif()} if "rotated" in name else {}))
    np.testing.assert_array_equal(quantise_to_uint8(read_scene(tmp_path / name)), PIXELS)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (PIXELS / 255, {}, PIXELS),
        (PIXELS.astype(">u2") * 257, {"byteorder": ">"}, PIXELS),
        (255 - PIXELS, {"photometric": "miniswhite"}, PIXELS),
        ((255 - PIXELS).astype(np.uint16) * 257, {"photometric": "miniswhite"}, PIXELS),
        (np.rot90(PIXELS), {"extratags": [(274, "H", 1, 6)]}, PIXELS),
        (COLOUR.astype(np.uint16) * 257, {}, COLOUR),
        (COLOUR / np.float32(255), {"photometric": "rgb"}, COLOUR),
        (np.moveaxis(COLOUR, 2, 0), {"photometric": "rgb"}, COLOUR),
        (np.moveaxis(COLOUR, 2, 0) / 255, {"photometric": "rgb"}, COLOUR),
        (np.moveaxis(COLOUR, 2, 0).astype(np.uint16) * 257, {"photometric": "rgb"}, COLOUR),
    ],
)
def test_tiff_sample_formats(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tiff", stored, **options)
    np.testing.assert_array_equal(quantise_to_uint8(read_scene(tmp_path / "a.tiff")), expected)


def test_palette_cmyk_and_alpha_give_rgb(tmp_path):
    posterised = COLOUR // 64 * 85
    posterised[:3] = 255
    Image.fromarray(posterised).quantize().save(tmp_path / "palette.png")
    Image.fromarray(posterised).convert("CMYK").save(tmp_path / "cmyk.tif")
    is_white = (posterised == 255).all(2, keepdims=True)
    rgba = np.where(is_white, [9, 99, 9, 0], np.dstack([posterised, np.full_like(PIXELS, 255)]))
    Image.fromarray(rgba.astype(np.uint8)).save(tmp_path / "alpha.png")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(quantise_to_uint8(read_scene(path)), posterised)


def test_oversized_frame_is_refused_by_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(FewpixError, match="exceeds limit"):
        read_scene(tmp_path / "a.pgm")


@pytest.mark.parametrize("name", ["a.png", "a.TIF", "a.npy", "a.webp", "a"])
def test_uint8_round_trip(tmp_path, name):
    write_image(tmp_path / name, PIXELS)
    np.testing.assert_array_equal(quantise_to_uint8(read_scene(tmp_path / name)), PIXELS)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_truncated_image_is_refused(tmp_path):
    write_image(path := tmp_path / "a.png", PIXELS)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(FewpixError, match="cannot read"):
        read_scene(path)


def test_find_images_recurses_and_skips_hidden_files(tmp_path):
    for name in ("b.png", "nested/twice/a.JPG", "._b.png", ".cache/c.png"):
        write_image(tmp_path / name, PIXELS)
    (tmp_path / "Thumbs.db").touch()
    assert find_images(tmp_path) == [tmp_path / "b.png", tmp_path / "nested/twice/a.JPG"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_orientation_matches_pillow(tmp_path, orientation):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOUR, extratags=[(274, "H", 1, orientation)])
    expected = ImageOps.exif_transpose(Image.open(path))
    np.testing.assert_array_equal(read_pixels(path), expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("1", "group4"),
        ("1", None),
        ("P", "packbits"),
        ("RGB", "tiff_lzw"),
        ("RGBX", None),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
    ],
)
def test_tiff_modes_match_pillow(tmp_path, mode, compression):
    Image.fromarray(COLOUR).convert(mode).save(path := tmp_path / "a.tif", compression=compression)
    expected = Image.open(path).convert("L" if mode == "1" else "RGB")
    np.testing.assert_array_equal(read_pixels(path), expected)


def test_premultiplied_alpha_is_composited(tmp_path):
    alpha = PIXELS[..., None] / 255
    samples = np.dstack([COLOUR / 255 * alpha, alpha])
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    expected = samples[..., :3] + 1 - alpha
    np.testing.assert_allclose(read_scene(tmp_path / "a.tif"), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["a.fits", "a.tif"])
def test_fits_is_refused(tmp_path, name):
    cards = {"SIMPLE": "T", "BITPIX": 8, "NAXIS": 2, "NAXIS1": 20, "NAXIS2": 13}
    header = "".join(f"{key:8}={value:>21}".ljust(80) for key, value in cards.items()) + "END"
    (tmp_path / name).write_bytes(header.ljust(2880).encode() + PIXELS.tobytes().ljust(2880))
    with pytest.raises(FewpixError, match="convert it to TIFF"):
        read_scene(tmp_path / name)


def test_imagej_header_may_count_rgb_samples(tmp_path):
    description = "ImageJ=\nhyperstack=true\nimages=3\nchannels=3\nslices=1\nframes=1"
    tifffile.imwrite(tmp_path / "a.tif", COLOUR, description=description, metadata=None)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), COLOUR)
