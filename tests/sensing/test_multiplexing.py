"""Hadamard matrices, groups, multiplexed frames and their manifest."""

import hashlib
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewpix
from fewpix.sensing.manifest import PatternDirectory
from fewpix.sensing.multiplex_matrices import MAX_ORDER, build_sign_matrix, has_sign_matrix
from fewpix.sensing.multiplex_selection import align_schedule, select_multiplexed
from fewpix.sensing.multiplexing import plan_groups
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.request import RequestPatterns
from round_trip import load_shipped

ORDERS = list(filter(has_sign_matrix, range(MAX_ORDER + 1)))
FIXTURE = Path(__file__).parents[1] / "fixtures" / "patterns-3-multiplexed"


@cache
def create_patterns(name, size, multiplex=True, **options):
    return Patterns(load_shipped(name).sensing, size, multiplex=multiplex, **options)


def measure_frames(patterns, scene):
    """Return the measurements of `scene` from the frames themselves, without the virtual bench."""
    light = np.array([(frame * scene).sum() / 255 for frame in patterns.iterate_frames()])
    return patterns.build_manifest().compute_measurements(np.diff(light)[::2, None, None])


@pytest.mark.parametrize("order", [*ORDERS[:24], 256, ORDERS[-2]])
def test_sign_matrix_is_hadamard(order):
    matrix = build_sign_matrix(order).astype(np.float32)
    np.testing.assert_array_equal(matrix @ matrix.T, order * np.eye(order))


def test_sign_matrices_are_unchanged():
    matrices = b"".join(build_sign_matrix(order).tobytes() for order in ORDERS[:40])
    assert hashlib.sha256(matrices).hexdigest()[:16] == "38b035b70bca7a43"


@given(st.lists(st.integers(1, 6), min_size=1, max_size=30), st.sampled_from([2, 4, 12, 1024]))
def test_groups_partition_distinct_tiles(counts, limit):
    tiles = np.repeat(np.arange(len(counts)), counts)
    groups = plan_groups(tiles, np.arange(len(tiles)), tiles % 2, limit).members
    assert sorted(np.concatenate(groups)) == list(range(len(tiles)))
    assert all(len(set(tiles[group])) == len(group) <= limit for group in groups)
    assert all(np.ptp(tiles[group] % 2) == 0 for group in groups)
    assert all(has_sign_matrix(len(group)) for group in groups)


def test_any_tile_count_has_large_groups():
    sizes = sorted(map(len, create_patterns("dmd-10", (80, 80)).multiplexing.members))
    assert sizes[1] >= 20


@pytest.mark.parametrize("multiplex", [True, 5])
@pytest.mark.parametrize(
    ("name", "size"), [("dmd-4", (48, 80)), ("dmd-4", (40, 53)), ("fast-4", (50, 35))]
)
def test_frames_give_unmultiplexed_measurements(name, size, multiplex):
    patterns, plain = create_patterns(name, size, multiplex), create_patterns(name, size, None)
    scene = np.random.default_rng(0).random(size)
    assert patterns.exposure_count == plain.exposure_count
    tolerance = 1e-9 if patterns.binary else 0.01
    actual, expected = measure_frames(patterns, scene), measure_frames(plain, scene)
    np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_request_groups_mix_kernels():
    sensing, rng = load_shipped("hadamard-fast").sensing, np.random.default_rng(0)
    indices = rng.permutation(np.argwhere(rng.random((3, 3, 256)) < 0.02))
    patterns, scene = (
        RequestPatterns(sensing, (48, 48), indices, multiplex=True),
        rng.random((48, 48)),
    )
    assert patterns.max_group_size == 8
    expected = sensing.forward(scene)[tuple(indices.T)]
    np.testing.assert_allclose(measure_frames(patterns, scene), expected, atol=1e-5)


