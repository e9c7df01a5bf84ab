"""PSNR and SSIM against their definitions, on uniform images."""

import numpy as np
import pytest

from fewpix.metrics import compute_mean_psnr, compute_psnr, compute_ssim

DARK, BRIGHT = np.full((12, 12), 100, np.uint8), np.full((12, 12), 110, np.uint8)


def test_psnr_matches_definition():
    assert compute_psnr(DARK, BRIGHT) == pytest.approx(20 * np.log10(25.5))


def test_mean_psnr_ignores_padding():
    assert compute_mean_psnr([np.pad(DARK, (0, 4))], [BRIGHT]) == compute_psnr(DARK, BRIGHT)


def test_ssim_matches_definition():
    assert compute_ssim(DARK, BRIGHT) == pytest.approx((22000 + 2.55**2) / (22100 + 2.55**2))


def test_ssim_is_none_below_window_size():
    assert compute_ssim(DARK[:5], BRIGHT[:5]) is None
