"""The options that describe a recording of exposures, for each command that reads one."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

variable_option: _Decorator = click.option(
    "--variable", metavar="NAME", help="The array of a .mat or .npz file, or a TDMS group/channel."
)
kernel_axes_option: _Decorator = click.option(
    "--kernel-axes",
    metavar="ORDER",
    help="The axis order in --kernels: mhw (index, height, width; the default), mwh, hwm or whm.",
)


def _parse_range(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*[-:\u2013]\s*(\d+\.?\d*)\s*(nm)?\s*", text)
    if not match or float(match[1]) > float(match[2]):
        raise click.BadParameter(f"{text!r} is not an ascending range, such as 450-700")
    return float(match[1]), float(match[2])


_SAMPLE_OPTIONS = (
    click.option("--column", type=click.IntRange(1), help="The column to read, counted from 1."),
    variable_option,
    click.option(
        "--raw-dtype", metavar="TYPE", help="A raw binary file's type: int16, float32, '>u2', ..."
    ),
    click.option("--raw-offset", type=click.IntRange(0), help="A raw file's header bytes."),
    click.option(
        "--raw-channels", type=click.IntRange(1), help="A raw file's interleaved channels or bands."
    ),
    click.option(
        "--layout",
        metavar="NAME",
        help="rows or columns: a matrix's time order. halves: all negative exposures come first.",
    ),
    click.option(
        "--samples", type=click.IntRange(1), default=1, help="Samples to average for each pattern."
    ),
    click.option(
        "--skip",
        type=click.IntRange(0),
        default=0,
        help="Settling samples to drop for each pattern.",
    ),
    click.option(
        "--start",
        type=click.IntRange(0),
        help="Samples before the first pattern; any after the last are dropped too.",
    ),
    click.option("--repeats", type=click.IntRange(1), help="Runs of all patterns, to average."),
    click.option("--positive-first", is_flag=True, help="Each pair starts with its positive part."),
    click.option("--negative-first", is_flag=True, help="Each pair starts with its negative part."),
)
_SCENE_OPTIONS = (
    click.option("--subtracted", is_flag=True, help="One value a pair: positive minus negative."),
    click.option("--unpaired", is_flag=True, help="Only each pair's positive frame was shown."),
    click.option(
        "--partial", is_flag=True, help="A short recording stopped early, and dropped no sample."
    ),
    click.option("--spectra", is_flag=True, help="The columns are bands.  [default: 6 or more]"),
    click.option(
        "--wavelengths",
        metavar="SOURCE",
        help="The bands' wavelengths in nm: a file, a variable, or `header` for the first row.",
    ),
    click.option(
        "--wavelength-range",
        metavar="LOW-HIGH",
        callback=_parse_range,
        help="Keep only the bands in this range, such as 450-700.",
    ),
    click.option("--average-bands", is_flag=True, help="Average the bands into one image."),
)
_DETECTOR_OPTIONS = (
    click.option(
        "--region",
        type=float,
        nargs=4,
        metavar="TOP LEFT H W",
        help="The region of a camera frame that the detector cells cover.",
    ),
    click.option(
        "--full-scale",
        type=click.FloatRange(0, min_open=True),
        help="The detector's saturation level, or inf.  [default: detected]",
    ),
)


def _combine_options(*options: _Decorator) -> _Decorator:
    """Return a decorator that adds `options` to a command, in that order."""
    return lambda command: reduce(lambda result, add: add(result), reversed(options), command)


# The fields of `RecordingFormat`, for bare measurements.
add_format_options = _combine_options(*_SAMPLE_OPTIONS, *_SCENE_OPTIONS)
# The keywords of `Exposures.read`: all of them, and those that apply to calibration frames.
add_import_options = _combine_options(add_format_options, *_DETECTOR_OPTIONS)
add_recording_options = _combine_options(*_SAMPLE_OPTIONS, *_DETECTOR_OPTIONS)


def select_kernels(path: str | None, variable: str | None, axes: str | None) -> Any:
    """Return the kernels that `variable` and `axes` select in `path`, or without them `path`."""
    if not (variable or axes):
        return path
    if path is None:
        raise click.UsageError("--variable and --kernel-axes need --kernels")
    from fewpix.io.array_io import read_kernels

    return read_kernels(path, variable, axes)
