"""The decoder graph: operators, passes, ONNX import and export, and quantisation."""
