import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage.data import astronaut

import fewpix
from fewpix.graph.from_onnx import from_onnx
from fewpix.io.images import write_image
from fewpix.metrics import compute_psnr
from graphs import build_small_model


def load_pixels(name):
    return np.asarray(Image.open(name))


@pytest.fixture
def y(fewpix_command):
    fewpix_command("measure scene.png -m fast-10 -o capture.npz")
    return np.load("capture.npz")["y"]


def test_round_trip(fewpix_command, y):
    assert y.shape == (3, 4, 26)
    assert y.dtype == np.float32
    record = json.loads(fewpix_command("reconstruct capture.npz -o 'new directory/out.png' --json"))
    assert record["pixels"] == 37 * 50
    assert record["clipped"] == 0
    assert compute_psnr(load_pixels("new directory/out.png"), load_pixels("scene.png")) > 22


@pytest.mark.parametrize("target", ["hls", "rtl"])
def test_hardware_targets_equal_fixed(fewpix_command, y, target):
    fewpix_command("reconstruct capture.npz -o fixed.png")
    record = json.loads(fewpix_command(f"reconstruct capture.npz --on {target} -o out.png --json"))
    np.testing.assert_array_equal(load_pixels("out.png"), load_pixels("fixed.png"))
    assert ("cycles" in record) == (target == "rtl")


def test_bare_measurements_decode_with_model(fewpix_command, y):
    np.save("bare.npy", np.asfortranarray(y, ">f8"))
    fewpix_command("reconstruct capture.npz -o a.png")
    fewpix_command("reconstruct bare.npy -m fast-10 --size 37x50 -o b.png")
    fewpix_command("reconstruct bare.npy -m fast-10 -o grid.png")
    np.testing.assert_array_equal(load_pixels("a.png"), load_pixels("b.png"))
    assert load_pixels("grid.png").shape == (48, 64)


def test_out_of_range_noise_is_clipped(fewpix_command, y):
    y[1, 2, 3] = fewpix.load("fast-10").sensing.limits[1][3] + 0.1
    np.save("bare.npy", y)
    assert (
        json.loads(fewpix_command("reconstruct bare.npy -m fast-10 -o a.png --json"))["clipped"]
        == 1
    )


def test_colour_round_trip(fewpix_command):
    write_image("colour.png", scene := astronaut()[80:144, 180:270])
    fewpix_command("measure colour.png -o capture.npz")
    fewpix_command("reconstruct capture.npz -o out.png")
    assert load_pixels("out.png").shape == scene.shape
    assert compute_psnr(load_pixels("out.png"), scene) > 24


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other.npz -m fast-10", "kernels of small"),
        ("other.npz", "with --model and its model file"),
        ("bare.npy", "give --model"),
        ("few.npy -m fast-10", "shape (3, 4, 25)"),
        ("first.npy -m fast-10", "last axis must hold the 26"),
        ("book.xlsx -m fast-10", "save its sheet as CSV"),
        ("flat.npy -m fast-10", "shape (312,)"),
        ("bare.npy -m fast-10 --size 50x37", "a 50x37 image"),
        ("capture.npz --size 48x64", "is 37x50"),
        ("counts.npy -m fast-10", "ADC counts"),
        ("counts.npy -m fast-10 --on rtl", "ADC counts"),
        ("nan.npy -m fast-10", "NaN"),
        ("truncated.npz", "truncated"),
        ("empty.npz", "truncated"),
        ("pickled.npy -m fast-10", "not a .npz capture"),
        ("scene.png", "not a .npz capture"),
        ("missing.npz", "missing.npz"),
        ("capture.npz -m fast-11", "fast-10"),
        ("capture.npz -m capture.npz", "not a model"),
        ("capture.npz --on gpu", "no target 'gpu'"),
        ("capture.npz --on rtl --board de10", "pynq-z2"),
        ("capture.npz --on rtl --ip .", "not a directory that `fewpix synth` wrote"),
        ("capture.npz --on board", "not a PYNQ board"),
    ],
)
def test_invalid_input_is_refused(fewpix_command, y, arguments, cause):
    build_small_model().measure("scene.png").save("other.npz")
    arrays = {"bare": y, "few": y[..., 1:], "flat": y.ravel(), "counts": y * 255}
    for name, array in (arrays | {"nan": np.where(y > 2, np.nan, y), "pickled": [{}]}).items():
        np.save(name, array)
    Path("truncated.npz").write_bytes(Path("capture.npz").read_bytes()[:-200])
    Path("empty.npz").touch()
    np.save("first.npy", y.transpose(2, 0, 1))
    Path("book.xlsx").write_bytes(b"PK\3\4")
    (line,) = fewpix_command(f"reconstruct {arguments} -o out.png", fails=True).splitlines()
    assert cause in line


