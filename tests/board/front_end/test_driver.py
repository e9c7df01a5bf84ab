"""`FrontEnd` on the simulated board, from a pattern directory and a calibration to images."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest

import fewpix
from board_runner import ARM, BoardConfig, list_cases, parametrize_cases, run_on_board
from designs import decode_on_cpu
from fewpix.board.design import get_weights_path
from fewpix.compiler.boards import load_board
from fewpix.compiler.front_end import write_front_end
from fewpix.compiler.ip import build_cached_ip, pack_weights
from fewpix.optics.response_calibration import CalibrationPatterns
from fewpix.sensing.slm import Slm
from fewpix.simulation import sim_board
from fewpix.workflows.bundle import write_bundle
from graphs import build_small_model
from light import CalibratedBench, build_configs, select_sampled_frames

CONFIGS = build_configs(slm_hz=50_000, samples=2)


@pytest.fixture(scope="module")
def light():
    return CalibratedBench(build_small_model())


@pytest.fixture(scope="module")
def design_directory(tmp_path_factory, light: CalibratedBench):
    """A design with a front end, and the inputs of on_board/front_end.py."""
    design_directory, model = tmp_path_factory.mktemp("board") / "a design", light.model
    shutil.copytree(build_cached_ip(model, load_board()), design_directory)
    write_front_end(design_directory)
    write_bundle(model, design_directory)
    other_model = replace(build_small_model(seed=1), name="other")
    pack_weights(other_model, design_directory).save(
        get_weights_path(design_directory, other_model.name)
    )
    # `frames` has the calibration's look-up table, but does not store the calibration.
    slm = Slm(table=light.calibration.table.tolist())
    fewpix.write_patterns(light.patterns, design_directory / "frames", slm)
    light.calibration.save(design_directory / "bench.cal")
    for name, config in CONFIGS.items():
        adc_codes = [light.sample_adc(config) for _ in range(3)]
        setup = light.build_setup(config)
        # The simulated ADC returns the same code for both samples of an exposure.
        sums = [2 * select_sampled_frames(scene_codes, config)[:, 0].T for scene_codes in adc_codes]
        shape = light.manifest.scales.shape
        packets = [setup.codes(*pair).reshape(shape).astype(np.int16) for pair in sums]
        np.savez(
            design_directory / f"{name}.npz",
            config=json.dumps(asdict(config)),
            light=np.array(adc_codes)[:, :, 0],
            images=[decode_on_cpu(model, packet, light.size) for packet in packets],
            y=[light.import_capture(scene_codes, config).y for scene_codes in adc_codes],
        )
    capture = model.measure(light.sample_scene())
    capture.save(design_directory / "capture.npz")
    np.save(design_directory / "capture.npy", model.reconstruct(capture))
    return design_directory


@parametrize_cases(
    {
        BoardConfig("newest", "kv260"): list_cases("front_end."),
        BoardConfig("3.1.2", "kv260"): list_cases("front_end.Buffers."),
        BoardConfig("3.0.1"): list_cases("front_end."),
    }
)
def test_front_end(request, case_runner, design_directory, config, case):
    case_runner.check_case(request, design_directory)


@pytest.mark.slow
@parametrize_cases({BoardConfig(ARM): list_cases("front_end.")})
def test_front_end_on_arm(request, case_runner, design_directory, config, case):
    case_runner.check_case(request, design_directory)


def test_calibration_workflow(
    design_directory, light: CalibratedBench, tmp_path, monkeypatch, run_command
):
    """The documented workflow: ramps, `calibrate`, an image, and `import` of its exposures."""
    monkeypatch.chdir(tmp_path)
    model, bench, scene = light.model, light.bench, light.sample_scene()
    Path("take.py").write_text(
        "import sys\n"
        "from fewpix.board import Decoder, FrontEnd\n"
        "with Decoder('.') as decoder:\n"
        "    shot = FrontEnd(decoder, *sys.argv[2:], slm_hz=100_000).take()\n"
        "shot.save(sys.argv[1])\n"
        "print(shot.image is not None and shot.image.tolist())\n"
    )

    def acquire_image(patterns, scene, table, output, *calibration):
        fewpix.write_patterns(patterns, patterns.purpose, Slm(table=table.tolist()))
        np.save("light.npy", bench.expose_scene(patterns, scene, light.rng, table).values.ravel())
        paths = (tmp_path / name for name in (output, patterns.purpose, *calibration))
        command = [sys.executable, "-m", "fewpix.simulation.sim_board", "--light", "light.npy"]
        process = subprocess.run(
            [*command, design_directory, "take.py", *paths], capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    ramps = CalibrationPatterns(model.sensing, light.size)
    assert acquire_image(ramps, np.ones(light.size), np.arange(256), "ramps.npy") == "False\n"
    run_command("calibrate --exposures calibration ramps.npy -o bench.cal")
    estimated = fewpix.Calibration.load("bench.cal")
    assert estimated.gamma == pytest.approx(2.2, abs=0.02)
    image = np.array(
        json.loads(acquire_image(light.patterns, scene, estimated.table, "raw.npy", "bench.cal"))
    )
    run_command("import image raw.npy --calibration bench.cal -o capture.npz")
    assert np.abs(image - model.reconstruct("capture.npz", calibration=estimated)).max() <= 1


def test_missing_front_end_is_reported(design_directory, tmp_path):
    shutil.copytree(
        design_directory,
        copy_directory := tmp_path / "copy",
        ignore=shutil.ignore_patterns("front_end"),
    )
    (tmp_path / "take.py").write_text(
        "from fewpix.board import Decoder, FrontEnd\nFrontEnd(Decoder(), 'frames', slm_hz=60)\n"
    )
    process = sim_board.run_program(copy_directory, [tmp_path / "take.py"], capture=True)
    assert process.returncode == 1
    assert "has no front end" in process.stderr.splitlines()[-1]


def test_self_test_passes_through_front_end(design_directory):
    output = run_on_board(design_directory, ["-m", "fewpix.board"])
    assert "the front end" in output
    assert "The self-test passed." in output
