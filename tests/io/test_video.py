"""Reading videos that other programs wrote, and round trips through each video format."""

import itertools
from types import SimpleNamespace

import av
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.data import astronaut

from fewpix.core.errors import FewpixError
from fewpix.io.images import convert_to_scene, quantise_to_uint8, write_image
from fewpix.io.video import Video, get_video_format, read_image_or_video
from fewpix.metrics import compute_psnr

# Frames 2 and 3 are equal. The first colour frame is black, so it has equal channels.
COLOUR = np.stack([astronaut()[90 + 3 * n : 138 + 3 * n, 180:250] for n in (0, 1, 2, 2, 3, 4)])
GREY = COLOUR[..., 1].copy()
COLOUR[0] = 0


def encode_pixels(path, frames, codec="libx264", pixel_format="yuv444p", rotation=0, **options):
    with av.open(path, "w", options=options) as file:
        height, width = frames.shape[1:3]
        stream = file.add_stream(codec, 24, {"crf": "8"}, width=width, height=height)
        stream.codec_context.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        file.mux(stream.encode())


@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("name", ["a.TIF", "it's é: $x", "a.v2/", "a.npy"])
def test_lossless_round_trip(tmp_path, name, frames):
    Video(iter(frames), 30000 / 1001).save(path := f"{tmp_path}/{name}")
    video = Video.load(path)
    np.testing.assert_array_equal(video, frames)
    assert video.fps == (None if name == "a.npy" else pytest.approx(30000 / 1001))


@pytest.mark.parametrize("frames", [GREY, COLOUR, COLOUR[:, 1:, 3:]], ids=["grey", "rgb", "odd"])
@pytest.mark.parametrize("name", ["http:é.MP4", "a.mkv", "a.avi", "a.gif"])
def test_lossy_round_trip(tmp_path, name, frames):
    Video(frames, 100 / 3).save(tmp_path / name)
    video = Video.load(tmp_path / name)
    decoded = np.asarray(video)
    assert decoded.shape == frames.shape
    assert compute_psnr(decoded, frames) > 37
    assert abs((decoded.astype(float) - frames).mean()) < 0.5
    assert video.fps == pytest.approx(100 / 3, 1e-3)


def test_grey_gif_keeps_pixels_and_frame_rate(tmp_path):
    Video(GREY, 30).save(tmp_path / "a.gif")
    np.testing.assert_array_equal(video := Video.load(tmp_path / "a.gif"), GREY)
    assert video.fps == 30
    with pytest.raises(FewpixError, match="cannot show 240"):
        Video(GREY, 240).save(tmp_path / "b.gif")


def test_tiff_has_imagej_metadata(tmp_path):
    Video(COLOUR, 12.5).save(tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert file.series[0].axes == "TYXS"
        assert file.imagej_metadata["fps"] == 12.5


@pytest.mark.parametrize(
    "save",
    [
        lambda path: tifffile.imwrite(path, GREY),
        lambda path: tifffile.imwrite(path, GREY.astype(">u2") * 257, bigtiff=True),
        lambda path: tifffile.imwrite(path, GREY / 255, compression="zlib"),
        lambda path: tifffile.imwrite(
            path, GREY, imagej=True, truncate=True, metadata={"axes": "TYX"}
        ),
        lambda path: Image.fromarray(GREY[0]).save(
            path,
            append_images=map(Image.fromarray, GREY[1:]),
            save_all=True,
            compression="tiff_lzw",
        ),
    ],
)
def test_tiff_stack_variants(tmp_path, save):
    save(tmp_path / "a.tif")
    Video.load(tmp_path / "a.tif").save(tmp_path / "b.npy")
    frames = [quantise_to_uint8(convert_to_scene(frame)) for frame in np.load(tmp_path / "b.npy")]
    np.testing.assert_array_equal(frames, GREY)


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_delta_encoded_animation(tmp_path, name):
    frames = np.repeat(GREY[:1], 4, 0)
    for index, frame in enumerate(frames):
        frame[8 * index : 8 * index + 9, 5:20] = 255
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / name, save_all=True, append_images=rest, duration=50, lossless=True)
    np.testing.assert_array_equal(video := Video.load(tmp_path / name), frames)
    assert video.fps == 20


def test_display_rotation_is_applied(tmp_path):
    encode_pixels(tmp_path / "a.mov", np.rot90(COLOUR, 1, (1, 2)), rotation=-90)
    assert compute_psnr(np.asarray(Video.load(tmp_path / "a.mov")), COLOUR) > 35


def test_directory_is_read_in_natural_order(tmp_path):
    for index, frame in zip((1, 2, 9, 10, 11, 100), GREY, strict=True):
        write_image(tmp_path / f"{'Ff'[index % 2]}rame{index}.png", frame)
    write_image(tmp_path / "thumbnails/frame3.png", GREY[0, :8])
    (tmp_path / "._frame1.png").touch()
    (tmp_path / "notes.txt").touch()
    np.testing.assert_array_equal(Video.load(tmp_path), GREY)
    write_image(tmp_path / "logo.png", GREY[0, :8])
    with pytest.raises(FewpixError, match=r"logo\.png has the size"):
        Video.load(tmp_path)


