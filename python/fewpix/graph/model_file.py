"""Reading and writing of `.fewpix` model files, and the list of shipped models."""

import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from fewpix.core import assets
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, read_archive, write_archive
from fewpix.graph.custom_nodes import get_op_type
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.graph.from_onnx import from_onnx
from fewpix.graph.ir import Graph
from fewpix.graph.to_onnx import to_onnx
from fewpix.sensing.basis import BASES
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.policy import SamplingPolicy

# Version 2 adds masked decoders, and version 3 the operators of `custom_nodes`.
VERSION = 3
SUFFIX = ".fewpix"


def shipped() -> list[str]:
    """Return the names of the models included with fewpix, sorted by family and sampling ratio.

    The adaptive models, whose names have no ratio, come last.

    Examples:
        >>> "fast-10" in shipped()
        True
    """
    return sorted((path.stem for path in assets.MODELS.glob(f"*{SUFFIX}")), key=_get_sort_key)


def read_model_file(model: PathLike) -> tuple[DecoderSpec, Graph, str]:
    """Return the decoder, the float reference graph and the recipe text of a model.

    Args:
        model: The name of a shipped model, or the path of a model file.

    Raises:
        FewpixError: If the model does not exist or its file is damaged.
    """
    path = assets.MODELS / f"{model}{SUFFIX}" if model in shipped() else Path(model)
    if not path.is_file():
        raise FewpixError(
            f"{os.fspath(model)!r} is neither a model file nor one of {', '.join(shipped())}"
        )
    with read_archive(path, "model", VERSION) as (header, arrays):
        try:
            decoder, reference = (
                from_onnx(onnx.load_from_string(arrays[key].tobytes()))
                for key in ("decoder", "reference")
            )
        except DecodeError as error:
            raise FewpixError(f"the decoder in {path} is damaged") from error
        if "basis" in header:
            sensing = BASES[header["basis"]].operator
        else:
            sensing = SensingOperator.from_stored(header["sensing"], arrays)
        policy = SamplingPolicy.from_stored(arrays)
        spec = DecoderSpec(str(header["name"]), sensing, decoder, policy=policy)
        return spec, reference, str(header["recipe"])


def write_model_file(path: PathLike, spec: DecoderSpec, reference: Graph, recipe: str) -> None:
    """Write the decoder, the float reference graph and the recipe text to `path`."""
    header = {"name": spec.name, "sensing": spec.sensing.to_header(), "recipe": recipe}
    graphs = {
        key: np.frombuffer(to_onnx(graph).SerializeToString(), np.uint8)
        for key, graph in (("decoder", spec.decoder), ("reference", reference))
    }
    version, arrays = 2 if spec.basis else 1, spec.sensing.to_arrays()
    if any(map(get_op_type, (*spec.decoder, *reference))):
        version = 3
    if spec.basis and spec.basis.operator.identity == spec.sensing.identity:
        header["basis"], arrays = spec.basis.name, {}
    arrays |= spec.policy.to_arrays() if spec.policy else {}
    write_archive(path, "model", version, header, arrays | graphs)


def _get_sort_key(name: str) -> tuple[bool, str, int, str]:
    family, _, variant = name.rpartition("-")
    return not variant.isdigit(), family, len(variant), variant
