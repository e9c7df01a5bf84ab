"""The command `compare`."""

from typing import TYPE_CHECKING, Any

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.options import POSITIVE
from fewpix.cli.output import format_table, print_result, translate_keywords

if TYPE_CHECKING:
    from fewpix.workflows.compare_ranking import Comparison


@click.command("compare")
@click.argument("images", metavar="[DIRECTORY_OR_IMAGE]", required=False)
@options.build_size_option("The image size.  [default: 64x64]")
@options.bench
@click.option("--calibration", metavar="FILE", help="Take a real bench's noise from this file.")
@click.option("--capture", metavar="FILE", help="Take a real bench's noise from this capture.")
@click.option("--speed", type=POSITIVE, help="The SLM's frame rate in Hz.  [default: the bench's]")
@click.option("--dmd", is_flag=True, help="The SLM is binary.  [default: above 2 kHz]")
@click.option(
    "-m", "--model", "models", multiple=True, help="A model to compare.  [default: the best]"
)
@click.option(
    "--basis",
    "bases",
    type=click.Choice(["hadamard", "fourier", "haar"], case_sensitive=False),
    multiple=True,
    help="Whole-image patterns to compare.  [default without -m: hadamard, fourier]",
)
@options.repeated_ratio
@options.repeated_multiplex
@click.option("--max-seconds", type=POSITIVE, help="The time budget for one frame.")
@click.option("--target-psnr", type=POSITIVE, metavar="DB", help="The required PSNR.")
@click.option(
    "--image-count", type=click.IntRange(1), metavar="N", help="[default: 4; fewer if large]"
)
@options.as_json
def compare_models(group_limits: list[int], as_json: bool, **settings: Any) -> None:
    """Compare models, bases, ratios and multiplexing on a bench, and recommend one.

    The scenes are your images, or sample photographs. -m, --basis, --ratio and --multiplex may be
    repeated.
    """
    provided = {name: value for name, value in settings.items() if value is not None}
    result = fewpix.compare(multiplex=group_limits, **provided)
    lines = [_format_heading(result), "", _format_trials(result), ""]
    lines += [f"Omitted {name}: {translate_keywords(x)}" for name, x in result.skipped.items()]
    if settings["calibration"] or settings["capture"]:
        lines.append(
            f"All noise is taken to be read noise ({result.bench.read_noise:.3g} open pixels). "
            "Multiplexing does not reduce shot noise or flicker."
        )
    print_result(as_json, result.to_dict(), "\n".join([*lines, _format_recommendation(result)]))


def _format_heading(result: Comparison) -> str:
    (height, width), count = result.size, result.image_count
    return (
        f"{height}x{width} on one {result.bench.detector} at {result.bench.speed:g} Hz, mean of "
        f"{count} image{'s' * (count != 1)}"
    )


def _format_trials(result: Comparison) -> str:
    rows = [["", "patterns", "sampling", "ratio", "multiplex", "dB", "exposures", "s a frame"]]
    recommended = result.recommended
    for trial in result.trials:
        labels = ["*" * (trial is recommended), trial.name, trial.sampling, f"{trial.rate:.1%}"]
        multiplex = str(trial.multiplex) if trial.multiplex > 1 else "-"
        figures = [f"{trial.psnr:.2f}", str(trial.exposures), _format_seconds(trial.seconds)]
        rows.append([*labels, multiplex, *figures])
    return format_table(rows, text_columns=3)


def _format_recommendation(result: Comparison) -> str:
    trial = result.recommended
    prefix = "Use" if result.meets_limits else "No candidate meets the limits. The nearest is"
    lines = [f"{prefix} {trial}: {trial.psnr:.2f} dB in {_format_seconds(trial.seconds)} s a frame"]
    lines.append(f"  {trial.command}")
    if trial.rounds > 1:
        lines.append(
            f"That writes the first of {trial.rounds} rounds; `fewpix.acquire` runs them all. The "
            f"time includes {trial.feedback_seconds:.2g} s of computation, and no pattern loading."
        )
    return "\n".join(lines)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.3g}" if seconds < 100 else f"{seconds:.0f}"
