"""Training patches and their synthetic stripes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fewpix.io.images import find_images
from fewpix.training.patches import PatchSampler


@pytest.fixture(scope="module")
def grey_patches(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "uniform.png"
    Image.new("L", (200, 200), 128).save(path)
    return PatchSampler([path])


def test_batches_depend_only_on_seed(images):
    patches = PatchSampler(find_images(images))
    first, repeated, other = (
        patches.sample_batch(40, 96, np.random.default_rng(s)) for s in (1, 1, 2)
    )
    assert first.shape == (40, 1, 96, 96)
    assert first.min() >= 0
    assert first.max() <= 1
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 140))
def test_striped_batches_are_valid_and_reproducible(grey_patches, seed, side_length):
    first, second = (
        grey_patches.sample_batch(2, side_length, np.random.default_rng(seed), striped=1)
        for _ in range(2)
    )
    assert first.shape == (2, 1, side_length, side_length)
    assert first.dtype == np.float32
    assert first.min() >= 0
    assert first.max() <= 1
    np.testing.assert_array_equal(first, second)


def test_stripes_are_fine_and_affect_requested_fraction(grey_patches):
    unstriped, mixed = (
        grey_patches.sample_batch(200, 64, np.random.default_rng(0), striped=s) for s in (0, 0.25)
    )
    stripes = (mixed - unstriped)[(mixed != unstriped).any((1, 2, 3)), 0]
    assert 30 < len(stripes) < 70
    power = np.abs(np.fft.fft2(stripes)) ** 2
    high_frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(64)] * 2)) > 0.07
    assert power[:, high_frequencies].sum() > 0.9 * power.sum()
