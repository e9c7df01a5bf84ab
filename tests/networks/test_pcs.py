"""The `pcs` network."""

import numpy as np
import torch
from torch.nn import functional

from fewpix.networks import pcs
from fewpix.networks.encoder import LappedEncoder


def test_encoder_equals_padded_convolution():
    encoder, _ = pcs.build_network(3, None)
    scenes = torch.rand(2, 1, 48, 32)
    expected = functional.conv2d(scenes, encoder.get_kernels()[:, None], stride=16, padding=16)
    torch.testing.assert_close(encoder(scenes), expected, atol=1e-4, rtol=0)
    assert encoder.to_operator().get_sampling_ratio((256, 256)) == 17 * 17 * 3 / 256**2


def test_training_mode_matches_evaluation_mode():
    torch.manual_seed(0)
    _, decoder = pcs.build_network(3, None)
    y = torch.randn(2, 3, 3, 4)
    assert not any(name.endswith("bias") for name, _ in decoder.named_parameters())
    torch.testing.assert_close(decoder.train()(y), decoder.eval()(y))


@torch.no_grad()
def test_closed_form_weights_recover_smooth_scene():
    encoder, decoder = pcs.build_network(26, LappedEncoder(26).to_operator())
    rows, columns = np.mgrid[:64, :80]
    scene = torch.tensor(0.5 + 0.3 * np.sin(rows / 9) * np.cos(columns / 13)).float()
    image = decoder(encoder(scene[None, None]))[0, 0] * 256 / 255
    assert (image - scene)[24:-24, 24:-24].abs().max() < 0.02
