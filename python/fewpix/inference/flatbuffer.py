"""A builder of LiteRT flatbuffer models."""

from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

_SCHEMA_VERSION, _FILE_IDENTIFIER = 3, b"TFL3"
# The schema repeats each opcode in a deprecated int8 field, saturated to this value.
_MAX_DEPRECATED_OPCODE = 127
# The options tables that are not named after their operators.
_OPTIONS_TYPES = {"MAX_POOL_2D": "Pool2DOptions"}


class Tensor(NamedTuple):
    """A tensor's index in the model, and its (rows, columns, channels) in a batch of one."""

    id: int
    shape: np.ndarray


class FlatbufferBuilder:
    """A model under construction, with one float32 `input` of `shape`, (rows, columns, M)."""

    def __init__(self, shape: ArrayLike) -> None:
        self._tensors: list[schema.TensorT] = []
        self._operators: list[schema.OperatorT] = []
        self._buffers = [schema.BufferT()]  # The schema reserves buffer 0 for tensors with no data.
        self._opcode_indices: dict[int, int] = {}
        self._constants: dict[tuple[object, ...], Tensor] = {}
        self.input = self._add_variable(shape)

    def emit(
        self, name: str, *inputs: Tensor | ArrayLike, shape: ArrayLike | None = None, **options: Any
    ) -> Tensor:
        """Append an operator, and return its output.

        Args:
            name: The operator's name in the schema, such as "CONV_2D".
            *inputs: Tensors, or arrays that become constants.
            shape: The output shape; by default, that of the first input.
            **options: The fields of the operator's options table.
        """
        operands = [x if isinstance(x, Tensor) else self._add_constant(x) for x in inputs]
        output = self._add_variable(operands[0].shape if shape is None else shape)
        opcode = getattr(schema.BuiltinOperator, name)
        index = self._opcode_indices.setdefault(opcode, len(self._opcode_indices))
        input_ids = [operand.id for operand in operands]
        operator = schema.OperatorT(opcodeIndex=index, inputs=input_ids, outputs=[output.id])
        if options:
            options_type = _OPTIONS_TYPES.get(name, f"{name.title().replace('_', '')}Options")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_type)
            operator.builtinOptions = getattr(schema, f"{options_type}T")(**options)
        self._operators.append(operator)
        return output

    def cast_to_uint8(self, integers: Tensor) -> Tensor:
        """Saturate a float32 tensor of integers to uint8."""
        output = self.emit("QUANTIZE", integers)
        tensor = self._tensors[output.id]
        tensor.type = schema.TensorType.UINT8
        tensor.quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
        return output

    def cast_to_int32(self, integers: Tensor) -> Tensor:
        """Convert a float32 tensor of integers to int32."""
        output = self.emit("CAST", integers)
        self._tensors[output.id].type = schema.TensorType.INT32
        return output

    def serialise_model(self, output: Tensor) -> bytes:
        """Return the model's bytes, with `output` as its one output."""
        subgraph = schema.SubGraphT(tensors=self._tensors, operators=self._operators)
        subgraph.inputs, subgraph.outputs = [self.input.id], [output.id]
        model = schema.ModelT(version=_SCHEMA_VERSION, subgraphs=[subgraph], buffers=self._buffers)
        model.operatorCodes = [
            schema.OperatorCodeT(min(opcode, _MAX_DEPRECATED_OPCODE), builtinCode=opcode)
            for opcode in self._opcode_indices
        ]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), _FILE_IDENTIFIER)
        return bytes(builder.Output())

    def _add_variable(self, shape: ArrayLike) -> Tensor:
        shape = np.array(shape)
        self._tensors.append(schema.TensorT(shape=[1, *shape.tolist()]))
        return Tensor(len(self._tensors) - 1, shape)

    def _add_constant(self, value: ArrayLike) -> Tensor:
        """Append a constant, or reuse an equal one. It is float32 unless `value` is int32."""
        value = np.asarray(value)
        value = value if value.dtype == np.int32 else value.astype(np.float32)
        key = value.dtype, value.shape, value.tobytes()
        if key in self._constants:
            return self._constants[key]
        dtype = getattr(schema.TensorType, value.dtype.name.upper())
        self._tensors.append(schema.TensorT(list(value.shape), dtype, buffer=len(self._buffers)))
        self._buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        self._constants[key] = Tensor(len(self._tensors) - 1, np.array(value.shape))
        return self._constants[key]
