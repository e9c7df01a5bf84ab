"""The importers of convolutions, matrix products and pooling."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.importers.elementwise import add_affine
from fewpix.graph.importers.layout import Layout
from fewpix.graph.importers.reader import DecoderReader, Importer, QuantisedConstant
from fewpix.graph.importers.views import ViewResolver, add_depthwise, create_grouped_conv
from fewpix.graph.onnx_reader import Constant, Mirrored, OnnxNode
from fewpix.graph.ops import Conv, DepthwiseConv, MaxPool
from fewpix.graph.ops.conv import create_pointwise_conv, create_windows, get_layer_name

_SAME_MODES = ("SAME_UPPER", "SAME_LOWER")


def _import_conv(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Append a convolution. Dilation becomes a kernel with zeros between its taps."""
    transposed = onnx_node.op_type == "ConvTranspose"
    constant = reader.get_constant(onnx_node, 1)
    if constant.array.ndim != 4:
        raise onnx_node.build_error("a convolution that is not two-dimensional")
    source, layout = reader.values.get(onnx_node.inputs[0]), Layout()
    if not isinstance(source, Mirrored) or len(source.signs) != 2:
        name, layout = reader.read_feature_map(onnx_node)
        source = Mirrored(name)
    onnx_node.require_attribute("kernel_shape", list(constant.array.shape[2:]))
    group_count, dilations = onnx_node.pop_attribute("group", 1), _pop_pair(onnx_node, "dilations")

    def arrange_filters(array: np.ndarray) -> np.ndarray:
        """Return (out channels, in channels of a group, height, width)."""
        groups = np.split(array, group_count)
        return np.concatenate([x.swapaxes(0, 1) for x in groups]) if transposed else array

    weight, weight_format, gain = _read_weights(onnx_node, constant, arrange_filters)
    weight = _dilate_kernel(weight, dilations)
    strides = _pop_pair(onnx_node, "strides")
    read_pads = _read_transposed_pads if transposed else _read_pads
    lengths = _get_lengths(reader, source.name, layout)
    pads = read_pads(onnx_node, lengths, np.array(weight.shape[2:]), strides)
    windows = create_windows(weight.shape[2:], strides, pads, transposed, bool(source.signs))
    node = create_grouped_conv(get_layer_name(onnx_node), source, weight, group_count, windows)
    name = reader.add_node(replace(node, weight_format=weight_format))
    mark_blockwise(reader, onnx_node, name, layout)
    name = _add_bias(reader, name, gain, reader.get_array(onnx_node, 2))
    return reader.arrange_output(onnx_node, name, layout)


