"""Conversion of a PyTorch decoder to a graph, through ONNX."""

import copy
import logging
import warnings

import onnx
import torch
from torch import nn

from fewpix.core.errors import FewpixError
from fewpix.graph.importers.decoder import import_decoder
from fewpix.graph.ir import Graph
from fewpix.networks.reparameterised import Reparameterised

# The frame size at which a decoder is traced.
EXAMPLE_TILES = 5, 7


def export_graph(decoder: nn.Module, kernel_count: int) -> Graph:
    """Return the float graph of `decoder`, whose input is (batch, `kernel_count`, rows, columns).

    Raises:
        FewpixError: PyTorch cannot export `decoder`, or the result has an unsupported operator.
    """
    model = export_module(copy_for_inference(decoder), (1, kernel_count, *EXAMPLE_TILES))
    return import_decoder(model, kernel_count).graph


def export_module(module: nn.Module, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Return the ONNX model of `module` for an input of `shape`, or raise FewpixError."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(module, (torch.zeros(shape),), verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise FewpixError(f"PyTorch cannot export the decoder to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def copy_for_inference(decoder: nn.Module) -> nn.Module:
    """Return a float32 CPU copy in evaluation mode, with reparameterised layers as convolutions.

    `decoder` keeps its device, data type and mode.
    """
    module = copy.deepcopy(decoder).cpu().float()
    for name, layer in list(module.named_modules()):
        if isinstance(layer, Reparameterised):
            module.set_submodule(name, layer.to_conv())
    return module.eval()