@pytest.mark.parametrize(
    "line",
    [
        "demo -m a.png --board b.png",
        "measure a.png -m b.png --bench c.png --calibration d.png",
        "reconstruct a.png -m b.png --board c.png --calibration d.png",
        "import . a.png --calibration b.png",
        "calibrate --known a.png b.png -m c.png --calibration d.png",
        "calibrate --bench a.png --size 8x8",
        "calibrate --exposures . a.png",
        "train a.png --data photos",
        "fit --kernels a.png -m b.png --bench c.png --calibration d.png --data photos",
        "adopt a.png --kernels b.png --stride 4 --data photos",
        "export -m a.png",
    ],
)
def test_input_is_not_overwritten(fewpix_command, line):
    inputs = re.findall(r"\w\.png|photos", line)
    inputs = [name.replace("photos", "photos/a.png") for name in inputs]
    for name in inputs:
        write_image(name, load_pixels("scene.png"))
    for name in inputs:
        assert "is an input" in fewpix_command(f"{line} -o ./{name}", fails=True), name


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("measure scene.png -o other.PNG", "not an image"),
        ("measure scene.png -o captures/", "is a directory"),
        ("measure scene.png --noise nan -o a.npz", "not nan"),
        ("reconstruct capture.npz -o images/", "is a directory"),
        ("patterns --size 100000x100000 -o frames", "a frame has up to"),
        ("patterns --size 32x32 --slm 100000x100000 -o frames", "a frame has up to"),
        ("calibrate --bench lab --size 100000x100000 -o a.cal", "a frame has up to"),
        ("patterns --size 32x32 --speed inf --dry-run", "a finite number"),
        ("train scene.png --data . -o scene.png/m.fewpix", "not a writable directory"),
        ("demo -o a.gif --clip ./a.gif", "different files"),
    ],
)
def test_invalid_output_is_refused(fewpix_command, y, line, cause):
    assert cause in fewpix_command(line, fails=True)


def test_working_directory_is_not_replaced(fewpix_command):
    Path("scene.png").unlink()
    result = fewpix_command("patterns --size 16x16 -o . --json", fails=True)
    assert "the working directory" in result


def test_patterns_are_refused_as_exposures(fewpix_command):
    fewpix_command("patterns --size 16x16 -o frames")
    for directory in ("frames", "frames/frames"):
        assert "holds the patterns" in fewpix_command(
            f"import frames {directory} -o a.npz", fails=True
        )


def test_transposed_square_table_is_refused(fewpix_command):
    y = fewpix.load("fast-10").measure(astronaut()[:32, :208, 1]).y.reshape(26, 26)
    line = "reconstruct y.csv -m fast-10 --size 32x208 -o out.png"
    np.savetxt("y.csv", y)
    fewpix_command(line)
    np.savetxt("y.csv", y.T)
    assert "a column for each tile" in fewpix_command(line, fails=True)


def test_evaluate_matches_reconstruct(fewpix_command, y):
    record = json.loads(fewpix_command("evaluate . --json"))
    fewpix_command("reconstruct capture.npz -o out.png")
    assert record["psnr"] == pytest.approx(
        compute_psnr(load_pixels("out.png"), load_pixels("scene.png"))
    )
    assert record["rate"] == y.size / (37 * 50)


