"""`adopt` takes files as tools export them, and keeps their PSNR or their own quantisation."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser
from PIL import Image
from skimage import data
from torch import nn

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.graph.ops import Conv, Pointwise

IMAGE = data.camera()[100:132, 200:240]
BOX = np.full((1, 2, 2), 1 / 4, np.float32)
SHUFFLE = "z = DepthToSpace<blocksize=2>(t)"
QUANT = "qonnx.custom_op.general.Quant"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    Image.fromarray(IMAGE).save(directory / "a.png")
    np.save(directory / "box.npy", BOX)
    return directory


def write_model(path, body, opset=17, shape="1, 1, 8, 8", **constants):
    """Write ONNX text from x to z. The constant `ones` copies a measurement to four channels."""
    header = f'<ir_version: 8, opset_import: ["": {opset}, "qonnx.custom_op.general": 1]>'
    text = f"g (float[{shape}] x) => (float[A, B, C, D] z) {{ {body.replace(';', ' ')} }}"
    model = parser.parse_model(header + text)
    for name, value in (constants | {"ones": np.ones((4, 1, 1, 1))}).items():
        array = np.array(value, np.int64 if isinstance(value, tuple) else np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def decode_image(result, target="fixed"):
    return result.model.reconstruct(result.model.measure(IMAGE), target).astype(int)


def get_measurements():
    return (IMAGE / 255).reshape(16, 2, 20, 2).mean((1, 3), keepdims=False).astype("f4")[None, None]


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (
            "c = Conv(x, ones); r = Reshape(c, six); p = Transpose<perm=[0, 1, 4, 2, 5, 3]>(r);"
            "z = Reshape(p, four)",
            {"opset": 10, "six": (-1, 1, 2, 2, 8, 8), "four": (-1, 1, 16, 16)},
        ),
        ('z = Resize<mode="nearest">(x, scales)', {"opset": 10, "scales": [1, 1, 2, 2]}),
        (f"c = Conv(x, ones); t = Clip<min=0.0, max=1.0>(c); {SHUFFLE}", {"opset": 10}),
        (f"c = Conv(x, ones); t = LeakyRelu(c); {SHUFFLE}", {"shape": "N, 1, H, W"}),
        (
            "f = Cast<to=1>(x); p = Transpose<perm=[0, 3, 1, 2]>(f); t = Conv(p, ones);"
            "s = DepthToSpace<blocksize=2>(t); z = Transpose<perm=[0, 2, 3, 1]>(s)",
            {"shape": "N, H, W, 1"},
        ),
    ],
)
def test_spellings_of_upsampling_agree(directory, tmp_path, body, options):
    result = fewpix.adopt(
        write_model(tmp_path / "a.onnx", body, **options), BOX, directory, stride=2
    )
    expected = 255 * get_measurements()[0, 0].repeat(2, 0).repeat(2, 1)
    assert np.abs(decode_image(result) - expected).max() <= 0.7
    assert not any(isinstance(node, Pointwise) for node in result.model.decoder)


@pytest.mark.parametrize("scales", [(1 / 8, 1 / 2, 2, 8), (0.013, 0.4, 3, 170)])
def test_uneven_channels_are_equalised(directory, tmp_path, scales):
    body = f"c = Conv(x, first); r = Relu(c); t = Conv(r, second); {SHUFFLE}"
    first, second = np.reshape(scales, (4, 1, 1, 1)), np.diag(1 / np.array(scales))[..., None, None]
    path = write_model(tmp_path / "a.onnx", body, first=first, second=second)
    assert fewpix.adopt(path, BOX, directory, stride=2, bits=fewpix.Bits()).loss_db < 0.05


def test_sensitive_layer_is_widened(directory, tmp_path, run_command):
    """The image is a small difference between two channels, so they need more than 8 bits."""
    body = f"c = Conv(x, first, bias); r = Relu(c); t = Conv(r, second, offset); {SHUFFLE}"
    constants = {"first": [[[[1.0]]], [[[0.0]]]], "bias": [20, 1], "offset": [0] * 4}
    path = write_model(tmp_path / "a.onnx", body, second=[[[[1]], [[-20]]]] * 4, **constants)
    command = [
        "adopt",
        path,
        "--kernels",
        directory / "box.npy",
        "--stride",
        2,
        "--data",
        directory,
    ]
    command += ["-o", tmp_path / "a.fewpix", "--json"]
    default, narrow = (
        json.loads(run_command(list(map(str, command + options))).stdout)
        for options in ([], ["--activation-bits", 8])
    )
    assert narrow["loss_db"] > 1
    assert narrow["layers"][1]["output_loss_db"] == pytest.approx(narrow["loss_db"], rel=0.5)
    assert default["layers"][1]["output_bits"] > 8
    assert default["loss_db"] < 0.2


def test_max_loss_must_be_positive(directory):
    with pytest.raises(FewpixError, match="max_loss=0"):
        fewpix.adopt("a.onnx", BOX, directory, stride=2, max_loss=0)


@pytest.mark.parametrize(("step", "weight_step"), [(1 / 32, 1 / 4), (0.037, 0.21)])
def test_qonnx_keeps_its_quantisation(directory, tmp_path, step, weight_step):
    body = (
        f"i = {QUANT}<signed=1, narrow=0>(x, input_step, zero, eight);"
        f"w = {QUANT}<signed=1, narrow=1>(weight, weight_step, zero, four);"
        f"c = Conv(i, w, bias); r = Relu(c); t = {QUANT}<signed=0, narrow=0>(r, step, zero, four);"
        f"{SHUFFLE}"
    )
    integers, bias = np.array([1, 2, 3, 7]).reshape(4, 1, 1, 1), np.full(4, 1 / 64)
    constants = {"zero": 0, "four": 4, "eight": 8, "input_step": 1 / 128, "step": step}
    constants |= {
        "weight": (integers + 0.2) * weight_step,
        "weight_step": weight_step,
        "bias": bias,
    }
    result = fewpix.adopt(
        write_model(tmp_path / "a.onnx", body, **constants), BOX, directory, stride=2
    )
    (conv,) = (node for node in result.model.decoder if isinstance(node, Conv))
    assert conv.weight_format.bits == 4
    np.testing.assert_array_equal(conv.weight_format.quantise(conv.weight), integers)

    y = (np.rint(get_measurements()[0] * 128).clip(max=127) / 128).astype(float)
    levels = np.rint((y * integers[..., 0] * weight_step + bias[0]) / step).clip(0, 15)
    expected = np.rint(255 * step * levels).reshape(2, 2, 16, 20).transpose(2, 0, 3, 1)
    assert np.mean(decode_image(result) != expected.reshape(32, 40)) < 0.01


class MixedDecoder(nn.Module):
    """Has operators that the two exporters, and their opsets, write in different ways."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1, padding_mode="reflect"), nn.PReLU(8), nn.PixelShuffle(2)
        )
        self.body = nn.Sequential(
            nn.PixelUnshuffle(2),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2),
            nn.BatchNorm2d(8),
            nn.GELU(),
            nn.Upsample(scale_factor=4, mode="nearest"),
            nn.AvgPool2d(2),
            nn.Dropout(),
            nn.Conv2d(8, 2, 3, padding=1, padding_mode="replicate"),
        )

    def forward(self, y):
        value, gate = self.body(self.head(y - 0.5)).chunk(2, 1)
        image = nn.functional.interpolate(y, scale_factor=2, mode="nearest")
        return (image - nn.functional.silu(value) * gate.sigmoid() / 4).clamp(0, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("dynamo", "opset", "is_dynamic"),
    [
        (False, 10, False),
        (False, 11, True),
        (False, 13, True),
        (False, 20, False),
        (True, 18, True),
    ],
)
def test_pytorch_export_is_adopted(directory, tmp_path, dynamo, opset, is_dynamic):
    decoder, path = MixedDecoder().eval(), tmp_path / "a.onnx"
    options = {"dynamo": dynamo, "opset_version": opset, "input_names": ["y"], "verbose": False}
    options |= {"dynamic_axes": {"y": {2: "rows", 3: "columns"}}} if is_dynamic else {}
    torch.onnx.export(decoder, (torch.zeros(1, 1, 6, 8),), path, **options)
    result = fewpix.adopt(path, BOX, directory, stride=2)
    expected = 255 * decoder(torch.tensor(get_measurements())).detach().numpy()[0, 0]
    assert np.abs(decode_image(result, "float") - expected).max() < 0.51
    assert result.loss_db < 0.2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(8, 10, 1), (None, None, 1)])
