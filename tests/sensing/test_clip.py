"""The cost and the contents of clip files."""

from dataclasses import replace

import numpy as np
import pytest

from fewpix import Calibration, Clip, Levels
from fewpix.core.errors import FewpixError
from fewpix.core.npy_stream import ReiterableFrames
from fewpix.sensing.calibration import Acquisition
from graphs import build_small_masked_model


@pytest.fixture
def capture():
    return build_small_masked_model().measure(np.full((32, 32), 0.5), uniform=True)


@pytest.fixture
def calibration(capture):
    arrays = np.ones(256), np.zeros(256), np.ones((2, 2))
    return Calibration(capture.sensing.identity, capture.size, *arrays)


def test_masks_and_noise_round_trip(capture, tmp_path):
    frames = [capture, replace(capture, mask=np.roll(capture.mask, 1), noise=2.5)]
    Clip(frames).save(tmp_path / "clip.npz")
    for loaded, frame in zip(Clip.load(tmp_path / "clip.npz"), frames, strict=True):
        np.testing.assert_equal(loaded.to_arrays(), frame.to_arrays())


def test_white_level_is_searched_once(capture):
    acquisitions = [Acquisition("photodiode", Levels(x), white_estimated=True) for x in (1, 2)]
    frames, passes = [replace(capture, acquisition=x) for x in acquisitions], []
    clip = Clip(ReiterableFrames(lambda: passes.append(None) or iter(frames)))
    for _ in range(3):
        assert [frame.acquisition.levels.white for frame in clip] == [2, 2]
    assert len(passes) == 4


def test_calibration_is_serialised_once(capture, calibration, tmp_path, monkeypatch):
    calls, to_dict = [], Calibration.to_dict
    monkeypatch.setattr(Calibration, "to_dict", lambda x: calls.append(x) or to_dict(x))
    Clip([replace(capture, calibration=replace(calibration)) for _ in range(3)]).save(
        tmp_path / "c"
    )
    assert len(calls) == 1
    assert len({id(frame.calibration) for frame in list(Clip.load(tmp_path / "c"))}) == 1


def test_refuses_different_calibrations(capture, calibration, tmp_path):
    calibrations = calibration, replace(calibration, flat=calibration.flat * 1.1)
    with pytest.raises(FewpixError, match="frame 2 has another calibration"):
        Clip([replace(capture, calibration=x) for x in calibrations]).save(tmp_path / "clip.npz")
