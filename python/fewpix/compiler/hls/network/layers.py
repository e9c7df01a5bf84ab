"""The conversion of each supported hls4ml layer to graph nodes."""

from collections.abc import Callable

import numpy as np
from hls4ml.model.layers import Layer

from fewpix.compiler.hls.network.precision import Precision, count_integer_bits, create_format
from fewpix.compiler.hls.network.reader import NetworkReader, Value, read_precision, read_weights
from fewpix.compiler.hls.translation import UnsupportedLayerError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import VARIABLE, build_function
from fewpix.graph.ir import Node
from fewpix.graph.ops import (
    Add,
    Concat,
    Conv,
    DepthwiseConv,
    MaxPool,
    Pad,
    ParametricRelu,
    Pointwise,
)
from fewpix.graph.shapes import Window

type Converter = Callable[[NetworkReader, Layer], Value]

# By hls4ml's class name, the function that appends a layer's nodes and returns its output.
CONVERTERS: dict[str, Converter] = {}
# The input of a sigmoid's or a tanh's table, which covers -8 to 8.
_TABLE_INPUT = Precision(FixedPointFormat(12, 8))


def _register(*class_names: str) -> Callable[[Converter], Converter]:
    def add_converter(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(class_names, converter))
        return converter

    return add_converter


@_register("Transpose")
def _convert_transpose(reader: NetworkReader, layer: Layer) -> Value:
    node, order = reader.get_value(layer)
    return Value(node, order.transpose(layer.get_attr("perm")))


@_register("Reshape")
def _convert_reshape(reader: NetworkReader, layer: Layer) -> Value:
    node, order = reader.get_value(layer)
    return Value(node, order.reshape(layer.get_output_variable().shape))


@_register("Conv2D", "PointwiseConv2D", "DepthwiseConv2D")
def _convert_conv(reader: NetworkReader, layer: Layer) -> Value:
    source, weight = reader.get_image(layer), read_weights(layer, "weight")
    if is_depthwise := layer.class_name == "DepthwiseConv2D":
        weight = weight.reshape(*weight.shape[:2], 1, -1)
    # hls4ml's PyTorch parser gives only the dilation of the rows.
    default = layer.get_attr("dilation", 1)
    steps = [layer.get_attr(f"dilation_{axis}", default) for axis in ("height", "width")]
    kernel = (np.subtract(weight.shape[:2], 1) * steps + 1).tolist()
    dilated = np.zeros((weight.shape[3], weight.shape[2], *kernel))
    dilated[..., :: steps[0], :: steps[1]] = weight.transpose(3, 2, 0, 1)
    fields = {"weight": dilated, "bias": _read_bias(layer), "windows": _read_windows(layer, kernel)}
    return reader.add_layer(layer, DepthwiseConv if is_depthwise else Conv, source, **fields)


@_register("Dense")
def _convert_dense(reader: NetworkReader, layer: Layer) -> Value:
    """Append a convolution whose one window is the whole input."""
    (source, order), weight = reader.get_value(layer), read_weights(layer, "weight")
    if order.ndim != 1:
        raise UnsupportedLayerError(layer, "an input that is not flat")
    filters = weight.reshape(len(order), -1)[order.argsort()].reshape(*reader.get_size(source), -1)
    fields = {"weight": filters.transpose(3, 2, 0, 1), "bias": _read_bias(layer)}
    return reader.add_layer(layer, Conv, source, windows=_cover_input(reader, source), **fields)


@_register("Pooling2D", "GlobalPooling2D")
def _convert_pooling(reader: NetworkReader, layer: Layer) -> Value:
    source = reader.get_image(layer)
    if "Global" in layer.class_name:
        windows = _cover_input(reader, source)
    else:
        windows = _read_windows(layer, [layer.get_attr(f"pool_{x}") for x in ("height", "width")])
    if "Max" in layer.get_attr("pool_op"):
        return reader.add_copy(layer, MaxPool, source, windows=windows)
    if any(w.before or w.after for w in windows) and not layer.get_attr("count_pad"):
        raise UnsupportedLayerError(layer, "an average that excludes its padding")
    return _add_box_filter(reader, layer, windows, 1 / (windows[0].kernel * windows[1].kernel))


@_register("Resize")
def _convert_resize(reader: NetworkReader, layer: Layer) -> Value:
    in_size = reader.get_size(reader.get_image(layer))[:2]
    factors, remainders = np.divmod(layer.get_output_variable().shape[:2], in_size)
    if layer.get_attr("algorithm") != "nearest" or remainders.any():
        raise UnsupportedLayerError(layer, "a resize other than nearest by an integer factor")
    rows, columns = (Window(factor, factor, transposed=True) for factor in factors.tolist())
    return _add_box_filter(reader, layer, (rows, columns), 1)


@_register("ZeroPadding2D")
def _convert_padding(reader: NetworkReader, layer: Layer) -> Value:
    top, bottom, left, right = (
        layer.get_attr(f"pad_{x}") for x in ("top", "bottom", "left", "right")
    )
    return reader.add_copy(layer, Pad, reader.get_image(layer), pads=((top, bottom), (left, right)))


@_register("BatchNormalization", "ApplyAlpha")
def _convert_batch_norm(reader: NetworkReader, layer: Layer) -> Value:
    source = reader.get_image(layer)
    scale, bias = (_read_channel_values(layer, read_weights(layer, x)) for x in ("scale", "bias"))
    return reader.add_layer(layer, ParametricRelu, source, slopes=np.stack([scale] * 2), bias=bias)


