"""The templates through which hls4ml's Vitis backend calls the custom layers' C++."""

from functools import cache
from typing import Any

from hls4ml.backends import get_backend
from hls4ml.backends.template import FunctionCallTemplate, LayerConfigTemplate
from hls4ml.model.layers import Layer
from hls4ml.model.optimizer import OptimizerPass
from hls4ml.utils.string_utils import convert_to_snake_case

from fewpix.compiler.hls.layers import CustomLayer, list_layer_types, register_layers
from fewpix.core.assets import HARDWARE

_HEADERS = ("fewpix_layers.h", "fewpix_block_transform.h", "fewpix_channelwise.h")


class ConfigTemplate(LayerConfigTemplate):
    """The C++ config struct of a custom layer."""

    def __init__(self) -> None:
        super().__init__(list_layer_types())

    def format(self, node: CustomLayer) -> str:
        """Return the struct, with the shapes, constants and weight and accumulator types."""
        lengths = [*node.get_input_variable().shape, *node.get_output_variable().shape]
        names = ("in_height", "in_width", "n_chan", "out_height", "out_width", "n_filt")
        constants = dict(zip(names, lengths, strict=True)) | node.get_config_constants()
        types = [f"{role}_t" for role in (*node.weights, "accum") if node.get_attr(f"{role}_t")]
        members = [f"static const int {name} = {value};" for name, value in constants.items()]
        members += [f"typedef {node.get_attr(name).name} {name};" for name in types]
        return "\n    ".join([f"struct config{node.index} {{", *members]) + "\n};\n"


class CallTemplate(FunctionCallTemplate):
    """The C++ call of a custom layer."""

    def __init__(self) -> None:
        paths = [f"nnet_utils/{header}" for header in _HEADERS]
        super().__init__(list_layer_types(), include_header=paths)

    def format(self, node: CustomLayer) -> str:
        """Return the call, whose arguments are the input and output streams and the weights."""
        variables = node.get_input_variable(), node.get_output_variable(), *node.get_weights()
        arguments = ", ".join(variable.name for variable in variables)
        return f"fewpix::{convert_to_snake_case(node.class_name)}<config{node.index}>({arguments});"


class ReorderWeights(OptimizerPass):
    """Store a custom layer's weights in access order, as a flat array."""

    def match(self, node: Layer) -> bool:
        """Return whether `node` is a custom layer with weights that have not been reordered."""
        has_weights = isinstance(node, CustomLayer) and "weight" in node.weights
        return has_weights and node.get_weights("weight").data.ndim > 1

    def transform(self, model: Any, node: Layer) -> bool:
        """Reorder the weights in place, and return False because the graph is unchanged."""
        variable = node.get_weights("weight")
        variable.data = node.reorder_weights(variable.data).ravel()
        variable.shape, variable.data_length = list(variable.data.shape), variable.data.size
        return False


@cache
def register_templates() -> None:
    """Add the custom layers, their templates and their C++ headers to the Vitis backend, once."""
    register_layers()
    backend = get_backend("Vitis")
    backend.register_template(ConfigTemplate)
    backend.register_template(CallTemplate)
    for header in _HEADERS:
        backend.register_source(HARDWARE / "hls" / header)
    # The Vitis backend inherits this Vivado flow, in which hls4ml reorders its built-in weights.
    backend.register_pass("fewpix_reorder_weights", ReorderWeights, flow="vivado:specific_types")
