"""The estimated white level, and the calibration stored in patterns and captures."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.data import camera

import fewpix
from fewpix.metrics import compute_psnr
from fewpix.optics.bench import load_bench
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.operator import SensingOperator, Tiling
from fewpix.sensing.slm import LEVELS

MODEL = fewpix.load("fast-10")
IMAGE = camera()[60:252:4, 170:362:4]
SCENE = IMAGE / IMAGE.max()
PATTERNS = MODEL.patterns(IMAGE.shape)
BENCH = replace(load_bench("lab"), blur=0, shift_down=0, shift_right=0, falloff=0.4)
CALIBRATION = calibrate_bench(BENCH, MODEL.sensing, IMAGE.shape, MODEL.name)


def record_exposures(scene, bench=None, table=LEVELS, patterns=PATTERNS):
    bench = bench or fewpix.Bench()
    return bench.detect_light(
        bench.collect_light(patterns, scene, table), np.random.default_rng(0)
    ).ravel()


def import_exposures(values, patterns=PATTERNS, **options):
    return fewpix.Exposures.read(patterns.build_manifest(), values).capture(**options)


@pytest.fixture
def score_capture(run_command):
    """Return a function that runs `reconstruct` with some arguments, and returns the PSNR."""

    def compute_score(arguments):
        run_command(f"reconstruct {arguments} -o out.png")
        expected = np.rint(SCENE * 255).astype(np.uint8)
        return compute_psnr(np.asarray(Image.open("out.png")), expected)

    return compute_score


@pytest.fixture(scope="module")
def bench_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bench")
    CALIBRATION.save(directory / "bench.cal")
    replace(CALIBRATION, table=LEVELS).save(directory / "linear.cal")
    replace(CALIBRATION, levels=replace(CALIBRATION.levels, balance=1.1)).save(directory / "b.cal")
    fewpix.write_patterns(PATTERNS, directory / "uncalibrated")
    fewpix.write_patterns(PATTERNS, directory / "calibrated", calibration=CALIBRATION)
    np.save(directory / "scene.npy", SCENE)
    np.save(directory / "uncalibrated.npy", record_exposures(SCENE, BENCH))
    np.save(directory / "calibrated.npy", record_exposures(SCENE, BENCH, CALIBRATION.table))
    return directory


@pytest.fixture
def in_bench_directory(bench_directory, monkeypatch):
    monkeypatch.chdir(bench_directory)


@pytest.mark.parametrize("scale", [0.27, 0.6, 1])
def test_well_exposed_scene_keeps_white_of_one(scale):
    capture = import_exposures(record_exposures(SCENE * scale))
    assert capture.acquisition.levels.white == 1


def test_fine_chart_keeps_white_of_one():
    chart = np.kron(np.random.default_rng(0).random((12, 12)).round(), np.ones((4, 4)))
    assert import_exposures(record_exposures(chart)).acquisition.levels.white == 1


@pytest.mark.parametrize("scale", [1e-9, 0.004, 0.18, 1.3, 2, 4000])
def test_white_is_estimated_from_peak(scale):
    capture = import_exposures(record_exposures(SCENE) * scale)
    assert capture.acquisition.levels.white == pytest.approx(scale, rel=0.13)


def test_peak_is_found_in_large_scene():
    scene = np.full((330, 400), 0.1)
    scene[290:310, 20:50] = 1
    patterns = MODEL.patterns(scene.shape, "array")
    values = fewpix.Bench().collect_light(patterns, scene) * 50
    assert import_exposures(values, patterns).acquisition.levels.white == pytest.approx(50, rel=0.1)


def test_explicit_white_is_kept():
    capture = import_exposures(record_exposures(SCENE) * 0.01, white=1)
    np.testing.assert_allclose(capture.y, MODEL.measure(SCENE).y * 0.01, atol=1e-3)


def test_black_scene_keeps_white_of_one():
    assert import_exposures(record_exposures(0 * SCENE)).acquisition.levels.white == 1


@pytest.mark.parametrize("white", [None, 1])
@pytest.mark.parametrize("scale", [1, 0.05])
def test_swapped_pairs_are_refused(white, scale):
    swapped = record_exposures(SCENE * scale).reshape(-1, 2)[:, ::-1].ravel()
    with pytest.raises(fewpix.FewpixError, match="positive_first=True"):
        import_exposures(swapped, white=white)


def test_scene_under_negative_weight_is_accepted():
    kernels = np.float32([[[-1, 2], [2, 2]]])
    patterns = fewpix.Patterns(SensingOperator(kernels, Tiling(2)), (1, 1))
    values = record_exposures(np.full((1, 1), 0.5), patterns=patterns)
    assert import_exposures(values, patterns, white=1).y.item() == pytest.approx(-0.5)


def test_clip_frames_share_one_white():
    captures = [import_exposures(record_exposures(SCENE) * scale) for scale in (10, 40)]
    dim, bright = MODEL.reconstruct(fewpix.Clip(captures))
    assert dim.mean() == pytest.approx(bright.mean() / 4, rel=0.03)


def test_reference_scenes_with_estimated_whites():
    scenes = [SCENE, SCENE.T * 0.5, SCENE[::-1] * 0.8]
    captures = [import_exposures(record_exposures(scene) * 300) for scene in scenes]
    calibration = fewpix.calibrate_from_scenes(list(zip(captures[:2], scenes[:2], strict=True)))
    expected = MODEL.measure(scenes[2]).y
    np.testing.assert_allclose(captures[2].apply_calibration(calibration).y, expected, atol=0.1)


@pytest.mark.usefixtures("in_bench_directory")
class TestCommands:
    def test_estimated_white_is_reported(self, run_command):
        np.save("volts.npy", record_exposures(SCENE) * 0.003)
        record = json.loads(run_command("import uncalibrated volts.npy -o c.npz --json").stdout)
        assert record["white"] == pytest.approx(0.003, rel=0.13)
        assert (
            f"--white {record['white']}"
            in run_command("import uncalibrated volts.npy -o c.npz").stdout
        )

    @pytest.mark.parametrize("import_options", ["", "--calibration bench.cal"])
    @pytest.mark.parametrize("decode_options", ["", "--calibration bench.cal", "--baseline tv"])
    def test_calibration_is_applied_once(
        self, run_command, score_capture, import_options, decode_options
    ):
        run_command("measure -o ideal.npz scene.npy")
        expected = score_capture(
            "ideal.npz " + decode_options.replace("--calibration bench.cal", "")
        )
        run_command(f"import calibrated calibrated.npy {import_options} -o c.npz")
        assert score_capture(f"c.npz {decode_options}") > expected - 1

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (
                "uncalibrated uncalibrated.npy --calibration bench.cal",
                "patterns with --calibration",
            ),
            ("calibrated calibrated.npy --calibration linear.cal", "look-up table"),
            ("calibrated calibrated.npy --white 7", "contradict"),
            ("calibrated calibrated.npy --balance 1.2", "contradict"),
        ],
    )
    def test_import_refuses_contradiction(self, run_command, arguments, message):
        assert message in run_command(f"import {arguments} -o refused.npz", 1).stderr

    @pytest.mark.parametrize(
        ("name", "calibration", "message"),
        [("uncalibrated", "bench.cal", "look-up table"), ("calibrated", "b.cal", "contradict")],
    )
    def test_reconstruct_refuses_contradiction(self, run_command, name, calibration, message):
        run_command(f"import {name} {name}.npy -o c.npz")
        line = f"reconstruct c.npz --calibration {calibration} -o refused.png"
        assert message in run_command(line, 1).stderr

    def test_other_size_uses_only_table(self, run_command):
        result = run_command("patterns --size 16x16 --calibration bench.cal -o small")
        assert "only the look-up table" in result.stderr
        with open("small/manifest.json") as file:
            manifest = json.load(file)
        assert manifest["slm"]["table"] == CALIBRATION.table.tolist()
        assert "calibration" not in manifest

    def test_bench_capture_stores_calibration(self, run_command, score_capture):
        run_command("measure scene.npy --bench lab --calibration bench.cal -o c.npz")
        assert score_capture("c.npz") == score_capture("c.npz --calibration bench.cal")
        np.testing.assert_array_equal(
            fewpix.Capture.load("c.npz").calibration.flat, CALIBRATION.flat
        )

    @pytest.mark.parametrize(
        ("model", "speed", "bit_planes"),
        [("fast-10", 22000, 8), ("fast-10", 1400, 1), ("dmd-10", 22000, 1)],
    )
    def test_frame_rate_counts_bit_planes(self, run_command, model, speed, bit_planes):
        line = f"patterns -m {model} --size 64x64 --speed {speed} --dry-run --json"
        record = json.loads(run_command(line).stdout)
        assert record["frames_per_second"] == pytest.approx(speed / 832 / bit_planes)
