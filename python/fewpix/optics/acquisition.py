"""The resumable acquisition loop, which displays each frame and reads the detector."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, cast, overload

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.optics.basis_acquisition import acquire_basis
from fewpix.optics.basis_manifest import BasisManifest, is_whole_image
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.exposure_log import record_resumably
from fewpix.optics.pattern_export import list_frame_files
from fewpix.optics.rounds import AdaptiveModel
from fewpix.optics.scan_acquisition import ExposureFunction, acquire_scan
from fewpix.sensing.capture import Capture
from fewpix.sensing.manifest import MANIFEST_FILE
from fewpix.whole_image.capture import WholeImageCapture


class Display(Protocol):
    """The interface of an SLM."""

    def show(self, frame: np.ndarray) -> None:
        """Display a uint8 `frame` of the SLM's size, and return once the SLM has settled."""


class Detector(Protocol):
    """The interface of a photodiode, a spectrometer or a camera."""

    def read(self) -> ArrayLike:
        """Return a number, a spectrum or a camera frame, whose exposure began after this call."""


@overload
def acquire(
    folder: PathLike,
    output: PathLike,
    display: Display | ExposureFunction,
    detector: Detector | None = None,
) -> np.ndarray: ...
@overload
def acquire(
    folder: AdaptiveModel,
    output: PathLike,
    display: Display | ExposureFunction | Bench | PathLike,
    detector: Detector | None = None,
    **options: Any,
) -> Capture: ...
@overload
def acquire(
    folder: BasisPatterns,
    output: PathLike,
    display: Display | ExposureFunction | Bench | PathLike,
    detector: Detector | None = None,
    **options: Any,
) -> WholeImageCapture: ...
def acquire(
    folder: PathLike | AdaptiveModel | BasisPatterns,
    output: PathLike,
    display: Display | ExposureFunction | Bench | PathLike,
    detector: Detector | None = None,
    **options: Any,
) -> np.ndarray | Capture | WholeImageCapture:
    """Record one exposure of each frame of a pattern directory, a basis or an adaptive scan.

    Each exposure is stored immediately, and those not yet recorded are NaN. After an interruption,
    the same call resumes: a scan at the first missing exposure, and the others at the start of the
    incomplete measurement.

    Args:
        folder: A directory that `write_patterns` wrote, an adaptive model from `load`, or
            `BasisPatterns`, whose frames are computed as they are displayed.
        output: The `.npy` file for a directory's exposures, or else the `.npz` file for the
            capture, which is also saved on an interruption. A scan stores its exposures in a
            directory of that name with the suffix `.exposures`, and a basis in a file with the
            suffix `.exposures.npy`.
        display: An object with `show(frame)`, or a function that displays a frame and returns the
            detector's value. Except for a directory, it may be a `Bench`, a preset or a bench file.
        detector: An object with `read()`. Omit it unless `display` has `show`.
        **options: For a scan: the image's `size` or, on a virtual bench, its `scene` and a `seed`;
            `ratio`, `uniform`, `rounds`, `target_psnr`, `roi` and `on`, as for `Model.start_scan`;
            `slm` and `calibration`, as for `write_patterns`; `detector_type`, "photodiode" or
            "array"; `full_scale` and `region`, as for `Exposures.read`; `white`, `balance` and
            `noise`, as for `Exposures.capture`; and `on_round`, which is called with the `Scan`
            after each round. For a basis: `scene`, `seed`, `slm`, `calibration`, `full_scale`,
            `region`, `white`, `balance`, `noise` and the `wavelengths` of a spectrum.

    Returns:
        For a directory, float32 (exposures,) of a photodiode, (exposures, bands) of a spectrometer,
        or (exposures, height, width) of a camera. Otherwise the capture, which uses no saturated
        exposure.

    Raises:
        FewpixError: `output` exists and is not an interrupted acquisition with these settings, or
            the detector returns a value that is not finite or has the wrong shape.
    """
    if not isinstance(folder, str | os.PathLike):
        source: ExposureFunction | Bench
        if isinstance(display, Bench | str | os.PathLike) and detector is None:
            source = load_bench(display)
        else:
            source = create_exposure_function(display, detector)
        if isinstance(folder, BasisPatterns):
            return acquire_basis(folder, Path(output), source, **options)
        return acquire_scan(folder, output, source, **options)
    if options:
        raise FewpixError(
            f"`{min(options)}=` needs an adaptive model from `fewpix.load` or `BasisPatterns`, not "
            f"the path {folder}"
        )
    return _acquire_directory(folder, Path(output), create_exposure_function(display, detector))


def read_frame(path: PathLike) -> np.ndarray:
    """Return the uint8 (height, width) drive levels in the image file `path`."""
    with Image.open(path) as image:
        return np.array(image.convert("L"))


class SlmsuiteDisplay:
    """A `Display` for an slmsuite SLM of at least 8 bits, configured to modulate amplitude."""

    def __init__(self, slm: Any) -> None:
        if slm.bitdepth < 8:
            raise FewpixError(f"the frames have 8 bits, and this SLM has {slm.bitdepth}")
        self.slm = slm

    def show(self, frame: np.ndarray) -> None:
        """Scale the drive levels in `frame` to the SLM's bit depth, and display them."""
        # slmsuite would silently crop a larger frame.
        if frame.shape != (shape := tuple(self.slm.shape)):
            raise FewpixError(f"the frames have shape {frame.shape}; write them for Slm({shape})")
        # Integers bypass slmsuite's conversion from phase.
        levels = np.rint(frame * ((self.slm.bitresolution - 1) / 255)).astype(self.slm.dtype)
        self.slm.set_phase(levels, settle=True)


class SlmsuiteDetector:
    """A `Detector` for an slmsuite camera."""

    def __init__(self, camera: Any) -> None:
        self.camera = camera

    def read(self) -> ArrayLike:
        """Discard the buffered frames, which show the previous pattern, and return a new one."""
        self.camera.flush()
        return self.camera.get_image()


def _acquire_directory(
    directory: PathLike, output: Path, expose_frame: ExposureFunction
) -> np.ndarray:
    """Record the exposures of the frames in `directory` in `output`, and return them."""
    files = list_frame_files(directory)
    digest = hashlib.sha256(Path(directory, MANIFEST_FILE).read_bytes()).hexdigest()
    if output.suffix != ".npy":
        raise FewpixError(f"the exposures are stored as a NumPy array; end {output} in .npy")

    def expose_frames(start: int) -> Iterator[ArrayLike]:
        return (expose_frame(read_frame(file)) for file in files[start:])

    def count_usable(count: int) -> int:
        if is_whole_image(directory):
            return BasisManifest.load(directory).patterns.count_usable_exposures(count)
        return count - count % 2

    return record_resumably(output, digest, len(files), expose_frames, count_usable)


def create_exposure_function(display: Any, detector: Detector | None) -> ExposureFunction:
    """Return a function that displays a frame and returns the detector's value."""
    if detector is None and callable(display):
        return cast(ExposureFunction, display)
    if detector is None or not (hasattr(display, "show") and hasattr(detector, "read")):
        raise FewpixError("give a display with `show` and a detector with `read`, or one function")

    def expose_frame(frame: np.ndarray) -> ArrayLike:
        display.show(frame)
        return detector.read()

    return expose_frame
