"""`read_camera_frames` returns exposures in their stored units."""

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image

from fewpix.core import files
from fewpix.core.errors import FewpixError
from fewpix.io.images import read_camera_frames

COLOUR = np.random.default_rng(0).integers(0, 4096, (7, 10, 12, 3), np.uint16)
GREY = COLOUR[..., 0].copy()


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        (GREY * 0.37 - 9, {}),
        (GREY.astype(np.int32) - 99, {"byteorder": ">", "bigtiff": True}),
        (GREY, {"compression": "lzw"}),
        (GREY, {"bitspersample": 12}),
        (GREY, {"truncate": True}),
        (GREY, {"imagej": True, "truncate": True, "byteorder": ">"}),
        (GREY, {"volumetric": True, "tile": (16, 16)}),
        (COLOUR, {"photometric": "rgb"}),
    ],
)
def test_tiff_stack_keeps_values(tmp_path, frames, options):
    tifffile.imwrite(tmp_path / "a.tif", frames, **options)
    np.testing.assert_array_equal(read_camera_frames([tmp_path / "a.tif"]), frames, strict=True)


@pytest.mark.parametrize("preview_index", [0, 3, 7])
def test_preview_is_skipped(tmp_path, preview_index):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for index, frame in enumerate([*GREY, None]):
            if index == preview_index:
                file.write(GREY[0, ::2, ::2], subfiletype=1)
            if frame is not None:
                file.write(frame)
    np.testing.assert_array_equal(read_camera_frames([tmp_path / "a.tif"]), GREY)


def test_grey_frames_are_promoted_to_colour(tmp_path):
    frames = COLOUR.copy()
    frames[[0, 4]] = GREY[[0, 4], ..., None]
    paths = [tmp_path / f"{index}.png" for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        path.write_bytes(png_encode(frame))
    np.testing.assert_array_equal(read_camera_frames(paths), frames)


def test_pgm_is_not_scaled(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 12 10 4095\n" + GREY[0].astype(">u2").tobytes())
    np.testing.assert_array_equal(read_camera_frames([tmp_path / "a.pgm"]), GREY[:1])


@pytest.mark.parametrize("other", [GREY[1, 1:], GREY[1].astype(np.uint8)], ids=["size", "type"])
def test_mismatched_frame_is_refused(tmp_path, other):
    Image.fromarray(GREY[0]).save(tmp_path / "a.png")
    Image.fromarray(other).save(tmp_path / "b.png")
    with pytest.raises(FewpixError, match=r"b\.png has a frame"):
        read_camera_frames([tmp_path / "a.png", tmp_path / "b.png"])


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"imagej": True}])
@pytest.mark.parametrize("fraction", [0.05, 0.3, 0.6, 0.9])
def test_truncated_stack_is_refused(tmp_path, options, fraction):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, **options)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FewpixError, match=r"a\.tif"):
        read_camera_frames([path])


def test_oversized_stack_is_refused_after_one_page(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", GREY, compression="zlib")
    decoded, decode = [], tifffile.TiffPage.asarray
    monkeypatch.setattr(tifffile.TiffPage, "asarray", lambda p: decoded.append(p) or decode(p))
    monkeypatch.setattr(files, "MAX_ARRAY_BYTES", GREY.nbytes - 1)
    with pytest.raises(FewpixError, match="stack of frames"):
        read_camera_frames([tmp_path / "a.tif"])
    assert len(decoded) == 1
