"""The live view, without a screen."""

import json
import sys
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.data import camera

import fewpix
from fewpix.io.recording_format import RecordingFormat
from fewpix.workflows.compare_inputs import load_scenes
from fewpix.workflows.live.buffer import RollingBuffer
from fewpix.workflows.live.follow import stream_file
from fewpix.workflows.live.page import serve_page

load_model = cache(fewpix.load)
SIZE = (16, 16)
SCENE = load_scenes(None, SIZE, 1)[0] / 255
PATTERNS = fewpix.BasisPatterns.create("hadamard", SIZE, 0.25)
DEVICE_SOURCE = """
from pathlib import Path

class Bench:
    def show(self, frame):
        self.light = frame[4:12, 2:6].sum() / 255

    def read(self):
        return self.light

display = detector = Bench()

def expose_or_fail(frame):
    raise TimeoutError("no trigger")

def close():
    Path("closed").touch()
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def expose_frame(frame, scene=SCENE):
    return float((frame / 255 * scene).sum())


def run_live(**options):
    defaults = {"model": load_model("hadamard-fast"), "frames": 1}
    if "follow" not in options:
        defaults |= {"size": SIZE} | ({} if "model" in options else {"basis": "hadamard"})
    return fewpix.live(**defaults | options)


def compute_correlation(image, scene=SCENE):
    return np.corrcoef(image.ravel(), scene.ravel())[0, 1]


@given(st.lists(st.integers(0, 20), max_size=8))
def test_buffer_holds_latest_complete_pairs(batch_sizes):
    buffer, count = RollingBuffer(6, lambda n: n - n % 2), 0
    for size in batch_sizes:
        buffer.append_samples(np.arange(count, count + size))
        count += size
    latest = {index % 6: index for index in range(count - count % 2)}
    assert buffer.take_snapshot().samples.tolist() == list(latest.values())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"basis": "fourier", "steps": 3},
        {"basis": "haar"},
        {"model": "dmd-25", "multiplex": True, "size": (32, 32)},
        {"model": "hadamard-fast"},
        {"model": "fast-25", "bench": fewpix.Bench("array"), "size": (32, 32)},
    ],
    ids=["hadamard", "fourier", "haar", "multiplexed", "adaptive", "array"],
)
def test_virtual_bench_shows_scene(options):
    image = run_live(**{"bench": "ideal", "speed": 1e6} | options).image
    assert compute_correlation(image, load_scenes(None, image.shape, 1)[0]) > 0.9


def test_focus_falls_with_blur_at_any_brightness():
    sharp, blurred = (run_live(bench=fewpix.Bench(blur=x, speed=1e6)).focus for x in (0, 1.5))
    dim = run_live(device=lambda frame: expose_frame(frame) / 1000).focus
    assert blurred < 0.8 * sharp
    assert dim == pytest.approx(sharp, rel=0.02)


@pytest.mark.parametrize("model", [None, "fast-25"])
def test_partial_frame_is_shown(model):
    shown, statuses, counter = Event(), [], iter(range(10**6))

    def expose_and_pause(frame):
        if next(counter) == 41:
            assert shown.wait(60)
        return expose_frame(frame)

    def record_status(status):
        if round(status.progress * 128) == 41:
            statuses.append(status)
            shown.set()

    run_live(device=expose_and_pause, on_update=record_status, **{"model": model} if model else {})
    assert compute_correlation(statuses[0].image) > 0.7


def test_acquisition_continues_while_view_is_blocked():
    finished, statuses = Event(), []

    def block_view(status):
        statuses.append(status)
        assert finished.wait(60)

    device = SimpleNamespace(expose=expose_frame, close=finished.set)
    run_live(device=device, on_update=block_view, frames=5)
    assert statuses[-1].frames == 5
    assert len(statuses) <= 3


def test_image_follows_scene_change():
    scenes = iter([SCENE] * 128 + [SCENE[::-1] / 4] * 128)
    image = run_live(device=lambda frame: expose_frame(frame, next(scenes)), frames=2).image
    assert compute_correlation(image, SCENE[::-1]) > 0.9


@pytest.mark.parametrize("model", [None, "fast-25"])
def test_saturation_is_reported_with_image(model):
    options = {"model": model} if model else {}
    status = run_live(
        device=lambda x: min(expose_frame(x), 30 if model else 70),
        full_scale=30 if model else 70,
        **options,
    )
    assert status.saturated > 0
    assert status.image is not None


def test_spectrum_is_averaged():
    image = run_live(device=lambda frame: expose_frame(frame) * np.arange(1, 9)).image
    assert compute_correlation(image) > 0.9


def test_interrupt_returns_status_and_closes_device():
    closed, counter = Event(), iter(range(10**6))

    def expose_until_interrupt(frame):
        if next(counter) == 192:
            raise KeyboardInterrupt
        return expose_frame(frame)

    status = run_live(
        device=SimpleNamespace(expose=expose_until_interrupt, close=closed.set), frames=None
    )
    assert (status.frames, status.progress) == (1, 0.5)
    assert closed.is_set()


def test_dark_detector_gives_no_image():
    with pytest.raises(fewpix.FewpixError, match="no signal"):
        run_live(device=lambda frame: 0)


def test_nan_is_reported():
    with pytest.raises(fewpix.FewpixError, match="not finite"):
        run_live(device=lambda frame: np.nan, frames=None)


def test_device_file(run_command):
    Path("rig.py").write_text(DEVICE_SOURCE)
    result = run_command("live --device rig.py --size 16x16 --frames 1 -o view.png --json")
    np.testing.assert_allclose(json.loads(result.stdout)["centroid"], (0, -4), atol=0.3)
    assert np.asarray(Image.open("view.png"))[256, 128].min() > 150
    assert Path("closed").exists()


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("rig.py:expose_or_fail", "exposure 0: TimeoutError: no trigger (rig.py, line 14)"),
        ("rig:expose_or_fail", "TimeoutError: no trigger"),
        ("rig:Path.cwd", "TypeError"),
        ("missing.py", "cannot load --device missing.py: FileNotFoundError"),
        ("math", "must define `display`"),
    ],
)
def test_device_error(device, message, run_command):
    Path("rig.py").write_text(DEVICE_SOURCE)
    line = f"live --device {device} -m fast-10 -o view.png"
    assert message in run_command(line, exit_code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device rig.py --bench lab", "--device or --bench"),
        ("--follow a.csv", "need each other"),
        ("--follow a.csv --patterns frames --size 8x8", "omit --size"),
        ("--column 2", "--column needs --follow"),
        ("-m fast-10 --dither", "--dither needs --basis"),
        ("-m fast-10 --basis haar", "need an adaptive model"),
        ("--scene view.png", "is an input"),
    ],
)
def test_invalid_options(arguments, message, run_command):
    Image.fromarray(camera()[:16, :16]).save("view.png")
    assert message in run_command(f"live {arguments} -o view.png", exit_code=1).stderr


@pytest.mark.parametrize("has_model", [False, True])
def test_follow_recording(has_model):
    patterns = load_model("dmd-25").patterns(SIZE) if has_model else PATTERNS
    fewpix.write_patterns(patterns, "frames")
    pairs = np.reshape([expose_frame(frame) for frame in patterns.iterate_frames()], (-1, 2))
    np.savetxt("log.csv", np.append([0] * 3, pairs[:, ::-1].repeat(2)), header="volts")
    options = {"start": 3, "samples": 2, "positive_first": True, "model": None}
    image = run_live(follow="log.csv", patterns="frames", **options).image
    assert compute_correlation(image) > 0.9


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_is_read_in_complete_lines(newline):
    lines = ["\ufefftime;volts", *(f"{index};{index},5" for index in range(150)), ""]
    data, path = newline.join(lines).encode(), Path("log.csv")
    stream, batches = stream_file(path, RecordingFormat(column=2)), []
    for stop in (None, 8, 17, 22, 43, 1000, 1003, len(data)):
        if stop:
            path.write_bytes(data[:stop])
        batches.append(next(stream).ravel())
    np.testing.assert_array_equal(np.concatenate(batches), np.arange(150) + 0.5)


@pytest.mark.parametrize("text", ["1\n", "3\n4\n"])
def test_rewritten_file_restarts(text):
    (path := Path("log.txt")).write_text("1\n2\n")
    next(stream := stream_file(path, RecordingFormat()))
    path.write_text(text)
    assert next(stream) is None
    assert next(stream).ravel().tolist() == list(map(int, text.split()))


def test_npy_is_read_up_to_nan():
    np.save("log.npy", [1] * 1000 + [np.nan] * 2)
    next(stream := stream_file(Path("log.npy"), RecordingFormat()))
    np.load("log.npy", "r+")[1000] = 3
    assert next(stream).tolist() == [3]


def test_raw_file_is_read_in_complete_samples():
    data, path = np.arange(20, dtype="<i2").tobytes(), Path("log.bin")
    path.write_bytes(data[:33])
    next(stream := stream_file(path, RecordingFormat(raw_dtype="int16")))
    path.write_bytes(data)
    assert next(stream).ravel().tolist() == [16, 17, 18, 19]


def request_path(url, path, host=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", path, headers={"Host": host} if host else {})
    return connection.getresponse()


def test_page_serves_view():
    urls, pictures = [], []

    def fetch_picture(status):
        pictures.append(np.asarray(Image.open(request_path(urls[0], "/view.png"))))

    run_live(
        device=expose_frame, output="a.png", port=0, on_serve=urls.append, on_update=fetch_picture
    )
    np.testing.assert_array_equal(pictures[-1], Image.open("a.png"))


@pytest.mark.parametrize(
    ("path", "host", "status"),
    [("/", "localhost:1", 200), ("/other", None, 404), ("/view.png", "other.invalid", 403)],
)
def test_page_status(path, host, status):
    with serve_page(0) as server:
        assert request_path(server.url, path, host).status == status


def test_occupied_port_is_reported():
    with serve_page(0) as server, pytest.raises(fewpix.FewpixError, match="cannot serve"):
        run_live(port=server.server_port)
