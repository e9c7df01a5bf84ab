"""The base class of the layers that hls4ml lacks, and their registration with its ONNX parser."""

from functools import cache
from typing import Any

import numpy as np
import onnx
from hls4ml.converters.onnx_to_hls import register_onnx_layer_handler
from hls4ml.model.flow import update_flow
from hls4ml.model.layers import Constant, Layer, register_layer
from hls4ml.model.optimizer import OptimizerPass, register_pass


class CustomLayer(Layer):
    """A channels-last layer that hls4ml lacks. The subclasses are in `operators`.

    A subclass has the name of its ONNX operator in the `fewpix` domain. In snake case, that is also
    the name of its C++ function in hw/hls.
    """

    def get_config_constants(self) -> dict[str, int]:
        """Return the integer members of the layer's C++ config struct, other than its shapes."""
        raise NotImplementedError

    def count_positions_read(self, output_indices: np.ndarray) -> np.ndarray:
        """Return how many input positions the C++ has read when it writes each output position.

        `output_indices` are in raster order. The caller clips the result to the range from 0 to the
        input's position count. By default the layer reads whole rows, as `count_rows_read` says.
        """
        output_rows = output_indices // self.get_output_variable().shape[1]
        return self.count_rows_read(output_rows) * self.get_input_variable().shape[1]

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Return how many input rows the C++ has read when it writes each of `output_rows`."""
        raise NotImplementedError

    def reorder_weights(self, weight: np.ndarray) -> np.ndarray:
        """Return `weight`, the layer's second input, in the order in which the C++ reads it."""
        raise NotImplementedError


class AbsorbParameters(OptimizerPass):
    """Convert the constant inputs of a custom layer into its weight and any bias variable."""

    def match(self, node: Layer) -> bool:
        """Return whether `node` is a custom layer whose inputs after the first are constants."""
        if not isinstance(node, CustomLayer) or len(node.inputs) not in (2, 3):
            return False
        return all(isinstance(node.get_input_node(name), Constant) for name in node.inputs[1:])

    def transform(self, model: Any, node: Layer) -> bool:
        """Move the constants into `node`, and return True because the graph has changed."""
        for role, name in zip(("weight", "bias"), node.inputs[1:], strict=False):
            constant = node.get_input_node(name)
            data, quantizer = constant.get_attr("value"), constant.get_attr("quantizer")
            node.add_weights_variable(role, role[0] + "{index}", data=data, quantizer=quantizer)
            model.remove_node(constant)
        del node.inputs[1:]
        return True


def list_layer_types(base: type[CustomLayer] = CustomLayer) -> list[type[CustomLayer]]:
    """Return the classes that derive from `base`. Import `operators` first."""
    return [cls for child in base.__subclasses__() for cls in (child, *list_layer_types(child))]


@cache
def register_layers() -> None:
    """Register every type of `list_layer_types` with hls4ml, once."""
    for layer_type in list_layer_types():
        register_layer(layer_type.__name__, layer_type)
        register_onnx_layer_handler(layer_type.__name__, _parse_onnx_node)
    update_flow("parse_qonnx", [register_pass("fewpix_absorb_parameters", AbsorbParameters)])


def _parse_onnx_node(node: onnx.NodeProto, inputs: list[str], *_: object) -> dict[str, Any]:
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    connections = {"inputs": inputs, "outputs": list(node.output)}
    return attributes | connections | {"class_name": node.op_type, "name": node.name}
