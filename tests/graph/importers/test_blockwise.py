"""A decoder of one block, with zero padding at the block's border, applies to each tile alone."""

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from fewpix.core.errors import FewpixError
from fewpix.graph.importers.decoder import import_decoder
from fewpix.graph.onnx_session import OnnxSession

SHAPES = {"linear": (16, 3), "b": (16,), "head": (5, 1, 3, 3), "c": (5,), "tail": (1, 5, 5, 5)}
SHAPES |= {"mix": (5, 5, 1, 1), "square": (16, 16)}
BLOCK = """
    shape = Constant<value=int64[4] {-1, 1, 4, 4}>(); f = Flatten(x)
    g = Gemm<transB=1>(f, linear, b); block = Reshape(g, shape)"""
REFINER = """
    h = Conv<pads=[1, 1, 1, 1]>(block, head, c); r = Relu(h); m = Conv(r, mix, c)
    t = Conv<pads=[2, 2, 2, 2]>(m, tail); refined = Add(block, t)"""


def build_model(input_shape, body):
    text = f"g (float[{input_shape}] x) => (float[] z) {{ {body.replace(';', ' ')} }}"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {text}')
    rng = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(
            numpy_helper.from_array(rng.normal(size=shape).astype("f4"), name)
        )
    return model


@pytest.mark.parametrize(
    ("input_shape", "body"),
    [
        ("N, 3", "z = Gemm<transB=1>(x, linear, b)"),
        ("1, 3", f"{BLOCK} {REFINER} z = Identity(refined)"),
        ("N, 3, 1, 1", f"{BLOCK} {REFINER} z = Flatten(refined)"),
        ("2, 3", f"{BLOCK} {REFINER} v = Flatten(refined); z = MatMul(v, square)"),
        (
            "N, 3",
            f"{BLOCK.replace('block = Reshape(g', 'first = Reshape(g')} block = Add(first, first)"
            f"{REFINER} z = Relu(refined)",
        ),
    ],
)
def test_tiles_are_independent(input_shape, body):
    model = build_model(input_shape, body)
    y = np.random.default_rng(1).normal(size=(3, 2, 3)).astype(np.float32)
    image = OnnxSession(import_decoder(model, 3).graph)(y)[0]

    shape = (-1, 3, 1, 1)[: input_shape.count(",") + 1]
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    blocks = session.run(None, {"x": y.reshape(shape)})[0].reshape(3, 2, 4, 4)
    np.testing.assert_allclose(image, blocks.swapaxes(1, 2).reshape(1, 12, 8), 1e-4, 1e-3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("z = Conv(block, head)", "changes the size of a block"),
        ("z = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(block)", "padding of each block"),
    ],
)
def test_other_block_border_is_rejected(body, message):
    with pytest.raises(FewpixError, match=message):
        import_decoder(build_model("N, 3", f"{BLOCK} {body}"), 3)
