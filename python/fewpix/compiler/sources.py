"""Write a planned pipeline into a design directory: HDL sources, `design.json` and weights."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fewpix.board import registers
from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.compiler.boards import Board
from fewpix.compiler.rtl.netlist import Netlist, digest_to_register
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.tables import Table
from fewpix.compiler.templates import render_template
from fewpix.core.assets import HARDWARE
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec

TOP_MODULE = "fewpix_ip"
REGISTER_PACKAGE = "fewpix_registers_pkg.sv"


def write_pipeline(
    model: DecoderSpec, pipeline: Pipeline, board: Board, directory: PathLike
) -> Design:
    """Write `rtl/`, `design.json` and the weights of `model` into `directory`."""
    netlist = Netlist(pipeline)
    weights = build_weights(model, netlist)
    write_netlist(netlist, weights.identity, directory)
    design = Design(
        identity=netlist.identity,
        model=model.name,
        board=board.name,
        clock_mhz=board.clock_mhz,
        max_width=pipeline.plan.max_width,
        max_measurements=model.decoder.input_channels,
        pixel_lanes=pipeline.pixel_lanes,
        plan=pipeline.plan.to_dict(),
        is_masked=bool(model.basis),
    )
    design.save(directory)
    weights.save(get_weights_path(directory, model.name))
    return design


def write_netlist(netlist: Netlist, weights_identity: int, directory: PathLike) -> None:
    """Write `rtl/` into `directory`: the sources, and the images of the initialised memories."""
    rtl_directory, is_preset = Path(directory, "rtl"), netlist.pipeline.has_initial_weights
    modules = sorted((HARDWARE / "rtl").glob("*.sv"))
    generated_names = (REGISTER_PACKAGE, "fewpix_core.sv", f"{TOP_MODULE}.v")
    preset_identity = weights_identity if is_preset else 0
    write_sources(rtl_directory, modules, generated_names, netlist=netlist, weights=preset_identity)
    for index, table in netlist.tables.items():
        if is_preset and table.in_memory:
            for name, image in table.format_bank_images(index).items():
                (rtl_directory / name).write_text(image)


def build_weights(model: DecoderSpec, netlist: Netlist) -> Weights:
    """Return the register writes that load `model` into the hardware of `netlist`."""
    identity = digest_to_register(model.identity)
    writes = list_register_writes(netlist, model.decoder.input_channels, identity)
    return create_weights(model, netlist.identity, writes)


def list_register_writes(netlist: Netlist, input_channels: int, identity: int) -> np.ndarray:
    """Return the uint32 (register, value) pairs that load the tables, and set WEIGHTS."""
    # Table 0 is the WEIGHTS register. It is cleared first and set last, so that an interrupted
    # load identifies no model.
    writes = [
        Table.from_register_value(0, 32).get_register_writes(0),
        np.array([[registers.Register.READINGS, input_channels]], np.uint32),
        *(table.get_register_writes(index) for index, table in netlist.tables.items()),
        Table.from_register_value(identity, 32).get_register_writes(0),
    ]
    return np.vstack(writes)


def create_weights(model: DecoderSpec, design_identity: int, writes: np.ndarray) -> Weights:
    """Return the driver's record of `model`. `writes` is uint32 (count, 2): register, value."""
    identity = digest_to_register(model.identity)
    frac_bits = model.decoder.input.fixed_format.frac_bits
    return Weights(
        model.name, design_identity, identity, model.sensing, frac_bits, writes, model.policy
    )


def list_sources(directory: PathLike) -> list[Path]:
    """Return the HDL files of the design in `directory`, in compilation order."""
    file_list = Path(directory, "rtl", "files.f")
    return [file_list.parent / name for name in file_list.read_text().split()]


def render_source(name: str, **context: object) -> str:
    """Render hw/templates/`name`.jinja with `context` and the decoder's register map."""
    return render_template(HARDWARE / "templates" / f"{name}.jinja", registers=registers, **context)


def write_sources(
    directory: Path, modules: Sequence[Path], generated_names: Sequence[str], **context: object
) -> None:
    """Write HDL sources into `directory`, and list them in compilation order in `files.f`.

    Args:
        directory: The output directory, which is created if necessary.
        modules: The hand-written files to copy.
        generated_names: The files to render from templates. The first is a SystemVerilog package,
            and is compiled before `modules`.
        **context: The template variables.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for module in modules:
        shutil.copyfile(module, directory / module.name)
    for name in generated_names:
        (directory / name).write_text(render_source(name, **context))
    names = (generated_names[0], *(module.name for module in modules), *generated_names[1:])
    (directory / "files.f").write_text("".join(f"{name}\n" for name in names))
