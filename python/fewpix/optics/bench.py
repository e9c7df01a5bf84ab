"""The virtual bench: a simulation of the aberrations and the noise of real optics and detectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.optics.exposures import Exposures
from fewpix.optics.transmission import transmit_light
from fewpix.sensing.calibration import Acquisition, Calibration, Levels
from fewpix.sensing.layout import check_detector
from fewpix.sensing.patterns import Patterns
from fewpix.sensing.slm import LEVELS, compute_gamma_response, validate_table

# The area in pixels, 32 by 32, for which `Bench.photons` is specified.
_REFERENCE_AREA = 1024
# Above this many photons per pixel, shot noise is below the precision of a measurement.
_MAX_PHOTONS_PER_PIXEL = 1e11
# The maximum displacement, in pixels, between the keyframes of a drifting scene.
_KEYFRAME_DISTANCE = 0.25

_LAB = {"gamma": 2.2, "contrast": 1000, "imbalance": 0.01, "photons": 1e6}
_LAB |= {"blur": 0.7, "shift_down": 0.5, "shift_right": 0.5, "falloff": 0.2}
PRESETS: dict[str, dict[str, Any]] = {
    "ideal": {},
    "lab": _LAB,
    "lab-array": {**_LAB, "detector": "array", "adc_bits": 12, "adc_range": 256},
    "dim": {"photons": 1e4},
}


def _define_setting(default: float, minimum: float, maximum: float = math.inf) -> Any:
    """Return a dataclass field whose metadata holds pydantic's constraints."""
    return field(default=default, metadata={"ge": minimum, "le": maximum})