def test_planar_colour_is_refused(tmp_path):
    planes = np.moveaxis(COLOUR[1], 2, 0)
    np.save(tmp_path / "a.npy", planes)
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True)
    for name, cause in (("a.npy", "`fps=`"), ("a.tif", "save it as RGB")):
        with pytest.raises(FewpixError, match=cause):
            read_image_or_video(tmp_path / name)
    np.testing.assert_array_equal(Video.load(tmp_path / "a.npy", 5), planes)


@pytest.mark.parametrize("fraction", [0, 0.4, 0.7, 0.93])
@pytest.mark.parametrize("name", ["a.mp4", "web.mp4", "a.mkv", "a.avi", "a.tif", "a.gif", "a.npy"])
def test_truncated_video_is_refused(tmp_path, name, fraction):
    if name == "web.mp4":
        encode_pixels(tmp_path / name, COLOUR, movflags="faststart")
    else:
        Video(COLOUR).save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(FewpixError, match=name):
        list(Video.load(tmp_path / name))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_truncation_at_packet_boundary_is_refused(tmp_path, name):
    encode_pixels(path := tmp_path / name, COLOUR)
    with av.open(str(path)) as file:
        last_packet = bytes(list(file.demux())[3])
    content = path.read_bytes()
    path.write_bytes(content[: content.index(last_packet) + len(last_packet)])
    with pytest.raises(FewpixError, match="truncated"):
        list(Video.load(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_stream_without_length_is_read(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        encode_pixels(SimpleNamespace(name=name, write=file.write), COLOUR)
    assert len(list(Video.load(tmp_path / name))) == len(COLOUR)


def test_tiff_previews_are_skipped(tmp_path):
    for count in (1, 3):
        with tifffile.TiffWriter(tmp_path / "a.tif") as file:
            for frame in GREY[:count]:
                file.write(frame)
                file.write(frame[::4, ::4], subfiletype=1)
        np.testing.assert_array_equal(
            read_image_or_video(tmp_path / "a.tif"), GREY[:count].squeeze()
        )


def test_playlist_is_refused(tmp_path):
    Video(GREY).save(tmp_path / "a.mp4")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(FewpixError, match="not a video"):
        Video.load(tmp_path / "list.mp4")


@pytest.mark.parametrize("name", ["a.mp4", "a.tif", "a.gif", "a.npy", "frames"])
def test_failed_save_keeps_previous_output(tmp_path, name):
    Video(GREY).save(tmp_path / name)
    expected = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(FewpixError, match="frame 7 has shape"):
        Video(itertools.chain(GREY[::-1], COLOUR)).save(tmp_path / name)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == expected


def test_only_generated_directory_is_replaced(tmp_path):
    Video(GREY).save(tmp_path / "generated")
    Video(GREY[:2]).save(tmp_path / "generated")
    np.testing.assert_array_equal(Video.load(tmp_path / "generated"), GREY[:2])
    write_image(tmp_path / "external/000001.png", GREY[0])
    (tmp_path / "generated/notes.txt").touch()
    for name in ("generated", "external"):
        with pytest.raises(FewpixError, match="new directory"):
            Video(GREY).save(tmp_path / name)


def encode_frames(path, frames, codec, pixel_format, timestamps=None, matrix=None):
    """Encode `av.VideoFrame`s losslessly at a nominal 25 fps, at `timestamps` in 1/25 s."""
    with av.open(path, "w") as file:
        options = {"qp": "0"} if codec == "libx264" else {}
        stream = file.add_stream(codec, 25, options, width=frames[0].width, height=frames[0].height)
        stream.codec_context.pix_fmt = pixel_format
        stream.set_display_matrix(matrix)
        for timestamp, frame in zip(timestamps or itertools.count(), frames, strict=False):
            frame.pts = timestamp
            file.mux(stream.encode(frame))
        file.mux(stream.encode())


@pytest.mark.parametrize(
    "coefficients",
    [
        *((x, 0, 0, y) for x, y in itertools.product((1, -1), repeat=2)),
        *((0, x, y, 0) for x, y in itertools.product((1, -1), repeat=2)),
    ],
)
def test_display_matrix_is_applied(tmp_path, coefficients):
    a, b, c, d = coefficients
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    frames = [av.VideoFrame.from_ndarray(frame) for frame in COLOUR[1:3]]
    encode_frames(tmp_path / "a.mov", frames, "png", "rgb24", matrix=matrix)
    y, x = np.indices(COLOUR.shape[1:3])
    rows, columns = b * x + d * y, a * x + c * y
    expected = np.zeros((np.ptp(rows) + 1, np.ptp(columns) + 1, 3), np.uint8)
    expected[rows - rows.min(), columns - columns.min()] = COLOUR[1]
    np.testing.assert_array_equal(np.asarray(Video.load(tmp_path / "a.mov"))[0], expected)


def test_oblique_rotation_is_refused(tmp_path):
    encode_pixels(tmp_path / "a.mp4", COLOUR, rotation=30)
    with pytest.raises(FewpixError, match="multiple of 90"):
        Video.load(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "libx264"), ("a.mp4", "libx264"), ("a.avi", "ffv1")]
)
@pytest.mark.parametrize(
    "timestamps", [(0, 1, 2, 3, 4, 5), (0, 1, 2, 3, 4, 6), (0, 1, 2, 6, 10, 14)]
)
def test_frame_rate_is_mean_rate(tmp_path, name, codec, timestamps):
    frames = [av.VideoFrame.from_ndarray(frame) for frame in COLOUR]
    encode_frames(tmp_path / name, frames, codec, "yuv420p", timestamps)
    assert Video.load(tmp_path / name).fps == pytest.approx(25 * 6 / (timestamps[-1] + 1))


@pytest.mark.parametrize(
    ("pixel_format", "depth"),
    [("gray10le", 10), ("gray12le", 12), ("gray16le", 16), ("gbrp12le", 12)],
)
def test_high_depth_movie_keeps_all_bits(tmp_path, pixel_format, depth):
    shape = (2, 16, 24, 3) if pixel_format.startswith("gbrp") else (2, 16, 24)
    stored = np.random.default_rng(0).integers(0, 2**depth, shape, np.uint16)
    frames = [av.VideoFrame.from_ndarray(frame, pixel_format) for frame in stored]
    encode_frames(tmp_path / "a.mkv", frames, "ffv1", pixel_format)
    scenes = [convert_to_scene(frame) for frame in Video.load(tmp_path / "a.mkv")]
    np.testing.assert_allclose(scenes, stored / (2**depth - 1), atol=2**-depth / 4)


def test_10_bit_yuv_grey_is_grey(tmp_path):
    planes = np.full((24, 32), 512, np.uint16)
    planes[:16] = np.linspace(64, 940, 16 * 32).reshape(16, 32).round()
    frame = av.VideoFrame(32, 16, "yuv420p10le")
    for plane, values in zip(frame.planes, np.split(planes, [16, 20]), strict=True):
        rows = np.frombuffer(plane, np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = values.reshape(plane.height, plane.width)
    encode_frames(tmp_path / "a.mkv", [frame], "ffv1", "yuv420p10le")
    (pixels,) = Video.load(tmp_path / "a.mkv")
    np.testing.assert_allclose(convert_to_scene(pixels), (planes[:16] - 64) / 876, atol=1 / 1023)


def save_undeclared(path, frames):
    """Save uint16 `frames` as other programs do, with no declared bit depth."""
    if path.suffix == ".npy":
        np.save(path, frames)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, frames)
    elif path.suffix == ".mkv":
        frames = [av.VideoFrame.from_ndarray(frame, "gray16le") for frame in frames]
        encode_frames(path, frames, "ffv1", "gray16le")
    else:
        path.mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(path / f"{index}.png")


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.mkv", "frames"])
def test_12_bit_video_needs_bit_depth(tmp_path, name):
    save_undeclared(tmp_path / name, np.rint(GREY / 255 * 4095).astype(np.uint16))
    with pytest.raises(FewpixError, match="`bit_depth=12`"):
        Video.load(tmp_path / name)
    video = Video.load(tmp_path / name, bit_depth=12)
    np.testing.assert_array_equal(
        [quantise_to_uint8(convert_to_scene(frame)) for frame in video], GREY
    )


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.mkv", "frames"])
def test_dark_frame_in_bright_video_is_accepted(tmp_path, name):
    frames = GREY.astype(np.uint16) * 257
    frames[0] //= 50
    save_undeclared(tmp_path / name, frames)
    np.testing.assert_array_equal(Video.load(tmp_path / name), frames)


@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("scale", [np.uint16(3), np.uint16(251), np.float32(1 / 256)])
@pytest.mark.parametrize("name", ["a.tif", "frames", "a.npy"])
def test_uint16_and_float32_round_trip(tmp_path, name, scale, frames):
    Video(GREY).save(tmp_path / name)
    Video(iter(frames * scale), 12.5).save(tmp_path / name)
    video = Video.load(tmp_path / name)
    np.testing.assert_array_equal(video, frames * scale, strict=True)
    assert video.fps == (None if name == "a.npy" else 12.5)


def test_float32_frames_are_not_clipped(tmp_path):
    frames = GREY * np.float32(0.1) - 3
    Video(frames).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), frames, strict=True)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_8_bit_formats_refuse_other_types(name, dtype):
    with pytest.raises(FewpixError, match=rf"{dtype} frames .* \.tif"):
        get_video_format(name, dtype)


def test_float_frames_are_quantised_for_gif(tmp_path):
    Video(GREY / np.float32(255)).save(tmp_path / "a.gif")
    np.testing.assert_array_equal(Video.load(tmp_path / "a.gif"), GREY)


@pytest.mark.parametrize("options", [{}, {"imagej": True, "metadata": {"axes": "TYX"}}])
def test_single_ifd_stack_has_all_frames(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, truncate=True, **options)
    np.testing.assert_array_equal(Video.load(path), GREY)
    path.write_bytes(path.read_bytes()[: 2 * GREY[0].size])
    with pytest.raises(FewpixError, match=r"a\.tif"):
        list(Video.load(path))
