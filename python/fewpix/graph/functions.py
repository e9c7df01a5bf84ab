"""Pointwise functions of one tensor, as expressions that every backend can evaluate."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.graph.subgraph import Operand, Subgraph

# The operand that stands for the function's argument.
VARIABLE = "x"
# The ONNX operators that an expression consists of, with their NumPy implementations.
PRIMITIVES: dict[str, Callable[..., np.ndarray]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Pow": np.power,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf),
    "Sign": np.sign,
    "Floor": np.floor,
}


def build_function(op_type: str, *operands: Operand | float | None, **attributes: Any) -> Operand:
    """Return the expression of a pointwise ONNX operator, in terms of `PRIMITIVES`.

    Args:
        op_type: One of `FUNCTION_TYPES`.
        *operands: Each is `VARIABLE`, an expression, a scalar, an array of shape (channels, 1, 1),
            or None for an omitted optional input.
        **attributes: The operator's ONNX attributes.

    Raises:
        FewpixError: If `op_type` is not supported.

    Examples:
        >>> evaluate_function(build_function("Clip", VARIABLE, 0, 6), np.array([-1, 3, 7])).tolist()
        [0.0, 3.0, 6.0]
    """
    if op_type in _COMPOSITES:
        return _COMPOSITES[op_type](*operands, **attributes)
    if op_type not in PRIMITIVES:
        raise FewpixError(f"{op_type} is not a supported pointwise operator")
    first, *others = (
        x if isinstance(x, Subgraph | str) else np.asarray(x, np.float32) for x in operands
    )
    if op_type in ("Max", "Min"):  # variadic in ONNX
        return reduce(lambda left, right: Subgraph(op_type, (left, right)), others, first)
    return Subgraph(op_type, (first, *others))


def interpret_function[T](
    function: Operand,
    argument: T,
    apply_primitive: Callable[..., T],
    convert_constant: Callable[[np.ndarray], T],
) -> T:
    """Evaluate `function` at `argument` in a backend, with each shared subexpression once.

    Args:
        function: The expression.
        argument: The value of `VARIABLE`.
        apply_primitive: Takes a key of `PRIMITIVES` and the operands' values.
        convert_constant: Converts a constant to a value of the backend.
    """
    results: dict[Subgraph, T] = {}

    def get_value(operand: Operand) -> T:
        if isinstance(operand, str):
            return argument
        if isinstance(operand, np.ndarray):
            return convert_constant(operand)
        if operand not in results:
            results[operand] = apply_primitive(operand.op_type, *map(get_value, operand.operands))
        return results[operand]

    return get_value(function)


def evaluate_function(function: Operand, x: np.ndarray) -> np.ndarray:
    """Return `function` of `x`, (channels or 1, rows, columns), in float64."""
    with np.errstate(all="ignore"):
        return interpret_function(
            function, x.astype(float), lambda name, *args: PRIMITIVES[name](*args), np.float64
        )


def _build_clip(x: Operand, low: Any = None, high: Any = None, **bounds: float) -> Operand:
    """The bounds are inputs from opset 11, and the attributes `min` and `max` before it."""
    for op_type, bound in (("Max", bounds.get("min", low)), ("Min", bounds.get("max", high))):
        x = x if bound is None else _build(op_type, x, bound)
    return x


def _build_rectifier(x: Operand, negative_part: Operand) -> Operand:
    return _build("Add", _build("Relu", x), negative_part)


def _build_elu(x: Operand, alpha: float = 1.0) -> Operand:
    exponential = _build("Sub", _build("Exp", _build("Min", x, 0)), 1)
    return _build_rectifier(x, _build("Mul", exponential, alpha))


def _build_gelu(x: Operand, approximate: str | bytes = "none") -> Operand:
    if approximate in ("tanh", b"tanh"):
        factor = _build("Add", _build("Mul", _build("Mul", x, x), 0.044715), 1)
        odd_part = _build("Tanh", _build("Mul", _build("Mul", x, factor), math.sqrt(2 / math.pi)))
    else:
        odd_part = _build("Erf", _build("Mul", x, math.sqrt(0.5)))
    return _build("Mul", _build("Mul", x, 0.5), _build("Add", odd_part, 1))


def _build_hard_sigmoid(x: Operand, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return _build_clip(_build("Add", _build("Mul", x, alpha), beta), 0, 1)


def _build_softplus(x: Operand) -> Operand:
    """The exponent is never positive, so it cannot overflow."""
    exponential = _build("Exp", _build("Neg", _build("Abs", x)))
    return _build_rectifier(x, _build("Log", _build("Add", exponential, 1)))


_build = build_function
# The other operators, with the attribute names and defaults of the ONNX specification.
_COMPOSITES: Mapping[str, Callable[..., Operand]] = {
    "Abs": lambda x: _build("Max", x, _build("Neg", x)),
    "Celu": lambda x, alpha=1.0: _build("Mul", _build_elu(_build("Div", x, alpha)), alpha),
    "Clip": _build_clip,
    "Elu": _build_elu,
    "Gelu": _build_gelu,
    "HardSigmoid": _build_hard_sigmoid,
    "HardSwish": lambda x: _build("Mul", x, _build_hard_sigmoid(x, 1 / 6)),
    "LeakyRelu": lambda x, alpha=0.01: _build("PRelu", x, alpha),
    "Mish": lambda x: _build("Mul", x, _build("Tanh", _build_softplus(x))),
    "Neg": lambda x: _build("Mul", x, -1),
    "PRelu": lambda x, slope: _build_rectifier(x, _build("Mul", _build("Min", x, 0), slope)),
    "Reciprocal": lambda x: _build("Div", 1, x),
    "Relu": lambda x: _build("Max", x, 0),
    "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: _build(
        "Mul", _build_elu(x, alpha), gamma
    ),
    "Softplus": _build_softplus,
    "Softsign": lambda x: _build("Div", x, _build("Add", _build("Abs", x), 1)),
    "Swish": lambda x, alpha=1.0: _build("Mul", x, _build("Sigmoid", _build("Mul", x, alpha))),
}
FUNCTION_TYPES = frozenset([*PRIMITIVES, *_COMPOSITES])
