"""Converting photodiode values and camera frames to captures."""

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from fewpix import Bench, Exposures, FewpixError
from fewpix.sensing.calibration import Levels
from graphs import build_small_model

MODEL = build_small_model()
SCENE = np.random.default_rng(0).random((8, 11))
EXPECTED = MODEL.measure(SCENE)


def collect_light(detector):
    patterns = MODEL.patterns(SCENE.shape, detector)
    return patterns.build_manifest(), Bench(detector).collect_light(patterns, SCENE)


def assert_measurements(exposures, levels=None):
    np.testing.assert_allclose(exposures.capture(levels).y, EXPECTED.y, atol=0.02)


def test_levels_are_inverted():
    manifest, raw = collect_light("photodiode")
    counts = raw.reshape(-1, 2) * -40 * (1, 1.1) + (900, 905)
    assert_measurements(Exposures.read(manifest, counts.ravel()), Levels(-40, 1.1, (900, 905)))


def test_subtracted_pairs():
    manifest, raw = collect_light("photodiode")
    differences = 3 * (raw[1::2] - raw[::2]).ravel()
    assert_measurements(
        Exposures.read(manifest, differences, subtracted=True), Levels(3, dark=(5, 5))
    )
    with pytest.raises(FewpixError, match=r"30 exposures, .* take 60; .* `subtracted=True`"):
        Exposures.read(manifest, differences)


@pytest.mark.parametrize("container", ["npy", "mat", "tif", "directory"])
def test_camera_frames_are_binned(container, tmp_path):
    manifest, raw = collect_light("array")
    frames = np.rint(np.kron(raw, np.ones((2, 3))) * 1000).astype(np.uint16)
    path, images = tmp_path / f"frames.{container}", list(map(Image.fromarray, frames))
    if container == "npy":
        np.save(path, frames)
    elif container == "mat":
        savemat(path, {"frames": np.moveaxis(frames, 0, 2), "exposure": 0.1})
    elif container == "tif":
        images[0].save(path, save_all=True, append_images=images[1:])
    else:
        path.mkdir()
        for number, image in enumerate(images, 5):
            image.save(path / f"frame{number}.png")
    assert_measurements(Exposures.read(manifest, path), Levels(6000))


def test_region_selects_cell_grid():
    manifest, raw = collect_light("array")
    frames = np.pad(np.kron(raw, np.ones((2, 2))), ((0, 0), (1, 2), (3, 0)), constant_values=255)
    exposures = Exposures.read(manifest, frames, region=(1, 3, 4, 6))
    assert_measurements(exposures, Levels(4))
    assert not exposures.saturated
    with pytest.raises(FewpixError, match=r"7x9 do not divide into .* 2x3 .* `region=`"):
        Exposures.read(manifest, frames)
    with pytest.raises(FewpixError, match="must lie in the frame"):
        Exposures.read(manifest, frames, region=(1, 4, 4, 6))


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (np.ones(59), "59 exposures, and these patterns take 60"),
        (np.ones((60, 2)), "column="),
        (np.r_[np.ones(40), np.full(10, np.nan), np.ones(10)], "10 exposures are NaN .* number 40"),
        (np.ones((60, 2, 2, 5)), "camera frames must have"),
    ],
)
def test_invalid_exposures_are_refused(raw, message):
    with pytest.raises(FewpixError, match=message):
        Exposures.read(collect_light("photodiode")[0], raw)
