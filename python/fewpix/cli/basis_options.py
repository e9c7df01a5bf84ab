"""The options that select whole-image patterns."""

from collections.abc import Callable
from typing import Any

import click

from fewpix.cli import options
from fewpix.cli.recording import kernel_axes_option

basis = click.option(
    "--basis",
    type=click.Choice(["hadamard", "fourier", "haar"], case_sensitive=False),
    help="Patterns over the whole image, instead of a model's.",
)
order = click.option(
    "--order",
    metavar="NAME_OR_FILE",
    help="Hadamard: cake-cutting, zigzag, sequency, walsh, natural or spyrit. Fourier: circular, "
    "diamond, square or raster. Haar: coarse-to-fine, subband or raster. Or a file of indices.  "
    "[default: the first]",
)
levels = click.option(
    "--levels",
    type=click.IntRange(1),
    metavar="N",
    help="The number of Haar levels.  [default: all that the size allows]",
)


def add_basis_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add `--basis`, `--order` and `--levels`, the keywords of `BasisOperator.create`."""
    for option in (levels, order, basis):
        command = option(command)
    return command


_BARE_OPTIONS = (
    click.option(
        "--convention",
        type=click.Choice(["pywavelets", "matlab", "wavelab"]),
        help="The signs and positions of the Haar subbands.  [default: pywavelets]",
    ),
    click.option(
        "--orthonormal/--no-orthonormal",
        default=None,
        help="The patterns have a norm of 1, not an amplitude of 1.  [default: a Haar plane's]",
    ),
    click.option(
        "--steps", type=click.IntRange(3, 4), help="Phase-shifted exposures a Fourier frequency."
    ),
    click.option("--kernels", metavar="FILE", help="Any patterns, (M, height, width)."),
    click.option("--kernel-variable", metavar="NAME", help="The array to read from --kernels."),
    kernel_axes_option,
    click.option(
        "--stride",
        type=click.IntRange(1),
        help="--kernels repeat on tiles, this many pixels apart.",
    ),
    click.option(
        "--origin", type=click.IntRange(0), help="Pixels by which the first tile overhangs."
    ),
    click.option("--border", type=options.BORDERS, help="The scene beyond the image's edges."),
    click.option(
        "--ratio",
        metavar="R",
        callback=options.parse_ratio,
        help="Decode only the coarsest measurements, up to this many per pixel.  [default: all]",
    ),
    click.option(
        "--white",
        type=options.POSITIVE,
        help="The signal of one open pixel of a white scene.  [default: from the image's peak]",
    ),
)


def add_pattern_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that give the patterns and the scale of bare measurements."""
    for option in reversed(_BARE_OPTIONS):
        command = option(command)
    return add_basis_options(command)
