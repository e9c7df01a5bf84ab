"""The Conv operator: a two-dimensional convolution, direct or transposed."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Node
from fewpix.graph.onnx_reader import IMPORTERS, Constant, Mirrored, OnnxNode, OnnxReader
from fewpix.graph.ops.weighted import WeightedNode
from fewpix.graph.quantiser import QUANTISATION_RULES, Quantiser
from fewpix.graph.rounding import restore_sums, round_preserving_sums, round_with_compensation
from fewpix.graph.shapes import Extent, Shape, Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(WeightedNode):
    """A convolution with bias.

    Attributes:
        weight: (out channels, in channels, height, width), for a transposed convolution too.
        bias: (out channels,).
        windows: The geometry along the rows and along the columns.
        mirror: None for zero padding. Otherwise (2, in channels) signs for the rows and the
            columns: the input has a border of one position, equal to its edge times the sign.
    """

    weight: np.ndarray
    bias: np.ndarray
    windows: tuple[Window, Window]
    mirror: np.ndarray | None = None

    @property
    def transposed(self) -> bool:
        """Whether the convolution is transposed."""
        return self.windows[0].transposed

    @property
    def replicates_border(self) -> bool:
        """Whether this is a direct convolution that repeats its input's edge, with no negation."""
        return self.mirror is not None and not self.transposed and bool((self.mirror > 0).all())

    @property
    def strides(self) -> list[int]:
        """The row stride and the column stride."""
        return [window.stride for window in self.windows]

    @property
    def pads(self) -> np.ndarray:
        """The padding, or cropping if transposed, that applies after any mirrored border is added.

        The axes are (before or after, rows or columns), as in ONNX.
        """
        pads = np.transpose([(window.before, window.after) for window in self.windows])
        return pads if self.mirror is None else pads + (self.strides if self.transposed else -1)

    @property
    def tap_count(self) -> int:
        """The number of input values in one window, over all channels."""
        return int(self.weight.shape[1]) * self.windows[0].taps * self.windows[1].taps

    @property
    def weight_indices(self) -> np.ndarray:
        """The 1-based flat index of each weight in `gather_taps` order; 0 for a tap with none."""
        return self.gather_taps(np.arange(1, self.weight.size + 1).reshape(self.weight.shape))

    def gather_taps(self, weight: np.ndarray) -> np.ndarray:
        """Return `weight` as (row phases, column phases, out, row taps, column taps, in)."""
        rows, columns = (window.get_kernel_indices() for window in self.windows)
        padding = [(0, window.phases * window.taps - window.kernel) for window in self.windows]
        padded = np.pad(weight, [(0, 0), (0, 0), *padding])
        return padded[:, :, rows][..., columns].transpose(2, 4, 0, 3, 5, 1)

    def infer_shape(self, input_shapes: list[Shape]) -> Shape:
        """Validate the weights and the windows, and return the output shape."""
        channels, *extents = input_shapes[0]
        if self.weight.shape[1] != channels:
            raise FewpixError(f"{self.name} takes {self.weight.shape[1]} channels, not {channels}")
        if not np.isfinite(self.weight.sum() + self.bias.sum()):
            raise FewpixError(f"{self.name} has weights that are not finite numbers")
        return Shape(len(self.weight), *map(self._infer_extent, self.windows, extents, strict=True))

    def get_receptive_field(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """Return the range from the first tap of output `first` to the last tap of `last`."""
        return self.windows[axis].get_first_input(first), self.windows[axis].get_last_input(last)

    def count_windows(self, shapes: dict[str, Shape]) -> int:
        """Return the number of window positions per tile, given the graph's `shapes`."""
        return shapes[self.inputs[0] if self.transposed else self.name].positions_per_tile

    def count_macs(self, shapes: dict[str, Shape]) -> int:
        """Return one operation for each weight at each window position."""
        return self.weight.size * self.count_windows(shapes)

    def get_accumulator_bound(self, source: FixedPointFormat) -> int:
        """Return the maximum integer magnitude of any partial sum, in any order of addition."""
        integers = self.gather_taps(self.fixed_weight_format.quantise(self.weight))
        gain = np.abs(integers).sum((3, 4, 5))
        if not source.signed:
            # Only weights of one sign accumulate: the larger of the positive and negative totals.
            gain = (gain + np.abs(integers.sum((3, 4, 5)))) // 2
        bias = np.abs(self.bias) / self.get_accumulator_format(source).step
        return int((gain * source.max_magnitude + bias).max())

    def check_formats(self, input_formats: list[FixedPointFormat]) -> None:
        """Also check that a mirrored border can negate its input without overflow."""
        super().check_formats(input_formats)
        if self.mirror is not None and (self.mirror < 0).any() and not input_formats[0].narrow:
            raise FewpixError(
                f"{self.name} mirrors a tensor other than the measurements with a negative sign"
            )

    def sample_windows(self, x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (count, tap_count) random windows of the input `x`, (channels, rows, columns)."""
        taps = self.windows[0].taps, self.windows[1].taps
        padded = np.pad(x, [(0, 0), *((length // 2, length // 2) for length in taps)])
        windows = sliding_window_view(padded, taps, (1, 2))
        rows, columns = (rng.integers(length, size=count) for length in windows.shape[1:3])
        return np.asarray(windows[:, rows, columns].transpose(1, 2, 3, 0).reshape(count, -1))

    def round_parameters(self, source: FixedPointFormat) -> Conv:
        """Return a copy with rounded weights and bias, for an input of format `source`.

        Each group of weights that multiplies the same value in a uniform image keeps its sum, since
        independent rounding would add a periodic artefact to a bright flat field. A group is a
        whole filter of a direct convolution, or one input channel's taps of a transposed one.
        """
        weight_format, indices = self.fixed_weight_format, self.weight_indices
        if self.transposed:
            groups = np.moveaxis(indices, 5, 3).reshape(-1, indices.shape[3] * indices.shape[4])
        else:
            groups = indices.reshape(len(self.weight), -1)
        exact = self._gather_weights(groups).clip(weight_format.low, weight_format.high)
        weight = self._scatter_weights(groups, round_preserving_sums(exact))
        bias = self.get_accumulator_format(source).round_values(self.bias).astype(np.float32)
        return replace(self, weight=weight, bias=bias)

    def round_weights(self, windows: np.ndarray) -> Conv:
        """Return a copy with error-compensated weight rounding, fitted to `sample_windows` data.

        With a replicated border each filter keeps its sum, so one that sums to 0 gives exactly 0
        for a uniform image.
        """
        indices = self.weight_indices.reshape(-1, self.tap_count)
        weight_format, exact = self.fixed_weight_format, self._gather_weights(indices)
        limits = weight_format.low * (indices > 0), weight_format.high * (indices > 0)
        moments = windows.T @ windows
        integers = round_with_compensation(exact, moments, *limits)
        if self.replicates_border:
            integers = restore_sums(integers, exact, moments, weight_format.high)
        return replace(self, weight=self._scatter_weights(indices, integers))

    def _gather_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return the weights at the 1-based `indices`, in quantisation steps; index 0 gives 0."""
        return np.append(np.float64(0), self.weight / self.fixed_weight_format.step)[indices]

    def _scatter_weights(self, indices: np.ndarray, integers: np.ndarray) -> np.ndarray:
        """Invert `_gather_weights`."""
        weight = np.zeros(self.weight.size + 1, np.float32)
        weight[indices] = integers * self.fixed_weight_format.step
        return weight[1:].reshape(self.weight.shape)

    def _infer_extent(self, window: Window, source: Extent) -> Extent:
        window.check_step(self.name, source)
        if window.before < 0 or (window.after < 0 and not window.transposed):
            raise FewpixError(f"{self.name} has a negative pad; crop with a Pad node instead")
        extent = window.get_output_extent(source)
        if self.mirror is not None:
            last_input = window.get_last_input(extent.get_length(1) - 1)
            if window.get_first_input(0) < -1 or last_input > source.get_length(1):
                raise FewpixError(f"{self.name} reads beyond its mirrored border of one position")
            if not window.transposed and (window.before, window.after) != (1, 1):
                raise FewpixError(f"{self.name} has a mirrored border, so each pad must be 1")
        return extent


@QUANTISATION_RULES.register(Conv)
def _quantise_conv(quantiser: Quantiser, node: Conv) -> Node:
    """Select the weight and output formats within the accumulator's limits, and round."""
    source = quantiser.nodes[node.inputs[0]].fixed_format
    windows = quantiser.sampled_windows.get(node.name, np.ones((1, node.tap_count)))
    if node.replicates_border:
        # The filters keep their sums, so the mean of a window does not contribute to the error.
        windows = windows - windows.mean(1, keepdims=True)
    # Errors are weighted by input power, so the few weights on high-power inputs are not clipped.
    taps, power = node.gather_taps(node.weight).reshape(-1, node.tap_count), (windows**2).mean(0)
    weight_format = node.weight_format or quantiser.select_weight_format(node, taps, power)
    node = node.fit_weight_format(weight_format, source)
    # With too few windows for the number of taps, error compensation would overfit.
    if len(windows) > 2 * node.tap_count:
        node = node.round_weights(windows)
    elif node.replicates_border:
        node = node.round_weights(np.eye(node.tap_count))
    return node.fit_output_format(quantiser.select_format(node), source).round_parameters(source)


def create_windows(
    kernel: ArrayLike,
    strides: ArrayLike,
    pads: np.ndarray,
    transposed: bool = False,
    is_mirrored: bool = False,
) -> tuple[Window, Window]:
    """Return the windows of the rows and the columns. `pads` is as in `Conv.pads`."""
    if is_mirrored:
        pads = pads - (np.asarray(strides) if transposed else -1)
    fields = np.vstack([kernel, strides, pads]).tolist()
    rows, columns = map(Window, *fields, [transposed] * 2, strict=True)
    return rows, columns


def create_pointwise_conv(name: str, source: str, matrix: np.ndarray) -> Conv:
    """Return the 1x1 convolution of node `source` by `matrix`, (out channels, in channels)."""
    weight, bias = matrix[:, :, None, None].astype(np.float32), np.zeros(len(matrix), np.float32)
    return Conv(name=name, inputs=(source,), weight=weight, bias=bias, windows=(Window(1),) * 2)


def get_layer_name(onnx_node: OnnxNode) -> str:
    """Return the name of the layer whose ".weight" is the second input, or else the node's."""
    weight_name = onnx_node.inputs[1]
    return (
        weight_name.removesuffix(".weight") if weight_name.endswith(".weight") else onnx_node.name
    )


def _import_conv(reader: OnnxReader, onnx_node: OnnxNode) -> str:
    transposed = onnx_node.op_type == "ConvTranspose"
    constant, bias = (reader.get_input(onnx_node, index, Constant) for index in (1, 2))
    weight = (constant.array.swapaxes(0, 1) if transposed else constant.array).astype(np.float32)
    onnx_node.require_attribute("group", 1)
    onnx_node.require_attribute("dilations", [1, 1])
    kernel = onnx_node.require_attribute("kernel_shape", list(weight.shape[2:]))
    strides = onnx_node.pop_attribute("strides", [1, 1])
    pads = np.reshape(onnx_node.pop_attribute("pads", [0] * 4), (2, 2))
    pads[1] -= onnx_node.pop_attribute("output_padding", [0, 0]) if transposed else 0
    source = reader.values.get(onnx_node.inputs[0])
    if not isinstance(source, Mirrored) or len(source.signs) != 2:
        source = Mirrored(reader.get_input(onnx_node, 0, str))
    node = Conv(
        name=get_layer_name(onnx_node),
        inputs=(source.name,),
        weight=weight,
        bias=bias.array.astype(np.float32),
        windows=create_windows(kernel, strides, pads, transposed, bool(source.signs)),
        mirror=np.stack(source.signs) if source.signs else None,
        weight_format=constant.format,
    )
    return reader.add_node(node)


IMPORTERS["Conv"] = IMPORTERS["ConvTranspose"] = _import_conv
