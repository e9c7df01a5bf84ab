"""The general clean-up of an ONNX model, by onnxscript's optimiser, and QONNX's Quant operator."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import onnx
from onnx import helper, numpy_helper, parser, shape_inference, version_converter
from onnx.reference import ReferenceEvaluator
from onnxscript import ir, optimizer

from fewpix.core.errors import FewpixError
from fewpix.graph.to_onnx import QONNX_DOMAIN

# Older models are converted to this version, so the importers need only one form of each operator.
_MIN_OPSET = 18
# The first version of the ONNX format that has functions with default attributes.
_MIN_IR_VERSION = 9
_QUANT_DOMAINS = (QONNX_DOMAIN, "onnx.brevitas", "finn.custom_op.general")
_QUANT_FUNCTION = """
Quant <signed: int = 1, narrow: int = 0, rounding_mode: string = "ROUND">
(x, scale, zero_point, bits) => (y) {
    one = Constant <value_float = 1.0> ()
    two = Constant <value_float = 2.0> ()
    signed_flag = Constant <value_int: int = @signed> ()
    narrow_flag = Constant <value_int: int = @narrow> ()
    is_signed = Cast <to = 1> (signed_flag)
    is_narrow = Cast <to = 1> (narrow_flag)
    magnitude_bits = Sub (bits, is_signed)
    range = Pow (two, magnitude_bits)
    low_magnitude = Sub (is_narrow, range)
    low = Mul (low_magnitude, is_signed)
    is_unsigned = Sub (one, is_signed)
    excluded = Mul (is_narrow, is_unsigned)
    limit = Sub (range, excluded)
    high = Sub (limit, one)
    scaled = Div (x, scale)
    shifted = Add (scaled, zero_point)
    floored = Max (shifted, low)
    clipped = Min (floored, high)
    integers = Round (clipped)
    centred = Sub (integers, zero_point)
    y = Mul (centred, scale)
}"""


def get_opset(model: onnx.ModelProto) -> int:
    """Return the version of the standard operators that `model` uses."""
    return next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), _MIN_OPSET)


def list_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `model` that are not initializers."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [tensor for tensor in model.graph.input if tensor.name not in constants]


def create_runnable_model(model: onnx.ModelProto, shape: Sequence[int]) -> onnx.ModelProto:
    """Return a copy for ONNX Runtime, with an input of `shape` and a definition of Quant."""
    model = deepcopy(model)
    # An initializer that is also an input could be overridden, so it would not be folded.
    (name,) = (tensor.name for tensor in list_inputs(model))
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    for tensor in model.graph.output:
        tensor.type.tensor_type.ClearField("shape")
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    quant_nodes = [node for node in model.graph.node if _is_quant(node)]
    for node in quant_nodes:
        node.op_type, node.domain = "Quant", QONNX_DOMAIN
    if quant_nodes:
        header = f'<domain: "{QONNX_DOMAIN}", opset_import: ["": {get_opset(model)}]>'
        model.functions.append(parser.parse_function(header + _QUANT_FUNCTION))
        if QONNX_DOMAIN not in (entry.domain for entry in model.opset_import):
            model.opset_import.append(helper.make_opsetid(QONNX_DOMAIN, 1))
    return model


def optimise_model(model: onnx.ModelProto, shape: Sequence[int]) -> onnx.ModelProto:
    """Return `model` for an input of `shape`, with constants and computed shapes folded.

    Raises:
        FewpixError: If the model is not valid for that shape, or its opset cannot be converted.
    """
    try:
        model = shape_inference.infer_shapes(create_runnable_model(model, shape), data_prop=True)
        # Quant was defined only for shape inference. The optimiser would inline it.
        if model.functions and _is_quant_function(model.functions[-1]):
            del model.functions[-1]
        if get_opset(model) < _MIN_OPSET:
            model = version_converter.convert_version(model, _MIN_OPSET)
        logging.getLogger("onnxscript").setLevel(logging.ERROR)
        while True:
            ir_model = ir.from_proto(model)
            optimizer.optimize_ir(ir_model, should_fold=lambda node: True)
            if not _fold_constant_splits(model := ir.to_proto(ir_model)):
                return model
    # The errors of these libraries have no common base.
    except Exception as error:
        cause = (str(error.__cause__ or error).strip() or repr(error)).splitlines()[0]
        raise FewpixError(f"the decoder is invalid for input shape {shape}: {cause}") from error


def _fold_constant_splits(model: onnx.ModelProto) -> bool:
    """Evaluate each Split of a constant, and return whether there was one.

    The optimiser folds no node that has several outputs. TensorFlow's shape arithmetic has these.
    """
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    splits = [
        x for x in model.graph.node if x.op_type == "Split" and set(x.input) <= {"", *constants}
    ]
    for node in splits:
        inputs = {name: numpy_helper.to_array(constants[name]) for name in node.input if name}
        outputs: Any = ReferenceEvaluator(node, opsets={"": get_opset(model)}).run(None, inputs)
        model.graph.initializer.extend(
            map(numpy_helper.from_array, outputs, node.output, strict=True)
        )
        model.graph.node.remove(node)
    return bool(splits)


def _is_quant(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Quant", "IntQuant") and node.domain in _QUANT_DOMAINS


def _is_quant_function(function: onnx.FunctionProto) -> bool:
    return (function.domain, function.name) == (QONNX_DOMAIN, "Quant")
