"""Replace identity nodes by their inputs."""

from fewpix.graph.onnx_reader import OnnxNode, OnnxReader


def remove_identity(reader: OnnxReader, onnx_node: OnnxNode) -> object:
    """Alias the output of an Identity or a one-input Concat to its input."""
    if len(onnx_node.inputs) > 1:
        return None
    # The input's other consumers read the same value, which prevents fusion through the alias.
    reader.use_counts[onnx_node.outputs[0]] += reader.use_counts[onnx_node.inputs[0]] - 1
    return reader.values.get(onnx_node.inputs[0])
