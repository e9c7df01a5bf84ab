"""Compile a model to the RTL IP, cache the result, and pack other models' weights for it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewpix.board.design import Design, Weights
from fewpix.compiler.boards import Board
from fewpix.compiler.cache import compile_cached
from fewpix.compiler.planner.options import is_foldable
from fewpix.compiler.planner.search import ResourceOverflowError
from fewpix.compiler.rtl.netlist import Netlist
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.plan import Plan
from fewpix.compiler.sources import build_weights
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv, Input

# In a cache entry, in place of a design: the reason why the model does not fit the board.
_OVERFLOW_FILE = "overflow.txt"


class IncompatibleModelError(FewpixError):
    """A model needs different hardware from that of a design."""


def write_rtl(
    model: DecoderSpec, board: Board, max_width: int | None, directory: PathLike, min_width: int = 1
) -> Design:
    """Compile the fastest design that fits `board` into `directory`.

    Args:
        model: The decoder to compile.
        board: The board whose resource budget the design must fit.
        max_width: The maximum frame width in pixels, or None to let the planner choose it.
        directory: The output directory.
        min_width: The lower bound on the width that the planner chooses, in pixels.

    Raises:
        ResourceOverflowError: No design fits `board`.
    """
    # hls4ml is slow to import, and a cached design does not need it.
    from fewpix.compiler.hls.backend import convert_to_rtl

    convert_to_rtl(model, board, directory, max_width=max_width, min_width=min_width)
    return Design.load(directory)


def build_cached_ip(
    model: DecoderSpec, board: Board, max_width: int | None = None, min_width: int = 1
) -> Path:
    """Return the cached output directory of `write_rtl`. A failure to fit is cached too."""

    def write_entry(directory: Path) -> None:
        try:
            write_rtl(model, board, max_width, directory, min_width)
        except ResourceOverflowError as error:
            (directory / _OVERFLOW_FILE).write_text(str(error))

    directory = compile_cached("ip", model, (board, max_width, min_width), write_entry)
    if (directory / _OVERFLOW_FILE).exists():
        raise ResourceOverflowError((directory / _OVERFLOW_FILE).read_text())
    return directory


def build_for_smallest_board(
    model: DecoderSpec, boards: Sequence[Board], min_width: int = 1
) -> tuple[Board, Path]:
    """Return the first of `boards` that `model` fits, and the directory of its cached design."""
    for board in boards[:-1]:
        with suppress(ResourceOverflowError):
            return board, build_cached_ip(model, board, min_width=min_width)
    return boards[-1], build_cached_ip(model, boards[-1], min_width=min_width)


def restore_pipeline(model: DecoderSpec, design: Design) -> Pipeline:
    """Rebuild the pipeline of an RTL design from its stored plan, with the weights of `model`.

    Raises:
        IncompatibleModelError: `model` needs different hardware.
    """
    prefix = f"{model.name} is incompatible with the design for {design.model}, which loads"
    if design.is_masked != bool(model.basis):
        kind = "adaptive models" if design.is_masked else "models with fixed patterns"
        raise IncompatibleModelError(f"{prefix} only {kind}")
    requirement = f"at most {design.max_measurements} measurements per tile"
    if design.is_masked:
        requirement = "the same transform length and bit widths"
    mismatch = IncompatibleModelError(f"{prefix} models of the same network with {requirement}")
    plan = Plan.from_dict(design.plan)
    needs_folding = [is_foldable(model.decoder, node) for node in model.decoder]
    is_folded = [config.folding is not None for config in plan.stage_configs]
    if model.decoder.input_channels > design.max_measurements or needs_folding != is_folded:
        raise mismatch
    try:
        graph = _pad_input_channels(model.decoder, design.max_measurements)
    except FewpixError as error:
        raise mismatch from error
    pipeline = Pipeline(graph, model.sensing.tiling, plan)
    if Netlist(pipeline).identity != design.identity:
        raise mismatch
    return pipeline


def pack_weights(model: DecoderSpec, directory: PathLike) -> Weights:
    """Return the weights of `model` in the memory layout of the RTL design in `directory`.

    Raises:
        IncompatibleModelError: `model` needs different hardware.
    """
    return build_weights(model, Netlist(restore_pipeline(model, Design.load(directory))))


def _pad_input_channels(graph: Graph, channel_count: int) -> Graph:
    """Return `graph` with `channel_count` input channels. The added ones have zero weights."""
    padding = (0, channel_count - graph.input_channels)
    nodes = []
    for node in graph:
        if isinstance(node, Input):
            node = replace(node, channels=channel_count)
        elif isinstance(node, Conv) and node.inputs == (graph.input.name,):
            weight = np.pad(node.weight, ((0, 0), padding, (0, 0), (0, 0)))
            if (mirror := node.mirror) is not None:
                mirror = np.pad(mirror, ((0, 0), padding), constant_values=1)
            node = replace(node, weight=weight, mirror=mirror)
        nodes.append(node)
    return Graph(tuple(nodes))
