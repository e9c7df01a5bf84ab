"""Validation and weight rounding of the Conv operator."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Conv
from fewpix.graph.shapes import Window
from graphs import build_small_model

WEIGHT_FORMAT = FixedPointFormat(6, 4, narrow=True)
WINDOWS = st.builds(Window, st.integers(3, 5), st.integers(1, 2))


def replace_first_conv(**fields):
    """Return the small model's decoder with `fields` replaced in its first convolution."""
    y, conv, *other_nodes = build_small_model().decoder
    assert isinstance(conv, Conv)
    return Graph((y, replace(conv, **fields), *other_nodes))


def build_random_conv(window, transposed):
    weight = np.random.default_rng(0).uniform(-1, 1, (12, 3, window.kernel, window.kernel))
    return Conv(
        name="conv",
        weight=weight.astype(np.float32),
        bias=np.zeros(12, np.float32),
        windows=(replace(window, transposed=transposed),) * 2,
        weight_format=WEIGHT_FORMAT,
    )


def test_accumulator_overflow_is_rejected():
    with pytest.raises(FewpixError, match=r"accumulator bound \d+ must be below 2\*\*24"):
        replace_first_conv(weight_format=FixedPointFormat(16, 20, narrow=True))


def test_non_finite_parameters_are_rejected():
    with pytest.raises(FewpixError, match="not finite"):
        replace_first_conv(bias=np.full(4, np.nan, np.float32))


@pytest.mark.parametrize("window", [Window(8, 2, 3, 3, True), Window(2, 1, 0, 1)])
def test_mirrored_border_must_be_one_position(window):
    weight = np.zeros((4, 5, window.kernel, window.kernel), np.float32)
    with pytest.raises(FewpixError, match="mirrored border"):
        replace_first_conv(windows=(window, window), weight=weight)


@given(WINDOWS, st.booleans())
def test_compensated_rounding_reduces_output_error(window, transposed):
    node, rng = build_random_conv(window, transposed), np.random.default_rng(1)
    correlated = rng.normal(size=(1, 80, 80)).cumsum(1).cumsum(2) * [[[1]], [[-2]], [[0.5]]]
    training, validation = (node.sample_windows(correlated, 2000, rng) for _ in range(2))

    def compute_error(weight):
        taps = node.gather_taps(weight - node.weight).reshape(-1, node.tap_count)
        return np.square(validation @ taps.T).mean()

    weight = node.round_weights(training).weight
    np.testing.assert_array_equal(WEIGHT_FORMAT.round_values(weight), weight)
    assert compute_error(weight) < 0.6 * compute_error(WEIGHT_FORMAT.round_values(node.weight))


@given(WINDOWS)
def test_rounding_preserves_filter_sums(window):
    node = build_random_conv(window, False)
    errors = node.round_parameters(FixedPointFormat(8, 8)).weight - node.weight
    assert np.abs(errors).max() < WEIGHT_FORMAT.step
    assert np.abs(errors.sum((1, 2, 3))).max() <= WEIGHT_FORMAT.step / 2 + 1e-5


@pytest.mark.parametrize("gain", [1, 4])
def test_replicated_border_keeps_zero_sums(gain):
    """With `gain` 4, weights saturate."""
    node, rng = build_random_conv(Window(3, 1, 1, 1), False), np.random.default_rng(1)
    weight = gain * (node.weight - node.weight.mean((1, 2, 3), keepdims=True))
    node = replace(node, weight=weight, mirror=np.ones((2, 3)))
    rounded = node.round_weights(rng.normal(size=(200, node.tap_count))).weight
    np.testing.assert_array_equal(WEIGHT_FORMAT.round_values(rounded), rounded)
    np.testing.assert_array_equal(rounded.sum((1, 2, 3)), 0)


def test_negative_mirror_needs_narrow_input():
    nodes = list(build_small_model().decoder)
    nodes[2] = replace(nodes[2], mirror=np.ones((2, 4)))
    Graph(tuple(nodes))
    nodes[2] = replace(nodes[2], mirror=-np.ones((2, 4)))
    with pytest.raises(FewpixError, match="negative sign"):
        Graph(tuple(nodes))