def test_keras_export_is_adopted(directory, tmp_path, monkeypatch, shape):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers, y = keras.layers, keras.Input(shape)
    x = layers.BatchNormalization(beta_initializer="uniform")(
        layers.Conv2D(8, 3, padding="same")(y)
    )
    x = layers.UpSampling2D()(layers.PReLU("uniform", shared_axes=[1, 2])(x))
    low = layers.SeparableConv2D(8, 3, strides=2, padding="same", activation="swish")(x)
    x = layers.Concatenate()([x, layers.Conv2DTranspose(4, 3, strides=2, padding="same")(low)])
    x = layers.UpSampling2D(interpolation="bilinear")(layers.MaxPooling2D()(layers.Dense(4)(x)))
    decoder = keras.Model(y, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(x))
    example = get_measurements().transpose(0, 2, 3, 1)[:, : shape[0], : shape[1]]
    expected = 255 * decoder.predict(example, verbose=0)[0, ..., 0]
    decoder.export(tmp_path / "a.onnx", format="onnx", verbose=False)
    model = fewpix.adopt(tmp_path / "a.onnx", BOX, directory, stride=2).model
    image = model.reconstruct(model.measure(IMAGE[: len(expected), : expected.shape[1]]), "float")
    assert np.abs(image - expected).max() < 0.51


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scaling", ["PerTensorFixedPoint", "PerTensorFloat"])
def test_brevitas_export_keeps_its_quantisation(directory, tmp_path, scaling):
    layers, quantisers = (pytest.importorskip(f"brevitas.{name}") for name in ("nn", "quant"))
    from brevitas.export import export_qonnx

    torch.manual_seed(0)
    weights = {"weight_quant": getattr(quantisers, f"Int8Weight{scaling}"), "weight_bit_width": 4}
    decoder = nn.Sequential(
        layers.QuantIdentity(getattr(quantisers, f"Int8Act{scaling}")),
        layers.QuantConv2d(1, 8, 3, padding=1, **weights),
        layers.QuantReLU(getattr(quantisers, f"Uint8Act{scaling}"), bit_width=6),
        layers.QuantConv2d(8, 4, 3, padding=1, **weights),
        nn.PixelShuffle(2),
    )
    decoder[3].bias.data += 0.5
    decoder(y := torch.tensor(get_measurements()))  # collects the activations' ranges
    export_qonnx(decoder.eval(), y, str(tmp_path / "a.onnx"))
    result = fewpix.adopt(tmp_path / "a.onnx", BOX, directory, stride=2)
    convs = [node for node in result.model.decoder if isinstance(node, Conv)]
    assert [node.weight_format.bits for node in convs] == [4, 4]
    assert [result.model.decoder[node.inputs[0]].format.bits for node in convs] == [8, 6]
    expected = 255 * decoder(y).detach().numpy()[0, 0].clip(0, 1)
    assert np.abs(decode_image(result) - expected).mean() < 0.5
