import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import WHITE
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.quantiser import Bits
from fewpix.metrics import compute_psnr
from fewpix.sensing.basis import BASES
from fewpix.workflows.adopt import adopt

IMAGE = data.camera()[100:160, 200:281]
STRIDE = 3
# The means of a tile's three columns.
KERNELS = np.eye(3, dtype=np.float32)[:, None].repeat(3, 1) / 3


class Decoder(nn.Module):
    """Has an odd stride, batch norm, a concatenation and a long skip."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.synthesis = nn.ConvTranspose2d(3, 1, 3, STRIDE, bias=False)
        self.synthesis.weight.data = torch.tensor(3 * KERNELS)[:, None]
        self.features = nn.Sequential(
            nn.Conv2d(1, 6, 5, padding="same"), nn.BatchNorm2d(6), nn.ReLU()
        )
        self.features[1].running_var.uniform_(0.5, 2)
        self.merge = nn.Conv2d(7, 1, 3, padding=1)

    def forward(self, y):
        initial = self.synthesis(y)
        return initial + 0.05 * self.merge(torch.cat([initial, self.features(initial)], 1))


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    sample_directory = tmp_path_factory.mktemp("custom")
    Image.fromarray(IMAGE).save(sample_directory / "a.png")
    Image.fromarray(data.astronaut()[50:120, 150:250]).save(sample_directory / "b.png")
    np.save(sample_directory / "kernels.npy", KERNELS)
    example = (torch.zeros(1, 3, 4, 4),)
    torch.onnx.export(Decoder().eval(), example, sample_directory / "decoder.onnx", verbose=False)
    return sample_directory


def test_adopted_module_matches_original(sample_directory, tmp_path):
    decoder = Decoder()
    result = adopt(decoder, KERNELS, sample_directory, stride=STRIDE)
    assert decoder.training
    result.model.save(tmp_path / "custom.fewpix")
    model = fewpix.load(tmp_path / "custom.fewpix")
    capture = model.measure(IMAGE)
    with torch.no_grad():
        expected = decoder.eval()(torch.tensor(capture.y).permute(2, 0, 1)[None])[0, 0].numpy()
    expected = expected.clip(0, 1) * 255
    assert np.abs(model.reconstruct(capture, "float") - expected).max() < 0.51
    assert np.abs(model.reconstruct(capture, "fixed") - expected).max() < 2
    assert result.images == 2
    assert abs(result.loss_db) < 0.15


def test_reported_loss_matches_model(sample_directory, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    low_precision_bits = Bits(readings=4)
    result = adopt(
        sample_directory / "decoder.onnx", KERNELS, tmp_path, stride=STRIDE, bits=low_precision_bits
    )
    capture = result.model.measure(IMAGE)
    scores = [
        compute_psnr(result.model.reconstruct(capture, on), IMAGE) for on in ("float", "fixed")
    ]
    assert result.loss_db == pytest.approx(scores[0] - scores[1])
    assert result.loss_db > 0.5


def test_command_adopts_onnx_file(run_command, sample_directory, tmp_path):
    options = [
        "--kernels",
        sample_directory / "kernels.npy",
        "--stride",
        3,
        "--data",
        sample_directory,
        "--json",
    ]
    arguments = [
        sample_directory / "decoder.onnx",
        *options,
        "--weight-bits",
        6,
        "-o",
        tmp_path / "custom",
    ]
    result = run_command(["adopt", *map(str, arguments)])
    report, model = json.loads(result.stdout), fewpix.load(tmp_path / "custom")
    assert report["loss_db"] == pytest.approx(report["float_psnr"] - report["fixed_psnr"])
    assert model.decoder["merge"].weight_format.bits == 6
    assert compute_psnr(model.reconstruct(model.measure(IMAGE)), IMAGE) > 20


def test_product_of_tensors_is_scaled_once(sample_directory):
    class GatedDecoder(Decoder):
        def forward(self, y):
            initial = self.synthesis(y)
            return initial * initial

    decoder, y = GatedDecoder(), np.random.default_rng(0).random((2, 4, 3), np.float32)
    model = adopt(decoder, KERNELS, sample_directory, stride=STRIDE).model
    expected = decoder(torch.tensor(y).permute(2, 0, 1)[None]).detach().numpy()[0] * WHITE
    np.testing.assert_allclose(OnnxSession(model.reference)(y)[0], expected, rtol=1e-4)


def test_adaptive_basis_is_refused(sample_directory):
    kernels = BASES["walsh"].operator.kernels
    with pytest.raises(FewpixError, match="walsh basis of an adaptive model"):
        adopt(Decoder(), kernels, sample_directory, stride=16, border="borrow")


def test_pixel_shuffle_is_lossless(sample_directory):
    pixels = np.eye(4, dtype=np.float32).reshape(4, 2, 2)
    model = adopt(nn.PixelShuffle(2), pixels, sample_directory, stride=2, bits=Bits(sums=16)).model
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    np.testing.assert_array_equal(model.reconstruct(model.measure(ramp)), ramp)


class SizeDependentDecoder(Decoder):
    def forward(self, y):
        return self.synthesis(y) if y.shape[2] < 10 else super().forward(y)


@pytest.mark.parametrize(
    ("decoder", "message"),
    [
        (lambda: nn.Sequential(Decoder().synthesis, nn.Softmax(2)), "Softmax node"),
        (SizeDependentDecoder, "another image than the decoder itself"),
        (lambda: nn.ConvTranspose2d(4, 1, 3, 3), "cannot export"),
        (lambda: {"weight": 1}, "a PyTorch module or an ONNX file"),
    ],
)
def test_unsupported_module_is_refused(sample_directory, decoder, message):
    with pytest.raises(FewpixError, match=message) as caught:
        adopt(decoder(), KERNELS, sample_directory, stride=STRIDE)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stride": 4}, "not the image of kernels at stride 4"),
        ({"stride": 0}, "stride"),
        ({"kernels": KERNELS[:2]}, "there are 2 kernels"),
        ({"kernels": KERNELS[0]}, r"\(M, height, width\)"),
        ({"kernels": KERNELS * np.nan}, "not finite"),
        ({"kernels": Path(__file__).parents[2] / ".gitignore"}, "no numbers"),
        ({"decoder": __file__}, "not ONNX"),
    ],
)
def test_mismatched_inputs_are_refused(sample_directory, changes, message):
    arguments = {"decoder": sample_directory / "decoder.onnx", "kernels": KERNELS, "stride": STRIDE}
    with pytest.raises(FewpixError, match=message):
        adopt(samples=sample_directory, **arguments | changes)


def test_quantised_or_incomplete_onnx_is_refused(sample_directory, tmp_path):
    fewpix.load("fast-10").export(tmp_path / "fixed.onnx")
    with pytest.raises(FewpixError, match="give the float network"):
        adopt(tmp_path / "fixed.onnx", KERNELS, sample_directory, stride=STRIDE)
    model = onnx.load(sample_directory / "decoder.onnx")
    onnx.save(
        model, tmp_path / "a.onnx", save_as_external_data=True, location="a.bin", size_threshold=0
    )
    (tmp_path / "a.bin").unlink()
    with pytest.raises(FewpixError, match=r"a\.bin"):
        adopt(tmp_path / "a.onnx", KERNELS, sample_directory, stride=STRIDE)


def test_manual_example_runs(sample_directory, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/own-decoder.md").read_text(encoding="utf-8")
    shutil.copytree(sample_directory, tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    exec(page.split("```python")[1].split("```")[0], {})
    model = fewpix.load("mine.fewpix")
    assert compute_psnr(model.reconstruct(model.measure(IMAGE[:, :80])), IMAGE[:, :80]) > 20


def test_bit_depth_scales_samples(tmp_path):
    def measure_psnr(name, pixels, **options):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "sample.png")
        return adopt(Decoder(), KERNELS, tmp_path / name, stride=STRIDE, **options).float_psnr

    pixels_12_bit = np.round(IMAGE * (4095 / 255)).astype(np.uint16)
    expected = measure_psnr("8", IMAGE)
    assert measure_psnr("12", pixels_12_bit, bit_depth=12) == pytest.approx(expected, abs=0.05)
