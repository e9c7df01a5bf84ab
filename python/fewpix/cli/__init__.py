"""The command line: a thin layer over the Python API, which it imports only when a command runs."""

import re
import warnings
from typing import Any

import click

from fewpix.cli import (
    adopt,
    calibrate,
    compare,
    demo,
    fit,
    hardware,
    imaging,
    importing,
    live,
    models,
    options,
    output,
    patterns,
    process,
)
from fewpix.core.errors import FewpixError

# How PyTorch, LiteRT and ONNX Runtime report a failed allocation, in library-specific exceptions.
_ALLOCATION_FAILURE = re.compile(r"out of memory|bad_alloc|(can't|failed to) allocate", re.I)


class _CommandGroup(click.Group):
    def main(self, *arguments: Any, **settings: Any) -> Any:
        with process.exit_on_termination(), process.ignore_broken_streams():
            return super().main(*arguments, **settings)

    def resolve_command(self, context: click.Context, arguments: list[str]) -> Any:
        name, command, remaining = super().resolve_command(context, arguments)
        if command and not context.resilient_parsing:
            options.refuse_conflicting_repeats(command, remaining)
        return name, command, remaining

    def invoke(self, context: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = output.print_warning  # type: ignore[assignment]
                return super().invoke(context)
        except Exception as error:
            message = output.translate_keywords(error)
            if isinstance(error, FewpixError | OSError):
                raise click.ClickException(message) from error
            if isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(message):
                raise click.ClickException(f"out of memory: {message}".rstrip(": ")) from error
            raise


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fewpix")
def main() -> None:
    """Single-pixel and block compressive imaging, from the optical bench to the FPGA."""


for _command in (
    demo.run_demo,
    imaging.measure_scene,
    imaging.reconstruct_capture,
    imaging.evaluate_model,
    compare.compare_models,
    patterns.write_patterns,
    importing.import_exposures,
    calibrate.calibrate_bench,
    live.show_live_view,
    fit.fit_model,
    models.list_models,
    models.train_model,
    models.export_model,
    adopt.adopt_decoder,
    hardware.synthesise_design,
    hardware.add_model_weights,
):
    main.add_command(_command)
