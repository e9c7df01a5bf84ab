"""The `Backend` protocol, and the table of its two implementations: `fewpix` and `vitis`."""

import shutil
from pathlib import Path
from typing import Protocol

from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.compiler import ip
from fewpix.compiler.boards import Board, Resources
from fewpix.compiler.front_end import FRONT_END_DIRECTORY, write_front_end
from fewpix.compiler.hls import vitis
from fewpix.compiler.planner.search import FrameRate, ResourceOverflowError
from fewpix.compiler.rtl.netlist import digest_to_register, get_instance_name
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.synthesis import StageReport, Synthesis, SynthesisOptions
from fewpix.compiler.toolchain import yosys
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec

# The default frame height and width in pixels, for the reported speed and for the Vitis project.
DEFAULT_SIDE_LENGTH = 512


class Backend(Protocol):
    """A code generator for the decoder IP.

    Attributes:
        has_rtl: Whether a design contains RTL that Verilator can simulate.
        has_loadable_weights: Whether a design can load other models at run time.
    """

    has_rtl: bool
    has_loadable_weights: bool

    def write_design(
        self, model: DecoderSpec, board: Board, options: SynthesisOptions, directory: Path
    ) -> Synthesis:
        """Write the IP, `design.json` and the weights of `model` into the empty `directory`."""

    def pack_weights(self, model: DecoderSpec, directory: PathLike, /) -> Weights:
        """Return the weights of `model` for a design, or raise `IncompatibleModelError`."""

    def export_ip(self, directory: Path, /) -> list[str]:
        """Prepare the IP for Vivado. Return the commands that could not run for lack of a tool."""


class RtlBackend:
    """The `fewpix` backend: streaming SystemVerilog with a run-time frame size and weights."""

    has_rtl = has_loadable_weights = True
    pack_weights = staticmethod(ip.pack_weights)

    def write_design(
        self, model: DecoderSpec, board: Board, options: SynthesisOptions, directory: Path
    ) -> Synthesis:
        """Write the RTL, the front end if it is requested or fits, and a Vitis project.

        Raises:
            ResourceOverflowError: The planner or Yosys finds that the design exceeds the budget.
        """
        # hls4ml is slow to import, and the targets that use this table may not need it.
        from fewpix.compiler.hls.backend import convert_to_rtl

        max_width, size, frame_rate = options.max_width, options.size, None
        side_length = DEFAULT_SIDE_LENGTH
        if options.fps:
            frame_rate = FrameRate(
                size or (side_length, min(side_length, max_width or side_length)), options.fps
            )
            max_width = max_width or (size and size[1])

        def compile_decoder(limits: Board) -> tuple[Pipeline, Resources, dict[str, Resources]]:
            pipeline = convert_to_rtl(
                model, limits, directory, max_width=max_width, rate=frame_rate, video=options.video
            )
            return pipeline, *yosys.count_resources(directory, board.family)

        pipeline, total, instances = compile_decoder(board)
        front_end, omission = None, ""
        if board.has_front_end_pins and options.front_end is not False:
            write_front_end(directory)
            front_end = yosys.count_front_end_resources(directory, board.family)
            excess = (total + front_end).describe_excess(board.budget)
            if excess and options.front_end:
                shutil.rmtree(directory / "rtl")
                pipeline, total, instances = compile_decoder(board.reserve_front_end())
            elif excess:
                shutil.rmtree(directory / FRONT_END_DIRECTORY)
                front_end, omission = None, f"with it, Yosys counts {excess}"
        total += front_end or Resources()
        if excess := total.describe_excess(board.budget):
            raise ResourceOverflowError(
                f"the design does not fit the {board.name}: Yosys counts {excess}"
            )
        design, (height, width) = Design.load(directory), size or (side_length, side_length)
        frame = height, min(width, design.max_width)
        vitis.write_project(model, board, size or frame, directory / vitis.PROJECT_DIRECTORY)
        cycles = count_frame_cycles(pipeline, frame)
        stages = _report_stages(pipeline, instances)
        return Synthesis(
            directory, design, board, frame, cycles, pipeline, total, stages, front_end, omission
        )

    def export_ip(self, directory: Path, /) -> list[str]:
        """Do nothing, because the overlay script packages the RTL itself."""
        return []


class VitisBackend:
    """The `vitis` backend: hls4ml's C++ for Vitis HLS, with a fixed frame size and weights."""

    has_rtl = has_loadable_weights = False
    export_ip = staticmethod(vitis.export_ip)

    def write_design(
        self, model: DecoderSpec, board: Board, options: SynthesisOptions, directory: Path
    ) -> Synthesis:
        """Write the Vitis project, and the front end if `options.front_end` is True."""
        if options.max_width:
            raise FewpixError(
                "the Vitis backend builds one frame size; give `size=`, not `max_width=`"
            )
        if options.fps or options.plot:
            raise FewpixError("`fps=` and `plot=` are for the planner of the fewpix backend")
        if options.video:
            raise FewpixError("`video=True` is for the fewpix backend")
        size = options.size or (DEFAULT_SIDE_LENGTH, DEFAULT_SIDE_LENGTH)
        design = vitis.write_ip(model, board, size, directory)
        # Only Vitis can count this decoder's resources, so the front end is not known to fit.
        if options.front_end:
            write_front_end(directory)
        return Synthesis(directory, design, board, size, design.plan["cycles"])

    def pack_weights(self, model: DecoderSpec, directory: PathLike, /) -> Weights:
        """Return the built-in weights. Raise `IncompatibleModelError` if `model` has others."""
        weights = Weights.load(get_weights_path(directory, Design.load(directory).model))
        if weights.identity != digest_to_register(model.identity):
            raise ip.IncompatibleModelError(
                f"a Vitis design runs only the model that it was built for, {weights.model}"
            )
        return weights


BACKENDS: dict[str, Backend] = {"fewpix": RtlBackend(), "vitis": VitisBackend()}


def get_backend(name: str) -> Backend:
    """Return the backend called `name`, or raise FewpixError."""
    if name not in BACKENDS:
        raise FewpixError(f"there is no backend {name!r}; choose from {', '.join(BACKENDS)}")
    return BACKENDS[name]


def load_rtl_design(directory: PathLike) -> Design:
    """Load the design in `directory`. Raise FewpixError if it has no RTL to simulate."""
    design = Design.load(directory)
    if not get_backend(design.backend).has_rtl:
        raise FewpixError(f'{directory} is a Vitis design, which has no RTL; use `on="hls"`')
    return design


def _report_stages(pipeline: Pipeline, instances: dict[str, Resources]) -> tuple[StageReport, ...]:
    """Sum the resources of the RTL `instances` by stage. Stage i's names start with `n<i>`."""
    reports = []
    for index, stage in enumerate(pipeline):
        usage = (instances[name] for name in instances if name.split("_")[0] == f"n{index}")
        cycles = stage.tile_cycles / pipeline.tiling.stride**2
        name = get_instance_name(index, stage.node)
        reports.append(StageReport(name, stage.parallelism, cycles, sum(usage, Resources())))
    return tuple(reports)
