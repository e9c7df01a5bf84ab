"""The `rtl` target: the Verilated IP, driven only through its AXI ports."""

from pathlib import Path

import numpy as np

from fewpix.board.design import Design, Weights
from fewpix.board.registers import MAX_HEIGHT, Register, Status
from fewpix.compiler.backend import load_rtl_design
from fewpix.compiler.boards import load_board, load_boards_by_size
from fewpix.compiler.ip import build_for_smallest_board, pack_weights, restore_pipeline
from fewpix.compiler.planner.search import MASKED_FALLBACK_WIDTH
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.core.errors import FewpixError
from fewpix.sensing.operator import Size
from fewpix.simulation import verilator
from fewpix.simulation.harness import Harness
from fewpix.targets.job import Job, JobResult

# The cycles to simulate in one native call. Python handles Ctrl-C only between calls.
_CYCLES_PER_CALL = 20_000
# Frame widths are rounded up to a multiple of this, so that similar widths share a cached design.
_WIDTH_STEP = 512


def run_job(job: Job) -> JobResult:
    """Decode `job` under Verilator, and count the clock cycles."""
    directory, weights = resolve_design(job)
    pipeline = restore_pipeline(job.model, Design.load(directory))
    timeout = 4 * count_frame_cycles(pipeline, job.size) + _CYCLES_PER_CALL
    harness = open_ip(directory, weights)
    measurements, video = job.quantise_measurements(), pipeline.plan.video
    return stream_frames(harness, measurements, job.size, timeout, video), harness.cycles


def resolve_design(job: Job) -> tuple[Path, Weights]:
    """Return the directory of the RTL design for `job`, and the model's weights for that design.

    The design is `job.ip` if that is set. Otherwise it is compiled for `job.board` or, by default,
    for the smallest shipped board that the model fits.
    """
    height, width = job.size
    if height > MAX_HEIGHT:
        raise FewpixError(f"the IP accepts frames of up to {MAX_HEIGHT} rows, not {height}")
    directory = _compile_design(job) if job.ip is None else Path(job.ip)
    design = load_rtl_design(directory)
    if job.ip is not None and job.board and Path(job.board).stem != design.board:
        raise FewpixError(f"the design in {directory} is for the {design.board}, not {job.board}")
    if width > design.max_width:
        raise FewpixError(
            f"the frame is {width} pixels wide, and the design in {directory} accepts up to "
            f"{design.max_width}; run `fewpix synth` with `max_width={width}`"
        )
    return directory, pack_weights(job.model, directory)


def open_ip(directory: Path, weights: Weights, seed: int = 1) -> Harness:
    """Simulate the design in `directory`, and load `weights`. `seed` sets the power-on state."""
    harness = Harness(verilator.build_library(directory), directory, seed)
    if harness.read(Register.DESIGN) != weights.design:
        raise FewpixError(f"the RTL in {directory} does not match its design.json")
    if harness.read(Register.WEIGHTS) != weights.identity:
        for register, value in weights.writes.tolist():
            harness.write(register, value)
    return harness


def stream_frames(
    harness: Harness, measurements: np.ndarray, size: Size, timeout: int, video: bool = False
) -> list[np.ndarray]:
    """Decode frames back to back, and return their uint8 images.

    Args:
        harness: The simulated IP.
        measurements: Quantised measurements, int16 (frames, tile rows, tile columns, M).
        size: The (height, width) of each frame in pixels.
        timeout: The maximum clock cycles from the end of one frame to the end of the next.
        video: Whether each row is a packet.

    Raises:
        FewpixError: A frame times out or has the wrong length, or STATUS reports a fault.
    """
    harness.write(Register.HEIGHT, size[0])
    harness.write(Register.WIDTH, size[1])
    for frame in measurements:
        harness.send(frame)
    packets = [(1, size[1])] * size[0] if video else [size]
    images = [
        np.vstack([receive_packet(harness, p, timeout) for p in packets]) for _ in measurements
    ]
    if faults := Status(harness.read(Register.STATUS)) & ~Status.BUSY:
        raise FewpixError(f"the IP reports {faults!r}")
    return images


def receive_packet(harness: Harness, size: Size, timeout: int) -> np.ndarray:
    """Return the next packet's bytes. Raise FewpixError unless `size` arrive within `timeout`."""
    chunks, remaining_count, has_tlast = [], size[0] * size[1], False
    for _ in range(0, timeout, _CYCLES_PER_CALL):
        pixels, has_tlast = harness.receive(remaining_count, _CYCLES_PER_CALL)
        chunks.append(pixels)
        remaining_count -= len(pixels)
        if has_tlast or remaining_count <= 0:
            break
    if remaining_count or not has_tlast:
        ending = "TLAST" if has_tlast else "no TLAST"
        raise FewpixError(f"the IP sent {sum(map(len, chunks))} pixels of {size}, with {ending}")
    return np.concatenate(chunks).reshape(size)


def _compile_design(job: Job) -> Path:
    boards = [load_board(job.board)] if job.board else load_boards_by_size()
    # A masked decoder buffers many rows, so it may fit a board only at the smaller width.
    step = MASKED_FALLBACK_WIDTH if job.model.basis else _WIDTH_STEP
    width = -(-job.size[1] // step) * step
    if job.size[1] <= boards[0].max_width:
        width = min(width, boards[0].max_width)
    return build_for_smallest_board(job.model, boards, min_width=width)[1]
