"""The primitives of pointwise functions in LiteRT, for float graphs."""

from functools import partial

import numpy as np

from fewpix.graph.functions import PRIMITIVES
from fewpix.inference.flatbuffer import FlatbufferBuilder, Tensor

# The operators whose names are not their ONNX names in upper case.
_OPERATOR_NAMES = {"Max": "MAXIMUM", "Min": "MINIMUM", "Sigmoid": "LOGISTIC"}
# Abramowitz and Stegun, formula 7.1.26, which is within 1.5e-7 of the error function: the factor
# p, and the coefficients from a5 to a1.
_ERF_FACTOR = 0.3275911
_ERF_COEFFICIENTS = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592


def emit_primitive(
    builder: FlatbufferBuilder, op_type: str, *operands: Tensor | np.ndarray
) -> Tensor | np.ndarray:
    """Emit the primitive `op_type`, or evaluate it if all `operands` are constants."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        return PRIMITIVES[op_type](*operands)
    if op_type == "Erf":
        return _emit_erf(builder, tensors[0])
    name = _OPERATOR_NAMES.get(op_type, op_type.upper())
    return builder.emit(name, *operands, shape=tensors[0].shape)


def _emit_erf(builder: FlatbufferBuilder, x: Tensor) -> Tensor:
    """Emit the error function, which LiteRT lacks."""
    emit = partial(builder.emit, shape=x.shape)
    t = emit("DIV", 1, emit("ADD", emit("MUL", emit("ABS", x), _ERF_FACTOR), 1))
    polynomial = emit("MUL", t, _ERF_COEFFICIENTS[0])
    for coefficient in _ERF_COEFFICIENTS[1:]:
        polynomial = emit("MUL", emit("ADD", polynomial, coefficient), t)
    gaussian = emit("EXP", emit("NEG", emit("MUL", x, x)))
    return emit("MUL", emit("SIGN", x), emit("SUB", 1, emit("MUL", polynomial, gaussian)))
