"""The `Fewpix` backend on networks with no sensing, against the Vitis backend's C simulation."""

import json
import warnings

import hls4ml
import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.util.cleanup import cleanup_model
from torch import nn

from compiler.test_ip import assert_lint_clean
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.network.precision import Precision
from fewpix.compiler.hls.network.recover import recover_network
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ops import Add, Input
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.graph.tensor_graph import TensorInput
from fewpix.networks.graph_module import TORCH_OPERATORS, GraphModule
from fewpix.sensing.operator import Tiling
from graphs import GraphBuilder, build_small_model
from test_manual import run_example

SHAPE = 3, 9, 10


class Residual(nn.Module):
    """A network with a fork, a sum, a concatenation and resampling."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, padding=1)
        self.activation, self.norm = nn.LeakyReLU(0.125), nn.BatchNorm2d(4)
        self.upsample, self.tail = nn.Upsample(scale_factor=2), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        x = self.activation(self.head(x))
        total = x + self.body(x)
        return self.tail(self.upsample(torch.cat([self.norm(total), x], dim=1)))


def build_image_network():
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 2, (1, 2))
    return nn.Sequential(*layers)


def build_classifier():
    features = nn.Conv2d(3, 4, (2, 3)), nn.ReLU(), nn.AvgPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64, 6), nn.ReLU(), nn.Linear(6, 3))


def set_precisions(config, precision):
    """Give every layer `precision`, with 7-bit weights, and exact sums."""
    for layer in config["LayerName"].values():
        roles = dict.fromkeys(("weight", "bias", "scale"), "fixed<7,2>")
        layer["Precision"] = {"result": precision, "accum": "fixed<30,10>", **roles}
    return config


def convert_module(build_module, directory="", precision=None, backend="Fewpix", **options):
    torch.manual_seed(0)
    module, reuse = build_module().eval(), options.pop("reuse", 16)
    io_type = options.setdefault("io_type", "io_parallel")
    config = hls4ml.utils.config_from_pytorch_model(
        module,
        SHAPE,
        granularity="name" if precision else "model",
        backend=backend,
        default_reuse_factor=reuse if backend == "Fewpix" else 1,
        channels_last_conversion="full" if io_type == "io_parallel" else "internal",
        transpose_outputs=io_type == "io_parallel",
    )
    config = set_precisions(config, precision) if precision else config
    options |= {"backend": backend, "hls_config": config, "output_dir": f"{directory}/{backend}"}
    return hls4ml.converters.convert_from_pytorch_model(module, **options), module


def generate_inputs(network):
    shape = network.get_input_variables()[0].shape
    return np.random.default_rng(0).uniform(-1, 1, (3, *shape)).astype(np.float32)


def evaluate_graph(recovered, x, monkeypatch):
    """Return what `predict` should, from the PyTorch backend, which needs no compilation."""
    monkeypatch.setitem(TORCH_OPERATORS.handlers, TensorInput, TORCH_OPERATORS.handlers[Input])
    source = recovered.graph.input
    streams = recovered.input_precision.round_values(x).reshape(len(x), -1)
    images = streams[:, recovered.input_order.argsort(None)].reshape(len(x), *source.size, -1)
    with torch.no_grad():
        outputs = GraphModule(recovered.graph)(torch.tensor(images).float().permute(0, 3, 1, 2))
    return outputs.permute(0, 2, 3, 1).flatten(1).numpy()[:, recovered.output_order.ravel()]


def assert_predictions_equal(ours, stock):
    x = generate_inputs(ours)
    with warnings.catch_warnings(action="error", category=UserWarning):
        ours.compile()
    stock.compile()
    expected = stock.predict(x)
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal(ours.predict(x), expected)
    np.testing.assert_array_equal(ours.predict(x[0]), expected[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build_module", "precision", "io_type"),
    [
        (build_image_network, "fixed<12,4>", "io_stream"),
        (build_classifier, "fixed<11,3,RND,SAT>", "io_parallel"),
        (Residual, "fixed<10,3,RND_CONV,SAT>", "io_parallel"),
    ],
)
def test_predict_equals_vitis_backend(build_module, precision, io_type, tmp_path):
    networks = (
        convert_module(build_module, tmp_path, precision, backend, io_type=io_type)[0]
        for backend in ("Fewpix", "Vitis")
    )
    assert_predictions_equal(*networks)


def build_onnx_model():
    """Return a float Conv, Relu and strided depthwise Conv, in channels-last QONNX."""
    rng, shapes = np.random.default_rng(0), {"w1": (4, 3, 3, 3), "b1": 4, "w2": (4, 1, 2, 2)}
    arrays = {name: rng.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    common = {"dilations": [1, 1], "group": 1}
    first = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1], **common}
    second = {"kernel_shape": [2, 2], "pads": [0] * 4, "strides": [2, 2], **common, "group": 4}
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["a"], **first),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "w2"], ["y"], **second),
    ]
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", (1, *SHAPE)), ("y", (1, 4, 4, 5)))
    )
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "network", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return cleanup_model(
        cleanup_model(ModelWrapper(model)).transform(ConvertToChannelsLastAndClean())
    )


@pytest.mark.slow
def test_onnx_predict_equals_vitis_backend(tmp_path):
    def convert_onnx(backend):
        model = build_onnx_model()
        config = hls4ml.utils.config_from_onnx_model(model, "name", backend, "fixed<12,4>")
        for layer in config["LayerName"].values():
            layer["Precision"] = {"result": "fixed<12,4>", "accum": "fixed<30,10>"}
        options = {"backend": backend, "hls_config": config, "part": "xc7z020clg400-1"}
        return hls4ml.converters.convert_from_onnx_model(model, f"{tmp_path}/{backend}", **options)

    assert_predictions_equal(*map(convert_onnx, ("Fewpix", "Vitis")))


@pytest.mark.slow
def test_build_reports_resources_and_latency(tmp_path):
    network, _ = convert_module(build_image_network, tmp_path, "fixed<12,4>", clock_period=8)
    synthesis, simulation = network.build(csim=False, cosim=True).values()
    assert synthesis["TargetClockPeriod"] == 8
    assert 0 < synthesis["DSP"] <= synthesis["AvailableDSP"] == 220
    assert synthesis["WorstLatency"] == pytest.approx(simulation["LatencyMax"], rel=0.1)


def build_dilated_network():
    layers = nn.Conv2d(3, 3, 3), nn.Tanh(), nn.Conv2d(3, 2, 3, padding=2, dilation=2)
    return nn.Sequential(*layers, nn.PReLU(), nn.Sigmoid())


@pytest.mark.parametrize(
    "build_module",
    [build_image_network, build_classifier, Residual, build_dilated_network],
)
def test_default_precision_follows_float(build_module, monkeypatch):
    network, module = convert_module(build_module)
    x = generate_inputs(network)
    outputs = evaluate_graph(recover_network(network), x, monkeypatch)
    np.testing.assert_allclose(outputs, module(torch.tensor(x)).flatten(1).detach(), atol=0.02)


def test_quant_nodes_give_exact_formats(monkeypatch):
    builder, window = GraphBuilder(3, np.random.default_rng(0)), Window(3, 1, 1, 1)
    hidden = builder.add_conv("y", 4, window, relu=True)
    builder.add_conv(
        builder.add_node(Add, hidden, builder.add_conv(hidden, 4, window)),
        1,
        window,
        gain=0.1,
        level=0.5,
    )
    model = builder.build_model("quantised", Tiling(1), Bits())
    qonnx = lower(model.decoder, (5, 6))
    config = hls4ml.utils.config_from_onnx_model(
        ModelWrapper(qonnx), "name", "Fewpix", "fixed<16,4>"
    )
    network = hls4ml.converters.convert_from_onnx_model(qonnx, backend="Fewpix", hls_config=config)
    y = model.decoder.input.fixed_format.round_values(generate_inputs(network)[:1] / 4)
    outputs = evaluate_graph(recover_network(network), y, monkeypatch)
    np.testing.assert_array_equal(256 * outputs[0], model.fixed_runtime.decode_pixels(y[0]).ravel())


def test_pytorch_decoder_is_referred_to_adopt():
    with pytest.raises(FewpixError, match=r"fewpix\.adopt"):
        convert_module(build_image_network, sensing=build_small_model().sensing)


def test_inexact_layers_are_named(tmp_path):
    network, _ = convert_module(build_image_network, tmp_path)
    with pytest.warns(UserWarning, match=r"_0: its sum is exact, while hls4ml rounds each term"):
        network.write()
    assert_lint_clean(tmp_path / "Fewpix")
    interface = json.loads((tmp_path / "Fewpix" / "interface.json").read_text())
    assert interface["output"]["shape"] == [4, 4, 2]


def test_reuse_factor_divides_multipliers(tmp_path):
    counts = []
    for reuse in (18, 108):
        network, _ = convert_module(build_image_network, tmp_path, "fixed<12,4>", reuse=reuse)
        network.write()
        counts.append(network.pipeline.stages["_0"].multiplier_count)
    assert counts == [6, 1]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: nn.Softmax(1), "Softmax layer '_1'"),
        (lambda: nn.Conv2d(4, 4, 3, dilation=(1, 2)), "an output of"),
        (nn.ELU, "the activation elu"),
    ],
)
def test_unsupported_layer_is_named(layer, message):
    network, _ = convert_module(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), layer()))
    with pytest.raises(FewpixError, match=message):
        recover_network(network)


def test_invalid_predict_input_is_refused(tmp_path):
    network, _ = convert_module(build_image_network, tmp_path, "fixed<12,4>")
    with pytest.raises(FewpixError, match="call `compile"):
        network.predict(np.zeros(SHAPE))
    network.write()
    with pytest.raises(FewpixError, match=r"must have shape \(3, 9, 10\)"):
        network.predict(np.zeros((9, 10, 3)))
    with pytest.raises(FewpixError, match="not finite"):
        network.predict(np.full(SHAPE, np.nan))


@pytest.mark.parametrize("shift", [1, 4])
@pytest.mark.parametrize("rounding", ["TRN", "RND", "RND_MIN_INF"])
def test_offset_gives_rounding_mode(rounding, shift):
    precision, sums = Precision(FixedPointFormat(8, -shift), rounding), np.arange(-200, 200)
    shifted = sums + precision.get_rounding_offset(0.5)
    expected = precision.round_values(sums)
    np.testing.assert_array_equal(precision.format.round_values(shifted), expected)


@pytest.mark.slow
def test_documented_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        variables = run_example("docs/hls.md")
    expected = variables["network"](torch.tensor(variables["x"])).detach()
    np.testing.assert_allclose(variables["y"], expected, atol=0.05)
    assert variables["report"]["DSP"] > 0
