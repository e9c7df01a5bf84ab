"""Any subset of a basis decodes, with the shipped adaptive models and with the baselines."""

import json
from dataclasses import replace

import numpy as np
import pytest
from skimage import data

import fewpix
from fewpix.metrics import compute_psnr
from fewpix.model import find_model_for_capture
from fewpix.sensing import masked_input
from fewpix.sensing.basis import UNIFORM_ORDER
from fewpix.sensing.normalisation import NormalisedCapture
from round_trip import load_shipped

SCENE, PHOTO = data.camera()[40:220:3, 150:342:3], data.astronaut()[40:232:4, 130:322:4]


@pytest.fixture(params=["adaptive-fast", "hadamard-fast"])
def model(request):
    return load_shipped(request.param)


def measure_uniform(model, scene=SCENE, kernel_count=40):
    """Return the capture of the lowest `kernel_count` frequencies of a grey `scene`, 0 to 255."""
    y = model.sensing.forward(scene / 255)
    mask = np.broadcast_to(np.argsort(UNIFORM_ORDER) < kernel_count, y.shape)
    return fewpix.Capture(y, scene.shape, model.sensing, model.name, mask=mask)


def score_capture(model, capture):
    return compute_psnr(model.reconstruct(capture), SCENE)


def test_complete_capture_decodes_to_scene(model):
    assert score_capture(model, measure_uniform(model, kernel_count=256)) > 48


def test_saturated_dc_costs_little(model):
    capture = measure_uniform(model)
    mask, dc = capture.mask.copy(), capture.y[..., 0]
    mask[dc > np.quantile(dc, 0.85), 0] = False
    assert score_capture(model, replace(capture, mask=mask)) > score_capture(model, capture) - 1.5


def test_partial_first_round_is_interpolated(model):
    capture = measure_uniform(model, kernel_count=1)
    mask = capture.mask & (np.indices((4, 4, 1)).sum(0) % 2 == 0)
    assert score_capture(model, replace(capture, mask=mask)) > score_capture(model, capture) - 3


@pytest.mark.parametrize("method", [None, "mmse", "tv"])
def test_empty_capture_is_grey(model, method):
    capture = measure_uniform(model, kernel_count=0)
    result = fewpix.baseline(capture, method) if method else model.decode(capture)
    np.testing.assert_allclose(result.image, 128, atol=1)
    assert result.misfit == 0


def test_missing_chroma_is_neutral(model):
    capture = model.measure(PHOTO / 255 / 20, chroma=2, ratio=0.1, uniform=True)
    empty = replace(capture, chroma_mask=np.zeros_like(capture.chroma_mask))
    image = model.reconstruct(empty, dtype="float32")
    assert np.ptp(image, axis=2).max() < 0.02 * image.max()


@pytest.mark.parametrize("chroma", [None, 1])
def test_colour_decodes_to_scene(model, chroma):
    capture = model.measure(PHOTO, chroma=chroma, ratio=1, uniform=True)
    assert compute_psnr(model.reconstruct(capture), PHOTO) > 40


@pytest.mark.parametrize(
    ("scale", "dtype"), [(0.02, "uint16"), (1e-6, "float32"), (9e3, "float32")]
)
def test_quality_is_independent_of_scale(model, scale, dtype):
    image = model.reconstruct(measure_uniform(model, SCENE * scale), dtype=dtype)
    levels = image / scale * (255 if dtype == "float32" else 255 / 65535)
    psnr = compute_psnr(levels.round().clip(0, 255).astype(np.uint8), SCENE)
    assert psnr == pytest.approx(score_capture(model, measure_uniform(model)), abs=0.3)


def test_noise_level_scales_with_gain(model):
    capture = replace(measure_uniform(model, SCENE / 20), noise=0.5)
    (plane,) = NormalisedCapture(capture, np.dtype("uint8")).inputs
    assert plane.gain > 4
    np.testing.assert_allclose(plane.y[..., masked_input.NOISE_CHANNEL], 0.5 * plane.gain / 256)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (900, "out of the range")])
def test_invalid_measurement_is_refused(model, value, message):
    capture = measure_uniform(model)
    capture.y[1, 1, 1], capture.mask[0, 0, 0] = value, False
    with pytest.raises(fewpix.FewpixError, match=message):
        model.reconstruct(capture)


def test_residual_covers_only_measured_values(model):
    capture = measure_uniform(model)
    result = model.decode(capture)
    error = (model.sensing.forward(result.image / 255) - capture.y)[capture.mask]
    assert result.misfit == pytest.approx(255 * np.sqrt(np.mean(error**2)), abs=0.3)


def test_negated_dc_is_infeasible(model):
    capture = measure_uniform(model)
    assert model.decode(capture).explicable
    capture.y[..., 0] = -1
    assert not model.decode(capture).explicable


@pytest.mark.parametrize("method", ["mmse", "tv"])
def test_baseline_improves_on_zero_filling(model, method):
    scene = SCENE[:48]
    capture = measure_uniform(model, scene)
    capture = replace(capture, mask=capture.mask & (np.arange(256) != 1))
    zero_filled = fewpix.baseline(replace(capture, mask=None)).image
    result = fewpix.baseline(capture, method)
    assert compute_psnr(result.image, scene) > compute_psnr(zero_filled, scene) + 1
    assert result.misfit < 5


def test_unnamed_capture_selects_best_model(model):
    found = find_model_for_capture(replace(measure_uniform(model), model=""))
    assert found.name == model.name.replace("fast", "best")


def test_reconstruct_command(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load_shipped("hadamard-fast")
    capture = measure_uniform(model)
    capture.save("capture.npz")
    np.save("y.npy", np.where(capture.mask, capture.y, np.nan))
    for arguments, noise in [
        ("capture.npz", 0),
        ("y.npy -m hadamard-fast --size 60x64", 0),
        ("capture.npz --noise 20", 20),
    ]:
        record = json.loads(run_command(f"reconstruct {arguments} -o out.npy --json").stdout)
        assert (record["model"], record["rate"]) == (model.name, 16 * 40 / SCENE.size)
        expected = model.reconstruct(replace(capture, noise=noise))
        np.testing.assert_array_equal(np.load("out.npy"), expected)
    refusal = run_command("reconstruct capture.npz -m fast-10 -o other.png", exit_code=1)
    assert "fixed-pattern model fast-10 cannot decode" in refusal.output
