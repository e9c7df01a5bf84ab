"""The `synth` and `weights` commands, which write a design directory."""

from typing import TYPE_CHECKING, Any

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.output import format_table, format_throughput, print_result
from fewpix.core.errors import require_extra

if TYPE_CHECKING:
    from fewpix.compiler.boards import Resources
    from fewpix.compiler.synthesis import Synthesis


@click.command("synth")
@options.model
@options.board
@click.option("--max-width", type=click.IntRange(1), help="In pixels.  [default: the board's]")
@click.option("--backend", default="fewpix", show_default=True, help="fewpix or vitis.")
@options.build_size_option(
    "Frame size for --fps, the reported speed and Vitis.  [default: 512x512]"
)
@click.option("--fps", type=float, help="Build the smallest design that reaches this frame rate.")
@click.option("--plot", metavar="FILE", help="Plot speed against resources.")
@click.option(
    "--front-end/--no-front-end",
    default=None,
    help="Include acquisition on the FPGA.  [default: if it fits]",
)
@click.option("--video", is_flag=True, help="Output AXI4-Stream video, for a VDMA; no overlay.")
@options.build_output_option("DIRECTORY", "The design directory, to be copied to the board.")
@options.as_json
def synthesise_design(model: str, output: str, as_json: bool, **synth_options: Any) -> None:
    """Write the IP, the Vitis project and the driver, and check that the design fits."""
    with require_extra("hardware"):
        result = fewpix.synth(model, output, **synth_options)
    print_result(as_json, result.to_dict(), _format_summary(result))


@click.command("weights")
@options.model
@click.option("--ip", required=True, metavar="DIRECTORY", help="A design that `synth` wrote.")
def add_model_weights(model: str, ip: str) -> None:
    """Add a model to a design directory, for the driver to load with no new bitstream."""
    with require_extra("hardware"):
        from fewpix.workflows.synth import add_weights
    click.echo(add_weights(fewpix.load(model), ip))


def _format_row(name: str, usage: Resources, parallelism: str = "", cycles: str = "") -> list[str]:
    return [name, parallelism, cycles, *(f"{round(count, 1):g}" for count in usage)]


def _format_summary(result: Synthesis) -> str:
    """Return the table of resources, followed by the speed and any commands left to run."""
    board, (height, width) = result.board, result.frame
    rows = [["stage", "parallelism", "cycles/px", "DSP", "LUT", "FF", "BRAM36", "URAM"]]
    for stage in result.stages:
        cycles = f"{stage.cycles_per_pixel:.2f}"
        rows.append(_format_row(stage.name, stage.resources, stage.parallelism, cycles))
    totals = [("front end", result.front_end), ("whole IP, by Yosys", result.resources)]
    if result.vivado:
        totals += [("IP, by Vivado", result.vivado.ip), ("overlay", result.vivado.overlay)]
    totals += [("budget", board.budget), (board.name, board.resources)]
    rows += [_format_row(name, usage) for name, usage in totals if usage]
    throughput = format_throughput(result.cycles, height * width, board.clock_mhz)
    lines = [
        format_table(rows, text_columns=2) + "\n",
        f"{result.folder}: {', '.join(result.models)}, up to {result.design.max_width} pixels wide",
        f"Planned for {height}x{width}: {throughput}",
    ]
    if result.busy:
        lines.append(f"Multiplier utilisation over that frame: {result.busy:.0%}")
    if result.no_front_end:
        lines.append(f"No front end: {result.no_front_end}; --front-end shrinks the decoder to fit")
    if result.vivado:
        slack, clock = result.vivado.setup_slack_ns, result.vivado.clock_mhz
        lines.append(f"Vivado met timing at {clock:g} MHz, with {slack:g} ns of setup slack")
    if result.left_to_run:
        goal = "package the IP" if result.design.is_video else "build the bitstream"
        lines.append(f"To {goal}, run this where AMD's tools are installed:")
    return "\n".join([*lines, *(f"  {command}" for command in result.left_to_run)])
