"""The separable transform, against the operator of the same basis."""

import numpy as np
import pytest

from fewpix.sensing.basis import BASES
from fewpix.sensing.separable import SeparableTransform

pytestmark = [
    pytest.mark.parametrize("basis", BASES.values(), ids=BASES),
    pytest.mark.parametrize("size", [(1, 1), (5, 40), (32, 16), (37, 53)]),
]


def test_forward_matches_operator(basis, size):
    scene = np.random.default_rng(0).random(size)
    y = SeparableTransform(basis.functions, basis.tiling).forward(scene)
    np.testing.assert_allclose(y, basis.operator.forward(scene), atol=0.01)


def test_adjoint_is_transpose(basis, size):
    rng, transform = np.random.default_rng(0), SeparableTransform(basis.functions, basis.tiling)
    scene, y = rng.normal(size=size), rng.normal(size=(*basis.tiling.count_tiles(size), 256))
    expected = np.vdot(transform.forward(scene), y)
    assert np.vdot(scene, transform.adjoint(y, size)) == pytest.approx(expected)
