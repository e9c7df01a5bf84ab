"""The acquisition loop, its resumption, and the slmsuite adapters."""

import numpy as np
import pytest
from slmsuite.hardware.cameras.simulated import SimulatedCamera
from slmsuite.hardware.slms.simulated import SimulatedSLM

from fewpix import Exposures, FewpixError, Slm, acquire, write_patterns
from fewpix.optics.acquisition import SlmsuiteDetector, SlmsuiteDisplay, read_frame
from fewpix.sensing.manifest import PatternDirectory
from graphs import build_small_model

MODEL = build_small_model()
SCENE = np.random.default_rng(0).random((4, 7))


@pytest.fixture
def directory(tmp_path):
    write_patterns(MODEL.patterns(SCENE.shape), tmp_path / "patterns")
    return tmp_path / "patterns"


class FakeBench:
    """A display and a photodiode that raises KeyboardInterrupt after `max_count` exposures."""

    def __init__(self, max_count=None):
        self.max_count, self.count = max_count, 0

    def show(self, frame):
        self.frame = frame

    def read(self):
        if self.count == self.max_count:
            raise KeyboardInterrupt
        self.count += 1
        return (self.frame / 255 * SCENE).sum()


def assert_measurements(directory, raw):
    capture = Exposures.read(directory, raw).capture()
    np.testing.assert_allclose(capture.y, MODEL.measure(SCENE).y, atol=0.02)


def test_function_replaces_display_and_detector(directory, tmp_path):
    assert_measurements(
        directory,
        acquire(directory, tmp_path / "raw.npy", lambda frame: (frame / 255 * SCENE).sum()),
    )
    assert {path.name for path in tmp_path.iterdir()} == {"patterns", "raw.npy"}
    with pytest.raises(FewpixError, match="give another name"):
        acquire(directory, tmp_path / "raw.npy", lambda frame: 0)
    assert_measurements(directory, tmp_path / "raw.npy")


def test_interrupted_run_resumes_at_pair(directory, tmp_path):
    raw, first, second = tmp_path / "raw.npy", FakeBench(max_count=7), FakeBench()
    with pytest.raises(KeyboardInterrupt):
        acquire(directory, raw, first, first)
    with pytest.warns(UserWarning, match="stopped early: 6 of 20 exposures"):
        Exposures.read(directory, raw)
    write_patterns(build_small_model(seed=1).patterns(SCENE.shape), tmp_path / "others")
    with pytest.raises(FewpixError, match="not an interrupted run of these patterns"):
        acquire(tmp_path / "others", raw, second, second)
    acquire(directory, raw, second, second)
    assert second.count == 20 - 6
    assert_measurements(directory, raw)


@pytest.mark.parametrize(
    "values", [[None], [1, np.inf], [[]], [[1, 2], [1, 2, 3]], [np.ones((2, 2)), 1]]
)
def test_invalid_detector_value_is_refused(values, directory, tmp_path):
    remaining = iter(values)
    with pytest.raises(FewpixError, match=f"exposure {len(values) - 1} "):
        acquire(directory, tmp_path / "raw.npy", lambda frame: next(remaining))


@pytest.mark.parametrize("bits", [8, 10])
def test_slmsuite_adapters(bits, directory, tmp_path):
    slm = SimulatedSLM((24, 16), bitdepth=bits)
    camera = SimulatedCamera(slm, gain=200)
    devices = SlmsuiteDisplay(slm), SlmsuiteDetector(camera)
    with pytest.raises(FewpixError, match=r"Slm\(\(16, 24\)\)"):
        acquire(directory, tmp_path / "raw.npy", *devices)
    write_patterns(MODEL.patterns(SCENE.shape, "array"), directory, Slm((16, 24), 3))
    raw = acquire(directory, tmp_path / "raw.npy", *devices)
    files = PatternDirectory.load(directory).files

    # The camera images the far field of a phase SLM, so its frames are compared, not decoded.
    assert len(np.unique(raw, axis=0)) == len(files)
    for file, exposure in zip(files, raw, strict=True):
        slm.set_phase(np.rint(read_frame(file) / 255 * (2**bits - 1)).astype(slm.dtype))
        np.testing.assert_array_equal(camera.get_image(), exposure)
    assert Exposures.read(directory, raw, full_scale=np.inf).capture().y.shape == (1, 2, 5)
