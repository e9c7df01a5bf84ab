"""The hls4ml flow: lowering to QONNX, the `Fewpix` RTL backend, and the Vitis HLS project."""

# The name under which hls4ml lists the RTL backend.
BACKEND_NAME = "Fewpix"
