"""The Conv operator: hls4ml's convolution, and custom layers for a transposed or mirrored one."""

from dataclasses import replace

import numpy as np
from hls4ml.model.attributes import TypeAttribute
from hls4ml.model.layers import Layer
from hls4ml.model.types import IntegerPrecisionType

from fewpix.compiler.hls.layers import CustomLayer
from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY
from fewpix.compiler.hls.translation import (
    ChannelsLastWriter,
    GraphReader,
    UnsupportedLayerError,
    recover_format,
)
from fewpix.graph.custom_nodes import CUSTOM_DOMAIN
from fewpix.graph.ir import Node
from fewpix.graph.ops import Conv
from fewpix.graph.shapes import Extent, Window

# The ONNX domain of QONNX's channels-last Conv.
CHANNELS_LAST_DOMAIN = "qonnx.custom_op.channels_last"
_CONV_LAYERS = ("Conv2D", "TransposedConv")


class Mirror(CustomLayer):
    """Edge padding by `pads` (top, left, bottom, right; 0 or 1), times a sign for each channel.

    `signs` lists the signs for the padded rows, followed by those for the padded columns.
    """

    def initialize(self) -> None:
        """Declare the output tensor, and the signs as weights."""
        height, width, channels = self.get_input_variable().shape
        top, left, bottom, right = self.get_attr("pads")
        self.add_output_variable([top + height + bottom, left + width + right, channels])
        signs = np.reshape(self.get_attr("signs"), (2, channels))
        self.add_weights_variable("sign", precision=IntegerPrecisionType(2), data=signs)

    def get_config_constants(self) -> dict[str, int]:
        """Return the leading pads."""
        return {"top": self.get_attr("pads")[0], "left": self.get_attr("pads")[1]}

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Count the rows up to the one that each output row copies."""
        return (output_rows - self.get_attr("pads")[0] + 1).clip(min=1)


class TransposedConv(CustomLayer):
    """A transposed convolution with weights of shape (out, height, width, in).

    `pads` (top, left, bottom, right) crop the output or, if negative, extend it.
    """

    _expected_attributes = (TypeAttribute("accum"),)

    @property
    def windows(self) -> tuple[Window, Window]:
        """The row window and the column window."""
        kernel, strides, pads = map(self.get_attr, ("kernel_shape", "strides", "pads"))
        rows, columns = (Window(kernel[i], strides[i], pads[i], pads[i + 2], True) for i in (0, 1))
        return rows, columns

    def initialize(self) -> None:
        """Declare the output tensor."""
        rows, columns = (window.get_output_extent(Extent()) for window in self.windows)
        height, width, _ = self.get_input_variable().shape
        channels = self.get_input_variable(self.inputs[1]).shape[0]
        self.add_output_variable([rows.get_length(height), columns.get_length(width), channels])

    def get_config_constants(self) -> dict[str, int]:
        """Return the leading pads, each axis's stride and tap count, and the parallelism."""
        constants = {"top": self.windows[0].before, "left": self.windows[1].before}
        for axis, window in zip(("row", "column"), self.windows, strict=True):
            constants |= {f"{axis}_stride": window.stride, f"{axis}_taps": window.taps}
        return constants | {name: self.get_attr(name) for name in ("in_lanes", "out_lanes")}

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Count the rows up to the one under each output row's last tap."""
        return (output_rows + self.windows[0].before) // self.windows[0].stride + 1

    def reorder_weights(self, weight: np.ndarray) -> np.ndarray:
        """Order by phase, output fold, tap, input fold, output lane and input lane."""
        weight = weight.transpose(0, 3, 1, 2)
        conv = Conv(name=self.name, weight=weight, bias=np.empty(0), windows=self.windows)
        gathered = conv.gather_taps(weight)
        phases, taps = gathered.shape[:2], gathered.shape[3:5]
        in_lanes, out_lanes = self.get_attr("in_lanes"), self.get_attr("out_lanes")
        folded = gathered.reshape(*phases, len(weight) // out_lanes, out_lanes, *taps, -1, in_lanes)
        return np.moveaxis(folded, 3, -2)


@LOWERING.register(Conv)
def _lower_conv(writer: ChannelsLastWriter, node: Conv, source: str) -> str:
    pads = np.transpose([(window.before, window.after) for window in node.windows])
    strides = [window.stride for window in node.windows]
    if node.mirror is not None:
        # The mirrored border replaces an ordinary convolution's padding. A transposed convolution
        # instead crops the outputs that the border adds.
        border = np.ones_like(pads) if node.transposed else pads
        shape = np.add(writer.shapes[source], [0, *border.sum(0), 0]).tolist()
        signs, border_pads = node.mirror.astype(int).ravel().tolist(), border.ravel().tolist()
        source = writer.emit("Mirror", source, domain=CUSTOM_DOMAIN, pads=border_pads, signs=signs)
        writer.shapes[source] = shape
        pads = pads + (strides if node.transposed else -border)
    output = writer.emit(
        "TransposedConv" if node.transposed else "Conv",
        source,
        *writer.emit_parameters(node, node.weight.transpose(0, 2, 3, 1)),
        domain=CUSTOM_DOMAIN if node.transposed else CHANNELS_LAST_DOMAIN,
        kernel_shape=[window.kernel for window in node.windows],
        strides=strides,
        pads=pads.ravel().tolist(),
        **({} if node.transposed else {"group": 1, "dilations": [1, 1]}),
    )
    return writer.requantise(output, node)


@RECOVERY.register(Conv)
def _recover_conv(reader: GraphReader, layer: Layer) -> Node | None:
    if isinstance(layer, Mirror):
        if any(consumer.class_name not in _CONV_LAYERS for consumer in layer.get_output_nodes()):
            raise UnsupportedLayerError(layer, "a mirrored border that no convolution reads")
        # The border becomes a field of each convolution that consumes it.
        return reader.get_source(layer)
    if layer.class_name not in _CONV_LAYERS:
        return None
    weight, bias = layer.get_weights("weight"), layer.get_weights("bias")
    windows, mirror = _recover_geometry(layer)
    axes = (0, 3, 1, 2) if isinstance(layer, TransposedConv) else (3, 2, 0, 1)
    conv = reader.create_node(
        layer,
        Conv,
        weight=weight.data.transpose(axes).astype(np.float32),
        bias=bias.data.astype(np.float32),
        windows=windows,
        mirror=mirror,
        weight_format=recover_format(layer, weight.quantizer),
    )
    # The hardware adds the bias in the accumulator format, which would silently round a finer one.
    input_format = reader.get_source(layer).format
    if input_format and (conv.bias % conv.get_accumulator_format(input_format).step).any():
        raise UnsupportedLayerError(layer, "a bias with more fraction bits than the products")
    return conv


def _recover_geometry(layer: Layer) -> tuple[tuple[Window, ...], np.ndarray | None]:
    """Return a convolution's windows, and the signs of the `Mirror` before it if there is one."""
    if is_transposed := isinstance(layer, TransposedConv):
        windows = layer.windows
    elif layer.get_attr("dilation_height") == layer.get_attr("dilation_width") == 1:
        rows = map(layer.get_attr, ("filt_height", "stride_height", "pad_top", "pad_bottom"))
        columns = map(layer.get_attr, ("filt_width", "stride_width", "pad_left", "pad_right"))
        windows = Window(*rows), Window(*columns)
    else:
        raise UnsupportedLayerError(layer, "dilation")
    if not isinstance(mirror := layer.get_input_node(), Mirror):
        return windows, None
    border = mirror.get_attr("pads")
    if border != [1] * 4 if is_transposed else any(w.before or w.after for w in windows):
        raise UnsupportedLayerError(layer, "this padding of a mirrored border")
    return tuple(
        replace(window, before=window.before - window.stride, after=window.after - window.stride)
        if is_transposed
        else replace(window, before=border[axis], after=border[axis + 2])
        for axis, window in enumerate(windows)
    ), mirror.get_weights("sign").data.astype(np.float32)
