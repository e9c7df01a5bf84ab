import json
import os
from pathlib import Path

import numpy as np
import pytest
from skimage.data import astronaut

import fewpix
from fewpix.io.video import Video
from fewpix.metrics import compute_psnr

FRAMES = np.stack([astronaut()[80 + n : 120 + n, 180:250] for n in range(11)])
GREY = FRAMES[..., 1]


def reconstruct_frames(frames, **options):
    model = fewpix.load("fast-10")
    return [model.reconstruct(model.measure(frame, **options)) for frame in frames]


@pytest.mark.parametrize(
    ("source", "output"), [("a.tif", "b/"), ("a", "b.mp4"), ("a.mp4", "b.gif"), ("a.gif", "b.tif")]
)
def test_round_trip_keeps_frame_rate(fewpix_command, source, output):
    Video(FRAMES, 12.5).save(source)
    measured = json.loads(fewpix_command(f"measure {source} --chroma 2 -o clip.npz --json"))
    assert (
        measured["readings"]
        == 11 * (3 * 5 + 2 * 2 * 3) * 26
        == round(measured["rate"] * FRAMES.size)
    )
    record = json.loads(fewpix_command(f"reconstruct clip.npz -o {output} --json"))
    assert (record["frames"], record["fps"], record["pixels"]) == (11, 12.5, GREY.size)
    video = Video.load(output)
    assert video.fps == 12.5
    assert (
        compute_psnr(np.asarray(video), np.array(reconstruct_frames(Video.load(source), chroma=2)))
        > 38
    )


def test_evaluate_scores_each_frame(fewpix_command):
    Video(FRAMES).save("a.tif")
    Video(FRAMES).save("a")
    record, stills = (
        json.loads(fewpix_command(f"evaluate {name} --chroma 2 --json")) for name in ("a.tif", "a")
    )
    expected = list(map(compute_psnr, reconstruct_frames(FRAMES, chroma=2), FRAMES, strict=True))
    assert [score["psnr"] for score in record["images"]] == expected
    assert record["psnr"] == stills["psnr"]
    assert record["readings_per_pixel"] == pytest.approx(27 * 26 / (40 * 70))
    assert "per pixel" in fewpix_command("evaluate a")


def test_directory_and_stack_decode_as_clips(fewpix_command):
    model = fewpix.load("fast-10")
    captures = [model.measure(frame) for frame in GREY]
    for number, capture in enumerate(captures):
        capture.save(f"run/shot{number}.npz")
    Path("run/log.csv").write_text("lamp on")
    np.save("stack.npy", [capture.y for capture in captures])
    np.save("three.npy", [capture.y for capture in captures[:3]])
    bare = "-m fast-10 --size 40x70"
    for line, count in (("run", 11), (f"stack.npy {bare}", 11), (f"three.npy {bare} --fps 5", 3)):
        fewpix_command(f"reconstruct {line} -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), reconstruct_frames(GREY[:count]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reconstruct clip.npz -o out.png", "cannot write a video as .png"),
        ("reconstruct clip.npz -o frames/000001.png", "cannot write a video as .png"),
        ("reconstruct clip.npz -o .", "new directory"),
        ("reconstruct clip.npz -m aefd-1 -o out.mp4", "kernels of fast-10"),
        ("reconstruct late.npy -m fast-10 -o out.mp4", "in frame 7, 1 of the measurements are NaN"),
        ("reconstruct frames -o out.mp4", "holds no captures"),
        ("reconstruct bare -m fast-10 -o bare/1.npy", "is an input"),
        ("reconstruct clip.npz --fps nan -o out.mp4", "frame rate"),
        ("reconstruct clip.npz --fps 1e-6 -o out.mp4", "cannot show"),
        ("reconstruct clip.npz --fps 1e12 -o out.mp4", "cannot show"),
        ("measure frames -o frames/000002.png", "is an input"),
        ("measure frames -o frames", "is an input"),
        ("measure bare -o out.npz", "holds no frames"),
        ("measure frames --chroma 99 -o out.npz", "1 to 16"),
        ("measure frames --chroma 2 --bench lab -o out.npz", "omit --chroma"),
        ("measure scene.png -o pipe", "a device or a pipe"),
        ("calibrate --known clip.npz scene.png -o out", "is a clip"),
    ],
)
def test_invalid_input_is_refused(fewpix_command, line, cause):
    Video(GREY).save("frames")
    fewpix_command("measure frames -o clip.npz")
    y = np.load("clip.npz")["y"]
    Path("bare").mkdir()
    np.save("bare/1.npy", y[0])
    y[6, 0, 0, 0] = np.nan
    np.save("late.npy", y)
    os.mkfifo("pipe")
    (message,) = fewpix_command(line, fails=True).strip().splitlines()
    assert cause in message
