"""The options of the `Fewpix` backend: hls4ml's usual ones, and those of fewpix's planner."""

import math
import re
import warnings
from dataclasses import replace
from typing import Any

from fewpix.compiler.boards import Board, load_board, load_boards_by_size
from fewpix.compiler.hls import BACKEND_NAME
from fewpix.compiler.planner.search import FrameRate
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.policy import SamplingPolicy

_IO_TYPES = ("io_stream", "io_parallel")
# The options of hls4ml's Vivado and Vitis backends that concern only the C++ or its synthesis.
_CPP_OPTIONS = {
    *("clock_uncertainty", "namespace", "tb_output_stream"),
    *("write_emulation_constants", "write_tar", "write_weights_txt"),
}


def create_config(
    sensing: SensingOperator | None = None,
    board: Board | PathLike | None = None,
    part: str | None = None,
    clock_period: float | None = None,
    io_type: str | None = None,
    max_width: int | None = None,
    min_width: int = 1,
    rate: FrameRate | None = None,
    policy: SamplingPolicy | None = None,
    video: bool = False,
    **other_options: Any,
) -> dict[str, Any]:
    """Return the backend's configuration for the options of hls4ml's converter.

    Args:
        sensing: The sensing operator whose measurements the network decodes, or None for any other
            network. The options from `max_width` on require it.
        board: A board, the name of a shipped board, or a board file. It overrides `part`.
        part: The FPGA part, which selects a shipped board.
        clock_period: In nanoseconds. By default it is the board's.
        io_type: "io_stream" or "io_parallel". The IP has stream ports in either case.
        max_width: The maximum frame width in pixels, or None to let the planner choose it.
        min_width: The lower bound on the width that the planner chooses, in pixels.
        rate: The frame rate that the smallest design must reach, or None for the fastest design.
        policy: The sampling policy of an adaptive model, which is stored with the weights.
        video: Whether the output is AXI4-Stream video.
        **other_options: Those of hls4ml's C++ writer are ignored. Any other raises FewpixError.
    """
    if unknown := sorted(other_options.keys() - _CPP_OPTIONS):
        raise FewpixError(f"the {BACKEND_NAME} backend has no option {', '.join(unknown)}")
    if sensing is None and (max_width or min_width != 1 or rate or policy or video):
        raise FewpixError("max_width, min_width, rate, policy and video need `sensing=`")
    if (io_type := io_type or _IO_TYPES[0]) not in _IO_TYPES:
        raise FewpixError(f"`io_type=` must be one of {_IO_TYPES}, not {io_type!r}")
    if not isinstance(board, Board):
        board = _find_board(part) if part and not board else load_board(board)
    if clock_period is not None:
        if not 0 < float(clock_period) < math.inf:
            raise FewpixError(f"`clock_period=` must be above 0, not {clock_period}")
        board = replace(board, clock_mhz=1000 / float(clock_period))
    return {
        "Part": board.part,
        "ClockPeriod": 1000 / board.clock_mhz,
        "IOType": io_type,
        "Board": board,
        "Sensing": sensing,
        "Policy": policy,
        "PlannerLimits": (max_width, min_width, rate),
        "Video": video,
    }


def _find_board(part: str) -> Board:
    """Return the shipped board with the device of `part`, or else the largest of its family."""
    boards = load_boards_by_size()
    for board in boards:
        if part.lower().startswith(re.split(r"-|clg", board.part)[0]):
            return replace(board, part=part)
    if not re.match(r"x[caq]", part.lower()):
        raise FewpixError(f"`part=` must be a 7-series or UltraScale part of AMD, not {part!r}")
    family = "xc7" if part[2:3] == "7" else "xcup"
    board = [board for board in boards if board.family == family][-1]
    warnings.warn(
        f"the resources of {part} are unknown, so the design is planned for those of the "
        f"{board.name}; give a board file as `board=` to use the whole part",
        stacklevel=2,
    )
    return replace(board, part=part)
