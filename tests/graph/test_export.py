"""The exported QONNX file, in qonnx's own executor and channels-last transformation."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean

import fewpix
from fewpix.graph.from_onnx import from_onnx
from graphs import (
    build_channelwise_model,
    build_random_model,
    build_random_operator_model,
    build_reconvergent_model,
    build_small_masked_model,
    build_small_model,
    measure_decoder_input,
)

SIZE = 13, 22
# In random models 1 and 2, and in the reconvergent model, an Add is the first consumer of a fork.
MODELS = [build_small_model(), build_reconvergent_model(0), *map(build_random_model, range(3))]


def assert_qonnx_executor_matches_fixed(model, channels_last, tmp_path):
    model.export(tmp_path / "decoder.onnx", SIZE)
    wrapper = ModelWrapper(str(tmp_path / "decoder.onnx"))
    if channels_last:
        wrapper = wrapper.transform(ConvertToChannelsLastAndClean())
    y = measure_decoder_input(model, np.random.default_rng(0).random(SIZE))
    inputs = {"readings": np.ascontiguousarray(y.transpose(2, 0, 1)[None])}
    (image,) = execute_onnx(wrapper, inputs).values()
    expected = model.fixed_runtime.decode_pixels(y)
    np.testing.assert_array_equal(256 * image[0, 0], expected)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_qonnx_executor_matches_fixed(model, channels_last, tmp_path):
    assert_qonnx_executor_matches_fixed(model, channels_last, tmp_path)


@pytest.mark.slow
def test_qonnx_executor_runs_masked_decoder(tmp_path):
    assert_qonnx_executor_matches_fixed(build_small_masked_model("lapped"), False, tmp_path)


@pytest.mark.parametrize(
    "model", [*MODELS, build_small_masked_model("lapped")], ids=lambda model: model.name
)
def test_export_round_trips(model, tmp_path):
    model.export(tmp_path / "decoder.onnx")
    exported = onnx.load(tmp_path / "decoder.onnx")
    onnx.checker.check_model(exported)
    loaded = replace(model, decoder=from_onnx(exported))
    assert loaded.identity == model.identity


@pytest.mark.parametrize(("options", "tiles"), [([], [32, 32]), (["--size", "37x50"], [3, 4])])
def test_size_option_sets_input_shape(options, tiles, tmp_path, run_command):
    path = str(tmp_path / "decoder.onnx")
    run_command(["export", *options, "-o", path])
    assert ModelWrapper(path).get_tensor_shape("readings") == [1, 26, *tiles]


@pytest.mark.parametrize("size", [(0, 4), (4,), (4.5, 4), (2**63, 4)])
def test_invalid_size_is_rejected(size, tmp_path):
    with pytest.raises(fewpix.FewpixError, match="size must be"):
        build_small_model().export(tmp_path / "decoder.onnx", size)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "channels_last"), [(None, True), *((seed, False) for seed in range(10))]
)
def test_qonnx_executor_runs_channelwise_operators(seed, channels_last, tmp_path):
    model = build_channelwise_model() if seed is None else build_random_operator_model(seed)
    assert_qonnx_executor_matches_fixed(model, channels_last, tmp_path)
