"""The command `adopt`, which quantises a user's decoder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.options import defaulted_option
from fewpix.cli.output import format_table, print_result
from fewpix.cli.recording import kernel_axes_option, select_kernels, variable_option


@click.command("adopt")
@click.argument("decoder", metavar="DECODER.onnx")
@click.option("--kernels", required=True, metavar="FILE", help="The kernels, (M, height, width).")
@variable_option
@kernel_axes_option
@click.option("--stride", required=True, type=int, help="Pixels from one tile to the next.")
@click.option("--origin", default=0, help="Pixels by which a kernel starts before its tile.")
@defaulted_option("--border", type=options.BORDERS, default="zero", help="The border rule.")
@click.option("--extra-tiles", default=0, help="Tiles along a side beyond those that cover it.")
@click.option("--data", required=True, metavar="DIRECTORY", help="Sample images.")
@options.bit_depth
@click.option("--weight-bits", type=int, help="The weights' width after the first layer.")
@click.option("--activation-bits", type=int, help="The activations' width after a ReLU.")
@click.option(
    "--max-loss",
    type=float,
    metavar="DB",
    help="Widen layers, from 8 bits, until they lose this much. [default: 0.1, if no width is set]",
)
@options.build_output_option("MODEL", "The model file to write.")
@options.as_json
def adopt_decoder(
    decoder: str,
    kernels: str,
    variable: str | None,
    kernel_axes: str | None,
    data: str,
    weight_bits: int | None,
    activation_bits: int | None,
    output: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Quantise your own ONNX or QONNX decoder, and report the loss of each layer in dB."""
    options.check_distinct_output(output, decoder, kernels, data)
    options.check_writable(output)
    bits = _build_bits(weight_bits, activation_bits)
    kernel_source = select_kernels(kernels, variable, kernel_axes)
    result = fewpix.adopt(
        decoder, kernel_source, data, bits=bits, name=Path(output).stem, **settings
    )
    result.model.save(output)
    keys = ("float_psnr", "fixed_psnr", "loss_db", "images")
    layers = [asdict(layer) for layer in result.layers]
    print_result(
        as_json,
        {"model": output} | {key: getattr(result, key) for key in keys} | {"layers": layers},
        f"{_format_layers(layers)}\n"
        f"{output}: {result.float_psnr:.2f} dB in float, {result.fixed_psnr:.2f} dB in fixed "
        f"point, a loss of {result.loss_db:.2f} dB on {result.images} images",
    )


def _build_bits(weights: int | None, activations: int | None) -> fewpix.Bits | None:
    """Return the widths that the options set, or None if neither is provided."""
    if weights is None and activations is None:
        return None
    defaults = fewpix.Bits()
    weights = defaults.weights if weights is None else weights
    activations = defaults.activations if activations is None else activations
    return fewpix.Bits(
        weights=weights,
        first_weights=max(weights, defaults.first_weights),
        activations=activations,
        linear=max(activations, defaults.linear),
        sums=max(activations, defaults.sums),
    )


def _format_layers(layers: list[dict[str, Any]]) -> str:
    rows = [["Layer", "Operator", "Weight bits", "Loss, dB", "Output bits", "Loss, dB"]]
    for layer in layers:
        rows.append([layer["name"], layer["operator"]])
        for tensor in ("weight", "output"):
            bits, loss = layer[f"{tensor}_bits"], layer[f"{tensor}_loss_db"]
            rows[-1] += [str(bits), f"{loss:.3f}"] if bits else ["", ""]
    return format_table(rows, text_columns=2)
