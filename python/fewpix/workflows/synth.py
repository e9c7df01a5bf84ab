"""The `synth` workflow: write a design directory with a model's IP, overlay scripts and driver."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fewpix.board.design import DESIGN_FILE, Design, get_weights_path
from fewpix.compiler.backend import get_backend
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import IncompatibleModelError
from fewpix.compiler.synthesis import Synthesis, SynthesisOptions
from fewpix.compiler.toolchain import vivado
from fewpix.compiler.toolchain.installation import install_design
from fewpix.core.errors import FewpixError, require_extra
from fewpix.core.files import PathLike
from fewpix.graph.model_file import shipped
from fewpix.model import Model, load
from fewpix.sensing.operator import Size
from fewpix.workflows.bundle import write_bundle


def synth(
    model: Model | PathLike,
    folder: PathLike,
    board: PathLike | None = None,
    *,
    max_width: int | None = None,
    backend: str = "fewpix",
    size: Size | None = None,
    front_end: bool | None = None,
    fps: float | None = None,
    plot: PathLike | None = None,
    video: bool = False,
) -> Synthesis:
    """Compile a model for an FPGA, and build its overlay if the vendor tools are on PATH.

    The design is the fastest that fits the board or, with `fps`, the smallest that reaches that
    frame rate. Nothing is written unless it fits.

    Args:
        model: A model, the name of a shipped model, or a model file.
        folder: The output directory. It must be new, be empty, or contain an earlier design.
        board: The name of a shipped board, or a board file. The default is `pynq-z2`.
        max_width: The maximum frame width in pixels. By default the planner starts from the
            board's, and reduces it if necessary. Not for the `vitis` backend.
        backend: `fewpix` for SystemVerilog, or `vitis` for a Vitis HLS project.
        size: The frame's (height, width) in pixels, for `fps`, the reported speed and the Vitis
            project. The default is (512, 512).
        front_end: Whether to include the acquisition front end. By default it is included if it
            fits together with the decoder. If True, the decoder is made smaller if necessary.
        fps: The required frames per second at the board's clock. Not for the `vitis` backend.
        plot: An image file for a plot of speed against resources. Not for the `vitis` backend.
        video: Whether the output is AXI4-Stream video, for a VDMA or a video pipeline. The design
            then has no overlay and no driver. Not for the `vitis` backend.

    Returns:
        The design's resources and cycle count, and any vendor commands that remain to be run.

    Raises:
        FewpixError: The options conflict, `folder` contains other files, the design does not fit,
            or a tool fails.
    """
    generator = get_backend(backend)
    if fps is not None and not 0 < fps < math.inf:
        raise FewpixError(f"`fps=` must be a finite number above 0, not {fps}")
    if fps and size and max_width and size[1] > max_width:
        raise FewpixError(f"the frame width of {size[1]} pixels exceeds `max_width={max_width}`")
    if plot:
        from fewpix.compiler.planner import trade_off

        trade_off.get_plot_format(plot)
    model = model if isinstance(model, Model) else load(model)
    platform, directory = load_board(board), Path(folder)
    if front_end and not platform.has_front_end_pins:
        raise FewpixError(f"the front end needs `pins` in the board file of {platform.name}")
    is_non_empty = directory.is_file() or any(directory.glob("[!.]*"))
    if is_non_empty and not (directory / DESIGN_FILE).is_file():
        raise FewpixError(f"{directory} is neither empty nor a design; name a new directory")

    options = SynthesisOptions(max_width, size, front_end, fps, plot, video)
    with TemporaryDirectory() as staging, require_extra("hardware"):
        result = generator.write_design(model, platform, options, Path(staging))
        models = [model]
        for name in shipped() if generator.has_loadable_weights else ():
            if name != model.name:
                with suppress(IncompatibleModelError):
                    add_weights(candidate := load(name), staging)
                    models.append(candidate)
        if not video:
            write_bundle(model, staging, models[1:])
        if platform.vivado:
            vivado.write_scripts(result.design, platform, staging)
        install_design(Path(staging), directory)
    if plot and result.pipeline:
        trade_off.plot_trade_off(result.pipeline, platform, result.frame, model.name, plot)
    names = tuple(included.name for included in models)
    return _run_vendor_tools(replace(result, folder=directory, models=names))


def add_weights(model: Model, directory: PathLike) -> Path:
    """Add `model` to the design in `directory`, for the driver to load with no new bitstream.

    Returns:
        The path of the weights file.

    Raises:
        IncompatibleModelError: `model` needs different hardware.
    """
    path = get_weights_path(directory, model.name)
    get_backend(Design.load(directory).backend).pack_weights(model, directory).save(path)
    return path


def _run_vendor_tools(result: Synthesis) -> Synthesis:
    """Run the vendor tools that are on PATH, unless the overlay is already built."""
    directory, has_overlay = result.folder, bool(result.board.vivado)
    if has_overlay and result.design.is_video:
        return replace(result, left_to_run=(vivado.get_package_command(directory),))
    if has_overlay and (report := vivado.load_build_report(directory)):
        return replace(result, vivado=report)
    pending_commands = get_backend(result.design.backend).export_ip(directory)
    report = vivado.build_overlay(directory) if has_overlay and not pending_commands else None
    if has_overlay and not report:
        pending_commands.append(vivado.get_build_command(directory))
    return replace(result, vivado=report, left_to_run=tuple(pending_commands))
