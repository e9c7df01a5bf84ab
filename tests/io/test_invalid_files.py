"""Every reader raises FewpixError on an oversized or corrupt file."""

import contextlib
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.io import savemat
from skimage.data import astronaut

from fewpix import Capture, FewpixError
from fewpix.core import files
from fewpix.io.array_io import read_numeric_array
from fewpix.io.images import write_image
from fewpix.io.measurement_files import open_measurements
from fewpix.io.video import Video
from fewpix.sensing.clip import Clip
from graphs import build_small_model

MODEL = build_small_model()
FRAMES = np.stack([astronaut()[100 + n : 108 + n, 200:212] for n in range(4)])
CAPTURE = MODEL.measure(FRAMES[0, ..., 0])


def decode_file(path):
    content = open_measurements(path, MODEL.sensing, size=CAPTURE.size)
    return list(MODEL.stream(content if isinstance(content, Clip) else [content]))


def read_video_frames(path):
    return list(Video.load(path))


def test_oversized_capture_is_refused():
    with pytest.raises(FewpixError, match="a frame has up to"):
        Capture(CAPTURE.y, (2**15, 2**15 + 1), MODEL.sensing)


def test_oversized_archive_is_refused_before_reading(tmp_path, monkeypatch):
    CAPTURE.save(tmp_path / "a.npz")
    monkeypatch.setattr(files, "MAX_ARRAY_BYTES", 100)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(FewpixError, match="is larger than"):
        Capture.load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("shape", "read", "message"),
    [
        ((2**15, 2**15 + 1), Video.load, "a frame has up to"),
        ((2, 2**15, 2**15 + 1, 3), Video.load, "a frame has up to"),
        ((2**15, 2**15, 5), read_numeric_array, "truncated"),
        ((2**15, 2**15, 5), open_measurements, "larger than 4 GiB"),
        ((2, 2**15, 2**15, 5), lambda path: list(open_measurements(path)), "larger than 4 GiB"),
    ],
)
def test_oversized_npy_is_refused_by_header(tmp_path, shape, read, message):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(FewpixError, match=message):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.mat", "a.txt", "frames"])
def test_oversized_array_is_refused(tmp_path, monkeypatch, name):
    savemat(tmp_path / "a.mat", {"y": CAPTURE.y}, do_compression=True)
    np.savetxt(tmp_path / "a.txt", CAPTURE.y.ravel())
    Video(FRAMES).save(tmp_path / "frames")
    monkeypatch.setattr(files, "MAX_ARRAY_BYTES", 100)
    monkeypatch.setattr("fewpix.io.delimited_text.MAX_TEXT_BYTES", 100)
    monkeypatch.setattr("scipy.io.matlab.loadmat", None)
    with pytest.raises(FewpixError, match="is larger than"):
        read_numeric_array(tmp_path / name)


@given(magic=st.sampled_from([b"RIFF", bytes.fromhex("1a45dfa3")]), payload=st.binary(max_size=24))
def test_random_movie_header_is_refused(tmp_path_factory, magic, payload):
    (path := tmp_path_factory.getbasetemp() / "header.mkv").write_bytes(magic + payload)
    with pytest.raises(FewpixError):
        Video.load(path)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Return (path, valid content, reader) for a file of each format."""
    directory = tmp_path_factory.mktemp("samples")
    CAPTURE.save(directory / "still.npz")
    MODEL.measure(Video(FRAMES, 5), chroma=2).save(directory / "clip.npz")
    np.save(directory / "stack.npy", [CAPTURE.y] * 2)
    np.savetxt(directory / "table.csv", CAPTURE.y.reshape(-1, 5), delimiter=",")
    np.save(directory / "a.npy", np.asfortranarray(CAPTURE.y, ">f8"))
    np.savez_compressed(directory / "b.npz", data=CAPTURE.y, gain=2, note="lamp on")
    write_image(directory / "video.png", FRAMES[0])
    for suffix in (".tif", ".gif", ".mp4", ".npy"):
        Video(FRAMES, 5).save(directory / f"video{suffix}")
    return [
        (path, path.read_bytes(), read_video_frames if path.stem == "video" else decode_file)
        for path in sorted(directory.iterdir())
    ]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(seed=st.integers(0, 2**32))
@example(seed=445)  # A ZIP central directory entry with a negative offset.
def test_corrupt_file_raises_only_fewpix_error(samples, seed):
    rng = np.random.default_rng(seed)
    path, original, read = samples[rng.integers(len(samples))]
    content = bytearray(original)
    for _ in range(rng.integers(1, 4)):
        # Half of the changes are in the first or last 200 bytes, where headers and indexes are.
        max_offset = min(len(content), rng.choice([200, len(content)]))
        content[rng.integers(-max_offset, max_offset)] = rng.choice([0, 255, 57, rng.integers(256)])
    path.write_bytes(content)
    with contextlib.suppress(FewpixError):
        read(path)


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
@pytest.mark.parametrize("member", ["header.npy", "y.npy"])
@pytest.mark.parametrize("scene", [FRAMES[0], Video(FRAMES)], ids=["still", "clip"])
def test_wrong_compression_method_is_refused(tmp_path, scene, member, method):
    MODEL.measure(scene).save(path := tmp_path / "a.npz")
    content = bytearray(path.read_bytes())
    # In a central directory entry, the method field is 36 bytes before the file name.
    content[content.rindex(member.encode()) - 36] = method
    path.write_bytes(content)
    with pytest.raises(FewpixError, match="damaged"):
        decode_file(path)
