"""The published networks, from `synth` to the simulated board, on the smallest board that fits."""

import numpy as np
import pytest
from skimage.data import camera

import fewpix
from fewpix.compiler.planner.search import ResourceOverflowError

SCENE = camera()[140:157, 240:275]


def assert_targets_match_cpu(name, targets, **options):
    model = fewpix.load(name)
    capture = model.measure(SCENE)
    for target in targets:
        image = model.reconstruct(capture, target, **options)
        np.testing.assert_array_equal(image, model.reconstruct(capture), target)


@pytest.mark.parametrize("name", ["pcs-mse-10", pytest.param("aefd-10", marks=pytest.mark.slow)])
def test_rtl_matches_fixed_point_decoder(name):
    assert_targets_match_cpu(name, ["rtl"])


def test_aefd_exceeds_pynq_z2_block_ram():
    with pytest.raises(ResourceOverflowError, match="BRAM36"):
        assert_targets_match_cpu("aefd-10", ["rtl"], board="pynq-z2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "board"), [("pcs-mse-10", "pynq-z2"), ("aefd-10", "kv260"), ("aefdr-10", "kv260")]
)
def test_synth_output_runs_on_every_target(tmp_path, name, board):
    fewpix.load(name).export(tmp_path / "decoder.onnx")
    fewpix.synth(name, tmp_path / "ip", board, size=SCENE.shape)
    assert_targets_match_cpu(name, ["hls", "rtl", "sim-board"], ip=tmp_path / "ip")
