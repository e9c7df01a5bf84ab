"""A calibrated virtual bench with a 12-bit ADC, which supplies the front end's test inputs."""

from dataclasses import replace

import numpy as np
from skimage.data import camera

from fewpix.board.front_end.registers import ADC_MAX
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.optics.bench import load_bench
from fewpix.optics.exposures import Exposures
from fewpix.optics.response_calibration import calibrate_bench
from fewpix.sensing.patterns import Patterns

CLOCK_MHZ = 100
# In ADC codes.
AMPLIFIER_ZERO, LAMP_LEVEL, LAMP_ZERO = 2040, 3000, 40


class CalibratedBench:
    """The patterns of `model`, a virtual bench that displays them, and its calibration.

    The default `size` is not a multiple of the stride, so the tiles at two borders have distinct
    pattern scales.
    """

    def __init__(self, model, size=(10, 7), seed=0):
        self.model, self.size, self.rng = model, size, np.random.default_rng(seed)
        self.patterns = Patterns(model.sensing, size, model=model.name)
        self.manifest = self.patterns.build_manifest()
        max_flux = max(frame.sum() / 255 for frame in self.patterns.iterate_frames())
        self.bench = replace(
            load_bench("lab"),
            adc_bits=12,
            adc_range=2.2 * max_flux,
            dark=0.04 * max_flux,
            photons=1e9 / max_flux,
            imbalance=0.05,
        )
        # Gains and offsets of the size that a calibration from reference scenes would add.
        gain = self.rng.uniform(0.9, 1.1, model.sensing.kernel_count)
        offset = self.rng.uniform(-0.1, 0.1, model.sensing.kernel_count)
        calibration = calibrate_bench(self.bench, model.sensing, size)
        self.calibration = replace(calibration, gain=gain, offset=offset)

    def sample_scene(self):
        """Return a random crop of a photograph, from 0 to 1."""
        top, left = self.rng.integers(100, 300, 2)
        return camera()[top:, left:][: self.size[0], : self.size[1]] / 255

    def sample_adc(self, config, samples=1):
        """Return noisy ADC codes for a new scene, of shape (frames, samples, 2 channels)."""
        flux = self.bench.collect_light(self.patterns, self.sample_scene(), self.calibration.table)
        lamp_gain = np.ones(len(flux))
        if config.lamp:
            lamp_gain = self.rng.uniform(0.7, 1.2, len(flux) // 2).repeat(2)
            lamp_gain *= 1 if config.subtracted else self.rng.uniform(0.95, 1.05, len(flux))
        flux = flux * lamp_gain[:, None, None]
        detector = np.stack(
            [self.bench.detect_light(flux, self.rng).ravel() for _ in range(samples)], 1
        )
        if config.subtracted:
            # The amplifier is trimmed for balance. Its output is invalid in a pair's first frame.
            detector[1::2] = detector[1::2] / self.calibration.levels.balance - detector[::2]
            detector[::2] = ADC_MAX
        monitor = LAMP_ZERO + lamp_gain * (LAMP_LEVEL - LAMP_ZERO)
        channels = np.stack(np.broadcast_arrays(detector + config.zero, monitor[:, None]), -1)
        return np.rint(channels).clip(0, ADC_MAX).astype(int)

    def build_setup(self, config, clock_mhz=CLOCK_MHZ):
        """Return the `Setup` that decodes these patterns with this calibration."""
        frac_bits = self.model.decoder.input.fixed_format.frac_bits
        return Setup.for_decoding(self.manifest, config, clock_mhz, self.calibration, frac_bits)

    def import_capture(self, adc_codes, config):
        """Return the capture that `fewpix import` computes from `adc_codes`, in floating point."""
        detector, lamp = select_sampled_frames(adc_codes, config).mean(1).T
        values = detector - config.zero
        if config.lamp:
            values *= (config.lamp - config.lamp_zero) / (lamp - config.lamp_zero)
        exposures = Exposures.read(self.manifest, values, subtracted=config.subtracted)
        return exposures.capture(self.calibration)

    def compute_exact_measurements(self, adc_codes, config):
        """Return the calibrated, clipped and unrounded measurements, in decoder input LSBs."""
        capture = self.import_capture(adc_codes, config).apply_calibration(self.calibration)
        return capture.clip_to_limits()[0] / self.model.decoder.input.fixed_format.step


def select_sampled_frames(adc_codes, config):
    """Return the frames that the front end samples: with `subtracted`, each pair's second."""
    return adc_codes[1::2] if config.subtracted else adc_codes


def build_configs(**common_fields):
    """Return named configurations that cover every trigger mode and every detector mode."""
    lamp = {"lamp": LAMP_LEVEL, "lamp_zero": LAMP_ZERO}
    amplifier = {"subtracted": True, "zero": AMPLIFIER_ZERO}
    variants = {
        "plain": {},
        "confirmed": {"trigger": "confirm", "zero": 100, **lamp},
        "followed": {"trigger": "follow", "marker": True},
        "amplifier": {"marker": True, **amplifier},
        "amplifier-lamp": {"trigger": "follow", **amplifier, **lamp},
    }
    return {name: FrontEndConfig(**common_fields, **fields) for name, fields in variants.items()}
