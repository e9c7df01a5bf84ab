"""Measuring the requests of an adaptive scan on a virtual bench."""

from functools import cached_property

import numpy as np

from fewpix.core.files import PathLike
from fewpix.optics.bench import Bench, load_bench
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SensingOperator
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.request import RequestPatterns
from fewpix.sensing.slm import LEVELS


class BenchSensor:
    """One single-channel scene on a virtual bench.

    Args:
        bench: A virtual bench, a bench file or a preset name.
        sensing: The operator that requests refer to.
        scene: (height, width), from 0 to 1.
        rng: The source of the noise of every exposure.
        calibration: Provides the look-up table and the detector levels.
        multiplex: As for `Patterns`.

    Attributes:
        calibration: The loaded calibration, whose gains the capture must apply.
        acquisition: The look-up table and the detector levels of the measurements.
        exposure_count: The number of exposures so far, during which the scene has drifted.

    Raises:
        FewpixError: `calibration` is for other kernels, another size or another detector.

    >>> from fewpix.sensing.basis import BASES
    >>> rng = np.random.default_rng(0)
    >>> sensor = BenchSensor("ideal", BASES["walsh"].operator, np.full((16, 16), 0.5), rng)
    >>> sensor.measure_request(np.array([[0, 0, 0], [0, 0, 1]])).tolist(), sensor.noise
    ([8.0, 0.0], 0.0)
    """

    def __init__(
        self,
        bench: Bench | PathLike,
        sensing: SensingOperator,
        scene: np.ndarray,
        rng: np.random.Generator,
        calibration: Calibration | PathLike | None = None,
        multiplex: bool | int | None = None,
    ) -> None:
        self.bench, self.sensing, self.rng = load_bench(bench), sensing, rng
        self.size = scene.shape[0], scene.shape[1]
        self.calibration = None if calibration is None else Calibration.load(calibration)
        if self.calibration:
            self.calibration.check_compatible(sensing, self.size, self.bench.detector)
        patterns = Patterns(sensing, self.size, self.bench.detector, multiplex=multiplex)
        self.acquisition = self.bench.get_acquisition(patterns, self.calibration)
        self._scene, self._multiplex, self.exposure_count = scene, multiplex, 0
        self._variance_sum, self._measurement_count = 0.0, 0

    @property
    def noise(self) -> float:
        """The RMS noise in grey levels of the measurements so far, or 0 before the first."""
        return 255 * float(np.sqrt(self._variance_sum / max(self._measurement_count, 1)))

    @cached_property
    def _still_light(self) -> np.ndarray:
        return self.bench.illuminate_scene(self._scene)

    def expose_patterns(self, patterns: Patterns, table: np.ndarray) -> np.ndarray:
        """Return the detector's values, (exposures, cell rows, cell columns), for `patterns`.

        `table` is the SLM's look-up table.
        """
        if self.bench.has_drift:
            light = self.bench.collect_light(patterns, self._scene, table, self.exposure_count)
        else:
            light = self.bench.transmit_light(patterns, self._still_light, table)
        self.exposure_count += patterns.exposure_count
        return self.bench.detect_light(light, self.rng)

    def update_noise(self, manifest: Manifest, pairs: np.ndarray) -> None:
        """Include the exposures `pairs`, (pairs, 2, cell rows, cell columns), in `noise`."""
        variances = manifest.sum_by_measurement(self.bench.compute_variance(pairs).sum(1))
        gains = manifest.scales / self.acquisition.levels.white
        self._variance_sum += variances @ gains**2
        self._measurement_count += len(gains)

    def measure_request(self, indices: np.ndarray) -> np.ndarray:
        """Return the float32 measurement of each (tile row, tile column, kernel) in `indices`.

        A saturated measurement is NaN. The gains of `calibration` are not applied.
        """
        if not len(indices):
            return np.empty(0, np.float32)
        patterns = RequestPatterns(
            self.sensing, self.size, indices, self.bench.detector, multiplex=self._multiplex
        )
        manifest, table = (
            patterns.build_manifest(),
            self.calibration.table if self.calibration else LEVELS,
        )
        pairs = self.expose_patterns(patterns, table).reshape(-1, 2, *patterns.layout.cells)
        self.update_noise(manifest, pairs)
        y = manifest.compute_measurements(self.acquisition.levels.compute_difference(pairs))
        y[manifest.sum_by_measurement((pairs >= self.bench.full_scale).any(1)) > 0] = np.nan
        return y.astype(np.float32)
