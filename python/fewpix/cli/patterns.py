"""The `patterns` command, which writes the frames for an SLM."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import click

import fewpix
from fewpix.cli import basis_options, options
from fewpix.cli.options import POSITIVE, check_exclusive, defaulted_option
from fewpix.cli.output import format_capture, print_result, print_warning
from fewpix.core.errors import FewpixError

if TYPE_CHECKING:
    from fewpix.optics.basis_patterns import WholeImagePatterns
    from fewpix.optics.pattern_export import AnyPatterns, Cost
    from fewpix.sensing.capture import Capture
    from fewpix.sensing.patterns import Patterns

_DEFAULT_RATIO = 0.1
_BASIS_OPTIONS = ("levels", "steps", "dither", "no_pairs")


@click.command("patterns")
@click.option(
    "-m",
    "--model",
    help=f"A shipped name or a file.  [default: {options.DEFAULT_MODEL}, or that of --previous]",
)
@basis_options.basis
@click.option(
    "--order",
    metavar="NAME_OR_FILE",
    help="For a model: raster or coarse-to-fine. Hadamard: cake-cutting, zigzag, sequency, walsh, "
    "natural or spyrit. Fourier: circular, diamond or square. Haar: coarse-to-fine, subband or "
    "raster. Or a file of a basis's indices.  [default: the first]",
)
@basis_options.levels
@click.option(
    "--steps", type=click.IntRange(3, 4), help="Fourier frames a frequency.  [default: 4]"
)
@click.option("--dither", is_flag=True, help="Make Fourier frames binary, for a DMD.")
@click.option("--no-pairs", is_flag=True, help="Write only the positive frames of a basis.")
@options.build_size_option("The image size.  [required without --previous]")
@click.option("--detector", help="photodiode (the default), or array for a camera.")
@options.add_scan_options
@click.option("--previous", metavar="CAPTURE", help="Write the round that follows this capture.")
@options.build_size_option("The SLM's resolution.  [default: the magnified image's]", "--slm")
@click.option("--magnify", type=click.IntRange(1), default=1, help="SLM pixels per image pixel.")
@click.option("--at", type=int, nargs=2, metavar="TOP LEFT", help="Position.  [default: centred]")
@click.option("--lut", metavar="FILE", help="The SLM's look-up table: 256 drive levels.")
@click.option("--gamma", type=options.FiniteRange(0.1, 10), help="The SLM's gamma, to correct.")
@options.calibration
@click.option("--for-calibration", is_flag=True, help="Write dark, white and ramp frames instead.")
@defaulted_option("--format", default="png", help="png or bmp.")
@defaulted_option("--speed", type=POSITIVE, default=60, help="The SLM's frame rate in Hz.")
@click.option("--dry-run", is_flag=True, help="Only report the exposures, time and disk space.")
@options.build_output_option("DIRECTORY", "The pattern directory to write.", required=False)
@options.as_json
def write_patterns(
    model: str | None,
    basis: str | None,
    order: str | None,
    size: tuple[int, int] | None,
    detector: str | None,
    previous: str | None,
    slm: tuple[int, int] | None,
    magnify: int,
    at: tuple[int, int] | None,
    lut: str | None,
    gamma: float | None,
    calibration: str | None,
    for_calibration: bool,
    format: str,
    speed: float,
    dry_run: bool,
    output: str | None,
    as_json: bool,
    **scan_settings: Any,
) -> None:
    """Write the patterns for an SLM, with a manifest of their order, signs and scales.

    They are a model's, or with --basis they cover the whole image. An adaptive model's patterns are
    those of one round, which is the only one with --uniform.
    """
    from fewpix.io.lookup_table import read_lut
    from fewpix.optics.pattern_export import (
        estimate_cost,
        find_calibration_mismatch,
        prepare_display,
    )
    from fewpix.optics.rounds import check_same_display
    from fewpix.sensing.capture import load_tile_capture
    from fewpix.sensing.slm import LEVELS, compute_gamma_response, invert_response

    if not output and not dry_run:
        raise click.UsageError("Missing option '-o' / '--output'.")
    check_exclusive(lut=lut, gamma=gamma, calibration=calibration, for_calibration=for_calibration)
    check_exclusive(for_calibration=for_calibration, previous=previous)
    check_exclusive(basis=basis, model=model)
    check_exclusive(basis=basis, previous=previous)
    scheme = {name: scan_settings.pop(name) for name in _BASIS_OPTIONS}
    capture = load_tile_capture(previous) if previous else None
    patterns: AnyPatterns | None
    if basis:
        settings = scheme | scan_settings | {"order": order}
        patterns = _build_basis_patterns(basis, size, detector, for_calibration, settings)
    else:
        _refuse_options(scheme, "needs --basis")
        arguments = model, size, detector, order, capture, for_calibration
        patterns = _build_patterns(*arguments, scan_settings)
    if patterns is None:
        assert capture is not None
        text = f"The scan is complete, so there are no patterns. {previous}: "
        print_result(as_json, {"complete": True}, text + format_capture(capture))
        return
    table = invert_response(compute_gamma_response(gamma)) if gamma else LEVELS
    slm_config = fewpix.Slm(slm, magnify, at, (read_lut(lut) if lut else table).tolist())
    loaded = fewpix.Calibration.load(calibration) if calibration else None
    if capture and isinstance(patterns, fewpix.Patterns):
        loaded = loaded or capture.calibration
        if not (lut or gamma or loaded) and capture.acquisition and capture.acquisition.table:
            slm_config = replace(slm_config, table=capture.acquisition.table)
        display_table = prepare_display(patterns, slm_config, loaded)[1]["table"]
        check_same_display(capture, patterns.layout.detector, display_table)
    # The SLM's response is independent of the kernels and the size, so any calibration has it.
    if loaded and (mismatch := find_calibration_mismatch(patterns, loaded)):
        print_warning(f"only the look-up table is used: {mismatch}")

    cost = estimate_cost(patterns, slm_config, format)
    text, record = _describe_cost(patterns, cost, speed, scan_settings["uniform"])
    click.echo(text, err=as_json)
    if output and not dry_run:
        fewpix.write_patterns(patterns, output, slm_config, format, loaded)
        print_result(as_json, record | {"output": output}, f"Saved {output}")
    elif as_json:
        print_result(as_json, record, "")


def _describe_cost(
    patterns: AnyPatterns, cost: Cost, speed: float, is_uniform: bool
) -> tuple[str, dict[str, Any]]:
    """Return the report of `patterns` at a frame rate of `speed`, as text and as a JSON object."""
    subject, sensor, record = _describe_patterns(patterns, is_uniform)
    bit_planes = cost.count_bit_planes(speed)
    seconds = cost.exposures * bit_planes / speed
    text = (
        f"{subject} has a sampling ratio of {cost.rate:.2%}\n"
        f"{cost.exposures} {'binary' if cost.binary else 'grey'} exposures of {sensor}, about "
        f"{cost.disk_bytes / 1e6:.1f} MB\n"
        f"{seconds:.3g} s at {speed:g} Hz: {1 / seconds:.3g} frames per second"
    )
    if bit_planes > 1:
        text += f" at most, as a DMD shows a grey pattern in {bit_planes} bit planes or more"
        if isinstance(patterns, fewpix.Patterns):
            text += "; the patterns of a dmd model are binary, as are those of a hadamard model"
        elif patterns.purpose == "image":
            text += "; --dither makes them binary"
    record |= {key: getattr(cost, key) for key in ("rate", "exposures", "binary", "disk_bytes")}
    return text, record | {"frames_per_second": 1 / seconds, "bit_planes": bit_planes}


def _describe_patterns(patterns: AnyPatterns, is_uniform: bool) -> tuple[str, str, dict[str, Any]]:
    """Return the descriptions of `patterns` and of their detector, and their keys in the JSON."""
    from fewpix.sensing.request import RequestPatterns

    record: dict[str, Any] = {"cells": [1, 1]}
    if isinstance(patterns, fewpix.BasisPatterns):
        operator = patterns.operator
        record |= {"basis": operator.basis, "order": operator.order}
        record |= {"measurements": operator.measurement_count}
    if not isinstance(patterns, fewpix.Patterns):
        return f"The set of {patterns}", "one photodiode", record
    (height, width), (rows, columns) = patterns.size, patterns.layout.cells
    subject, sensor = f"{patterns.model} at {height}x{width}", f"{rows}x{columns} detector cells"
    sensor = "one photodiode" if patterns.layout.detector == "photodiode" else sensor
    record |= {"cells": [rows, columns], "multiplex": patterns.max_group_size}
    if patterns.multiplexing:
        sensor += f", in {patterns.multiplexing}"
    if isinstance(patterns, RequestPatterns):
        record |= {"round": patterns.round_index + 1, "complete": False}
        subject = subject if is_uniform else f"Round {record['round']} of {subject}"
    return subject, sensor, record


def _refuse_options(values: dict[str, Any], reason: str) -> None:
    """Raise FewpixError, which gives the `reason`, if any of the options `values` is set."""
    for name, value in values.items():
        if value is not None and value is not False:
            raise FewpixError(f"`{name}=` {reason}")


def _build_basis_patterns(
    basis: str,
    size: tuple[int, int] | None,
    detector: str | None,
    for_calibration: bool,
    settings: dict[str, Any],
) -> WholeImagePatterns:
    """Return the whole-image patterns that the options of `patterns`, `settings`, select."""
    from fewpix.whole_image.orders import ORDERS

    if size is None:
        raise click.UsageError("Missing option '--size'.")
    if detector not in (None, "photodiode"):
        raise FewpixError(f"--basis has a single detector; omit --detector {detector}")
    if for_calibration:
        _refuse_options(settings, "excludes --for-calibration, whose frames serve every basis")
        return cast("WholeImagePatterns", fewpix.BasisCalibrationPatterns(size))
    scheme = {name: settings.pop(name) for name in ("order", "levels", "steps", "dither", "ratio")}
    scheme["pairs"] = not settings.pop("no_pairs")
    _refuse_options(settings, "needs a model, and excludes --basis")
    # A file of indices is itself the selection.
    if scheme["order"] in (None, *ORDERS[basis]):
        scheme["ratio"] = scheme["ratio"] or _DEFAULT_RATIO
    return cast("WholeImagePatterns", fewpix.BasisPatterns.create(basis, size, **scheme))


def _build_patterns(
    model: str | None,
    size: tuple[int, int] | None,
    detector: str | None,
    order: str | None,
    capture: Capture | None,
    for_calibration: bool,
    scan_settings: dict[str, Any],
) -> Patterns | None:
    """Return the patterns that the options of `patterns` select, or None after a last round."""
    from fewpix.model import find_model_for_capture
    from fewpix.optics.rounds import request_patterns, resume_scan

    if capture:
        if capture.mask is None or len(capture.planes) > 1:
            raise FewpixError("--previous must be a grey capture of an adaptive model")
        loaded = fewpix.load(model) if model else find_model_for_capture(capture)
        capture.check_compatible(loaded.sensing, loaded.name, size)
        detector = detector or (capture.acquisition.detector if capture.acquisition else None)
        scan = resume_scan(loaded, capture, **scan_settings)
        return request_patterns(scan, detector or "photodiode", order)
    if size is None:
        raise click.UsageError("Missing option '--size'.")
    loaded, detector = fewpix.load(model or options.DEFAULT_MODEL), detector or "photodiode"
    if loaded.is_adaptive and not for_calibration:
        return request_patterns(loaded.start_scan(size, **scan_settings), detector, order)
    display = {"multiplex": scan_settings.pop("multiplex"), "order": order}
    reason = 'needs an adaptive model, such as `model="hadamard-fast"`, or --basis, and excludes'
    _refuse_options(scan_settings, f"{reason} --for-calibration")
    if for_calibration:
        _refuse_options(display, "excludes --for-calibration")
    pattern_class = fewpix.CalibrationPatterns if for_calibration else fewpix.Patterns
    return cast("Patterns", pattern_class(loaded.sensing, size, detector, loaded.name, **display))
