"""The resumable acquisition of a basis, on devices or on a virtual bench, without frame files."""

import hashlib
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import read_scene
from fewpix.optics.basis_bench import expose_scene
from fewpix.optics.basis_exposures import BasisExposures
from fewpix.optics.basis_manifest import BasisManifest
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.bench import Bench
from fewpix.optics.camera import Region
from fewpix.optics.exposure_log import check_resumable, count_recorded_exposures, record_resumably
from fewpix.optics.pattern_export import find_calibration_mismatch, prepare_display
from fewpix.optics.saturation import check_full_scale
from fewpix.sensing.calibration import Calibration, Levels
from fewpix.sensing.colour import convert_to_unit_range
from fewpix.sensing.operator import check_noise
from fewpix.sensing.slm import Slm
from fewpix.whole_image.capture import WholeImageCapture


def acquire_basis(
    patterns: BasisPatterns,
    output: Path,
    source: Callable[[np.ndarray], ArrayLike] | Bench,
    *,
    scene: np.ndarray | PathLike | None = None,
    seed: int = 0,
    slm: Slm | None = None,
    calibration: Calibration | PathLike | None = None,
    white: float | None = None,
    balance: float | None = None,
    noise: float | None = None,
    full_scale: float | None = None,
    region: Region | None = None,
    wavelengths: np.ndarray | PathLike | None = None,
) -> WholeImageCapture:
    """Expose each frame, and save and return the capture. `acquire` has the parameters."""
    if calibration is not None and (white is not None or balance is not None):
        raise FewpixError("`calibration=` has the detector levels; omit `white=` and `balance=`")
    if isinstance(source, Bench) == (scene is None):
        raise FewpixError("a virtual bench needs `scene=`, and devices exclude it")
    Levels(1 if white is None else white, 1 if balance is None else balance)
    check_full_scale(full_scale)
    check_noise(noise or 0)
    calibration = None if calibration is None else Calibration.load(calibration)
    if calibration and (mismatch := find_calibration_mismatch(patterns, calibration)):
        warnings.warn(f"only the look-up table is used: {mismatch}", stacklevel=3)
    display, corrections = prepare_display(patterns, slm, calibration)
    patterns = patterns.adapt_to_slm(display)[0]
    manifest = BasisManifest(patterns, **corrections)
    if isinstance(source, Bench):
        full_scale = source.full_scale
        white = source.white if white is None and not manifest.calibration else white
    digest = hashlib.sha256(
        repr([patterns.operator.identity, patterns, display]).encode()
    ).hexdigest()
    log = _get_log_path(output, digest)

    def expose_frames(start: int) -> Iterable[ArrayLike]:
        if not isinstance(source, Bench):
            return map(source, patterns.iterate_drive_levels(display, start))
        rng, table = np.random.default_rng(seed), np.array(display.table)
        return iter(expose_scene(source, patterns, _read_pixels(scene), rng, table)[start:])

    def save_capture() -> tuple[WholeImageCapture, BasisExposures]:
        values = np.load(log, "r")[: count_recorded_exposures(log)]
        options = {"spectra": values.ndim == 2, "wavelengths": wavelengths, "partial": True}
        exposures = BasisExposures.read(
            manifest, values, region=region, full_scale=full_scale, **options
        )
        capture = exposures.capture(white=white, balance=balance, noise=noise)
        capture.save(output)
        return capture, exposures

    count = patterns.exposure_count
    try:
        record_resumably(log, digest, count, expose_frames, patterns.count_usable_exposures)
    except BaseException:
        # The cause of the interruption takes precedence over an error in the partial recording.
        with suppress(FewpixError, OSError), warnings.catch_warnings(action="ignore"):
            save_capture()
        raise
    try:
        capture, exposures = save_capture()
    except FewpixError as error:
        raise FewpixError(f"{error}; the exposures are stored in {log}") from error
    if exposures.saturation:
        warnings.warn(exposures.describe_saturation(capture), stacklevel=3)
    return capture


def _get_log_path(output: Path, digest: str) -> Path:
    """Return the file of exposures for the capture `output`, which must be new or interrupted."""
    if output.suffix != ".npz":
        raise FewpixError(f"the output of a basis is a capture; end {output} in .npz")
    log = output.with_suffix(".exposures.npy")
    check_resumable(log, digest)
    if output.exists() and not log.exists():
        raise FewpixError(
            f"{output} is not an interrupted run of these patterns; give another name"
        )
    return log


def _read_pixels(scene: np.ndarray | PathLike | None) -> np.ndarray:
    """Return the array or the image file `scene` from 0 to 1, as (H, W) or (H, W, bands)."""
    assert scene is not None
    if not isinstance(scene, np.ndarray):
        return read_scene(scene)
    if not np.isfinite(scene).all():
        raise FewpixError("`scene=` has a value that is NaN or infinite")
    return convert_to_unit_range(scene)
