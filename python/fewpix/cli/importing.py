"""The `import` command, which converts a recording of exposures to a capture."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import fewpix
from fewpix.cli import options
from fewpix.cli.options import POSITIVE, check_exclusive
from fewpix.cli.output import format_capture, print_result, print_warning
from fewpix.cli.recording import add_import_options
from fewpix.core.errors import FewpixError

if TYPE_CHECKING:
    from fewpix.optics.exposures import Exposures
    from fewpix.sensing.capture import Capture
    from fewpix.whole_image.capture import WholeImageCapture

type _Report = tuple[list[str], dict[str, Any]]


@click.command("import")
@click.argument("directory")
@click.argument("exposures", nargs=-1, required=True)
@add_import_options
@options.calibration
@click.option("--white", type=float, help="The signal of one white pixel.  [default: estimated]")
@click.option(
    "--balance", type=POSITIVE, help="Positive over negative gain.  [default: 1 or estimated]"
)
@click.option(
    "--noise",
    type=options.FiniteRange(0, 255),
    help="Grey levels, for an adaptive model or a basis.  [default: calibrated or estimated]",
)
@click.option("--previous", metavar="CAPTURE", help="The capture of the scan's earlier rounds.")
@options.build_output_option("CAPTURE.npz", "The capture to write.")
@options.as_json
def import_exposures(
    directory: str,
    exposures: tuple[str, ...],
    calibration: str | None,
    white: float | None,
    balance: float | None,
    noise: float | None,
    previous: str | None,
    output: str,
    as_json: bool,
    **recording: Any,
) -> None:
    """Convert the exposures of a pattern directory into a capture.

    EXPOSURES is a list of numbers or spectra in text, .npy, .mat, TDMS or raw binary; or camera
    frames in .npy, .mat, TIFF or a directory. Several files are repeated runs. The output may be
    the capture that --previous names.
    """
    from fewpix.optics.basis_manifest import INDICES_FILE, is_whole_image
    from fewpix.sensing.capture import load_tile_capture
    from fewpix.sensing.manifest import KERNELS_FILE, MANIFEST_FILE

    pattern_files = (Path(directory, name) for name in (MANIFEST_FILE, KERNELS_FILE, INDICES_FILE))
    inputs = *exposures, calibration, recording["wavelengths"], *pattern_files
    options.check_distinct_output(output, *inputs)
    check_exclusive(calibration=calibration, white=white)
    check_exclusive(calibration=calibration, balance=balance)
    check_exclusive(subtracted=recording["subtracted"], balance=balance)
    if previous and is_whole_image(directory):
        raise FewpixError("--previous needs the patterns of an adaptive model, not a basis")
    raw = fewpix.Exposures.read(directory, exposures, **recording)
    override = fewpix.Calibration.load(calibration) if calibration else None
    earlier = {"previous": load_tile_capture(previous)} if previous else {}
    capture = raw.capture(override, white=white, balance=balance, noise=noise, **earlier)
    capture.save(output)
    if isinstance(capture, fewpix.WholeImageCapture):
        lines, record = _report_whole_image(raw, capture, balance is None)
    else:
        lines, record = _report_tiles(raw, capture)
    if raw.hot_pixels:
        count, first = len(raw.hot_pixels), raw.hot_pixels[0]
        lines.append(f"{count} hot pixels were masked, the first at {first}")
    if not capture.y.any():
        print_warning(
            "the exposures of every pair are equal, so the image is black; check --column"
        )
    common = {"output": output, "readings": capture.measurement_count, "saturated": raw.saturated}
    common |= {"calibrated": bool(capture.calibration)}
    print_result(as_json, common | record, f"{output}: " + "\n".join(lines))


def _report_tiles(raw: Exposures, capture: Capture) -> _Report:
    """Warn of saturation and of the range, and return the lines and the JSON keys of `capture`."""
    assert capture.acquisition
    white, progress = capture.acquisition.levels.white, capture.acquisition.progress
    lines, recorded_count = [format_capture(capture)], int(raw.recorded.sum())
    record: dict[str, Any] = {"white": white, "complete": bool(raw.recorded.all())}
    if capture.mask is None and not record["complete"]:
        record["readings"], missing_count = recorded_count, raw.recorded.size - recorded_count
        lines.append(f"{recorded_count} were recorded, and the other {missing_count} are estimated")
    if capture.acquisition.white_estimated and white != 1:
        lines.append(f"Scaled to the scene's peak; --white {white:g} repeats this scale")
    if noise := capture.noise or (raw.scatter is not None and raw.scatter.item() / abs(white)):
        lines.append(f"Noise: {noise:.1f} grey levels")
    if raw.saturation:
        print_warning(
            f"{len(raw.saturated)} exposures are saturated at {raw.saturation.rail:g}, and their "
            "measurements are left out; reduce the illumination, or give --full-scale"
        )
    try:
        capture.apply_calibration().clip_to_limits()
    except FewpixError:
        print_warning(f"the measurements are out of range at a white of {white:g}; check --white")
    if progress:
        record |= {"noise": capture.noise, "rounds": progress.round_count}
    return lines, record


def _report_whole_image(
    raw: Any, capture: WholeImageCapture, is_balance_estimated: bool
) -> _Report:
    """Warn of saturation, and return the lines and the JSON keys of `capture`."""
    import numpy as np

    levels = capture.acquisition.levels if capture.acquisition else fewpix.Levels()
    lines = [f"{capture.measurement_count} measurements of {capture}, {capture.rate:.2%}"]
    if not capture.is_scale_known:
        lines.append("The scale is the detector's; --white or --calibration makes 1 white")
    if is_balance_estimated and levels.balance != 1 and not capture.calibration:
        lines.append(f"The pairs show a balance of {levels.balance:.4f}, which was corrected")
    noise = None if capture.noise is None else np.asarray(capture.noise).tolist()
    if noise and capture.is_scale_known:
        lines.append(f"Noise: {np.mean(noise):.1f} grey levels")
    elif noise:
        lines.append(f"Noise: {np.mean(noise) / 255:.3g} of the detector's units for each pixel")
    is_basis = isinstance(raw, fewpix.BasisExposures)
    if raw.saturation and is_basis:
        print_warning(raw.describe_saturation(capture))
    is_complete = raw.is_complete if is_basis else bool(raw.recorded.all())
    record = {"complete": is_complete, "bands": capture.band_count, "noise": noise}
    record |= {"white": levels.white, "balance": levels.balance}
    return lines, record | {"scale_known": capture.is_scale_known}
