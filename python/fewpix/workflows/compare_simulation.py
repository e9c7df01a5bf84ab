"""Simulating one way to measure scenes on a virtual bench: its quality, exposures and time."""

import shlex
import time
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.metrics import compute_psnr
from fewpix.model import Model, load
from fewpix.optics.basis_bench import measure_on_bench
from fewpix.optics.basis_calibration import calibrate_basis_bench
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.bench import Bench
from fewpix.optics.bench_sensor import BenchSensor
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.operator import Size
from fewpix.sensing.patterns import Patterns
from fewpix.whole_image.capture import DEFAULT_MODEL


@dataclass(frozen=True)
class Candidate:
    """One way to measure a scene.

    Attributes:
        name: The model's name or file, or the basis.
        sampling: "fixed", "uniform" or "adaptive" for a model, or "basis".
        ratio: The requested sampling ratio, or None for fixed patterns.
        multiplex: As for `Patterns`.
        dither: As for `BasisPatterns`.
    """

    name: str
    sampling: str
    ratio: float | None = None
    multiplex: bool | int = False
    dither: bool = False

    def __str__(self) -> str:
        return " ".join(self._list_options()[1:])

    def format_command(self, size: Size, detector: str, speed: float) -> str:
        """Return the shell command that writes the patterns, or the first round of a scan."""
        words = ["fewpix", "patterns", "--size", f"{size[0]}x{size[1]}", *self._list_options()]
        words += [] if detector == "photodiode" else ["--detector", detector]
        return shlex.join([*words, "--speed", f"{speed:g}", "-o", "patterns"])

    def _list_options(self) -> list[str]:
        words = ["--basis" if self.sampling == "basis" else "-m", self.name]
        words += ["--ratio", str(self.ratio)] if self.ratio else []
        words += ["--uniform"] if self.sampling == "uniform" else []
        words += ["--dither"] if self.dither else []
        words += ["--multiplex"] if self.multiplex else []
        return words if isinstance(self.multiplex, bool) else [*words, str(self.multiplex)]


class Outcome(NamedTuple):
    """The means over the scenes. `feedback_seconds` is the computation between a scan's rounds."""

    psnr: float
    rate: float
    exposures: int
    group_size: int = 1
    rounds: int = 1
    feedback_seconds: float = 0


class Simulator:
    """Measures and decodes uint8 `scenes` of one size on `bench`, after calibrating it."""

    def __init__(self, bench: Bench, scenes: list[np.ndarray]) -> None:
        self.bench, self.size = bench, (scenes[0].shape[0], scenes[0].shape[1])
        self._originals, self._scenes = scenes, [scene / 255 for scene in scenes]
        self._calibrations: dict[str, Calibration] = {}

    def simulate_basis(self, patterns: BasisPatterns) -> Outcome:
        """Return the outcome of whole-image `patterns`, with the default decoder."""
        calibration, images = self._get_calibration(None), []
        for seed, scene in enumerate(self._scenes):
            rng = np.random.default_rng(seed)
            capture = measure_on_bench(patterns, scene, self.bench, rng, calibration)
            images.append(self._whole_image_model.decode(capture).image)
        return Outcome(self._score_images(images), patterns.sampling_ratio, patterns.exposure_count)

    def simulate_fixed(self, model: Model, patterns: Patterns, multiplex: bool | int) -> Outcome:
        """Return the outcome of a fixed `model`, whose `patterns` have `multiplex`."""
        options: dict[str, Any] = {
            "calibration": self._get_calibration(model),
            "multiplex": multiplex,
        }
        images = [
            model.reconstruct(model.measure(scene, seed=seed, bench=self.bench, **options))
            for seed, scene in enumerate(self._scenes)
        ]
        costs = patterns.sampling_ratio, patterns.exposure_count, patterns.max_group_size
        return Outcome(self._score_images(images), *costs)

    def simulate_scans(self, model: Model, candidate: Candidate) -> Outcome:
        """Return the outcome of an adaptive `model`, which is told the bench's noise."""
        calibration = self._get_calibration(model)
        outcomes = [
            self._run_scan(model, candidate, calibration, i) for i in range(len(self._scenes))
        ]
        psnr, rate, exposures, group_size, rounds, seconds = zip(*outcomes, strict=True)
        counts = round(fmean(exposures)), max(group_size), max(rounds)
        return Outcome(fmean(psnr), fmean(rate), *counts, median(seconds))

    def _run_scan(
        self, model: Model, candidate: Candidate, calibration: Calibration | None, index: int
    ) -> Outcome:
        rng, multiplex = np.random.default_rng(index), candidate.multiplex
        sensor = BenchSensor(
            self.bench, model.sensing, self._scenes[index], rng, calibration, multiplex
        )
        options: dict[str, Any] = {
            "uniform": candidate.sampling == "uniform",
            "multiplex": multiplex,
        }
        options |= {"calibration": calibration, "acquisition": sensor.acquisition}
        scan, seconds = model.start_scan(self.size, candidate.ratio, **options), 0.0
        # The decoder is compiled for this size before the timer starts.
        scan.get_image()
        indices = scan.request_indices()
        while indices is not None:
            y = sensor.measure_request(indices)
            start = _read_clocks()
            scan.noise = sensor.noise
            scan.submit_measurements(y)
            if (indices := scan.request_indices()) is not None:
                seconds += float((_read_clocks() - start).min())
        if 2 * scan.get_capture().measurement_count < scan.spent_count:
            raise FewpixError("most of its measurements are saturated")
        psnr = compute_psnr(scan.get_image(), self._originals[index])
        counts = sensor.exposure_count, sensor.acquisition.multiplex, scan.round_count
        return Outcome(psnr, scan.spent_count / self._scenes[index].size, *counts, seconds)

    def _score_images(self, images: list[np.ndarray]) -> float:
        return fmean(map(compute_psnr, images, self._originals, strict=True))

    @cached_property
    def _whole_image_model(self) -> Model:
        return load(DEFAULT_MODEL)

    def _get_calibration(self, model: Model | None) -> Calibration | None:
        """Return the calibration for `model`, or for a basis; None if the bench needs none.

        It has no noise, like the mean of many runs.
        """
        bench = self.bench.remove_noise().remove_drift()
        if bench == Bench(bench.detector, adc_range=bench.adc_range, speed=bench.speed):
            return None
        if (key := model.sensing.identity if model else "") not in self._calibrations:
            if model:
                calibration = calibrate_bench(bench, model.sensing, self.size, model.name)
            else:
                calibration = calibrate_basis_bench(bench, self.size)
            # The levels are converted to the counts of the ADC.
            levels, gain = calibration.levels, self.bench.white
            dark = gain * levels.dark[0], gain * levels.dark[1]
            levels = replace(levels, white=gain * levels.white, dark=dark)
            self._calibrations[key] = replace(calibration, levels=levels)
        return self._calibrations[key]


def _read_clocks() -> np.ndarray:
    """Return the wall time, which other processes inflate, and the CPU time, which threads do."""
    return np.array([time.perf_counter(), time.process_time()])