def test_partial_tiles_stay_binary():
    assert np.unique(list(create_patterns("dmd-4", (40, 53)).iterate_frames())).tolist() == [0, 255]


def test_dc_frames_are_about_half_open():
    frames = np.array(list(create_patterns("dmd-4", (64, 64)).iterate_frames()))
    assert frames.mean((1, 2)).max() <= 255 * 10 / 16


@pytest.mark.parametrize("detector", ["photodiode", "array"])
def test_coarse_to_fine_permutes_raster_pairs(detector):
    raster, coarse = (
        create_patterns("fast-4", (32, 48), None, detector=detector, order=order)
        for order in (None, "coarse-to-fine")
    )
    pairs, frames = raster.build_manifest().pairs.tolist(), list(raster.iterate_frames())
    numbers = [pairs.index(pair) for pair in coarse.build_manifest().pairs.tolist()]
    expected = [frames[2 * number + parity] for number in numbers for parity in (0, 1)]
    np.testing.assert_array_equal(list(coarse.iterate_frames()), expected)


@pytest.mark.parametrize("name", ["dmd-10", "fast-10"])
def test_coarse_to_fine_starts_with_every_dc(name):
    pairs = create_patterns(name, (32, 48), None, order="coarse-to-fine").build_manifest().pairs
    np.testing.assert_array_equal(pairs[:6], np.argwhere(np.ones((2, 3, 1))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multiplex": 0}, "tile count"),
        ({"multiplex": 2.5}, "tile count"),
        ({"multiplex": True, "detector": "array"}, "needs a photodiode"),
        ({"multiplex": True, "order": "raster"}, "coarse to fine"),
        ({"order": "zigzag"}, "raster or coarse-to-fine"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(fewpix.FewpixError, match=message):
        load_shipped("dmd-4").patterns((32, 32), **options)


@pytest.mark.parametrize(
    ("options", "version"),
    [({"multiplex": True}, 3), ({"multiplex": 1}, 1), ({"order": "coarse-to-fine"}, 1)],
)
def test_lowest_version_is_written(tmp_path, options, version):
    fewpix.write_patterns(load_shipped("dmd-4").patterns((16, 32), **options), tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == version


def test_stored_directory_imports_exposures():
    stored = np.load(FIXTURE / "results.npz")
    capture = fewpix.Exposures.read(FIXTURE, stored["exposures"]).capture(white=1)
    np.testing.assert_allclose(capture.y, capture.sensing.forward(stored["scene"]), atol=1e-5)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("frames", lambda frames: frames[::-1]),
        ("groups", lambda groups: [[0] * len(group) for group in groups]),
        ("groups", lambda groups: groups[:-1]),
        ("groups", lambda groups: 3),
        ("detector", lambda detector: "array"),
    ],
)
def test_damaged_manifest_is_refused(tmp_path, key, damage):
    path = Path(shutil.copytree(FIXTURE, tmp_path / "patterns"), "manifest.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {key: damage(record[key])}))
    with pytest.raises(fewpix.FewpixError, match="damaged"):
        PatternDirectory.load(path.parent)


@given(st.lists(st.integers(1, 999), min_size=1, unique=True).map(sorted), st.integers(1, 70))
def test_aligned_schedule_increases_within_budget(schedule, tile_count):
    aligned = align_schedule(schedule, tile_count)
    assert np.diff([0, *aligned]).min() > 0
    assert schedule[-1] - 4 < aligned[-1] <= schedule[-1]


@pytest.mark.parametrize(("noise", "expected_load"), [(1e-4, 32), (10, 2)])
def test_noise_spreads_a_round_over_tiles(noise, expected_load):
    scores, spent = -np.arange(16.0)[:, None] - np.arange(256) / 99, np.zeros((16, 256), bool)
    spent[:, -1] = True
    selection = select_multiplexed(scores, np.ones(16), 32, spent, noise, group_limit=16)
    assert np.bincount(selection // 256).max() == expected_load
