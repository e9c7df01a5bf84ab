"""The compatibility checks and the file formats of a calibration."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix import (
    Calibration,
    Exposures,
    FewpixError,
)
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.calibration import Levels
from fewpix.sensing.manifest import PatternDirectory

MODEL = fewpix.load("fast-10")
SIZE = (64, 96)
IMAGE = camera()[100:292:3, 150:438:3]


def test_incompatible_calibration_is_refused():
    result = calibrate_bench("ideal", MODEL.sensing, SIZE, MODEL.name)
    with pytest.raises(FewpixError, match="for 64x96 images, not 60x96"):
        MODEL.measure(IMAGE[:60]).apply_calibration(result)
    with pytest.raises(FewpixError, match="kernels of fast-10"):
        fewpix.load("aefd-10").measure(IMAGE).apply_calibration(result)
    with pytest.raises(FewpixError, match="for the photodiode, not the array"):
        MODEL.measure(IMAGE, bench="lab-array", calibration=result)


@pytest.mark.parametrize(("version", "point_spread"), [(1, (0, (0, 0))), (2, (0.75, (0.5, -1.25)))])
def test_each_file_version_is_applied(tmp_path, version, point_spread):
    fixtures = Path(__file__).parents[1] / "fixtures"
    Calibration.load(fixtures / f"calibration-{version}.npz").save(tmp_path / "copy")
    for path in (fixtures / f"calibration-{version}.npz", tmp_path / "copy"):
        result = Calibration.load(path)
        assert (result.blur, result.shift) == point_spread
        assert result.levels == Levels(40, 1.25, (3, 4))
        assert (result.gamma, result.noise, result.detector) == (2, 6, "array")
        assert result.table[64] == 128
        manifest = PatternDirectory.load(fixtures / "patterns-1").manifest
        manifest = replace(manifest, table=result.table)
        capture = Exposures.read(manifest, np.tile([[3.0], [4.0]], (4, 6))).capture(result)
        corrected = replace(capture, y=np.ones((2, 2, 1))).apply_calibration()
        assert corrected.y.ravel().tolist() == [2.5, 5, 7.5, 10]
