"""The importers of elementwise operators: arithmetic, activations, normalisation and Quant.

Operators that depend on one tensor are composed into one function. A function that is linear on
each side of zero becomes a ReLU or a `ParametricRelu`, and any other becomes a table.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.functions import FUNCTION_TYPES, VARIABLE, build_function, evaluate_function
from fewpix.graph.importers.reader import DecoderReader, Importer, QuantisedConstant
from fewpix.graph.importers.views import View
from fewpix.graph.onnx_reader import Constant, OnnxNode
from fewpix.graph.ops import Add, Multiply, ParametricRelu, Pointwise
from fewpix.graph.ops.pointwise import MAX_INDEX_BITS
from fewpix.graph.passes import match_mirrored_border
from fewpix.graph.passes.fold_pointwise import compose_functions, create_affine
from fewpix.graph.subgraph import Operand

# The positive arguments at which a function is compared with its linear approximation.
_PROBES = 2 ** np.arange(-20, 20.1, 0.25)

# A node's name; a constant, which is a scalar or (channels, 1, 1); or None for an omitted input.
type Argument = str | np.ndarray | None


def _apply_elementwise(
    reader: DecoderReader,
    onnx_node: OnnxNode,
    inputs: Sequence[View | np.ndarray | None],
    add_nodes: Callable[..., str],
) -> object:
    """Broadcast `inputs`, call `add_nodes` with an `Argument` for each, and arrange its output."""
    arrays = [x.indices if isinstance(x, View) else x for x in inputs]
    shape = np.broadcast_shapes(*(array.shape for array in arrays if array is not None))
    views = [x for x in inputs if isinstance(x, View)]
    views = [View(view.source, np.broadcast_to(view.indices, shape)) for view in views]

    def get_arguments(names: list[str], to_planes: Callable) -> list[Argument] | None:
        """Return None if a constant varies within a channel."""
        sources, arguments = iter(names), list[Argument]()
        for value in inputs:
            if not isinstance(value, np.ndarray):
                arguments.append(None if value is None else next(sources))
            elif (value == value.flat[0]).all():
                arguments.append(np.asarray(value.flat[0]))
            elif np.ptp(planes := to_planes(np.broadcast_to(value, shape)), (1, 2)).any():
                return None
            else:
                arguments.append(planes[:, :1, :1].copy())
        return arguments

    # The operator commutes with a permutation that all inputs share, which then needs no node.
    if _share_permutation(reader, views):
        scatter = partial(_scatter_values, reader, views[0])
        if arguments := get_arguments([view.source for view in views], scatter):
            return reader.create_value(add_nodes(*arguments), views[0].indices)
    if not (match := reader.resolve_views(onnx_node, views)):
        raise reader.build_arrangement_error(onnx_node)
    if not (arguments := get_arguments(match[0], match[1].to_planes)):
        raise onnx_node.build_error("a constant other than one number for each channel")
    return reader.arrange_output(onnx_node, add_nodes(*arguments), match[1])


def _share_permutation(reader: DecoderReader, views: list[View]) -> bool:
    """Return whether all `views` have every element of their sources once, in the same order."""
    first, *others = views
    return (
        first.indices.size == math.prod(reader.get_size(first.source))
        and bool(_scatter_values(reader, first, np.array(True)).all())
        and all(reader.shapes[view.source] == reader.shapes[first.source] for view in others)
        and all(np.array_equal(view.indices, first.indices) for view in others)
    )


def _scatter_values(reader: DecoderReader, view: View, values: np.ndarray) -> np.ndarray:
    """Return `values`, which are arranged as `view`, in the arrangement of its source."""
    planes = np.zeros(reader.get_size(view.source), values.dtype)
    planes.ravel()[view.indices] = values
    return planes


def _import_function(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    if onnx_node.op_type == "Mul" and (
        edge := match_mirrored_border.match_edge_signs(reader, onnx_node)
    ):
        return edge
    inputs = [
        reader.get_array(onnx_node, index)
        if not name or isinstance(reader.values.get(name), Constant)
        else reader.get_view(onnx_node, index)
        for index, name in enumerate(onnx_node.inputs)
    ]
    if not any(isinstance(value, View) for value in inputs):
        raise onnx_node.build_error("arithmetic on quantised constants")
    attributes, onnx_node.attributes = onnx_node.attributes, {}
    add_nodes = partial(_add_operator, reader, onnx_node, onnx_node.op_type, **attributes)
    return _apply_elementwise(reader, onnx_node, inputs, add_nodes)


def _add_operator(
    reader: DecoderReader,
    onnx_node: OnnxNode,
    op_type: str,
    *arguments: Argument,
    **attributes: object,
) -> str:
    """Append the nodes of the ONNX operator `op_type`, and return the last one's name."""
    if op_type == "Sum":
        return str(reduce(partial(_add_operator, reader, onnx_node, "Add"), arguments))
    names = [argument for argument in arguments if isinstance(argument, str)]
    if root := _find_common_root(reader, names):
        operands = (_express_node(reader, x, root) if isinstance(x, str) else x for x in arguments)
        return _add_function(
            reader, onnx_node.name, root, build_function(op_type, *operands, **attributes)
        )
    if len(arguments) != 2 or op_type not in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        raise onnx_node.build_error(f"this function of {len(names)} different tensors")
    (first, second), apply = names, partial(_add_operator, reader, onnx_node)
    match op_type:
        case "Sub":
            return apply("Add", first, apply("Neg", second))
        case "Div":
            return apply("Mul", first, apply("Reciprocal", second))
        case "Max":
            return apply("Add", second, apply("Relu", apply("Sub", first, second)))
        case "Min":
            return apply("Sub", first, apply("Relu", apply("Sub", first, second)))
    node_type = Add if op_type == "Add" else Multiply
    return reader.add_node(node_type(name=onnx_node.name, inputs=(first, second)))


