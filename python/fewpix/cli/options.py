"""The options that several commands share, and the checks of their values."""

import copy
import math
import os
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import click

from fewpix.core.errors import FewpixError

DEFAULT_MODEL = "fast-10"
BORDERS = click.Choice(["zero", "reflect", "borrow"])
# The key in `click.Context.meta` of the file that `--roi` read, which no output may overwrite.
ROI_PATH = "fewpix.roi_path"
# Options for which click would silently keep only the last of several different values.
_UNREPEATABLE = ["model", "kernels", "calibration", "bench", "baseline", "on", "board", "ip"]
_UNREPEATABLE += ["ratio", "target_psnr", "roi", "multiplex"]


class FiniteRange(click.FloatRange):
    """A `click.FloatRange` that also rejects NaN, and infinity at an open end."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Return `value` as a finite float within the range."""
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"give a finite number, not {value}", param, ctx)
        return number


POSITIVE = FiniteRange(0, min_open=True)


def _parse_size(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*0*([1-9]\d*)\s*[xX\u00d7]\s*0*([1-9]\d*)\s*", text)):
        raise click.BadParameter(f"{text!r} is not a height and a width, such as 480x640")
    return int(match[1]), int(match[2])


def parse_ratio(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        ratio = Fraction(text[:-1]) / 100 if text.endswith("%") else Fraction(text)
    except ValueError, ZeroDivisionError:
        ratio = Fraction(0)
    if not 0 < ratio <= 1:
        raise click.BadParameter(
            f"{text!r} is not a ratio above 0 and up to 1, such as 0.1, 10% or 26/256"
        )
    return float(ratio)


def _parse_multiplex(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or text == "all":
        return True if text else None
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text):
        raise click.BadParameter(
            f"{text!r} is neither a tile count from 1 nor all; write --multiplex after any file"
        )
    return int(text)


def _parse_roi(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """Return the box that `text` lists, or the weights in the image or array that it names."""
    if text is None:
        return None
    if re.fullmatch(r"\s*-?\d+\s*(,\s*-?\d+\s*){3}", text):
        return tuple(map(int, text.split(",")))
    if not Path(text).is_file():
        raise click.BadParameter(f"{text!r} is neither TOP,LEFT,HEIGHT,WIDTH nor an image file")
    from fewpix.io.images import read_single_page
    from fewpix.sensing.colour import compute_luma

    context.meta[ROI_PATH] = text
    weights = read_single_page(text).pixels
    return compute_luma(weights) if weights.ndim == 3 else weights


def build_output_option(metavar: str, description: str, **settings: Any) -> Callable[..., Any]:
    """Return the `-o` option, which is required unless `settings` for click are given."""
    settings = settings or {"required": True}
    return click.option("-o", "--output", metavar=metavar, help=description, **settings)


def build_size_option(
    description: str, name: str = "--size", required: bool = False
) -> Callable[..., Any]:
    """Return an option that parses HxW into (height, width)."""
    return click.option(
        name, metavar="HxW", callback=_parse_size, required=required, help=description
    )


defaulted_option = partial(click.option, show_default=True)
model = defaulted_option("-m", "--model", default=DEFAULT_MODEL, help="A shipped name or a file.")
target = defaulted_option(
    "--on", default="fixed", metavar="TARGET", help="fixed, float, hls, rtl, sim-board or board."
)
board = click.option("--board", help="pynq-z2 (the default), kv260, zcu104, or a board file.")
ip = click.option("--ip", metavar="DIRECTORY", help="Run the design that `synth` wrote there.")
noise = click.option(
    "--noise",
    type=click.FloatRange(0, 255),
    default=0,
    help="White noise on each measurement, in grey levels times its kernel's L2 norm.",
)
chroma = click.option(
    "--chroma",
    type=click.IntRange(1),
    metavar="N",
    help="Measure luma, and chroma in pixels of NxN; 4 suits photographs.  [default: RGB]",
)
fps = click.option(
    "--fps",
    type=click.FloatRange(0, min_open=True),
    help="The video's frame rate.  [default: the input's]",
)
bench = click.option(
    "--bench", metavar="NAME_OR_FILE", help="A virtual bench: ideal, lab, lab-array, dim, or TOML."
)
calibration = click.option("--calibration", metavar="FILE", help="A file from `fewpix calibrate`.")
bit_depth = click.option(
    "--bit-depth",
    type=click.IntRange(1, 16),
    help="Significant bits of 16-bit images that do not declare them, such as 12.",
)
data = click.option(
    "--data", required=True, metavar="DIRECTORY", help="Training images, searched recursively."
)
validation = click.option(
    "--validation", metavar="DIRECTORY", help="Validation images.  [default: held out of --data]"
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
ratio = click.option(
    "--ratio",
    metavar="R",
    callback=parse_ratio,
    help="An adaptive model's measurements over pixels, such as 0.1 or 26/256; never exceeded.  "
    "[default: 0.1, or 1 with --target-psnr]",
)
uniform = click.option(
    "--uniform", is_flag=True, help="Measure the same kernels in every tile, without feedback."
)
rounds = click.option(
    "--rounds",
    type=click.IntRange(1),
    metavar="N",
    help="The maximum round count.  [default: 20; 10 with --multiplex]",
)
independent_frames = click.option(
    "--independent-frames",
    is_flag=True,
    help="Scan each frame of a video as a still, without the frames before it.",
)
target_psnr = click.option(
    "--target-psnr", type=POSITIVE, metavar="DB", help="Stop at this estimated PSNR."
)
roi = click.option(
    "--roi",
    metavar="BOX_OR_FILE",
    callback=_parse_roi,
    help="The region of interest: TOP,LEFT,HEIGHT,WIDTH in pixels, or an image of weights.",
)
_multiplex_option = partial(
    click.option, "--multiplex", is_flag=False, flag_value="all", metavar="[N]"
)
multiplex = _multiplex_option(
    callback=_parse_multiplex,
    help="Illuminate all tiles at once, or at most N, under Hadamard signs: less detector noise.",
)
repeated_multiplex = _multiplex_option(
    "group_limits",
    multiple=True,
    callback=lambda context, option, texts: [_parse_multiplex(context, option, x) for x in texts],
    help="A maximum number of tiles in a frame to compare.  [default: 1 and all]",
)
repeated_ratio = click.option(
    "--ratio",
    "ratios",
    metavar="R",
    multiple=True,
    callback=lambda context, option, texts: [parse_ratio(context, option, x) for x in texts],
    help="A sampling ratio to compare.  [default: 0.04, 0.1 and 0.25]",
)


def add_scan_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that are the fields of `ScanSettings` to `command`."""
    for option in (multiplex, roi, target_psnr, rounds, uniform, ratio):
        command = option(command)
    return command


def check_distinct_output(output: str, *inputs: str | os.PathLike[str] | None) -> None:
    """Raise FewpixError if `output` is one of `inputs`, or an image in an input directory."""
    if not os.path.exists(output):
        return
    from fewpix.io.images import IMAGE_SUFFIXES

    resolved = Path(output).resolve()
    candidates = [
        resolved,
        *(resolved.parents if resolved.suffix.lower() in IMAGE_SUFFIXES else ()),
    ]
    context = click.get_current_context(silent=True)
    roi_path = context.meta.get(ROI_PATH) if context else None
    for path in filter(os.path.exists, filter(None, (*inputs, roi_path))):
        if any(candidate.samefile(path) for candidate in candidates):
            raise FewpixError(f"{output} is an input; write to another file")


def check_writable(output: str) -> None:
    """Raise FewpixError if the file `output` cannot be written, before any slow computation."""
    if Path(output).is_dir() or output.endswith("/"):
        raise FewpixError(f"{output} is a directory; give a file name")
    ancestor = next(parent for parent in Path(output).resolve().parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise FewpixError(f"cannot write {output}: {ancestor} is not a writable directory")


def refuse_conflicting_repeats(command: click.Command, arguments: list[str]) -> None:
    """Raise FewpixError if an option in `_UNREPEATABLE` has two values; click keeps the last."""
    unrepeatable_options = {p.name: copy.copy(p) for p in command.params if p.name in _UNREPEATABLE}
    for option in unrepeatable_options.values():
        option.multiple = True
    probe_command = click.Command(command.name, params=list(unrepeatable_options.values()))
    context = click.Context(probe_command, resilient_parsing=True, ignore_unknown_options=True)
    for name, values in probe_command.make_parser(context).parse_args(list(arguments))[0].items():
        if name in unrepeatable_options and len(set(values)) > 1:
            raise FewpixError(
                f"{' / '.join(unrepeatable_options[name].opts)} takes one value, and was given "
                f"{' and '.join(values)}; run the command once for each"
            )


def check_exclusive(**values: Any) -> None:
    """Raise FewpixError if more than one of the options `values` is set."""
    flags = [f"--{name.replace('_', '-')}" for name, value in values.items() if value]
    if len(flags) > 1:
        raise FewpixError(f"give {flags[0]} or {flags[1]}, not both")
