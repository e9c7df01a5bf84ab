"""The frames and the manifest of a request."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix import Bench, FewpixError, write_patterns
from fewpix.sensing.basis import BASES
from fewpix.sensing.manifest import PatternDirectory
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.sensing.request import RequestPatterns

WALSH = BASES["walsh"].operator
OVERLAPPING = SensingOperator(
    np.random.default_rng(0).normal(size=(5, 8, 8)), Tiling(4, 2, "reflect")
)
SIZES = st.tuples(st.integers(1, 14), st.integers(1, 14))


@given(SIZES, st.sampled_from(["photodiode", "array"]), st.integers(1, 30), st.integers(0, 99))
def test_frames_measure_requested_indices(size, detector, count, seed):
    rng = np.random.default_rng(seed)
    scene = rng.random(size)
    expected = OVERLAPPING.forward(scene)
    indices = rng.permutation(np.argwhere(np.isfinite(expected)))[:count]
    patterns = RequestPatterns(OVERLAPPING, size, indices, detector)
    frames = patterns.iterate_frames()
    light = np.array([patterns.layout.bin_to_cells(frame / 255 * scene) for frame in frames])
    np.testing.assert_allclose(Bench().collect_light(patterns, scene), light, atol=1e-9)
    manifest = patterns.build_manifest()
    error = manifest.compute_measurements(light[1::2] - light[::2]) - expected[tuple(indices.T)]
    assert (np.abs(error) <= 64 / 510 * manifest.scales + 1e-5).all()


def test_border_tiles_do_not_leak_uniform_scene():
    sensing, scene = BASES["lapped"].operator, np.ones((16, 16))
    patterns = RequestPatterns(sensing, scene.shape, np.argwhere(np.ones((1, 1, 256)))[1:])
    light = Bench().collect_light(patterns, scene)
    np.testing.assert_allclose(light[1::2], light[::2], atol=1e-9)


def test_photodiode_frames_follow_request_order():
    patterns = RequestPatterns(WALSH, (16, 32), [[0, 1, 3], [0, 0, 3], [0, 1, 2]])
    is_right = [bool(frame[:, 16:].any()) for frame in patterns.iterate_frames()]
    assert is_right == [True, True, False, False, True, True]


def test_array_displays_different_kernels_in_one_pair():
    indices = [[0, 0, 1], [0, 1, 7], [0, 1, 9], [1, 1, 200]]
    assert RequestPatterns(WALSH, (32, 32), indices, "array").exposure_count == 4


@pytest.mark.parametrize("size", [(16, 16), (17, 31), (40, 53)])
def test_walsh_frames_are_binary(size):
    rows, columns = WALSH.tiling.count_tiles(size)
    indices = [(rows - 1, columns - 1, kernel) for kernel in range(256)]
    frames = list(RequestPatterns(WALSH, size, indices).iterate_frames())
    assert np.unique(frames).tolist() == [0, 255]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (np.empty((0, 3), int), "n from 1"),
        ([[0, 0]], "shape"),
        ([[0.0, 0.0, 0.5]], "integers"),
        ([[0, 0, 256]], "outside"),
        ([[-1, 0, 0]], "outside"),
        ([[0, 0, 1], [0, 0, 1]], "twice"),
    ],
)
def test_invalid_request_is_refused(indices, message):
    with pytest.raises(FewpixError, match=message):
        RequestPatterns(WALSH, (16, 16), indices)


def test_manifest_round_trip_and_validation(tmp_path):
    indices = [[1, 0, 4], [0, 0, 2], [1, 0, 1]]
    write_patterns(RequestPatterns(OVERLAPPING, (8, 8), indices, round_index=3), tmp_path)
    manifest = PatternDirectory.load(tmp_path).manifest
    assert (manifest.request.tolist(), manifest.round_index) == (indices, 3)
    record = json.loads((tmp_path / "manifest.json").read_text())
    assert record["version"] == 2
    record["request"][1][1] = 1
    (tmp_path / "manifest.json").write_text(json.dumps(record))
    with pytest.raises(FewpixError, match="order of its request"):
        PatternDirectory.load(tmp_path)
