"""The `Fewpix` backend of hls4ml, which writes streaming SystemVerilog with no vendor tool."""

import io
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from hls4ml.converters import convert_from_onnx_model
from hls4ml.model.flow import get_flow
from hls4ml.model.optimizer import optimize_model

from fewpix.compiler.boards import Board
from fewpix.compiler.hls import BACKEND_NAME
from fewpix.compiler.hls.lower import lower
from fewpix.compiler.hls.network.design import plan_network, write_network_ip
from fewpix.compiler.hls.network.recover import recover_network
from fewpix.compiler.hls.recover import recover_graph
from fewpix.compiler.planner.search import plan_pipeline
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.sources import write_pipeline
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec


def convert_to_rtl(
    model: DecoderSpec, board: Board, directory: PathLike, **options: Any
) -> Pipeline:
    """Compile `model` through QONNX and hls4ml into `directory`, and return the planned pipeline.

    Every RTL design is compiled by this function. `options` are those of `create_config`.
    """
    # The frame size is a run-time register of the IP, so hls4ml's static shapes are arbitrary.
    qonnx = lower(model.decoder, model.sensing.tiling.count_tiles((1, 1)))
    options |= {"project_name": model.name, "sensing": model.sensing, "board": board}
    options["policy"] = model.policy
    with redirect_stdout(io.StringIO()):
        network = convert_from_onnx_model(qonnx, str(directory), backend=BACKEND_NAME, **options)
    network.write()
    return network.pipeline


def prepare_layers(network: Any) -> None:
    """Run hls4ml's conversion passes on a `ModelGraph` with no sensing, which infer its types.

    A decoder is only parsed, since those passes merge Quant nodes by other rules than QONNX's.
    """
    config = network.config.config
    if config["Sensing"] is not None and "OnnxModel" not in config:
        raise FewpixError(
            "with `sensing=`, the network must be a quantised decoder in QONNX: convert it with "
            "`fewpix.adopt`, or omit `sensing=` to compile it with hls4ml's precisions"
        )
    if config["Sensing"] is None:
        # The passes that remove transpositions would hide the layout of the input.
        passes = [name for name in get_flow("convert").optimizers if "transpose" not in name]
        optimize_model(network, passes)


def write_network(network: Any) -> None:
    """Plan and write the IP of an hls4ml `ModelGraph`.

    It sets `network.pipeline` to the plan, and `network.recovered` to the `RecoveredNetwork`, which
    is None for a decoder.
    """
    config = network.config.config
    board, directory = config["Board"], config["OutputDir"]
    if config["Sensing"] is None:
        network.recovered = recovered = recover_network(network)
        if recovered.deviations:
            summary = "these layers differ from hls4ml's C simulation:"
            warnings.warn("\n  ".join([summary, *recovered.deviations]), stacklevel=2)
        network.pipeline = plan_network(recovered, board)
        write_network_ip(network.pipeline, directory)
        return
    graph, network.recovered = recover_graph(network), None
    model = DecoderSpec(config["ProjectName"], config["Sensing"], graph, policy=config["Policy"])
    pipeline = plan_pipeline(graph, model.sensing.tiling, board, *config["PlannerLimits"])
    network.pipeline = replace(pipeline, plan=replace(pipeline.plan, video=config["Video"]))
    write_pipeline(model, network.pipeline, board, directory)
