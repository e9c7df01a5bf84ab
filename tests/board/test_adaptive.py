"""A masked design on the simulated board: its files, its decoder and the closed loop."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from board_runner import (
    ARM,
    CASE_DIRECTORY,
    BoardConfig,
    list_cases,
    parametrize_cases,
    run_on_board,
)
from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.board.self_test import get_vectors_path, read_vectors
from fewpix.compiler.boards import Resources, load_board
from fewpix.compiler.front_end import has_front_end, write_front_end
from fewpix.compiler.ip import IncompatibleModelError, build_cached_ip
from fewpix.compiler.planner.search import FrameRate, plan_pipeline
from fewpix.compiler.sources import write_pipeline
from fewpix.compiler.toolchain import vivado, yosys
from fewpix.core.assets import HARDWARE
from fewpix.sensing.request import RequestPatterns
from fewpix.workflows.bundle import write_bundle
from fewpix.workflows.synth import add_weights
from graphs import build_small_masked_model, build_small_model

# These match on_board/adaptive.py and on_board/simulated_slm.py.
RATIO, ROUND_COUNT, WHITE, DARK = 0.05, 3, 15, 40
SCENE = np.rint(camera()[100:228:4, 180:372:4] / 255 * WHITE) / WHITE
OLDEST_PYNQ = BoardConfig("3.0.1")


@pytest.fixture(scope="module")
def model():
    return build_small_masked_model(stages=1)


@pytest.fixture(scope="module")
def masked_design(tmp_path_factory, model):
    """A design with a front end, and the inputs of on_board/adaptive.py."""
    directory = tmp_path_factory.mktemp("board") / "masked"
    retrained = replace(build_small_masked_model(seed=1, stages=1), name="retrained")
    # The fastest design takes much longer to Verilate, and the smallest much longer to simulate.
    board, rate = load_board(), FrameRate(SCENE.shape, 4000)
    pipeline = plan_pipeline(model.decoder, model.sensing.tiling, board, SCENE.shape[1], rate=rate)
    write_pipeline(model, pipeline, board, directory)
    write_front_end(directory)
    write_bundle(model, directory)
    add_weights(retrained, directory)
    write_scan_cases(directory / "cases", model, retrained)
    write_capture_cases(directory / "cases", model)
    return directory


def write_scan_cases(directory, model, retrained):
    """Write the CPU's scans of SCENE."""
    directory.mkdir()
    y, requests = model.sensing.forward(SCENE), []

    def measure_request(indices):
        requests.append(indices)
        return y[tuple(indices.T)]

    def run_scan(scan_model):
        scan = scan_model.start_scan(SCENE.shape, RATIO, rounds=ROUND_COUNT)
        return scan_model.reconstruct(scan.run(measure_request))

    image = run_scan(model)
    arrays = {f"indices{index}": indices for index, indices in enumerate(requests)}
    np.savez(directory / "scan.npz", scene=SCENE, image=image, **arrays)
    np.save(directory / "retrained.npy", run_scan(retrained))

    indices = model.start_scan(SCENE.shape, RATIO, uniform=True).request_indices()
    patterns, scenes = RequestPatterns(model.sensing, SCENE.shape, indices), [SCENE, SCENE[::-1]]
    fewpix.write_patterns(patterns, directory / "uniform")
    flux = [(frame * scene).sum() / 255 for scene in scenes for frame in patterns.iterate_frames()]
    np.save(directory / "uniform-light.npy", np.rint(DARK + WHITE * np.array(flux)))
    captures = [model.measure(scene, ratio=RATIO, uniform=True) for scene in scenes]
    np.save(directory / "uniform.npy", [model.reconstruct(capture) for capture in captures])


def write_capture_cases(directory, model):
    """Write masked captures with the images of `fixed`, and the files of a fixed-pattern model."""
    rng, options = np.random.default_rng(0), {"ratio": 0.2, "rounds": 2}
    captures = {
        "noisy": model.measure(SCENE[:21, :38], noise=10, **options),
        "dim": model.measure(SCENE[:16, :16] / 20, **options),
        "chroma": model.measure(rng.random((18, 20, 3)), chroma=2, **options),
    }
    for name, capture in captures.items():
        capture.save(directory / f"{name}.npz")
        np.save(directory / f"{name}.npy", model.reconstruct(capture))
    whole = fewpix.measure(np.dstack([SCENE[:, :16] / i for i in (1, 2, 3)]), "hadamard", noise=3)
    whole.save(directory / "whole.npz")
    np.save(directory / "whole.npy", model.reconstruct(whole, "fixed"))
    fewpix.measure(SCENE, "haar").save(directory / "haar.npz")
    frames = [model.measure(SCENE[i : i + 16, :32], noise=4 * i, **options) for i in range(3)]
    fewpix.Clip(frames).save(directory / "clip.npz")
    np.save(directory / "clip.npy", [model.reconstruct(frame) for frame in frames])
    (clip := fewpix.Clip(frames, temporal=True)).save(directory / "temporal.npz")
    np.save(directory / "temporal.npy", np.asarray(model.reconstruct(clip)))
    fixed = build_small_model()
    fixed.measure(SCENE).save(directory / "fixed-capture.npz")
    weights = Weights(fixed.name, 1, 1, fixed.sensing, 8, np.zeros((0, 2), np.uint32))
    weights.save(directory / "fixed-weights.npz")