def _find_common_root(reader: DecoderReader, names: list[str]) -> str | None:
    """Return the last node of which all nodes `names` are pointwise functions, or None."""
    chains = [[name] for name in names]
    for chain in chains:
        while chain[-1] in reader.functions:
            chain.append(reader.functions[chain[-1]][0])
    return next((name for name in chains[0] if all(name in chain for chain in chains)), None)


def _express_node(reader: DecoderReader, name: str, root: str) -> Operand:
    """Return node `name` as a function of node `root`."""
    if name == root:
        return VARIABLE
    source, function = reader.functions[name]
    return compose_functions(function, _express_node(reader, source, root))


def _add_function(reader: DecoderReader, name: str, source: str, function: Operand) -> str:
    """Append the cheapest node that computes `function` of node `source`."""
    x = np.concatenate([-_PROBES[::-1], [0], _PROBES])
    y = evaluate_function(function, x[None, None])[:, 0]
    y, inputs = np.broadcast_to(y, (reader.shapes[source].channels, len(x))), (source,)
    with np.errstate(all="ignore"):
        bias = y[:, [len(_PROBES)]]
        slopes = (y[:, [0, -1]] - bias) / x[[0, -1]]
        is_linear = np.allclose(y, slopes[:, (x >= 0).astype(int)] * x + bias, 1e-9, 1e-12)
    if not is_linear or not np.isfinite(y).all():
        output = reader.add_node(Pointwise(name=name, inputs=inputs, function=function))
    elif (slopes == (0, 1)).all() and not bias.any():
        output = reader.add_node(Add(name=name, inputs=inputs, relu=True))
    else:
        slopes, bias = slopes.T.astype(np.float32), bias[:, 0].astype(np.float32)
        output = reader.add_node(ParametricRelu(name=name, inputs=inputs, slopes=slopes, bias=bias))
    reader.functions[output] = source, function
    return output


def add_affine(
    reader: DecoderReader, name: str, source: str, gain: np.ndarray, bias: np.ndarray
) -> str:
    """Append `gain * source + bias`. Each constant has one value, or one for each channel."""
    return reader.add_node(create_affine(name, source, reader.shapes[source].channels, gain, bias))


def _import_batch_norm(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    view = reader.get_view(onnx_node, 0)
    onnx_node.require_attribute("training_mode", 0)
    onnx_node.pop_attribute("momentum", None)
    if any(onnx_node.outputs[1:]):
        raise onnx_node.build_error("training mode")
    shape = (-1, *[1] * (view.indices.ndim - 2))
    gain, bias, mean, variance = (
        reader.get_constant(onnx_node, i).array.astype(float).reshape(shape) for i in range(1, 5)
    )
    gain /= np.sqrt(variance + onnx_node.pop_attribute("epsilon", 1e-5))
    add_nodes = partial(add_affine, reader, onnx_node.name)
    return _apply_elementwise(reader, onnx_node, [view, gain, bias - gain * mean], add_nodes)


def _import_quant(reader: DecoderReader, onnx_node: OnnxNode) -> object:
    """Evaluate a QONNX Quant of a constant. Give any other tensor the node's integer grid."""
    scale, zero_point, bits = (reader.get_constant(onnx_node, index).array for index in (1, 2, 3))
    onnx_node.require_attribute("rounding_mode", "ROUND", "HALF_EVEN", "round")
    signed, narrow = onnx_node.pop_attribute("signed", 1), onnx_node.pop_attribute("narrow", 0)
    value = reader.values.get(onnx_node.inputs[0])
    if bits.size != 1 or bits.item() not in range(2, 33 if isinstance(value, Constant) else 17):
        raise onnx_node.build_error(f"a bit width of {bits.tolist()}")
    if not (scale > 0).all():
        raise onnx_node.build_error("a scale that is not positive")
    grid = FixedPointFormat(int(bits.item()), 0, bool(signed))
    limits = grid.low + (narrow and signed), grid.high - (narrow and not signed)
    if isinstance(value, Constant):
        integers = np.rint(np.clip(value.array / scale + zero_point, *limits)) - zero_point
        scale = np.broadcast_to(scale, integers.shape)
        return QuantisedConstant(integers * scale, scale=scale, bits=grid.bits)

    def add_nodes(source: str, scale: np.ndarray, zero_point: np.ndarray) -> str:
        """Convert to and from a step that is a power of two, with factors that fold away."""
        name, frac_bits = onnx_node.name, -round(math.log2(scale.max()))
        quant_format = FixedPointFormat(grid.bits, frac_bits, grid.signed)
        step = quant_format.step
        source = add_affine(reader, f"{name}.input", source, step / scale, zero_point * step)
        source = reader.add_node(Add(name=name, inputs=(source,), format=quant_format))
        # Only the measurements have a narrow format, so a table removes the extreme value.
        if narrow and grid.bits <= MAX_INDEX_BITS:
            clip = build_function("Clip", VARIABLE, *(limit * step for limit in limits))
            node = Pointwise(name=name, inputs=(source,), function=clip, format=quant_format)
            source = reader.add_node(node)
        return add_affine(reader, f"{name}.output", source, scale / step, -zero_point * scale)

    inputs: list[View | np.ndarray] = [
        reader.get_view(onnx_node, 0),
        scale.astype(float),
        zero_point,
    ]
    return _apply_elementwise(reader, onnx_node, inputs, add_nodes)


ELEMENTWISE_IMPORTERS: dict[str, Importer] = {
    **dict.fromkeys([*FUNCTION_TYPES, "Sum"], _import_function),
    "BatchNormalization": _import_batch_norm,
    "Quant": _import_quant,
}