def test_models_lists_shipped_models(fewpix_command):
    entries = {entry["name"]: entry for entry in json.loads(fewpix_command("models --json"))}
    assert list(entries) == fewpix.shipped()
    assert entries["fast-10"]["rate"] == 26 / 256
    assert entries["fast-10"]["macs_per_pixel"] == 1288


def test_export_writes_qonnx(fewpix_command):
    fewpix_command("export -m fast-10 -o decoder.onnx")
    onnx.checker.check_model(exported := onnx.load("decoder.onnx"))
    assert from_onnx(exported).quantised
    assert "Quant" in {n.op_type for n in exported.graph.node}


@pytest.mark.parametrize(("name", "extra"), [("synth", "hardware"), ("fit", "train")])
def test_api_error_names_missing_extra(monkeypatch, name, extra):
    monkeypatch.setitem(sys.modules, fewpix._DEFINING_MODULES[name], None)
    with pytest.raises(fewpix.FewpixError, match=rf"pip install 'fewpix\[{extra}\]'"):
        getattr(fewpix, name)


def test_demo_runs_without_extras(tmp_path):
    blocked = "import sys; sys.modules.update(torch=None, hls4ml=None, jinja2=None)"
    command = [sys.executable, "-c", f"{blocked}; from fewpix.cli import main; main()"]
    process = subprocess.run([*command, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert "PSNR" in process.stdout, process.stderr
    assert load_pixels(tmp_path / "fewpix-demo.png").shape[1] > 3 * 512
    assert Image.open(tmp_path / "fewpix-demo-clip.gif").n_frames == 12
    assert load_pixels(tmp_path / "fewpix-demo-adaptive.png").shape[1] > 4 * 256
    assert Image.open(tmp_path / "fewpix-demo-rounds.gif").n_frames > 10
    process = subprocess.run(
        [*command, "synth", "-o", "ip"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode
    assert "-m pip install 'fewpix[hardware]'" in process.stderr


@pytest.mark.parametrize(
    "line",
    [
        "measure scene.png -m fast-10 -m fast-4 -o c.npz",
        "evaluate scene.png --json --model fast-10 -m best-10",
        "evaluate scene.png --on fixed --on=float",
    ],
)
def test_conflicting_repeated_option_is_refused(fewpix_command, line):
    assert "takes one value" in fewpix_command(line, fails=True)


def test_equal_repeated_option_is_accepted(fewpix_command):
    assert "c.npz" in fewpix_command("measure scene.png -m fast-4 -m fast-4 -o c.npz")


@pytest.mark.parametrize(
    ("dtype", "output", "white"), [("uint16", "o.png", 65535), ("float32", "o.tif", 1)]
)
def test_dim_scene_keeps_grey_level_resolution(fewpix_command, y, dtype, output, white):
    np.save("dim.npy", y * 0.02)
    fewpix_command("reconstruct capture.npz -o full.png")
    fewpix_command(f"reconstruct dim.npy -m fast-10 --size 37x50 --dtype {dtype} -o {output}")
    assert load_pixels(output).dtype == dtype
    assert np.abs(load_pixels(output) / white / 0.02 * 255 - load_pixels("full.png")).mean() < 2


def test_float_output_requires_float_format(fewpix_command, y):
    assert ".tif" in fewpix_command("reconstruct capture.npz --dtype float32 -o o.png", fails=True)


def test_unknown_kernels_error_lists_alternative_decoders(fewpix_command):
    build_small_model().measure("scene.png").save("other.npz")
    message = fewpix_command("reconstruct other.npz -o o.png", fails=True)
    assert "--baseline mmse" in message
    assert "fit --kernels" in message
    fewpix_command("reconstruct other.npz --baseline mmse -o o.png")


def test_invalid_axes_error_lists_expected_axes(fewpix_command, y):
    arrays = dict(np.load("capture.npz"))
    header = json.loads(str(arrays["header"])) | {"axes": ["reading", "row", "column"]}
    np.savez("edited.npz", **arrays | {"header": json.dumps(header)})
    message = fewpix_command("reconstruct edited.npz -o o.png", fails=True)
    assert "they must be ['row', 'column', 'reading']" in message
