"""Validation of the quantiser's bit widths."""

import pytest

from fewpix.core.errors import FewpixError
from fewpix.graph.quantiser import Bits


@pytest.mark.parametrize("bits", [1, 17])
def test_unsupported_bit_width_is_rejected(bits):
    with pytest.raises(FewpixError, match=f"weights of {bits} bits"):
        Bits(weights=bits)
