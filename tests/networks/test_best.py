"""The untrained `best` network."""

import pytest
import torch

import fewpix
from fewpix.networks import best
from fewpix.networks.encoder import LappedEncoder


def test_data_consistency_removes_measured_component():
    encoder, decoder = best.build_network(10, LappedEncoder(10).to_operator(), channels=8)
    correction = torch.nn.functional.pad(torch.randn(1, 16, 8, 8), [8] * 4)
    projected = correction + decoder.back(decoder.sense(correction))
    norms = (encoder(torch.pixel_shuffle(image, 4)).norm() for image in (projected, correction))
    assert next(norms) < 0.01 * next(norms)


def test_invalid_group_order_is_refused():
    with pytest.raises(fewpix.FewpixError, match="4 or 8, not 2"):
        best.build_network(10, LappedEncoder(10).to_operator(), turns=2)
