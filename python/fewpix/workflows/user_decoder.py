"""Loading of a user's decoder, a PyTorch module or an ONNX file, as a checked float graph."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from fewpix.core.errors import FewpixError, require_extra
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import check_graph_matches_operator
from fewpix.graph.importers.decoder import PROBE_TILES, ImportedDecoder, import_decoder
from fewpix.graph.importers.optimiser import create_runnable_model
from fewpix.graph.ir import Graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.sensing.operator import SensingOperator

# The largest difference between the imported graph and the user's decoder, relative to its peak.
TOLERANCE = 1e-3
# The same for the mean difference if the decoder rounds, since a tie may then fall either way.
_QUANTISED_TOLERANCE = 1e-2

# Runs the user's decoder, with its own layouts of the measurements and the image.
type ForwardFunction = Callable[[np.ndarray], np.ndarray]


class TorchModule(Protocol):
    """A `torch.nn.Module`, for annotations that must evaluate where PyTorch is not installed."""

    def named_modules(self) -> Any:
        """Return the submodules with their names."""


def load_decoder(decoder: TorchModule | PathLike, sensing: SensingOperator, y: np.ndarray) -> Graph:
    """Return the graph of `decoder`, after comparing the two on the measurements `y`.

    Raises:
        FewpixError: If the decoder is unsupported, or does not match `sensing` or its own graph.
    """
    if isinstance(decoder, str | os.PathLike):
        model, run_decoder = _read_onnx_file(decoder)
    else:
        with require_extra("train"):
            model, run_decoder = _export_module(decoder, sensing.kernel_count)
    imported = import_decoder(model, sensing.kernel_count)
    check_graph_matches_operator(imported.graph, sensing)
    if imported.signature.is_static and isinstance(decoder, str | os.PathLike):
        for axis, count in enumerate(imported.signature.tiles):
            y = y.take(range(count), axis, mode="wrap")
    _check_equivalence(imported, run_decoder, y)
    return imported.graph


def _read_onnx_file(path: PathLike) -> tuple[onnx.ModelProto, ForwardFunction]:
    try:
        model = onnx.load(os.fspath(path), "protobuf")
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise FewpixError(f"{path} is truncated, damaged or not ONNX: {cause}") from error
    if model.producer_name == "fewpix":
        raise FewpixError(
            f"{path} is the export of a fewpix model; use that model, or give the float network"
        )

    def run_decoder(y: np.ndarray) -> np.ndarray:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        runnable = create_runnable_model(model, y.shape)
        session = onnxruntime.InferenceSession(runnable.SerializeToString(), options)
        return np.asarray(session.run(None, {runnable.graph.input[0].name: y})[0])

    return model, run_decoder


def _export_module(
    decoder: TorchModule, channel_count: int
) -> tuple[onnx.ModelProto, ForwardFunction]:
    """Export `decoder` for a frame if it decodes one, and otherwise for a batch of single tiles."""
    import torch

    from fewpix.networks.export import EXAMPLE_TILES, copy_for_inference, export_module

    if not isinstance(decoder, torch.nn.Module):
        raise FewpixError(f"a decoder is a PyTorch module or an ONNX file, not {type(decoder)}")
    module = copy_for_inference(decoder)

    @torch.no_grad()
    def run_decoder(y: np.ndarray) -> np.ndarray:
        return np.asarray(module(torch.tensor(y)))

    def accepts_shape(shape: tuple[int, ...]) -> bool:
        with suppress(Exception):  # a module may raise anything
            return len(run_decoder(np.zeros(shape, np.float32))) == shape[0]
        return False

    shapes: list[tuple[int, ...]] = [
        (1, channel_count, *tiles) for tiles in (EXAMPLE_TILES, PROBE_TILES)
    ]
    shapes += [(2, channel_count), (2, channel_count, 1, 1)]
    return export_module(module, next(filter(accepts_shape, shapes), shapes[0])), run_decoder


def _check_equivalence(
    imported: ImportedDecoder, run_decoder: ForwardFunction, y: np.ndarray
) -> None:
    """Compare the graph with the decoder on `y`, since an import sees only one input size."""
    tiles, signature = (y.shape[0], y.shape[1]), imported.signature
    batch = np.ascontiguousarray(signature.get_layout(tiles).from_planes(y.transpose(2, 0, 1)))
    try:
        output = run_decoder(batch)
    # ONNX Runtime's errors have no common base, and a module may raise anything.
    except Exception as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        raise FewpixError(
            f"the decoder fails on measurements of shape {batch.shape}: {cause}"
        ) from error
    expected, image = signature.arrange_image(output, tiles), OnnxSession(imported.graph)(y)[0]
    is_quantised = any(node.format for node in imported.graph)
    reduce: Any = np.mean if is_quantised else np.max
    max_error = (_QUANTISED_TOLERANCE if is_quantised else TOLERANCE) * np.abs(expected).max()
    if image.shape != expected.shape or not reduce(np.abs(image - expected)) <= max_error:
        raise FewpixError(
            "the decoder's graph gives another image than the decoder itself; does its forward "
            "pass depend on the size or the values of its input?"
        )
