"""The front end's fixed-point model, compared with `import` and calibration in floating point."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fewpix
from fewpix.board.front_end.setup import Setup
from fewpix.core.errors import FewpixError
from fewpix.optics.response_calibration import CalibrationPatterns
from fewpix.sensing.calibration import Levels
from fewpix.sensing.patterns import Patterns
from graphs import build_small_model
from light import CalibratedBench, build_configs, select_sampled_frames

CONFIGS = build_configs(slm_hz=1400, samples=3)
DEFAULT_CONFIG = CONFIGS["plain"]
MAX_ERROR = 0.56  # in decoder input LSBs


def compute_max_error(light: CalibratedBench, config, adc_codes):
    """Return the largest error of a quantised measurement, in LSBs. Rounding alone gives 0.5."""
    exact = light.compute_exact_measurements(adc_codes, config)
    quantised = light.build_setup(config).codes(*select_sampled_frames(adc_codes, config).sum(1).T)
    return np.abs(quantised.reshape(exact.shape) - exact).max()


@pytest.mark.parametrize(
    ("name", "size"), [("fast-10", (50, 67)), ("aefd-10", (33, 48)), ("pcs-mse-10", (33, 40))]
)
def test_quantised_measurements_match_import(name, size):
    light = CalibratedBench(fewpix.load(name), size)
    assert len(np.unique(light.build_setup(DEFAULT_CONFIG).tiles[:, 1])) > 4
    for config in CONFIGS.values():
        assert compute_max_error(light, config, light.sample_adc(config, 3)) <= MAX_ERROR


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-6, 6), st.floats(-6, 6), st.sampled_from([-1, 1]))
def test_result_is_invariant_to_gain_factorisation(flat_exponent, white_exponent, sign):
    light = CalibratedBench(build_small_model())
    reference, flat, white = light.calibration, sign * 10**flat_exponent, -(10**white_exponent)
    light.calibration = replace(
        reference,
        flat=reference.flat * flat,
        gain=reference.gain / flat * white,
        offset=reference.offset / flat,
        levels=replace(reference.levels, white=reference.levels.white * white),
    )
    assert (
        compute_max_error(light, DEFAULT_CONFIG, light.sample_adc(DEFAULT_CONFIG, 3)) <= MAX_ERROR
    )


def test_levels_work_as_calibration():
    light = CalibratedBench(build_small_model())
    adc_codes = light.sample_adc(DEFAULT_CONFIG, 3)
    setup = Setup.for_decoding(light.manifest, DEFAULT_CONFIG, 100, light.calibration.levels, 6)
    exact = light.import_capture(adc_codes, DEFAULT_CONFIG).clip_to_limits()[0] * 64
    assert np.abs(setup.codes(*adc_codes.sum(1).T).reshape(exact.shape) - exact).max() <= MAX_ERROR


def test_unsupported_patterns_and_calibrations_are_refused():
    light = CalibratedBench(build_small_model())
    sensing, manifest, reference = light.model.sensing, light.manifest, light.calibration
    outlier_flat = reference.flat.copy()
    outlier_flat[0, 0] *= 100
    for patterns, calibration, message in [
        (Patterns(sensing, light.size, "array").build_manifest(), reference, "one photodiode"),
        (
            CalibrationPatterns(sensing, light.size).build_manifest(),
            reference,
            "calibration frames",
        ),
        (replace(manifest, pairs=manifest.pairs[::-1]), reference, "in the order"),
        (Patterns(sensing, light.size, multiplex=True).build_manifest(), reference, "multiplexed"),
        (Patterns(sensing, (12, 7)).build_manifest(), reference, "for 10x7 images"),
        (Patterns(sensing, (260, 256)).build_manifest(), Levels(), "4160 tiles"),
        (manifest, replace(reference, flat=outlier_flat), "flat-field gains"),
        (manifest, replace(reference, offset=reference.offset + 1e4), "gains or offsets"),
        (manifest, replace(reference, gain=reference.gain * 0), "gains or offsets"),
        (manifest, Levels(1e9), "gains or offsets"),
        (manifest, Levels(4, 3), "not those of the front end's ADC"),
    ]:
        with pytest.raises(FewpixError, match=message):
            Setup.for_decoding(patterns, DEFAULT_CONFIG, 100, calibration, 6)
