"""The command `live`."""

import os
import sys
from typing import Any

import click

import fewpix
from fewpix.cli import basis_options, options, recording
from fewpix.cli.output import print_result

_DEFAULT_PORT = 8642
_SLM_OPTIONS = ("slm", "magnify", "at")
# The options of `import` that need a finished recording, or that a grey view does not use.
_OMITTED_OPTIONS = {"variable", "layout", "repeats", "partial"}
_OMITTED_OPTIONS |= {"wavelengths", "wavelength_range", "average_bands"}


@click.command("live")
@options.bench
@click.option("--scene", metavar="IMAGE", help="The virtual bench's scene.  [default: a sample]")
@click.option("--speed", type=options.POSITIVE, help="Its exposures a second.  [default: 60]")
@click.option(
    "--device", metavar="FILE_OR_NAME", help="A Python file or module:name with your devices."
)
@click.option("--follow", metavar="FILE", help="A recording that another program is writing.")
@click.option("--patterns", metavar="DIRECTORY", help="The patterns that --follow records.")
@click.option("-m", "--model", help="Show this model's patterns.  [default: --basis hadamard]")
@basis_options.add_basis_options
@options.build_size_option("The image size.  [default: 32x32]")
@click.option(
    "--ratio",
    metavar="R",
    callback=options.parse_ratio,
    help="Measurements over pixels, for a basis or an adaptive model.  [default: 0.25]",
)
@click.option("--steps", type=click.IntRange(3, 4), help="Fourier frames a frequency.")
@click.option("--dither", is_flag=True, help="Make Fourier frames binary, for a DMD.")
@options.multiplex
@click.option("--detector", help="photodiode (the default), or array for a camera.")
@options.build_size_option("The SLM's resolution.  [default: the magnified image's]", "--slm")
@click.option("--magnify", type=click.IntRange(1), help="SLM pixels per image pixel.")
@click.option("--at", type=int, nargs=2, metavar="TOP LEFT", help="Position.  [default: centred]")
@options.calibration
@recording.add_import_options
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after N frames.")
@options.build_output_option("IMAGE", "Keep the view in this file.", required=False)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"Serve the view on this port of 127.0.0.1.  [default: {_DEFAULT_PORT}; none with -o]",
)
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@options.as_json
def show_live_view(no_browser: bool, as_json: bool, **settings: Any) -> None:
    """Show the image as measurements arrive, to align a bench. Ctrl-C stops it.

    The source is --device, --follow, or by default the virtual bench `lab`.
    """
    size, magnification, corner = (settings.pop(name) for name in _SLM_OPTIONS)
    provided = {name: x for name, x in settings.items() if x is not None and x is not False}
    if size or magnification or corner:
        provided["slm"] = fewpix.Slm(size, magnification or 1, corner)
    if output := settings["output"]:
        inputs = (settings[name] for name in ("scene", "follow", "patterns", "calibration"))
        options.check_distinct_output(output, *inputs)
        options.check_writable(output)
    else:
        provided.setdefault("port", _DEFAULT_PORT)

    def announce_page(url: str) -> None:
        click.echo(f"The live view is at {url} (Ctrl-C stops it)", err=as_json)
        if not no_browser and _has_screen():
            click.launch(url)

    status = fewpix.live(on_serve=announce_page, **provided)
    text = f"{status.frames} frame{'s' * (status.frames != 1)}"
    if status.focus is not None:
        text += f"; focus {status.focus:.2f} (best {status.best_focus:.2f})"
    if status.signal is not None:
        text += f"; signal {status.signal:.4g}; {status.saturated} saturated exposures"
    print_result(as_json, status.to_dict(), text)


show_live_view.params = [x for x in show_live_view.params if x.name not in _OMITTED_OPTIONS]


def _has_screen() -> bool:
    """Return whether the command runs in a terminal of a local graphical session."""
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(has_display) and sys.stdout.isatty() and "SSH_CONNECTION" not in os.environ
