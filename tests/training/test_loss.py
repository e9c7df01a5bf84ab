"""The terms of the training loss."""

import pytest
import torch

from fewpix.training.loss import Loss
from fewpix.training.recipe import Phase


def test_flat_weight_penalises_outlier_on_uniform_patch_only():
    scenes = torch.stack([torch.full((1, 8, 8), 0.5), torch.rand(1, 8, 8) / 2 + 0.25])
    images = scenes * 255 / 256
    images[:, 0, 0, 0] += 0.01
    baseline, weighted = (
        Loss(Phase(steps=1, flat_weight=weight))(images, scenes) for weight in (0, 6)
    )
    assert float(weighted - baseline) == pytest.approx(6 * 0.01 / 2, rel=1e-2)
