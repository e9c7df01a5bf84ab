"""Evaluation of a graph in ONNX Runtime, for calibrating formats and as a reference in checks."""

import os
from collections.abc import Sequence

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import INPUT, Graph
from fewpix.graph.to_onnx import OnnxWriter


class OnnxSession:
    """A callable that evaluates the nodes `names`, by default the output, on a whole frame."""

    def __init__(self, graph: Graph, names: Sequence[str] = ()) -> None:
        model = _StandardWriter(graph).build_dynamic_model(names or [graph.output.name])
        options, providers = SessionOptions(), ["CPUExecutionProvider"]
        options.intra_op_num_threads = os.process_cpu_count() or 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = InferenceSession(model.SerializeToString(), options, providers)

    def __call__(self, measurements: np.ndarray) -> list[np.ndarray]:
        """Map (tile rows, tile columns, M) measurements to (channels, rows, columns) tensors."""
        batch = np.ascontiguousarray(measurements.transpose(2, 0, 1)[None], np.float32)
        return [tensor[0] for tensor in self._session.run(None, {INPUT: batch})]


class _StandardWriter(OnnxWriter):
    """Expands each QONNX Quant into standard operators, which ONNX Runtime supports."""

    def emit_quant(self, tensor: str, quant_format: FixedPointFormat) -> str:
        step, *limits = map(
            self.add_constant, (quant_format.step, quant_format.low, quant_format.high)
        )
        clipped = self.emit("Clip", self.emit("Div", tensor, step), *limits)
        return self.emit("Mul", self.emit("Round", clipped), step)