@dataclass(frozen=True)
class Bench:
    """A simulated single-pixel or block compressive camera. The defaults are ideal.

    The unit of light is one open pixel of a white scene. The illumination, the SLM and the detector
    are independent stages.

    Attributes:
        detector: "photodiode" or "array".
        gamma: The exponent of the SLM's response, 0.1 to 10.
        contrast: The transmittance of an open pixel over that of a closed one, from 2. Each cell
            receives the leakage of its whole field of view.
        blur: The standard deviation of the Gaussian point spread, 0 to 100 pixels.
        shift_down: The vertical displacement of the scene on the SLM, -100 to 100 pixels.
        shift_right: The horizontal displacement, -100 to 100 pixels.
        falloff: The fraction of the light that vignetting removes in the corners, 0 to 0.99.
        photons: The photon count in one exposure of white through an open 32x32 tile, from 1.
        read_noise: The standard deviation of each cell's additive noise.
        dark: Each cell's value without light.
        flicker: The lamp's relative standard deviation between exposures, 0 to 0.5.
        imbalance: The relative excess gain of a positive exposure, -0.5 to 0.5.
        adc_bits: The ADC's resolution, up to 24 bits, or 0 for no ADC.
        adc_range: The light at the ADC's full scale.
        speed: The number of exposures per second.
        drift_down: The scene's vertical velocity in pixels per second, from the first exposure on.
        drift_right: Its horizontal velocity.

    Raises:
        FewpixError: A setting has the wrong type or is out of range.

    >>> Bench(adc_bits=12, adc_range=256).full_scale
    4095
    """

    detector: str = "photodiode"
    gamma: float = _define_setting(1.0, 0.1, 10)
    contrast: float = _define_setting(math.inf, 2)
    blur: float = _define_setting(0.0, 0, 100)
    shift_down: float = _define_setting(0.0, -100, 100)
    shift_right: float = _define_setting(0.0, -100, 100)
    falloff: float = _define_setting(0.0, 0, 0.99)
    photons: float = _define_setting(math.inf, 1)
    read_noise: float = _define_setting(0.0, 0, 1e9)
    dark: float = _define_setting(0.0, 0, 1e9)
    flicker: float = _define_setting(0.0, 0, 0.5)
    imbalance: float = _define_setting(0.0, -0.5, 0.5)
    adc_bits: int = _define_setting(0, 0, 24)
    adc_range: float = _define_setting(1024.0, 1e-3, 1e9)
    speed: float = _define_setting(60.0, 1e-3, 1e9)
    drift_down: float = _define_setting(0.0, -1e6, 1e6)
    drift_right: float = _define_setting(0.0, -1e6, 1e6)

    def __post_init__(self) -> None:
        check_detector(self.detector)
        _validate_settings(vars(self))

    @property
    def full_scale(self) -> float:
        """The detector's maximum value, which is infinite without an ADC."""
        return 2**self.adc_bits - 1 if self.adc_bits else math.inf

    @property
    def white(self) -> float:
        """The nominal signal of one open pixel of a white scene, in the detector's units."""
        return self.full_scale / self.adc_range if self.adc_bits else 1.0

    @property
    def has_drift(self) -> bool:
        """Whether the scene moves between exposures."""
        return bool(self.drift_down or self.drift_right)

    def remove_drift(self) -> Bench:
        """Return this bench with a still scene, such as a calibration chart."""
        return replace(self, drift_down=0.0, drift_right=0.0)

    def remove_noise(self) -> Bench:
        """Return this bench without shot noise, read noise, flicker or an ADC."""
        return replace(self, photons=math.inf, read_noise=0.0, flicker=0.0, adc_bits=0)

    def illuminate_scene(self, scene: np.ndarray, exposure_index: int = 0) -> np.ndarray:
        """Apply the blur, the shift, the drift until `exposure_index` and the vignetting."""
        light = ndimage.gaussian_filter(scene.astype(np.float64), self.blur)
        drift = np.multiply((self.drift_down, self.drift_right), exposure_index / self.speed)
        if any(shift := drift + np.array((self.shift_down, self.shift_right))):
            light = ndimage.shift(light, shift, mode="reflect").clip(0)
        rows, columns = (np.arange(length) + 0.5 - length / 2 for length in scene.shape)
        squared_radius = 4 * (rows[:, None] ** 2 + columns**2) / np.square(scene.shape).sum()
        return light * (1 - self.falloff * squared_radius)

    def integrate_drift(
        self,
        scene: np.ndarray,
        transmit: Callable[[np.ndarray, slice], np.ndarray],
        exposure_count: int,
        start: int = 0,
    ) -> np.ndarray:
        """Return the light, (`exposure_count`, ...), of a sequence of exposures of `scene`.

        A drifting scene is interpolated linearly between keyframes, so the cost depends on the
        distance that it moves. A still scene has one call of `transmit`.

        Args:
            scene: (height, width), at its position in exposure 0.
            transmit: Takes a result of `illuminate_scene` and a slice of `range(exposure_count)`,
                and returns the light of those exposures, which is linear in the former.
            exposure_count: The length of the sequence.
            start: The number of exposures of this scene that precede the sequence.

        >>> def read_pixel(light, exposures):
        ...     return np.full(exposures.stop - exposures.start, light[0, 0])
        >>> bench = Bench(speed=1, drift_right=-1)
        >>> bench.integrate_drift(np.arange(9.0)[None], read_pixel, 3, start=1).round(3).tolist()
        [1.0, 2.0, 3.0]
        """
        if not self.has_drift:
            return transmit(self.illuminate_scene(scene), slice(0, exposure_count))
        interval = _KEYFRAME_DISTANCE * self.speed / math.hypot(self.drift_down, self.drift_right)
        step, total = int(np.clip(interval, 1, 2**40)), np.empty(0)
        for keyframe in range(-(start % step), exposure_count + step - 1, step):
            exposures = slice(max(keyframe - step + 1, 0), min(keyframe + step, exposure_count))
            light = transmit(self.illuminate_scene(scene, start + keyframe), exposures)
            if not len(total):
                total = np.zeros((exposure_count, *light.shape[1:]))
            weights = 1 - np.abs(np.arange(exposures.start, exposures.stop) - keyframe) / step
            total[exposures] += (light.T * weights).T
        return total

    def get_transmittance(self, table: np.ndarray = LEVELS) -> np.ndarray:
        """Return the SLM's transmittance, 0 to 1, at each drive level of the look-up `table`."""
        response = compute_gamma_response(self.gamma)[validate_table(table)]
        return np.asarray(1 / self.contrast + (1 - 1 / self.contrast) * response)

    def detect_light(self, light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Apply flicker, imbalance, shot noise, the dark level, read noise and the ADC to `light`.

        Args:
            light: (exposures, cell rows, cell columns), alternately negative and positive.
            rng: The source of the noise.

        Returns:
            The detector's values, of the same shape. With an ADC they are its counts.
        """
        lamp_gain = (1 + self.flicker * rng.standard_normal(len(light))).clip(0)
        lamp_gain[1::2] *= 1 + self.imbalance
        values = light * lamp_gain[:, None, None]
        if (photons_per_pixel := self.photons / _REFERENCE_AREA) < _MAX_PHOTONS_PER_PIXEL:
            values = rng.poisson(values.clip(0) * photons_per_pixel) / photons_per_pixel
        values = values + self.dark + self.read_noise * rng.standard_normal(light.shape)
        return np.rint(values * self.white).clip(0, self.full_scale) if self.adc_bits else values

    def compute_variance(self, values: np.ndarray) -> np.ndarray:
        """Return the variance that `detect_light` has at each of the detector's `values`."""
        light = (values / self.white - self.dark).clip(0)
        variance = light * _REFERENCE_AREA / self.photons + (self.flicker * light) ** 2
        quantisation_variance = 1 / 12 if self.adc_bits else 0
        return np.asarray((variance + self.read_noise**2) * self.white**2 + quantisation_variance)

    def collect_light(
        self, patterns: Patterns, scene: np.ndarray, table: np.ndarray = LEVELS, start: int = 0
    ) -> np.ndarray:
        """Return the noise-free light (exposures, cell rows, cell columns) that `patterns` pass.

        `table` is the SLM's look-up table, and `start` the number of earlier exposures of `scene`.
        """
        transmit = partial(transmit_light, patterns, self.get_transmittance(table))
        return self.integrate_drift(scene, transmit, patterns.exposure_count, start)

    def transmit_light(
        self, patterns: Patterns, light: np.ndarray, table: np.ndarray = LEVELS
    ) -> np.ndarray:
        """Return the result of `collect_light` for `light`, a still `illuminate_scene` result."""
        frames = slice(0, patterns.exposure_count)
        return transmit_light(patterns, self.get_transmittance(table), light, frames)

    def expose_scene(
        self,
        patterns: Patterns,
        scene: np.ndarray,
        rng: np.random.Generator,
        table: np.ndarray = LEVELS,
    ) -> Exposures:
        """Return the noisy exposures of `scene` under `patterns`, driven through `table`."""
        raw = self.detect_light(self.collect_light(patterns, scene, table), rng)
        return Exposures.read(patterns.build_manifest(), raw, full_scale=self.full_scale)

    def measure_scene(
        self,
        patterns: Patterns,
        scene: np.ndarray,
        rng: np.random.Generator,
        calibration: Calibration | None = None,
    ) -> np.ndarray:
        """Return the measurements (tile rows, tile columns, M) of a (height, width) `scene`.

        `calibration` provides the look-up table and the detector levels. Its gains are not applied.

        Raises:
            FewpixError: An exposure is saturated, or `calibration` is incompatible.
        """
        if calibration:
            calibration.check_compatible(patterns.sensing, patterns.size, self.detector)
        exposures = self.expose_scene(
            patterns, scene, rng, calibration.table if calibration else LEVELS
        )
        return exposures.capture(self.get_acquisition(patterns, calibration).levels).y

    def get_acquisition(self, patterns: Patterns, calibration: Calibration | None) -> Acquisition:
        """Return the look-up table and the detector levels with which this bench measures."""
        levels = calibration.levels if calibration and calibration.detector else Levels(self.white)
        table = (calibration.table if calibration else LEVELS).tolist()
        table = None if patterns.binary else table
        return Acquisition(self.detector, levels, table, multiplex=patterns.max_group_size)


def load_bench(bench: Bench | PathLike) -> Bench:
    """Return the bench for a preset name or a TOML file. A `Bench` is returned unchanged.

    The file sets any fields of `Bench`. Its optional key `preset` provides the other values.
    """
    from fewpix.config import read_toml

    if isinstance(bench, Bench):
        return bench
    if bench not in PRESETS and not Path(bench).is_file():
        raise FewpixError(f"'{bench}' is neither a bench file nor one of {', '.join(PRESETS)}")
    settings = {"preset": bench} if bench in PRESETS else read_toml(bench)[0]
    if (preset := str(settings.pop("preset", "ideal"))) not in PRESETS:
        raise FewpixError(f"{bench}: preset must be one of {', '.join(PRESETS)}, not {preset!r}")
    _validate_settings(settings, str(bench))
    return Bench(**(PRESETS[preset] | settings))


def _validate_settings(settings: dict[str, Any], source: str = "invalid bench setting") -> None:
    """Raise FewpixError, prefixed by `source`, unless `settings` are valid fields of `Bench`."""
    from fewpix.config import validate_config

    validate_config(_build_schema(), settings, source)


@cache
def _build_schema() -> type:
    """Return a strict pydantic model of the fields of `Bench`. pydantic is slow to import."""
    from pydantic import Field, create_model

    types: dict[str, Any] = {x.name: (x.type, Field(None, **x.metadata)) for x in fields(Bench)}
    return create_model("Bench", __config__={"strict": True, "extra": "forbid"}, **types)
