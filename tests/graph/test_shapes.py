"""The polyphase geometry of a convolution window."""

import numpy as np
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

from fewpix.graph.shapes import Extent, Window

PADS = st.integers(0, 4)
WINDOWS = st.builds(Window, st.integers(1, 11), st.integers(1, 5), PADS, PADS, st.booleans())


@given(WINDOWS, st.integers(1, 4))
def test_polyphase_window_matches_pytorch(window, tile_count):
    rng, input_extent = np.random.default_rng(0), Extent(window.step)
    output_count = window.get_output_extent(input_extent).get_length(tile_count)
    assume(output_count > 0)
    x, weight = rng.normal(size=input_extent.get_length(tile_count)), rng.normal(size=window.kernel)
    signal, kernel = torch.tensor(x)[None], torch.tensor(weight)[None, None]
    if window.transposed:
        uncropped = functional.conv_transpose1d(signal, kernel, stride=window.stride)[0]
        expected = uncropped[window.before : len(uncropped) - window.after]
    else:
        padded = functional.pad(signal, (window.before, window.after))
        expected = functional.conv1d(padded, kernel, stride=window.stride)[0]

    margin, taps = 20, np.pad(weight, (0, window.stride))[window.get_kernel_indices()]
    starts = [margin + window.get_first_input(index) for index in range(output_count)]
    actual = [
        np.pad(x, margin)[start:][: window.taps] @ taps[window.get_phase(index)]
        for index, start in enumerate(starts)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-9)