@_register("ParametrizedActivation", "PReLU", "Activation")
def _convert_activation(reader: NetworkReader, layer: Layer) -> Value:
    (source, order), function = reader.get_value(layer), layer.get_attr("activation").lower()
    precision = read_precision(layer)
    if function in ("linear", "relu"):
        return Value(reader.convert_value(source, precision, function == "relu"), order)
    if function in ("sigmoid", "tanh"):
        return Value(_add_table(reader, source, function.title(), precision), order)
    if function == "leakyrelu":
        slope = read_precision(layer, "param").round_values(layer.get_attr("activ_param"))
    elif function == "prelu":
        source, slope = reader.get_image(layer), read_weights(layer, "param")
        slope = _read_channel_values(layer, slope)
    else:
        raise UnsupportedLayerError(layer, f"the activation {function}")
    ones = np.ones(reader.shapes[source.name].channels)
    fields = {"slopes": np.stack([slope * ones, ones]), "bias": 0 * ones}
    return reader.add_layer(layer, ParametricRelu, source, order=order, **fields)


@_register("Merge")
def _convert_add(reader: NetworkReader, layer: Layer) -> Value:
    if layer.get_attr("op").lower() != "add":
        raise UnsupportedLayerError(layer, f"the operation {layer.get_attr('op')}")
    sources = [reader.get_image(layer, index) for index in (0, 1)]
    formats, precision = [source.fixed_format for source in sources], read_precision(layer)
    frac_bits, signed = max(f.frac_bits for f in formats), any(f.signed for f in formats)
    # The sum keeps every fraction bit, and a second node rounds it if `precision` has fewer.
    unrounded = create_format(count_integer_bits(precision.format), frac_bits, signed)
    peak = sum(f.max_magnitude * f.step for f in formats)
    fitted = reader.fit_result(Precision(unrounded), peak, frac_bits, signed)
    total = reader.add_node(Add, *sources, format=fitted.format)
    return reader.create_value(layer, reader.convert_value(total, precision))


@_register("Concatenate")
def _convert_concatenate(reader: NetworkReader, layer: Layer) -> Value:
    if layer.get_attr("axis") not in (3, -1):
        raise UnsupportedLayerError(layer, "an axis other than the channels")
    sources = [reader.get_image(layer, index) for index in range(len(layer.inputs))]
    formats = [source.fixed_format for source in sources]
    peak, frac_bits = (
        max(f.max_magnitude * f.step for f in formats),
        max(f.frac_bits for f in formats),
    )
    common = reader.fit_result(
        read_precision(layer), peak, frac_bits, any(f.signed for f in formats)
    )
    node, *others = (
        n if n.format == common.format else reader.add_cast(n, common) for n in sources
    )
    for other in others:
        node = reader.add_node(Concat, node, other, format=common.format)
    return reader.create_value(layer, node)


def _add_table(reader: NetworkReader, source: Node, op_type: str, precision: Precision) -> Node:
    reader.report_deviation("its table is finer than hls4ml's")
    index_format = _TABLE_INPUT.trim_bits(8, source.fixed_format.frac_bits, True).format
    index = reader.add_node(Add, source, format=index_format)
    result = precision.trim_bits(1, precision.format.frac_bits, op_type == "Tanh").limit_width()
    node = Pointwise(name="", function=build_function(op_type, VARIABLE), format=result.format)
    return reader.add_node(
        Pointwise, index, table=node.tabulate(index_format).table, format=result.format
    )


def _add_box_filter(
    reader: NetworkReader, layer: Layer, windows: tuple[Window, Window], gain: float
) -> Value:
    source = reader.get_image(layer)
    channels = reader.shapes[source.name].channels
    weight = np.full((channels, 1, windows[0].kernel, windows[1].kernel), float(gain))
    fields = {"weight": weight, "bias": np.zeros(channels), "windows": windows}
    return reader.add_layer(layer, DepthwiseConv, source, **fields)


def _cover_input(reader: NetworkReader, source: Node) -> tuple[Window, Window]:
    """Return the windows of one output that reads every position of `source`."""
    rows, columns = (Window(e.get_length(1), e.scale) for e in reader.shapes[source.name][1:])
    return rows, columns


def _read_windows(layer: Layer, kernel: list[int]) -> tuple[Window, Window]:
    def read_window(length: int, *names: str) -> Window:
        stride, before, after = (int(layer.get_attr(name)) for name in names)
        return Window(length, stride, before, after)

    rows = read_window(kernel[0], "stride_height", "pad_top", "pad_bottom")
    return rows, read_window(kernel[1], "stride_width", "pad_left", "pad_right")


def _read_bias(layer: Layer) -> np.ndarray:
    return _read_channel_values(layer, read_weights(layer, "bias"))


def _read_channel_values(layer: Layer, values: np.ndarray) -> np.ndarray:
    """Return (channels,) from a scalar, from such an array, or from its repetitions."""
    channels = layer.get_output_variable().shape[-1]
    rows = np.tile(values.ravel(), channels if values.size == 1 else 1)
    if len(rows) % channels or np.ptp(rows := rows.reshape(-1, channels), axis=0).any():
        raise UnsupportedLayerError(layer, "a constant that differs between positions")
    return np.asarray(rows[0])
