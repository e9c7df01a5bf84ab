"""Videos and clips stream through files and targets in bounded memory, and match their stills."""

import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from skimage.data import astronaut

import fewpix
from fewpix import FewpixError
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.io.video import Video
from fewpix.sensing.clip import Clip
from graphs import build_small_model

FIXTURES = Path(__file__).parents[1] / "fixtures"
FRAMES = np.stack([astronaut()[100 + n : 113 + n, 200:222] for n in range(5)])
MODEL = build_small_model()


@pytest.mark.parametrize(("frames", "chroma"), [(FRAMES[..., 0], 2), (FRAMES, None), (FRAMES, 3)])
@pytest.mark.parametrize("frame_count", [1, 3, 5])
def test_stored_clip_matches_stills(tmp_path, frames, chroma, frame_count):
    stills = [MODEL.measure(frame, chroma=chroma) for frame in frames[:frame_count]]
    clip = MODEL.measure(Video(iter(frames[:frame_count]), 12.5), chroma=chroma)
    assert clip.save(tmp_path / "a.npz") == frame_count
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["y"], [still.y for still in stills])
    video = MODEL.reconstruct(tmp_path / "a.npz")
    np.testing.assert_array_equal(video, [MODEL.reconstruct(still) for still in stills])
    assert video.fps == 12.5


def test_version_2_clip_is_decoded():
    video = fewpix.load(FIXTURES / "model-1.fewpix").reconstruct(FIXTURES / "capture-2.npz")
    np.testing.assert_array_equal(video, np.load(FIXTURES / "video-2.npy"))
    assert video.fps == 12.5


def test_noise_is_independent_per_frame_and_repeatable():
    clip = MODEL.measure(Video([FRAMES[0]] * 2), 5)
    (first, second), (repeated, _) = clip, clip
    assert (first.y != second.y).all()
    np.testing.assert_array_equal(first.y, repeated.y)


@pytest.mark.parametrize("on", ["hls", "rtl", "sim-board"])
def test_hardware_streams_infinite_clip_in_batches(monkeypatch, on):
    monkeypatch.setattr("fewpix.targets.dispatch.BATCH_PIXELS", 6 * 2**12)
    stills = [MODEL.measure(frame, chroma=1 if on == "hls" else 2) for frame in FRAMES]
    counter = itertools.count()
    infinite_clip = (stills[next(counter) % 5] for _ in itertools.count())
    results = list(itertools.islice(MODEL.stream(infinite_clip, on), 4))
    assert next(counter) == 4
    for result, still in zip(results, stills, strict=False):
        np.testing.assert_array_equal(result.image, MODEL.reconstruct(still))
        assert bool(result.cycles) == (on == "rtl")


@pytest.mark.parametrize("name", ["a.mp4", "a.tif", "a.gif", "a.npy", "frames"])
def test_memory_is_independent_of_frame_count(tmp_path, name):
    # The frame is large compared with the 4 kB of cyclic garbage that Pillow creates per GIF frame.
    frame, model = astronaut()[:192, :192, 0].copy(), fewpix.load("fast-1")

    def measure_peak_memory(frame_count):
        tracemalloc.start()
        Video(ReiterableFrames(lambda: (frame.copy() for _ in range(frame_count)))).save(
            tmp_path / name
        )
        model.measure(tmp_path / name).save(tmp_path / "a.npz")
        model.reconstruct(tmp_path / "a.npz").save(tmp_path / name)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(4)
    # 32 frames already fill the I/O buffers, so any further growth is retained frames.
    assert measure_peak_memory(64) - measure_peak_memory(32) < 32 * frame.size / 4


def test_mismatched_frames_are_refused(tmp_path):
    first = MODEL.measure(FRAMES[0])
    for frames, cause in (
        ([], "no frames"),
        ([first, MODEL.measure(FRAMES[0, 1:])], "frame 2 is 12x22"),
        ([first, MODEL.measure(FRAMES[0], chroma=2)], "frame 2 is 13x22 in luma"),
        ([first, build_small_model(seed=1).measure(FRAMES[0])], "other kernels"),
    ):
        with pytest.raises(FewpixError, match=cause):
            Clip(frames).save(tmp_path / "a.npz")
    assert not list(tmp_path.iterdir())


def test_bit_flip_in_clip_is_detected(tmp_path):
    MODEL.measure(Video(FRAMES)).save(path := tmp_path / "a.npz")
    content = bytearray(path.read_bytes())
    content[content.index(MODEL.measure(FRAMES[2]).y.tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(FewpixError, match="damaged"):
        list(Clip.load(path))
