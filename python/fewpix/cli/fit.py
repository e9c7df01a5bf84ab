"""The command `fit`, which trains a decoder for a user's kernels or bench."""

import time
from pathlib import Path
from typing import Any

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.output import print_result
from fewpix.cli.recording import kernel_axes_option, select_kernels, variable_option
from fewpix.core.errors import require_extra


@click.command("fit")
@click.option(
    "--kernels", metavar="FILE", help="Kernels (M, height, width); without --stride, a capture."
)
@variable_option
@kernel_axes_option
@click.option("--stride", type=click.IntRange(1), help="Pixels from one tile to the next.")
@click.option(
    "--origin",
    type=click.IntRange(0),
    help="Pixels by which a kernel starts before its tile.  [default: centred]",
)
@click.option(
    "--border",
    type=options.BORDERS,
    help="The scene beyond the image.  [default: reflect if the kernels overlap, else zero]",
)
@click.option("-m", "--model", help="Instead of --kernels, a shipped name or a file to refit.")
@click.option("--snr", type=float, metavar="DB", help="The measurements' SNR in dB.")
@options.bench
@options.calibration
@click.option("--calibrate", is_flag=True, help="Calibrate --bench before fitting to it.")
@click.option("--minutes", default=5.0, show_default=True, help="The total wall-clock time.")
@options.data
@options.validation
@options.bit_depth
@options.build_output_option("MODEL", "The model file to write.")
@options.as_json
def fit_model(
    output: str, as_json: bool, variable: str | None, kernel_axes: str | None, **settings: Any
) -> None:
    """Train a decoder for your own kernels, or refit a model to your bench."""
    start_time = time.monotonic()
    input_options = "kernels", "model", "bench", "calibration", "data", "validation"
    options.check_distinct_output(output, *map(settings.get, input_options))
    options.check_writable(output)
    settings["kernels"] = select_kernels(settings["kernels"], variable, kernel_axes)
    with require_extra("train"):
        fit = fewpix.fit
    # Interpreter start-up, saving and exit take up to as long again as importing PyTorch did.
    start_time -= time.monotonic() - start_time
    result = fit(name=Path(output).stem, since=start_time, **settings)
    result.model.save(output)

    tiling = result.model.sensing.tiling
    record = {key: getattr(result, key) for key in ("start_psnr", "psnr", "images", "steps")}
    text = (
        f"{output}: for stride {tiling.stride}, origin {tiling.origin} and border {tiling.border}\n"
        f"{result.psnr:.2f} dB on {result.images} held-out images after {result.steps} steps; "
        f"{settings['model'] or 'the linear decoder'} gave {result.start_psnr:.2f} dB"
    )
    print_result(as_json, {"output": output, **result.model.sensing.to_header(), **record}, text)