def _import_matrix_product(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Append a 1x1 convolution. Each vector must be the values of one position or of one tile."""
    is_swapped = isinstance(reader.values.get(onnx_node.inputs[0]), Constant)
    view = reader.get_view(onnx_node, int(is_swapped))
    constant = reader.get_constant(onnx_node, int(not is_swapped))
    if constant.array.ndim != 2 or view.indices.ndim < 2:
        raise onnx_node.build_error(f"a constant of shape {constant.array.shape} with this input")
    # W @ X is the transpose of X.T @ W.T.
    flags = [bool(onnx_node.pop_attribute(key, 0)) != is_swapped for key in ("transA", "transB")]
    vectors = view.indices.mT if flags[is_swapped] else view.indices
    matrix, weight_format, gain = _read_weights(
        onnx_node, constant, lambda array: array if flags[not is_swapped] else array.T
    )

    rows = vectors.reshape(-1, vectors.shape[-1])
    _, *grid = reader.get_size(view.source)
    order = np.argsort(rows[:, 0] % math.prod(grid), kind="stable")
    if len(rows) != math.prod(grid):
        scale = math.isqrt(len(rows) // math.prod(reader.tiles))
        grid = [scale * count for count in reader.tiles]
    resolver = ViewResolver(reader, onnx_node.name + ".input")
    source = len(rows) == math.prod(grid) and resolver.resolve_planes(
        view.source, rows[order].T.reshape(-1, *grid)
    )
    if not source:
        raise reader.build_arrangement_error(onnx_node)

    node = create_pointwise_conv(get_layer_name(onnx_node), source, matrix)
    name = reader.add_node(replace(node, weight_format=weight_format))
    if (bias := reader.get_array(onnx_node, 2)) is not None:
        bias = np.atleast_2d(bias).T if is_swapped else np.atleast_2d(bias)
        if np.ptp(bias, 0).any():
            raise onnx_node.build_error("a bias that differs between positions")
        bias = bias[0] * onnx_node.attributes.get("beta", 1)
    onnx_node.pop_attribute("beta", None)
    name = _add_bias(reader, name, gain * onnx_node.pop_attribute("alpha", 1), bias)
    indices = reader.list_indices(name).reshape(len(matrix), -1).T[np.argsort(order)]
    indices = indices.reshape(*vectors.shape[:-1], -1)
    return reader.create_value(name, indices.mT if is_swapped else indices)


def _read_weights(
    onnx_node: OnnxNode, constant: Constant, arrange_filters: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, FixedPointFormat | None, np.ndarray]:
    """Return the weights with the filters along axis 0, their format, and a gain for each filter.

    Quantised weights keep their integers. The gain is the part of a filter's scale that is not the
    format's step.
    """
    weight = arrange_filters(constant.array)
    if not isinstance(constant, QuantisedConstant):
        return weight.astype(np.float32), None, np.ones(1)
    scales = arrange_filters(constant.scale)
    integers, scales = np.rint(weight / scales), scales.reshape(len(weight), -1)
    bits = max(constant.bits, int(np.abs(integers).max()).bit_length() + 1)
    if np.ptp(scales, 1).any() or bits > 16:
        raise onnx_node.build_error("weights of over 16 bits, or with several scales in a filter,")
    weight_format = FixedPointFormat(bits, -round(math.log2(scales.max())), narrow=True)
    weight = (integers * weight_format.step).astype(np.float32)
    return weight, weight_format, scales[:, 0] / weight_format.step


def _add_bias(reader: DecoderReader, source: str, gain: np.ndarray, bias: np.ndarray | None) -> str:
    return add_affine(
        reader, f"{source}.scale", source, gain, np.zeros(1) if bias is None else bias
    )


def _import_pool(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    source, layout = reader.read_feature_map(onnx_node)
    if any(onnx_node.outputs[1:]):
        raise onnx_node.build_error("the output of indices")
    onnx_node.pop_attribute("storage_order", None)
    kernel = np.ones(onnx_node.pop_attribute("kernel_shape", None))
    kernel = _dilate_kernel(kernel / kernel.size, dilations := _pop_pair(onnx_node, "dilations"))
    strides, lengths = _pop_pair(onnx_node, "strides"), _get_lengths(reader, source, layout)
    pads = _read_pads(onnx_node, lengths, np.array(kernel.shape), strides)
    overhang = (kernel.shape - lengths - pads.sum(0)) % strides
    # In ceil mode a last, partial window counts if it starts before the trailing padding.
    overhang *= onnx_node.pop_attribute("ceil_mode", 0) * (pads[1] + overhang < kernel.shape)
    pads[1] += overhang
    windows = create_windows(kernel.shape, strides, pads)
    if onnx_node.op_type == "MaxPool":
        if max(dilations) > 1:
            raise onnx_node.build_error(f"dilations={dilations.tolist()}")
        name = reader.add_node(MaxPool(name=onnx_node.name, inputs=(source,), windows=windows))
    else:
        if (not onnx_node.pop_attribute("count_include_pad", 0) and pads.any()) or overhang.any():
            raise onnx_node.build_error("a divisor that changes at the border")
        name = add_depthwise(reader, onnx_node.name, source, kernel, windows)
    mark_blockwise(reader, onnx_node, name, layout)
    return reader.arrange_output(onnx_node, name, layout)


def mark_blockwise(reader: DecoderReader, onnx_node: OnnxNode, name: str, layout: Layout) -> None:
    """Record filter `name` if its input is a batch of blocks, and it reads beyond a block."""
    node = reader.nodes[name]
    assert isinstance(node, Conv | DepthwiseConv | MaxPool)
    if not layout.tiles or all(w.before == 0 and w.kernel <= w.stride for w in node.windows):
        return
    if isinstance(node, MaxPool) or any(window.stride > 1 for window in node.windows):
        raise onnx_node.build_error("padding of each block, except in a convolution of stride 1,")
    reader.blockwise_nodes.add(name)


def _pop_pair(onnx_node: OnnxNode, name: str) -> np.ndarray:
    return np.array(onnx_node.pop_attribute(name, [1, 1]))


def _get_lengths(reader: DecoderReader, source: str, layout: Layout) -> np.ndarray:
    """Return the height and the width of the ONNX tensor."""
    return np.array(reader.get_size(source)[1:]) // (layout.tiles or 1)


def _dilate_kernel(kernel: np.ndarray, dilations: np.ndarray) -> np.ndarray:
    """Insert `dilations - 1` zeros between the taps of the last two axes."""
    size = (np.array(kernel.shape[-2:]) - 1) * dilations + 1
    dilated = np.zeros((*kernel.shape[:-2], *size), kernel.dtype)
    dilated[..., :: dilations[0], :: dilations[1]] = kernel
    return dilated


def _read_pads(
    onnx_node: OnnxNode, lengths: np.ndarray, kernel: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Return the padding of a direct window, as (before or after, rows or columns)."""
    return _split_padding(onnx_node, np.maximum(kernel - 1 - (lengths - 1) % strides, 0))


def _read_transposed_pads(
    onnx_node: OnnxNode, lengths: np.ndarray, kernel: np.ndarray, strides: np.ndarray
) -> np.ndarray:
    """Return the cropping of a transposed window, less its output padding."""
    output_padding = np.array(onnx_node.pop_attribute("output_padding", [0, 0]))
    if (
        "output_shape" in onnx_node.attributes
        and onnx_node.attributes.get("auto_pad") != b"SAME_UPPER"
    ):
        onnx_node.attributes["auto_pad"] = "SAME_LOWER"  # ONNX defines the same split for it.
    output_lengths = np.array(onnx_node.pop_attribute("output_shape", lengths * strides))[-2:]
    total = (lengths - 1) * strides + kernel + output_padding - output_lengths
    pads = _split_padding(onnx_node, total)
    pads[1] -= output_padding
    return pads


def _split_padding(onnx_node: OnnxNode, same_total: np.ndarray) -> np.ndarray:
    """Return the `pads` attribute or, in a "same" mode, the two parts of `same_total`."""
    pads = np.reshape(onnx_node.pop_attribute("pads", [0] * 4), (2, 2))
    mode = onnx_node.require_attribute("auto_pad", "NOTSET", "VALID", *_SAME_MODES)
    if mode in _SAME_MODES:
        pads[0] = (same_total + (mode == "SAME_LOWER")) // 2
        pads[1] = same_total - pads[0]
    if (pads < 0).any():
        raise onnx_node.build_error(f"pads={pads.ravel().tolist()}")
    return pads


FILTER_IMPORTERS: dict[str, Importer] = {
    **dict.fromkeys(["Conv", "ConvTranspose"], _import_conv),
    **dict.fromkeys(["Gemm", "MatMul"], _import_matrix_product),
    **dict.fromkeys(["AveragePool", "MaxPool"], _import_pool),
}
