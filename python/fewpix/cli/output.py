"""Formatting and printing the commands' results, warnings and errors."""

import json
import re
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from fewpix.sensing.capture import Capture


def translate_keywords(message: object) -> str:
    """Rewrite each `keyword=value` in a library message as the command-line option that sets it.

    >>> translate_keywords('give `full_scale=`, `on="rtl"` or `front_end=False`')
    'give --full-scale, --on rtl or --no-front-end'
    """

    def format_option(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2].strip('"')
        if value in ("", "True", "False"):
            return f"--{'no-' * (value == 'False')}{name}"
        return f"--{name} {value}"

    return re.sub(r"`([a-z_]+)=([^`]*)`", format_option, " ".join(str(message).splitlines()))


def print_warning(message: object, *location: object) -> None:
    """Print to standard error. The signature is that of `warnings.showwarning`."""
    click.echo(f"Warning: {translate_keywords(message)}", err=True)


def print_result(as_json: bool, record: Any, text: str) -> None:
    """Print `record` as JSON if `as_json`, and otherwise `text`."""
    click.echo(json.dumps(record) if as_json else text)


def format_capture(capture: Capture) -> str:
    """Return the measurement count, size and sampling ratio of `capture`."""
    text = f"{capture.measurement_count} measurements of {capture}, {capture.rate:.2%}"
    if capture.rate != capture.readings_per_pixel:
        text += f" of its red, green and blue values, {capture.readings_per_pixel:.3f} a pixel"
    return text


def format_scan(record: dict[str, Any]) -> str:
    """Return the sampling mode, rounds and estimated PSNR in `record`; "" for fixed patterns.

    >>> format_scan({"sampling": "adaptive", "rounds": 20, "estimated_psnr": 31.27})
    '; adaptive, 20 rounds, estimated PSNR 31.3 dB'
    """
    if record["sampling"] == "fixed":
        return ""
    parts = [record["sampling"]]
    if count := record.get("rounds"):
        parts.append(f"{count} round{'s' * (count != 1)}")
    if "estimated_psnr" in record:
        parts.append(f"estimated PSNR {record['estimated_psnr']:.1f} dB")
    return f"; {', '.join(parts)}"


def format_frame_count(count: int, fps: float | None) -> str:
    """Return the length of a video, with its frame rate if it has one."""
    return f"{count} frame{'s' * (count != 1)}" + (f" at {fps:.5g} a second" if fps else "")


def format_table(rows: list[list[str]], text_columns: int = 1) -> str:
    """Align `rows`: the first `text_columns` columns to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def format_throughput(cycles: int, pixels: int, clock_mhz: float) -> str:
    """Return the throughput of a design that takes `cycles` for a frame of `pixels`."""
    return (
        f"{cycles / pixels:.2f} cycles per pixel: {clock_mhz * 1e6 / cycles:.1f} frames per second "
        f"at an assumed {clock_mhz:g} MHz"
    )
