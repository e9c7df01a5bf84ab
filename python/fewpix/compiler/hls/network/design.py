"""Planning and writing the IP of a network with no sensing."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewpix.compiler.boards import Board
from fewpix.compiler.hls.network.recover import RecoveredNetwork
from fewpix.compiler.planner.search import FrameRate, ResourceOverflowError, plan_pipeline
from fewpix.compiler.rtl.netlist import digest_to_register
from fewpix.compiler.rtl.tensor_netlist import (
    TENSOR_FRAME,
    TENSOR_TILING,
    TensorNetlist,
    TensorPipeline,
)
from fewpix.compiler.sources import list_register_writes, write_netlist
from fewpix.core.files import PathLike

# The description of the IP's streams, and the register writes that load its weights.
INTERFACE_FILE, WRITES_FILE = "interface.json", "register_writes.csv"


def plan_network(network: RecoveredNetwork, board: Board) -> TensorPipeline:
    """Return the smallest design that meets the reuse factors, or else the fastest that fits."""
    graph, board = network.graph, replace(board, vivado={})  # There is no front end to reserve.
    output = graph.shapes[graph.output.name]
    cycles = max(network.reuse_cycles, output.channels * output.positions_per_tile)
    # The added half cycle keeps a period of exactly `cycles` from being lost to rounding.
    rate, pipeline = FrameRate(TENSOR_FRAME, board.clock_mhz * 1e6 / (cycles + 0.5)), None
    with suppress(ResourceOverflowError):
        pipeline = plan_pipeline(graph, TENSOR_TILING, board, 1, rate=rate)
    pipeline = pipeline or plan_pipeline(graph, TENSOR_TILING, board, 1)
    return TensorPipeline(graph, TENSOR_TILING, pipeline.plan)


def write_network_ip(pipeline: TensorPipeline, directory: PathLike) -> None:
    """Write `rtl/`, `INTERFACE_FILE` and `WRITES_FILE` into `directory`."""
    netlist, graph = TensorNetlist(pipeline), pipeline.graph
    digest = hashlib.sha256(list_register_writes(netlist, graph.input_channels, 0).tobytes())
    identity = digest_to_register(digest.hexdigest())
    write_netlist(netlist, identity, directory)
    writes = list_register_writes(netlist, graph.input_channels, identity)
    np.savetxt(
        Path(directory, WRITES_FILE), writes, "%d", ",", header="register,value", comments=""
    )
    record: dict[str, object] = {"has_initial_weights": pipeline.has_initial_weights}
    for port, node in (("input", graph.input), ("output", graph.output)):
        shape, number_format = graph.shapes[node.name], node.fixed_format
        record[port] = {
            "shape": [*shape.get_size(TENSOR_FRAME), shape.channels],
            "frac_bits": number_format.frac_bits,
            "min": number_format.low,
            "max": number_format.high,
        }
    Path(directory, INTERFACE_FILE).write_text(json.dumps(record, indent=1) + "\n")
