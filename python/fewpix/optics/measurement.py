"""Simulating the measurements of scenes, with the ideal operator or on a virtual bench."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.images import validate_image
from fewpix.optics.scene_sensor import SceneSensor
from fewpix.sensing import colour
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture, validate_chroma_block
from fewpix.sensing.multiplexing import get_group_limit
from fewpix.sensing.operator import SensingOperator, Size, check_noise
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.scan import Scan
from fewpix.sensing.scan_settings import ScanSettings
from fewpix.sensing.video_scan import VideoScan

if TYPE_CHECKING:
    from fewpix.optics.bench import Bench

# The keywords of `Model.measure` that only an adaptive model takes, and `multiplex`.
SCAN_OPTIONS = (*(setting.name for setting in fields(ScanSettings)), "on_round")
# The keywords that select the target that decodes between rounds.
TARGET_OPTIONS = ("on", "board", "ip")


@dataclass(frozen=True)
class MeasurementSimulator:
    """The settings with which images are converted to captures.

    Attributes:
        sensing: The operator to apply.
        model: The model name to record in each capture.
        noise: The standard deviation of Gaussian noise, in grey levels times a kernel's norm.
        chroma: The chroma subsampling factor, or None to measure red, green and blue separately.
        bench: A virtual bench, a bench file or a preset name, or None for the ideal operator.
        calibration: The calibration that corrects the bench's patterns and exposures.
        start_scan: `Model.start_scan` or `Model.start_video_scan`, or None for fixed patterns.
        scan_options: Its keywords.
        on_round: Is called with the scan after each of its rounds.
        multiplex: As for `Patterns`, on the bench.
    """

    sensing: SensingOperator
    model: str
    noise: float = 0
    chroma: int | None = None
    bench: Bench | PathLike | None = None
    calibration: Calibration | PathLike | None = None
    start_scan: Callable[..., Scan] | None = None
    scan_options: dict[str, Any] = field(default_factory=dict)
    on_round: Callable[[Scan], object] | None = None
    multiplex: bool | int | None = None

    def __post_init__(self) -> None:
        check_noise(self.noise)
        if self.chroma is not None:
            validate_chroma_block(self.chroma)
        if self.chroma and self.bench is not None:
            raise FewpixError("a bench measures each colour channel separately; omit `chroma=`")
        if self.calibration is not None and self.bench is None:
            raise FewpixError("a calibration corrects a bench; give one with `bench=`")
        if get_group_limit(self.multiplex) > 1 and self.noise and self.bench is None:
            warnings.warn(
                "`noise=` is that after demultiplexing, so `multiplex=` does not reduce it; give a "
                "`bench=` with read_noise",
                stacklevel=2,
            )

    @classmethod
    def from_options(
        cls,
        sensing: SensingOperator,
        model: str,
        noise: float,
        start_scan: Callable[..., Scan] | None,
        **options: Any,
    ) -> MeasurementSimulator:
        """Return the simulator for the keywords `options` of `Model.measure`.

        Raises:
            FewpixError: `options` has a scan's setting, and `start_scan` is None.
        """
        values = {name: options.pop(name, None) for name in (*SCAN_OPTIONS, *TARGET_OPTIONS)}
        values = {name: x for name, x in values.items() if x is not None and x is not False}
        options["multiplex"] = values.pop("multiplex", None)
        if start_scan is None and (names := [name for name in SCAN_OPTIONS if name in values]):
            raise FewpixError(
                f"{model} has fixed patterns, at a ratio of {sensing.get_sampling_ratio():.2%}; "
                f'`{names[0]}=` needs an adaptive model, such as `model="adaptive-fast"`'
            )
        on_round = values.pop("on_round", None)
        options |= {"start_scan": start_scan, "scan_options": values, "on_round": on_round}
        return cls(sensing, model, noise, **options)

    def generate_captures(self, images: Iterable[np.ndarray], seed: int) -> Iterator[Capture]:
        """Yield a capture of each of `images`, with independent noise that `seed` determines."""
        rng, sensing = np.random.default_rng(seed), self.sensing
        scan = None
        for image in map(validate_image, images):
            if self.start_scan:
                scan = self._run_scan(image, rng, scan)
                yield scan.get_capture()
                continue
            size, block = image.shape[:2], self.chroma if image.ndim == 3 else None
            measure_plane, corrections = self._create_sensor(size, rng)
            planes = list(map(measure_plane, colour.split_planes(image, block)))
            if self.noise:
                planes = [y + sensing.sample_noise(self.noise, y.shape[:-1], rng) for y in planes]
            y = np.stack(planes) if image.ndim == 3 and not block else planes[0]
            chroma = np.stack(planes[1:]) if block else None
            yield Capture(y, size, sensing, self.model, chroma, block, **corrections)

    def create_scene_sensor(self, image: np.ndarray, rng: np.random.Generator) -> SceneSensor:
        """Return the sensor that measures a scan's requests in `image`."""
        planes = colour.split_planes(image, self.chroma)
        bench = self.bench, self.calibration, self.multiplex
        return SceneSensor(self.sensing, planes, rng, self.noise, *bench)

    def _run_scan(self, image: np.ndarray, rng: np.random.Generator, previous: Scan | None) -> Scan:
        """Return a completed scan of `image`, which continues `previous` if that is a video's."""
        assert self.start_scan
        sensor, is_colour = self.create_scene_sensor(image, rng), image.ndim == 3
        options = {"colour": is_colour, "chroma": self.chroma if is_colour else None}
        options["multiplex"] = self.multiplex
        if isinstance(scan := previous, VideoScan):
            scan.start_next_frame()
        else:
            scan = self.start_scan(
                image.shape[:2], **options, **self.scan_options, **sensor.corrections
            )

        def measure_request(indices: np.ndarray) -> np.ndarray:
            y = sensor.measure_request(indices)
            if sensor.noise:
                scan.noise = sensor.noise
            return y

        scan.run(measure_request, self.on_round)
        return scan

    def _create_sensor(
        self, size: Size, rng: np.random.Generator
    ) -> tuple[Callable[[np.ndarray], np.ndarray], dict[str, Any]]:
        """Return the function that measures a plane, and the bench's fields of its capture."""
        if self.bench is None:
            return self.sensing.forward, {}
        from fewpix.optics.bench import load_bench

        bench = load_bench(self.bench)
        calibration = None if self.calibration is None else Calibration.load(self.calibration)
        patterns = Patterns(
            self.sensing, size, bench.detector, self.model, multiplex=self.multiplex
        )
        acquisition = bench.get_acquisition(patterns, calibration)
        measure_plane = partial(bench.measure_scene, patterns, rng=rng, calibration=calibration)
        return measure_plane, {"calibration": calibration, "acquisition": acquisition}


def get_sampling_label(is_adaptive: bool, uniform: bool) -> str:
    """Return how a model's patterns were selected: "fixed", "uniform" or "adaptive"."""
    return "fixed" if not is_adaptive else "uniform" if uniform else "adaptive"
