"""Rounding and saturation in fixed-point formats, and the limits of exact sums."""

import numpy as np
import pytest

from fewpix.core.errors import FewpixError
from fewpix.graph.fixed_point import FixedPointFormat, check_exact_sum


def test_quantise_rounds_half_to_even_and_saturates():
    values = np.array([-9, -1.75, -0.25, 0.25, 0.75, 1.25, 9])
    assert FixedPointFormat(3, 1).quantise(values).tolist() == [-4, -4, 0, 0, 2, 2, 3]
    assert FixedPointFormat(3, 1, narrow=True).quantise(values).min() == -3
    assert FixedPointFormat(3, 1, signed=False).quantise(values).tolist() == [0, 0, 0, 0, 2, 2, 7]


@pytest.mark.parametrize(("left_shift", "right_shift"), [(16, 0), (0, -1), (0, 32)])
def test_shift_out_of_range_is_rejected(left_shift, right_shift):
    with pytest.raises(FewpixError, match=f"right shift {right_shift} "):
        check_exact_sum("sum", 1, [0, left_shift], right_shift)