@parametrize_cases({OLDEST_PYNQ: list_cases("adaptive.")})
def test_masked_design(request, case_runner, masked_design, config, case):
    case_runner.check_case(request, masked_design)


@pytest.mark.slow
@parametrize_cases(
    {
        config: list_cases("adaptive.")
        for config in (BoardConfig("newest", "kv260"), BoardConfig(ARM))
    }
)
def test_masked_design_on_other_boards(request, case_runner, masked_design, config, case):
    case_runner.check_case(request, masked_design)


def test_weights_file_restores_policy(masked_design, model):
    weights = Weights.load(get_weights_path(masked_design, model.name))
    assert weights.basis is model.basis
    np.testing.assert_equal(dict(weights.policy.weights), dict(model.policy.weights))


def test_only_masked_files_have_version_2(masked_design, design_directory):
    for directory, expected in ((masked_design, 2), (design_directory, 1)):
        assert json.loads((directory / "design.json").read_text())["version"] == expected
        for path in (*directory.glob("weights/*"), *directory.glob("self-test/*")):
            with np.load(path) as archive:
                assert json.loads(str(archive["header"]))["version"] == expected


def test_designs_refuse_the_other_kind_of_model(masked_design, design_directory, model):
    assert Design.load(masked_design).is_masked
    with pytest.raises(IncompatibleModelError, match="only adaptive"):
        add_weights(build_small_model(), masked_design)
    with pytest.raises(IncompatibleModelError, match="only models with fixed patterns"):
        add_weights(model, design_directory)


def test_only_adaptive_notebook_has_scan(masked_design, design_directory):
    source = json.loads((HARDWARE / "notebooks" / "live.ipynb").read_text())
    assert json.loads((masked_design / "live.ipynb").read_text()) == source
    assert "start_scan" not in (design_directory / "live.ipynb").read_text()


def test_target_equals_fixed(masked_design, model):
    capture = fewpix.Capture.load(masked_design / "cases/noisy.npz")
    image = model.reconstruct(capture, on="sim-board", ip=masked_design)
    np.testing.assert_array_equal(image, model.reconstruct(capture))


@pytest.mark.slow
def test_self_test_passes(masked_design):
    assert run_on_board(masked_design, ["-m", "fewpix.board"], OLDEST_PYNQ).endswith("passed.\n")


@pytest.mark.slow
def test_notebook_runs_scan(masked_design):
    output = run_on_board(masked_design, ["live.ipynb"], OLDEST_PYNQ)
    assert re.search(r"8 rounds: \S+ dB, estimated as \S+ dB", output)


@pytest.mark.slow
def test_adaptive_fast_scan_equals_cpu(tmp_path):
    model, scene = fewpix.load("adaptive-fast"), camera()[100:196:2, 180:276:2] / 255
    shutil.copytree(build_cached_ip(model, load_board(), min_width=256), tmp_path / "design")
    write_front_end(tmp_path / "design")
    np.save(tmp_path / "scene.npy", scene)
    # The script's directory is first on `sys.path` only if Python itself starts it.
    (tmp_path / "scan.py").write_text(
        f"import sys\nsys.path.insert(0, {str(CASE_DIRECTORY)!r})\nimport record_scan\n"
    )
    program = [tmp_path / "scan.py", tmp_path / "scene.npy", "0.1", tmp_path / "scan.npz"]
    run_on_board(tmp_path / "design", program, OLDEST_PYNQ)
    record, y = dict(np.load(tmp_path / "scan.npz")), model.sensing.forward(scene)
    scan = model.start_scan(scene.shape, 0.1)
    for index in range(record["round_count"]):
        indices, values = record[f"indices{index}"], record[f"values{index}"]
        np.testing.assert_array_equal(indices, scan.request_indices())
        np.testing.assert_allclose(values, y[tuple(indices.T)], atol=0.05)
        scan.submit_measurements(values)
    assert scan.request_indices() is None
    np.testing.assert_array_equal(record["image"], model.reconstruct(scan.get_capture()))


@pytest.mark.slow
def test_synth_writes_complete_directory(tmp_path, monkeypatch):
    # Yosys takes minutes for this design, and its counts do not affect these files.
    monkeypatch.setattr(yosys, "count_resources", lambda *_: (Resources(), {}))
    monkeypatch.setattr(yosys, "count_front_end_resources", lambda *_: Resources())
    monkeypatch.setattr(vivado, "build_overlay", lambda _: None)
    model, result = fewpix.load("adaptive-fast"), fewpix.synth("adaptive-fast", tmp_path)
    assert result.models == ("adaptive-fast",)
    assert has_front_end(tmp_path)
    weights = Weights.load(get_weights_path(tmp_path, model.name))
    np.testing.assert_equal(dict(weights.policy.weights), dict(model.policy.weights))
    vectors = read_vectors(get_vectors_path(tmp_path, weights))
    assert [vector.mask.all() for vector in vectors] == [False] * 3
    assert 0.09 < fewpix.Capture.load(tmp_path / "samples/00.npz").rate <= 0.1
    assert np.load(tmp_path / "samples/scene.npy").shape == (256, 256)
