"""Recordings of whole-image patterns that have no pattern directory."""

import numpy as np
import pytest
from skimage.data import camera

from fewpix import FewpixError
from fewpix.io.recording_format import RecordingFormat
from fewpix.optics.bare_recording import read_bare_capture
from fewpix.whole_image.operator import BasisOperator

SCENE = camera()[::16, ::16] / 255
OPERATOR = BasisOperator.create("hadamard", SCENE.shape)
DARK = 70.5
ALL_Y = OPERATOR.forward(SCENE).astype(float)
Y = ALL_Y[:120]
POSITIVE, NEGATIVE = DARK + (Y[0] + Y) / 2, DARK + (Y[0] - Y) / 2
PAIRS = np.stack([POSITIVE, NEGATIVE], 1)


def read_capture(values, operator=OPERATOR, **options):
    return read_bare_capture(values, RecordingFormat(**options), operator, is_prefix=True)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (Y, {}),
        (-Y, {"subtracted": True, "positive_first": True}),
        (PAIRS.ravel(), {"positive_first": True}),
        (PAIRS[:, ::-1].ravel(), {"negative_first": True}),
        (PAIRS, {"positive_first": True, "layout": "rows"}),
        (PAIRS.T.ravel(), {"positive_first": True, "layout": "halves"}),
        (PAIRS.repeat(3), {"positive_first": True, "samples": 3}),
        (np.outer(PAIRS, [0.5, 1.5]), {"positive_first": True, "average_bands": True}),
        (POSITIVE - DARK, {"unpaired": True}),
    ],
)
def test_forms_give_signed_measurements(values, options):
    np.testing.assert_allclose(read_capture(values, **options).y, Y, atol=1e-3)


def test_unpaired_dark_level_is_removed():
    assert np.abs(read_capture(POSITIVE, unpaired=True).y - Y).max() < DARK / 20


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (PAIRS.ravel(), {}, "raw exposures"),
        (PAIRS, {}, "raw exposures"),
        (POSITIVE, {}, "raw exposures"),
        (PAIRS, {"positive_first": True}, '`layout="rows"`'),
        (PAIRS.ravel(), {"negative_first": True}, "`positive_first=True` instead"),
        (PAIRS.ravel(), {"unpaired": True}, "these are pairs"),
        (PAIRS.repeat(2), {"positive_first": True}, "`samples=`"),
        (PAIRS.T.ravel(), {"positive_first": True}, "not pairs"),
        (np.delete(PAIRS, 101), {"positive_first": True}, "239 exposures"),
        (np.delete(ALL_Y, 101), {}, "1023 exposures"),
        (np.tile(ALL_Y, 2), {"repeats": 1}, "`positive_first=True`"),
        (Y, {"positive_first": True}, "not pairs"),
        (-Y, {}, "negative scene"),
        (Y.repeat(4), {}, "`samples=4`"),
        (np.tile(Y, 3), {}, "`repeats=3`"),
        (np.stack([Y, Y, Y]), {}, "`repeats=3`"),
        (np.c_[np.arange(120), Y], {}, "`column=`"),
    ],
)
def test_wrong_option_is_refused(values, options, message):
    with pytest.raises(FewpixError, match=message):
        read_capture(values, **options)


@pytest.mark.parametrize("tail", [[], [np.nan] * 9])
def test_stop_within_pair(tail):
    with pytest.warns(UserWarning, match="stopped early: 100 of"):
        capture = read_capture(np.r_[PAIRS.ravel()[:101], tail], positive_first=True)
    np.testing.assert_allclose(capture.y, Y[:50], atol=1e-3)


def test_repeats_give_noise_of_each_band():
    noise = np.array([2.0, 20.0])
    errors = np.random.default_rng(0).normal(size=(4, 120, 2)) * noise / 255 * OPERATOR.norms[0]
    capture = read_capture(Y[:, None] + errors, repeats=4)
    np.testing.assert_allclose(capture.noise, noise / 2, rtol=0.15)


def test_unpaired_haar_is_refused():
    with pytest.raises(FewpixError, match="Hadamard and Fourier"):
        read_capture(POSITIVE, BasisOperator.create("haar", SCENE.shape), unpaired=True)


def test_adc_limit_warns():
    with pytest.warns(UserWarning, match="reach 4095"):
        read_capture((7.5 * PAIRS.ravel()).clip(0, 4095), positive_first=True)
