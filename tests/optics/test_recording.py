"""The layouts of a recording: sample counts, pair order and matrix orientation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix import Exposures, FewpixError
from graphs import build_small_model

MODEL = build_small_model()
MANIFEST = MODEL.patterns((8, 11)).build_manifest()
VALUES = np.random.default_rng(0).random(MANIFEST.exposure_count).round(6)
PAIRS = VALUES.reshape(-1, 2)


def assert_values(raw, **options):
    np.testing.assert_allclose(Exposures.read(MANIFEST, raw, **options).values.ravel(), VALUES)


@given(skip=st.integers(0, 3), start=st.integers(0, 70), tail=st.integers(0, 70))
def test_samples_are_selected_and_averaged(skip, start, tail):
    samples = np.pad(VALUES[:, None] + (-0.1, 0.3, -0.2), ((0, 0), (skip, 0)), constant_values=255)
    trace = np.pad(samples.ravel(), (start, tail), constant_values=np.nan)
    assert_values(trace, samples=skip + 3, skip=skip, start=start)


@pytest.mark.parametrize(
    ("raw", "options"),
    [
        (PAIRS, {"layout": "rows"}),
        (PAIRS.T, {"layout": "columns"}),
        (PAIRS.T.ravel(), {"layout": "halves"}),
        (PAIRS.T[::-1].ravel(), {"layout": "halves", "positive_first": True}),
        (PAIRS[:, ::-1].ravel(), {"positive_first": True}),
        (VALUES[:, None] + (-1, 1), {"samples": 2}),
        ((VALUES[:, None] + (-1, 1)).T, {"samples": 2, "layout": "columns"}),
        (VALUES[:, None, None].repeat(3, 0), {"samples": 3}),
        (VALUES[:, None, None, None].repeat(3, 3), {}),
    ],
)
def test_layouts(raw, options):
    assert_values(raw, **options)


@pytest.mark.parametrize(
    ("raw", "options", "message"),
    [
        (VALUES.repeat(8), {}, "`samples=8`"),
        (VALUES.repeat(8), {"samples": 4}, "`samples=8`"),
        (np.ones(65), {}, "`start=N`"),
        (VALUES, {"start": 1}, "59 exposures after `start=1`"),
        (VALUES, {"subtracted": True}, "omit `subtracted=True`"),
        (PAIRS, {}, '`layout="rows"`'),
        (np.ones((8, 60)), {}, '`layout="columns"` `samples=8`'),
        (VALUES, {"skip": 1}, "`skip=1`"),
        (VALUES, {"layout": "diagonal"}, "`layout=` must be one of"),
        (VALUES, {"full_scale": np.nan}, "`full_scale=`"),
    ],
)
def test_errors_name_the_keyword(raw, options, message):
    with pytest.raises(FewpixError, match=message):
        Exposures.read(MANIFEST, raw, **options)
