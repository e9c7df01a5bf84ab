"""The commands `models`, `train` and `export`."""

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.output import format_table, print_result
from fewpix.core.errors import require_extra


@click.command("models")
@options.as_json
def list_models(as_json: bool) -> None:
    """List the shipped models."""
    records, rows = [], [["model", "ratio", "per tile", "MAC/px"]]
    for model in map(fewpix.load, fewpix.shipped()):
        name, ratio = model.name, model.rate
        count, macs = model.sensing.kernel_count, model.decoder.macs_per_pixel
        record = {"name": name, "rate": ratio, "readings": count, "macs_per_pixel": macs}
        records.append(record | {"adaptive": model.is_adaptive})
        cells = ["any", f"up to {count}"] if model.is_adaptive else [f"{ratio:.2%}", str(count)]
        rows.append([name, *cells, f"{macs:.0f}"])
    print_result(as_json, records, format_table(rows))


@click.command("train")
@click.argument("recipe")
@options.data
@options.validation
@options.bit_depth
@options.build_output_option("MODEL", "The model file to write.")
def train_model(
    recipe: str, data: str, validation: str | None, bit_depth: int | None, output: str
) -> None:
    """Train a model from a recipe. After an interruption, the same command resumes."""
    options.check_distinct_output(output, recipe, data, validation)
    options.check_writable(output)
    with require_extra("train"):
        fewpix.train(recipe, data, output, validation, bit_depth=bit_depth)


@click.command("export")
@options.model
@options.build_size_option("The image size that sets the static tensor shapes.  [default: 512x512]")
@options.build_output_option("MODEL.onnx", "The QONNX file to write.")
def export_model(model: str, size: tuple[int, int] | None, output: str) -> None:
    """Write a model's fixed-point decoder as QONNX."""
    options.check_distinct_output(output, model)
    fewpix.load(model).export(output, size)
