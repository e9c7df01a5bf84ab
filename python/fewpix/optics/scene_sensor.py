"""Measuring a scan's requests in a simulated scene, ideally or on a virtual bench."""

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fewpix.core.files import PathLike
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.operator import SensingOperator

if TYPE_CHECKING:
    from fewpix.optics.bench import Bench


class SceneSensor:
    """The planes of one scene, of which only the requested coefficients are returned.

    Args:
        sensing: The operator that requests refer to.
        planes: The result of `colour.split_planes`.
        rng: The source of all noise.
        noise: White noise that is added to each measurement, in grey levels.
        bench: A virtual bench, a bench file or a preset name, or None for the ideal operator.
        calibration: The calibration that corrects the bench's patterns and exposures.
        multiplex: As for `Patterns`, on the bench.

    Attributes:
        corrections: The `calibration` and `acquisition` keywords of the scan or its capture.
    """

    def __init__(
        self,
        sensing: SensingOperator,
        planes: Iterable[np.ndarray],
        rng: np.random.Generator,
        noise: float = 0,
        bench: Bench | PathLike | None = None,
        calibration: Calibration | PathLike | None = None,
        multiplex: bool | int | None = None,
    ) -> None:
        self._deviations, self._rng, self._added_noise = noise / 255 * sensing.norms, rng, noise
        self.corrections: dict[str, Any] = {}
        if bench is None:
            self._sensors = []
            self._readers: list[Any] = [partial(_read_values, sensing.forward(x)) for x in planes]
            return
        from fewpix.optics.bench_sensor import BenchSensor

        self._sensors = [
            BenchSensor(bench, sensing, x, rng, calibration, multiplex) for x in planes
        ]
        self._readers = [sensor.measure_request for sensor in self._sensors]
        first = self._sensors[0]
        self.corrections = {"calibration": first.calibration, "acquisition": first.acquisition}

    @property
    def noise(self) -> float:
        """The RMS noise of the measurements so far, in grey levels."""
        variance = sum(sensor.noise**2 for sensor in self._sensors) / len(self._readers)
        return math.hypot(self._added_noise, math.sqrt(variance))

    def measure_request(self, indices: np.ndarray) -> np.ndarray:
        """Return the float32 measurements of `indices`, as `Scan.request_indices` lists them."""
        y = np.empty(len(indices), np.float32)
        for plane, read_values in enumerate(self._readers):
            selection = indices[:, 0] == plane if len(self._readers) > 1 else slice(None)
            y[selection] = read_values(indices[selection, -3:])
        if self._added_noise:
            y += self._rng.standard_normal(len(y)) * self._deviations[indices[:, -1]]
        return y


def _read_values(y: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(y[tuple(indices.T)])
