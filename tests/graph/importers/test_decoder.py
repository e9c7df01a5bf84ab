"""Imported graphs match ONNX Runtime, and unsupported features are rejected by name."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

from fewpix.core.errors import FewpixError
from fewpix.graph.from_onnx import from_onnx
from fewpix.graph.importers.decoder import import_decoder
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import Conv
from fewpix.graph.shapes import Window
from fewpix.graph.to_onnx import to_onnx
from fewpix.inference.runtime import Runtime

INITIALIZER_SHAPES = {
    "w": (8, 8, 3, 2),
    "v": (8, 8, 1, 1),
    "grouped": (8, 4, 3, 3),
    "depthwise": (8, 1, 3, 3),
    "k": (8, 8, 3, 3),
    "matrix": (8, 8),
    "wide": (32, 8),
    "out32": (1, 32, 1, 1),
    "out4": (1, 4, 1, 1),
    "out8": (1, 8, 1, 1),
    "out2": (1, 2, 3, 3),
    "out24": (1, 24, 1, 1),
    "b": (8,),
    "c": (8,),
    "per_channel": (8, 1, 1),
    "scalar": (),
    "row": (6,),
    "column": (8, 1),
}
CONSTANT = re.compile(r"\{([-\d., ]+)\}")
UPSAMPLE = "u = ConvTranspose<strides=[6, 6], output_padding=[5, 5]>(x, v, b)"
BATCH_NORM = "BatchNormalization<epsilon=0.1>"


def build_model(body):
    """Parse ONNX text that maps the input x to the image z, or else to an 8-channel tensor t.

    An input such as {1, 2} is a constant vector, of floats if it has a decimal point.
    """
    vectors = {}

    def name_vector(match):
        name, dtype = f"vector{len(vectors)}", np.float32 if "." in match[1] else np.int64
        vectors[name] = np.array(match[1].split(","), dtype)
        return name

    body = CONSTANT.sub(name_vector, body).replace(";", "\n")
    body += "" if "z =" in body else "\nz = Conv(t, out8)"
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20, "other": 1]> '
        f"g (float[1, 8, 5, 6] x) => (float[1, 1, H, W] z) {{ {body} }}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in vectors.items())
    rng = np.random.default_rng(0)
    for name, shape in INITIALIZER_SHAPES.items():
        values = rng.uniform(0.2, 1, shape) * (rng.choice([-1, 1], shape) if name != "c" else 1)
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values)[...], name))
    return model


# Each body, with the operators that it must become between the input and the last Conv.
REWRITES = {
    "t = Conv<pads=[2, 0, 0, 1]>(x, w, b)": "Conv",
    't = Conv<auto_pad="SAME_UPPER">(x, w)': "Conv",
    't = Conv<auto_pad="SAME_LOWER">(x, w)': "Conv",
    f'{UPSAMPLE}; t = Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(u, k)': "Conv Conv",
    "t = ConvTranspose<strides=[3, 2], pads=[1, 0, 0, 1], output_padding=[2, 1]>(x, w, b)": "Conv",
    't = ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(x, k)': "Conv",
    "t = ConvTranspose<strides=[2, 2], output_shape=[10, 12]>(x, k)": "Conv",
    "t = Conv<group=2>(x, grouped)": "Conv",
    "t = ConvTranspose<group=2, strides=[2, 2]>(x, grouped, b)": "Conv",
    "t = Conv<dilations=[2, 3], pads=[2, 1, 2, 2]>(x, w)": "Conv",
    "t = Conv<group=8, dilations=[2, 1], pads=[2, 1, 2, 1]>(x, depthwise, b)": "DepthwiseConv",
    # Scales and biases
    f"a = ConvTranspose(x, w, b); n = {BATCH_NORM}(a, b, c, b, c); t = Relu(n)": "Conv",
    f"a = Conv(x, w); r = Relu(a); t = {BATCH_NORM}(r, b, c, b, c)": "Conv",
    f"n = {BATCH_NORM}(x, b, c, b, c); t = Conv<pads=[1, 1, 1, 1]>(n, k)": "ParametricRelu Conv",
    "a = Conv(x, w, b); m = Mul(per_channel, a); t = Add(m, scalar)": "Conv",
    "a = Conv(x, w, b); d = Div(a, per_channel); s = Sub(scalar, d); t = Neg(s)": "Conv",
    "a = Conv(x, v); t = Sub(x, a)": "Conv Add",
    # Activations
    "a = Conv(x, v); i = Identity(a); r = Relu(i); t = Add(a, r)": "Conv ParametricRelu",
    "a = Conv(x, v); t = PRelu(a, per_channel)": "Conv ParametricRelu",
    "n = Neg(x); p = Relu(x); q = Relu(n); m = Mul(q, per_channel); t = Sub(p, m)": (
        "ParametricRelu"
    ),
    "a = Conv(x, v); t = Max(a, {0.})": "Conv",
    "s = Sigmoid(x); m = Mul(x, s); h = Tanh(m); t = Mul(h, scalar)": "Pointwise",
    "a = Conv(x, v); t = Gelu(a)": "Conv Pointwise",
    "a = Conv(x, v); m = Mul(a, x); t = Relu(m)": "Conv Multiply",
    "a = Conv(x, out8); s = Sigmoid(a); t = Mul(s, x)": "Conv Pointwise Conv Multiply",
    "a = Conv(x, v); t = Max(a, x)": "ParametricRelu Conv Add Add",
    # Channels
    "a = Conv(x, v); r = Relu(a); j = Concat<axis=-3>(r, x, a); z = Conv(j, out24)": (
        "Conv Add Concat Concat"
    ),
    "s = Slice(x, {-2}, {99}, {1}); z = Conv(s, out2)": "ChannelSlice",
    "p, q = Split<axis=1, num_outputs=2>(x); m = Mul(p, q); z = Conv(m, out4)": (
        "ChannelSlice ChannelSlice Multiply"
    ),
    "r = Reshape(x, {1, 2, 4, 5, 6}); p = Transpose<perm=[0, 2, 1, 3, 4]>(r);"
    "t = Reshape(p, {1, 8, 5, 6})": "",
    "a = Conv(x, v); z = Conv(a, out8); unused = Softmax(a)": "Conv",
    # Pixel shuffles
    "a = Conv(x, w, b); d = DepthToSpace<blocksize=2>(a); z = Conv(d, out2)": "Conv DepthToSpace",
    'a = Conv(x, w, b); r = PRelu(a, per_channel); d = DepthToSpace<blocksize=2, mode="CRD">(r);'
    "z = Conv(d, out2)": "Conv ParametricRelu DepthToSpace",
    "a = Conv(x, v); r = Reshape(a, {1, 2, 2, 2, 5, 6}); p = Transpose<perm=[0, 1, 4, 2, 5, 3]>(r);"
    "d = Reshape(p, {1, 2, 10, 12}); e = Relu(d); z = Conv(e, out2)": "Conv DepthToSpace",
    f"{UPSAMPLE}; s = SpaceToDepth<blocksize=2>(u); z = Conv(s, out32)": "Conv SpaceToDepth",
    f"{UPSAMPLE}; r = Reshape(u, {{1, 8, 15, 2, 18, 2}});"
    "p = Transpose<perm=[0, 1, 3, 5, 2, 4]>(r);"
    "s = Reshape(p, {1, 32, 15, 18}); z = Conv(s, out32)": "Conv SpaceToDepth",
    # Matrix products
    "p = Transpose<perm=[0, 2, 3, 1]>(x); m = MatMul(p, matrix); a = Add(m, b); r = Relu(a);"
    "t = Transpose<perm=[0, 3, 1, 2]>(r)": "Conv",
    "r = Reshape(x, {1, 8, 30}); m = MatMul(matrix, r); t = Reshape(m, {1, 8, 5, 6})": "Conv",
    "p = Transpose<perm=[0, 2, 3, 1]>(x); r = Reshape(p, {30, 8});"
    "g = Gemm<transB=1, alpha=2.0>(r, wide, scalar); s = Reshape(g, {5, 6, 8, 2, 2});"
    "q = Transpose<perm=[2, 0, 3, 1, 4]>(s); t = Reshape(q, {1, 8, 10, 12})": "Conv DepthToSpace",
    # Borders
    "p = Pad(x, {0, 0, 1, 2, 0, 0, 1, 0}); t = Conv(p, k)": "Conv",
    'p = Pad<mode="edge">(x, {0, 0, 1, 1, 0, 0, 1, 1}); t = Conv(p, k)': "Conv",
    'p = Pad<mode="reflect">(x, {1, 2, 1, 0}, "", {2, 3}); t = Conv(p, k)': "Pad Conv",
    f"{UPSAMPLE}; t = Slice(u, {{1, 2}}, {{-1, 99}}, {{2, 3}})": "Conv",
    # Resampling
    f"{UPSAMPLE}; t = Slice(u, {{1, 0}}, {{99, 99}}, {{2, 3}}, {{2, 3}})": "Conv DepthwiseConv",
    f"{UPSAMPLE}; t = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(u)": "Conv MaxPool",
    f"{UPSAMPLE}; t = AveragePool<kernel_shape=[2, 3], strides=[2, 3]>(u)": "Conv DepthwiseConv",
    't = Resize(x, "", {1., 1, 2, 3})': "DepthwiseConv",
    'a = Conv(x, out8); z = Resize<mode="linear">(a, "", "", {1, 1, 10, 12})': "Conv",
}


def assert_matches_onnx_runtime(body):
    """Compare the import, its stored form and LiteRT with ONNX Runtime, and return the import."""
    model = build_model(body)
    y = np.random.default_rng(1).normal(size=(5, 6, 8)).astype(np.float32)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = session.run(None, {"x": y.transpose(2, 0, 1)[None]})[0][0]
    graph = import_decoder(model, 8).graph
    for imported in (graph, from_onnx(to_onnx(graph))):
        np.testing.assert_allclose(OnnxSession(imported)(y)[0], expected, atol=1e-3)

    # LiteRT outputs pixels, so append a Conv that scales the result to avoid saturation.
    gain = np.full((1, 1, 1, 1), 0.5 / np.abs(expected).max(), np.float32)
    image = Conv(
        name="grey",
        inputs=(graph.output.name,),
        weight=gain,
        bias=np.array([0.5], np.float32),
        windows=(Window(1), Window(1)),
    )
    levels = (256 * (expected * gain[0] + 0.5)).clip(0, 255)[0]
    np.testing.assert_allclose(Runtime(Graph((*graph, image))).decode_pixels(y), levels, atol=0.51)
    return graph


@pytest.mark.parametrize("body", REWRITES)
def test_rewrite_is_equivalent_and_minimal(body):
    graph = assert_matches_onnx_runtime(body)
    assert sorted(type(node).__name__ for node in graph.nodes[1:-1]) == sorted(
        REWRITES[body].split()
    )


@pytest.mark.parametrize(
    "scale",
    [2, 0.5, pytest.param(3, marks=pytest.mark.slow), pytest.param(1 / 3, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", pytest.param("asymmetric", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "mode",
    ['mode="linear"', 'mode="cubic"', 'nearest_mode="floor"', 'nearest_mode="round_prefer_ceil"'],
)
def test_resize_matches_onnx_runtime(mode, coordinates, scale):
    attributes = f'{mode}, coordinate_transformation_mode="{coordinates}"'
    scales = f"{{1., 1, {scale}, {scale}}}"
    assert_matches_onnx_runtime(f'{UPSAMPLE}; t = Resize<{attributes}>(u, "", {scales})')


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = other.Relu(x)", r"other\.Relu"),
        ("t = Conv<pads=[-1, 0, 0, 0]>(x, w)", "pads"),
        ("t = Conv<strides=[2, 2]>(x, w)", "stride 2 .* upsample to pixels first"),
        ("t = Conv(x, x)", "a variable as input 2"),
        ("t = Concat<axis=2>(x, x); z = Conv(t, out8)", "arrangement"),
        ("t = Transpose<perm=[0, 1, 3, 2]>(x)", "arrangement"),
        ("t = Slice(x, {-1}, {-99}, {3}, {-1})", "arrangement"),
        ("t = Add(x, row)", "one number for each channel"),
        ('t = Resize(x, "", {1., 1, 1.5, 2})', "scaling by"),
        (
            't = Resize<mode="linear", coordinate_transformation_mode="align_corners">'
            '(x, "", {1., 1, 2, 2})',
            "align_corners=False",
        ),
        ("t = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x)", "count_include_pad=True"),
        ('t = Pad<mode="wrap">(x, {0, 0, 1, 1, 0, 0, 1, 1})', "mode=wrap"),
        ("z = Relu(x)", "one channel"),
        ("z = Identity(out8)", "not an image computed from the measurements"),
    ],
)
def test_unsupported_feature_is_rejected(body, message):
    with pytest.raises(FewpixError, match=message):
        import_decoder(build_model(body), 8)


def test_refusal_names_every_node():
    body = (
        "first = InstanceNormalization(x, b, c); a = Conv(first, v); second = Softmax<axis=1>(a);"
        'third = Pad<mode="wrap">(second, {0, 0, 1, 1, 0, 0, 1, 1}); d = Conv(third, k);'
        "fourth = GlobalAveragePool(d); m = Mul(d, fourth); fifth = InstanceNormalization(m, b, c);"
        'sixth = Resize(fifth, "", {1., 1, 1.5, 2}); z = Conv(sixth, out8)'
    )
    model = build_model(body)
    for node in model.graph.node:
        node.name = node.output[0]
    with pytest.raises(FewpixError, match="batch normalisation") as caught:
        import_decoder(model, 8)
    names = set(re.findall(r"'(\w+)'", str(caught.value)))
    assert names == {"first", "second", "third", "fourth", "fifth", "sixth"}


def test_node_names_are_sanitised_and_unique():
    model = build_model("a = Conv(x, v); z = Conv(a, out8)")
    names = ['x"; $(rm) */\n', "readings", "y", "@", "n.bias", "n"]
    nodes = [
        helper.make_node("Conv", [source, "v"], [output])
        for source, output in zip(["x", *names], [*names, "a"], strict=True)
    ]
    nodes.append(onnx.NodeProto.FromString(model.graph.node[1].SerializeToString()))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    graph = import_decoder(model, 8).graph
    assert len({node.name for node in graph}) == 9
    assert all(node.name.replace(".", "_").isidentifier() for node in graph)
    onnx.checker.check_model(to_onnx(graph))
