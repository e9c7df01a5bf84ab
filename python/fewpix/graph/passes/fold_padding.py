"""The rules of `simplify` that fold a `Pad` into the windows of a convolution."""

from dataclasses import replace

import numpy as np

from fewpix.graph.ir import Graph, Node
from fewpix.graph.ops import Conv, DepthwiseConv, Pad
from fewpix.graph.ops.conv import create_windows
from fewpix.graph.passes.fold_pointwise import is_only_consumer


def fold_pad(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Fold zero padding, or an edge of one position, into the convolution that reads it."""
    if not isinstance(producer, Pad) or not isinstance(node, Conv | DepthwiseConv):
        return None
    if getattr(node, "mirror", None) is not None:
        return None
    kernel, strides, pads, transposed = _get_geometry(node)
    border = np.transpose(producer.pads)
    if producer.mode == "zero" and not transposed and border.min() >= 0:
        windows = create_windows(kernel, strides, pads + border)
        is_within_kernel = (pads + border < kernel).all()
        return (
            [replace(node, inputs=producer.inputs, windows=windows)] if is_within_kernel else None
        )
    if producer.mode != "edge" or (border != 1).any() or not isinstance(node, Conv):
        return None
    # The convolution must read no further than the border. These are 3x3 and bilinear filters.
    is_bilinear = transposed and (kernel == 2 * strides).all() and (pads >= strides).all()
    if not is_bilinear and (transposed or pads.any() or (kernel != 3).any()):
        return None
    windows = create_windows(kernel, strides, pads, transposed, is_mirrored=True)
    mirror = np.ones((2, node.weight.shape[1]), np.float32)
    return [replace(node, inputs=producer.inputs, windows=windows, mirror=mirror)]


def fold_crop(graph: Graph, node: Node, producer: Node) -> list[Node] | None:
    """Fold a crop into a transposed convolution, or into the padding of one of stride 1."""
    if not isinstance(node, Pad) or not isinstance(producer, Conv | DepthwiseConv):
        return None
    crops = -np.transpose(node.pads)
    is_mirrored = getattr(producer, "mirror", None) is not None
    if crops.min() < 0 or is_mirrored or not is_only_consumer(graph, producer):
        return None
    kernel, strides, pads, transposed = _get_geometry(producer)
    pads = pads + crops if transposed else pads - crops
    if not transposed and (strides.max() > 1 or pads.min() < 0):
        return None
    return [replace(producer, windows=create_windows(kernel, strides, pads, transposed))]


def _get_geometry(node: Conv | DepthwiseConv) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Return the arguments of `create_windows` that give the windows of `node`."""
    fields = np.transpose([(w.kernel, w.stride, w.before, w.after) for w in node.windows])
    return fields[0], fields[1], fields[2:], node.windows[0].transposed
