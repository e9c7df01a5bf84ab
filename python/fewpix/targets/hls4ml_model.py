"""`compile`, `predict` and `build` of an hls4ml `ModelGraph` that the `Fewpix` backend wrote."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.board.design import Weights, get_weights_path
from fewpix.compiler.hls.network.design import WRITES_FILE
from fewpix.compiler.rtl.schedule import count_frame_cycles, get_frame_period
from fewpix.compiler.toolchain import yosys
from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import PIXEL_FORMAT
from fewpix.sensing.operator import Size
from fewpix.simulation import verilator
from fewpix.simulation.harness import Harness
from fewpix.targets.rtl import open_ip, receive_packet, stream_frames

# The simulation times out after this multiple of the planned cycles, plus the margin.
_TIMEOUT_FACTOR, _TIMEOUT_MARGIN = 8, 20_000


def compile_model(network: Any) -> str:
    """Compile the written RTL with Verilator, and return the path of the library."""
    return str(verilator.build_library(network.config.get_output_dir()))


def predict_outputs(network: Any, x: np.ndarray) -> np.ndarray:
    """Simulate the RTL on `x`, which has one input or a batch.

    Returns:
        As for hls4ml's other backends, (batch, output size), or (output size,) for one input.

    Raises:
        FewpixError: The model is not compiled, or `x` is not a batch of finite inputs.
    """
    if not hasattr(network, "pipeline"):
        raise FewpixError("call `compile()` before `predict()`")
    x, shape = np.asarray(x), tuple(map(int, network.get_input_variables()[0].shape))
    is_flat = x.shape[-1:] == (math.prod(shape),)
    if not x.size or not (
        is_flat or _drop_ones(x.shape)[-len(_drop_ones(shape)) :] == _drop_ones(shape)
    ):
        raise FewpixError(f"the input must have shape {shape} or be a batch of it, not {x.shape}")
    if not np.isfinite(x).all():
        raise FewpixError("the input has values that are not finite numbers")
    outputs, _ = _simulate_batch(network, x.reshape(-1, *shape))
    outputs = outputs.reshape(len(outputs), -1).astype(np.result_type(x.dtype, np.float32))
    return outputs if len(outputs) > 1 else outputs[0]


def build_model(network: Any, synthesise: bool, simulate: bool) -> dict[str, Any]:
    """Return a report with the keys of hls4ml's Vitis reports.

    Args:
        network: The model, which must have been written.
        synthesise: Whether to count the resources with Yosys, for "CSynthesisReport".
        simulate: Whether to count the cycles of one input in Verilator, for "CosimReport".
    """
    report, board = dict[str, Any](), network.config.config["Board"]
    if synthesise:
        usage, _ = yosys.count_resources(network.config.get_output_dir(), board.family)
        latency, interval = _estimate_cycles(network)
        report["CSynthesisReport"] = {
            "TargetClockPeriod": 1000 / board.clock_mhz,
            **dict.fromkeys(("BestLatency", "WorstLatency"), latency),
            **dict.fromkeys(("IntervalMin", "IntervalMax"), interval),
        }
        for prefix, counts in (("", usage), ("Available", board.resources)):
            values = counts.dsp, counts.lut, counts.ff, 2 * counts.bram36, counts.uram
            keys = (prefix + key for key in ("DSP", "LUT", "FF", "BRAM_18K", "URAM"))
            report["CSynthesisReport"] |= zip(keys, map(int, values), strict=True)
    if simulate:
        _, cycles = _simulate_batch(network, np.zeros((1, *network.get_input_variables()[0].shape)))
        report["CosimReport"] = {"RTL": "SystemVerilog", "LatencyMin": cycles, "LatencyMax": cycles}
    return report


def _drop_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _get_frame_size(network: Any) -> Size:
    """Return the size in pixels of a decoder's image."""
    return network.pipeline.tiling.get_full_size(network.get_input_variables()[0].shape[:2])


def _estimate_cycles(network: Any) -> tuple[int, int]:
    """Return the planner's cycles for one input, and those between consecutive inputs."""
    if network.recovered:
        return network.pipeline.estimate_cycles()
    pipeline, size = network.pipeline, _get_frame_size(network)
    return count_frame_cycles(pipeline, size), math.ceil(get_frame_period(pipeline, size))


def _simulate_batch(network: Any, batch: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the outputs for `batch`, and the simulated cycles."""
    directory = Path(network.config.get_output_dir())
    timeout = _TIMEOUT_FACTOR * _estimate_cycles(network)[0] + _TIMEOUT_MARGIN
    simulate = _simulate_network if network.recovered else _simulate_decoder
    return simulate(network, directory, batch, timeout)


def _simulate_decoder(
    network: Any, directory: Path, batch: np.ndarray, timeout: int
) -> tuple[np.ndarray, int]:
    plan, size = network.pipeline.plan, _get_frame_size(network)
    if size[1] > plan.max_width:
        raise FewpixError(f"the image of {size[1]} columns exceeds `max_width={plan.max_width}`")
    weights = Weights.load(get_weights_path(directory, network.config.get_project_name()))
    harness = open_ip(directory, weights)
    frames = network.pipeline.graph.input.fixed_format.quantise(batch).astype(np.int16)
    images = stream_frames(harness, frames, size, timeout, plan.video)
    return np.array(images) * PIXEL_FORMAT.step, harness.cycles


def _simulate_network(
    network: Any, directory: Path, batch: np.ndarray, timeout: int
) -> tuple[np.ndarray, int]:
    recovered, graph = network.recovered, network.pipeline.graph
    harness = Harness(verilator.build_library(directory), directory, 1)
    if not network.pipeline.has_initial_weights:
        writes = np.loadtxt(directory / WRITES_FILE, np.int64, delimiter=",", skiprows=1)
        for register, value in writes.tolist():
            harness.write(register, value)
    integers = graph.input.fixed_format.quantise(recovered.input_precision.round_values(batch))
    for tensor in integers.reshape(len(batch), -1):
        harness.send(tensor[recovered.input_order.argsort(None)].astype(np.int16))
    output_format, order = graph.output.fixed_format, recovered.output_order
    packets = np.array([receive_packet(harness, (order.size, 2), timeout) for _ in batch])
    values = packets.view("<i2" if output_format.signed else "<u2")[..., 0]
    return values[:, order] * output_format.step, harness.cycles
