"""The `Fewpix` backend of hls4ml."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hls4ml.converters import convert_from_onnx_model

from fewpix.board.design import Design
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls.backend import convert_to_rtl
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.options import create_config
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.plan import Plan
from fewpix.compiler.sources import write_pipeline
from fewpix.core.errors import FewpixError
from graphs import build_small_model

MODEL = build_small_model()


def read_rtl(directory):
    return {path.name: path.read_bytes() for path in (directory / "rtl").iterdir()}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return the directory of a design that was planned and written without hls4ml."""
    directory, board = tmp_path_factory.mktemp("reference"), load_board()
    pipeline = plan_pipeline(MODEL.decoder, MODEL.sensing.tiling, board, 64)
    write_pipeline(MODEL, pipeline, board, directory)
    return directory


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_width": 64}, "need `sensing=`"),
        ({"sensing": MODEL.sensing, "parts": "xc7"}, "no option parts"),
        ({"io_type": "io_serial"}, "`io_type=` must be one of"),
        ({"clock_period": 0}, "`clock_period=` must be above 0"),
        ({"part": "10AX115U2F45I1SG"}, "7-series or UltraScale"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(FewpixError, match=message):
        convert_from_onnx_model(lower(MODEL.decoder, (2, 3)), backend="Fewpix", **options)


def test_conversion_matches_direct_planning(reference, tmp_path, capsys):
    pipeline = convert_to_rtl(MODEL, load_board(), tmp_path, max_width=64)
    assert Design.load(tmp_path) == Design.load(reference)
    assert read_rtl(tmp_path) == read_rtl(reference)
    assert pipeline.plan == Plan.from_dict(Design.load(reference).plan)
    assert capsys.readouterr().out == ""


def test_hls4ml_finds_backend_by_entry_point(reference, tmp_path):
    onnx.save(lower(MODEL.decoder, (2, 3)), tmp_path / "small.onnx")
    MODEL.save(tmp_path / "small.fewpix")
    script = """
import hls4ml, fewpix
hls4ml.converters.convert_from_onnx_model(
    "small.onnx", output_dir="design", project_name="small", backend="Fewpix",
    sensing=fewpix.load("small.fewpix").sensing, board="pynq-z2", max_width=64,
).write()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert Design.load(tmp_path / "design").identity == Design.load(reference).identity
    assert read_rtl(tmp_path / "design") == read_rtl(reference)


def test_part_selects_board():
    config = create_config(part="xczu7ev-ffvc1156-1-e", clock_period=4, clock_uncertainty="27%")
    assert (config["Board"].name, config["Board"].clock_mhz) == ("zcu104", 250)


def test_unknown_part_gets_budget_of_its_family():
    with pytest.warns(UserWarning, match="planned for those of the pynq-z2"):
        assert create_config(part="xc7a200tsbg484-1")["Part"] == "xc7a200tsbg484-1"


@pytest.mark.slow
def test_decoder_predicts_fixed_point_pixels(tmp_path):
    options = {"backend": "Fewpix", "sensing": MODEL.sensing, "max_width": 64}
    network = convert_from_onnx_model(lower(MODEL.decoder, (2, 3)), str(tmp_path), **options)
    network.compile()
    y = MODEL.sensing.forward(np.random.default_rng(0).random((8, 12)))
    expected = MODEL.fixed_runtime.decode_pixels(y).ravel() / 256
    np.testing.assert_array_equal(network.predict(y), expected)
