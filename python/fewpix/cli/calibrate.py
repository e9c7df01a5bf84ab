"""The `calibrate` command."""

from typing import Any, cast

import click

import fewpix
from fewpix.cli import basis_options, options
from fewpix.cli.options import check_exclusive
from fewpix.cli.output import print_result, print_warning
from fewpix.cli.recording import add_recording_options
from fewpix.core.errors import FewpixError

# `calibrate --known` warns if the captures' gamma differs from 1 by more than this.
_GAMMA_TOLERANCE = 0.1


@click.command("calibrate")
@click.option(
    "--known", nargs=2, multiple=True, metavar="CAPTURE IMAGE", help="A capture and its true scene."
)
@click.option(
    "--exposures",
    nargs=2,
    metavar="DIRECTORY FILE",
    help="Frames from `patterns --for-calibration`, and their exposures of a uniform white scene.",
)
@add_recording_options
@options.bench
@options.build_size_option("The image size, with --bench.")
@click.option("-m", "--model", help="A shipped name or a file.  [default: the captures']")
@basis_options.basis
@options.calibration
@options.bit_depth
@click.option("--no-flat-field", is_flag=True, help="With --known, fit uniform illumination.")
@options.build_output_option("CALIBRATION", "The calibration to write.")
@options.as_json
def calibrate_bench(
    known: tuple[tuple[str, str], ...],
    exposures: tuple[str, str] | None,
    bench: str | None,
    size: tuple[int, int] | None,
    model: str | None,
    basis: str | None,
    calibration: str | None,
    bit_depth: int | None,
    no_flat_field: bool,
    output: str,
    as_json: bool,
    **recording: Any,
) -> None:
    """Calibrate a bench, from known scenes or from calibration frames.

    With --known, the calibration that the captures carry, or --calibration, is refined. A
    calibration for whole-image patterns serves every basis, order and ratio of its size.
    """
    from fewpix.optics.basis_calibration import calibrate_basis_bench
    from fewpix.optics.response_calibration import calibrate_bench as calibrate_virtual_bench
    from fewpix.optics.scene_calibration import estimate_gamma_and_balance, read_reference_pair
    from fewpix.sensing.band_correction import WHOLE_IMAGE_KERNELS, check_calibration

    check_exclusive(known=known, exposures=exposures, bench=bench)
    check_exclusive(basis=basis, model=model)
    if not known and (calibration or no_flat_field):
        raise FewpixError("--calibration and --no-flat-field need --known")
    defaults = {"samples": 1, "variable": recording["variable"]}
    unused = [key for key, value in recording.items() if value and value != defaults.get(key)]
    if unused and not exposures:
        raise FewpixError(f"`{unused[0]}=` needs --exposures")
    paths = (path for pair in (*known, exposures or ()) for path in pair)
    options.check_distinct_output(output, model, bench, calibration, *paths)
    needs_model = model or (bench and not basis)
    loaded_model = fewpix.load(model or options.DEFAULT_MODEL) if needs_model else None
    sensing, name = (loaded_model.sensing, loaded_model.name) if loaded_model else (None, "")
    if known:
        references = [
            read_reference_pair(capture, image, sensing, name, bit_depth, recording["variable"])
            for capture, image in known
        ]
        initial = fewpix.Calibration.load(calibration) if calibration else None
        result = fewpix.calibrate_from_scenes(references, initial, flat_field=not no_flat_field)
    elif exposures:
        result = fewpix.calibrate_from_ramps(fewpix.Exposures.read(*exposures, **recording))
    elif bench and size and basis:
        result = calibrate_basis_bench(bench, size)
    elif bench and size and sensing:
        result = calibrate_virtual_bench(bench, sensing, size, name)
    else:
        raise FewpixError(
            "give --known CAPTURE IMAGE, --exposures DIRECTORY FILE, or --bench and --size"
        )
    if sensing:
        result.check_compatible(sensing, result.size)
    elif basis:
        check_calibration(result, result.size)
    result.save(output)

    illumination, record = 1 / result.flat, {"output": output, **result.get_summary()}
    lines = [
        f"{output}: for {result.size[0]}x{result.size[1]} images",
        f"Illumination: {illumination.min():.0%} to {illumination.max():.0%} of the mean; noise: "
        f"{result.noise:.1f} grey levels",
    ]
    if not exposures:
        down, right = result.shift
        lines.append(f"Blur: {result.blur:.2f} px; shift: {down:.2f} px down, {right:.2f} px right")
    if known and result.kernels != WHOLE_IMAGE_KERNELS:
        gamma, balance = estimate_gamma_and_balance(cast("Any", references), result)
        record |= {"uncorrected_gamma": gamma, "uncorrected_balance": balance}
        lines.append(f"Uncorrected in these captures: gamma {gamma:.2f}, balance {balance:.4f}")
        if abs(gamma - 1) > _GAMMA_TOLERANCE:
            print_warning(f"no gain corrects gamma; write the patterns with --gamma {gamma:.2f}")
    elif not known:
        lines.append(f"Gamma {result.gamma:.2f}, {result.levels}")
    print_result(as_json, record, "\n".join(lines))
