"""Adaptive video, with a small random model unless a test needs a trained one."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from skimage.data import astronaut, camera

import fewpix
from fewpix import Clip, Video
from fewpix.core.errors import FewpixError
from fewpix.metrics import compute_psnr
from fewpix.sensing.video_filter import TemporalDecoder
from graphs import build_small_masked_model, build_small_model

PIXELS = camera()[60:252:3, 140:332:3]
COLOUR = astronaut()[40:232:4, 130:322:4]


@pytest.fixture
def model():
    return build_small_masked_model()


@cache
def load_trained_model():
    return fewpix.load("adaptive-fast")


def generate_pan(frame_count, step=(0.4, 1.3), side=64):
    scene = ndimage.gaussian_filter(camera()[:400:2, 100:500:2].astype(float), 0.5)
    frames = (ndimage.shift(scene, np.multiply(step, -index)) for index in range(frame_count))
    return [
        np.rint(x[30 : 30 + side, 30 : 30 + side]).clip(0, 255).astype(np.uint8) for x in frames
    ]


def compute_frame_psnrs(frames, **options):
    options = {"ratio": 0.06, "rounds": 4} | options
    result = fewpix.evaluate(load_trained_model(), Video(frames), **options)
    return np.array([score.psnr for score in result.images])


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        ([PIXELS[:37, index : index + 45] for index in range(3)], {"noise": 3}),
        ([COLOUR[:32, index : index + 32] for index in range(2)], {}),
        ([COLOUR[:32, index : index + 32] for index in range(2)], {"chroma": 2}),
        ([PIXELS[:32, :32]] * 2, {"bench": "lab"}),
    ],
    ids=["grey", "rgb", "chroma", "bench"],
)
def test_stored_clip_decodes_to_scan_images(model, tmp_path, frames, options):
    images = []

    def record_image(scan):
        if scan.request_indices() is None:
            images.append(scan.get_image())

    clip = model.measure(Video(frames), ratio=0.2, rounds=2, on_round=record_image, **options)
    clip.save(tmp_path / "clip.npz")
    np.testing.assert_array_equal(np.asarray(model.reconstruct(tmp_path / "clip.npz")), images)


@pytest.mark.parametrize(("ratio", "rounds"), [(0.002, 2), (0.07, 1), (0.07, 3), (1, 2)])
def test_every_frame_spends_budget(model, ratio, rounds):
    frames = [PIXELS[:40, index : index + 40] for index in range(3)]
    clip = model.measure(Video(frames), ratio=ratio, rounds=rounds)
    assert [frame.measurement_count for frame in clip] == [int(ratio * 1600)] * 3


def test_frames_store_only_their_measurements(model):
    frames = generate_pan(3, side=32)
    for capture, pixels in zip(model.measure(Video(frames), rounds=2), frames, strict=True):
        expected = model.sensing.forward(pixels / np.float32(255)) * capture.mask
        np.testing.assert_allclose(capture.y, expected, atol=1e-5)


def test_frame_decodes_as_still():
    model = load_trained_model()
    *_, capture = model.measure(Video([PIXELS] * 3), rounds=2)
    tile_means = [
        x.reshape(4, 16, 4, 16).mean((1, 3)) for x in (model.reconstruct(capture), PIXELS)
    ]
    np.testing.assert_allclose(*tile_means, atol=12)


def test_decoding_takes_one_pass_per_frame(model):
    planes = []
    decoder = TemporalDecoder(model.policy, lambda x: planes.append(x) or model.reconstruct(x))
    for capture in model.measure(Video(generate_pan(3, side=32)), rounds=2):
        decoder.decode_frame(capture)
    assert len(planes) == 3


@pytest.mark.parametrize("options", [{"uniform": True}, {"independent_frames": True, "rounds": 2}])
def test_independent_frames_equal_stills(model, options):
    clip = model.measure(Video([PIXELS[:32, :32]] * 2), **options)
    expected = model.reconstruct(model.measure(PIXELS[:32, :32], **options))
    np.testing.assert_array_equal(np.asarray(model.reconstruct(clip)), [expected] * 2)


def test_static_scene_converges():
    assert compute_frame_psnrs([PIXELS[:32, :32]] * 12, ratio=0.3, rounds=2)[-1] > 48


def test_pan_exceeds_independent_frames():
    frames = generate_pan(5)
    independent = compute_frame_psnrs(frames[-1:])
    assert compute_frame_psnrs(frames)[-1] > independent[0] + 2


def test_recovers_from_cut():
    other = astronaut()[40:232:3, 130:322:3, 1]
    independent = compute_frame_psnrs([other])
    assert compute_frame_psnrs([PIXELS, PIXELS, other])[-1] > independent[0] - 1


def test_averages_noise():
    psnrs = compute_frame_psnrs([PIXELS[:32, :32]] * 6, noise=15, ratio=0.5, rounds=2)
    assert psnrs[-1] > psnrs[0] + 1.5


def test_black_frames_stay_finite(model):
    black = np.zeros((16, 16), np.uint8)
    clip = model.measure(Video([black, black, PIXELS[:16, :16], black]), rounds=2)
    assert np.isfinite(np.asarray(model.reconstruct(clip, dtype="float32"))).all()


def test_dim_video_keeps_quality():
    model, frames = load_trained_model(), np.array(generate_pan(3, side=32)) / 255
    errors = []
    for scale in (1, 1e-3):
        clip = model.measure(Video(frames * scale), ratio=0.1, rounds=3)
        images = np.asarray(model.reconstruct(clip, dtype="float32")) / scale
        errors.append(np.mean((images - frames) ** 2))
    assert errors[1] < 1.5 * errors[0]


def test_invalid_frame_keeps_previous_image():
    model = load_trained_model()
    scan, y = model.start_video_scan((32, 32), 0.3, rounds=2), model.sensing.forward(np.eye(32) / 2)
    scan.run(lambda indices: y[tuple(indices.T)])
    expected = scan.get_image()
    scan.start_next_frame()
    scan.run(lambda indices: np.full(len(indices), np.nan))
    assert compute_psnr(scan.get_image(), expected) > 25


def test_chroma_gets_smaller_budget():
    frames = [COLOUR[:, index : index + 32] for index in range(2)]
    *_, capture = load_trained_model().measure(Video(frames), ratio=0.05, chroma=2, rounds=3)
    assert capture.chroma_mask.sum() < capture.mask.sum() / 2


def test_target_psnr_spends_less_on_static_frames():
    first, *_, last = load_trained_model().measure(Video([PIXELS] * 3), target_psnr=28)
    assert last.measurement_count < first.measurement_count / 3


def test_commands(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = generate_pan(3, side=32)
    Video(frames).save("in.tif")
    options = "in.tif -m adaptive-fast --ratio 0.1 --rounds 2"
    run_command(f"measure {options} -o clip.npz")
    run_command("reconstruct clip.npz -o out.tif")
    scores = json.loads(run_command(f"evaluate {options} --json").stdout)["images"]
    expected = list(map(compute_psnr, Video.load("out.tif"), frames, strict=True))
    assert Clip.load("clip.npz").temporal
    assert [score["psnr"] for score in scores] == pytest.approx(expected)
    run_command(f"measure {options} --independent-frames -o clip.npz")
    assert not Clip.load("clip.npz").temporal


def test_refuses_fixed_patterns():
    with pytest.raises(FewpixError, match="needs the captures of an adaptive model"):
        list(Clip([build_small_model().measure(PIXELS)], temporal=True))


def test_refuses_size_change(model):
    decoder = TemporalDecoder(model.policy, model.reconstruct)
    decoder.decode_frame(model.measure(PIXELS[:16, :16], uniform=True))
    with pytest.raises(FewpixError, match="first frame's size"):
        decoder.decode_frame(model.measure(PIXELS[:16, :32], uniform=True))


def test_out_of_range_error_names_frame(model):
    capture = model.measure(PIXELS[:16, :16], uniform=True)
    clip = Clip([capture, replace(capture, y=capture.y * 255)], temporal=True)
    with pytest.raises(FewpixError, match="in frame 2"):
        list(model.stream(clip))


@pytest.mark.slow
def test_error_does_not_accumulate():
    psnrs = compute_frame_psnrs(generate_pan(12) * 6, ratio=0.1, rounds=3).reshape(6, 12).mean(1)
    assert psnrs[-1] > psnrs[1] - 0.7
