"""The `mmse` and `tv` baselines."""

import tracemalloc

import numpy as np
import pytest
from skimage.data import astronaut, camera

import fewpix
from fewpix import Capture, FewpixError, baseline
from fewpix.baselines import mmse
from fewpix.metrics import compute_psnr
from fewpix.sensing.operator import SensingOperator, Tiling

IMAGE = camera()[100:228:2, 180:340:2]


@pytest.mark.parametrize(
    ("method", "count", "size"), [("mmse", 1024, (64, 64)), ("tv", 64, (256, 200))]
)
def test_peak_memory_of_whole_frame_patterns(method, count, size):
    kernels = np.random.default_rng(0).choice(np.float32([-1, 1]), (count, *size))
    sensing = SensingOperator(kernels, Tiling(max(size)))
    capture = Capture(sensing.forward(camera()[: size[0], : size[1]] / 255), size, sensing)
    tracemalloc.start()
    try:
        baseline(capture, method)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6


def test_baselines_outperform_adjoint_on_random_kernels():
    sensing = SensingOperator(np.random.default_rng(0).normal(size=(20, 9, 9)) / 9, Tiling(9))
    capture = Capture(sensing.forward(IMAGE / 255), IMAGE.shape, sensing)
    adjoint = compute_psnr(255 * sensing.adjoint(capture.y, IMAGE.shape), IMAGE)
    linear, tv = (compute_psnr(baseline(capture, method).image, IMAGE) for method in ("mmse", "tv"))
    assert tv > linear > adjoint + 10


def test_noise_level_improves_colour_reconstruction():
    image = astronaut()[:96:2, 160:288:2]
    capture = fewpix.load("fast-10").measure(image, noise=60)
    psnr_with_noise_level, psnr_without_noise_level = (
        compute_psnr(baseline(capture, noise=noise).image, image) for noise in (60, 0)
    )
    assert psnr_with_noise_level > psnr_without_noise_level + 0.5


def test_invalid_method_and_noise_are_refused():
    capture = fewpix.load("fast-10").measure(IMAGE)
    with pytest.raises(FewpixError, match="mmse, tv"):
        baseline(capture, "wavelets")
    with pytest.raises(FewpixError, match="not nan"):
        baseline(capture, noise=float("nan"))


def test_dim_frames_share_cached_solvers():
    model, scene = fewpix.load("fast-10"), IMAGE[:32, :32] / 255
    mmse._get_solver.cache_clear()
    for brightness in np.linspace(0.02, 0.024, 12):
        baseline(model.measure(scene * brightness), noise=0.5, dtype="float32")
    statistics = mmse._get_solver.cache_info()
    assert statistics.hits + statistics.misses >= 12
    assert statistics.misses <= 4
