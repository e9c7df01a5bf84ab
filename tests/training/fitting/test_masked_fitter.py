"""`fit` of an adaptive model."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from skimage import data

import fewpix
from fewpix.graph.masked_quantisation import MASKED_BITS, quantise_masked_graph
from fewpix.io.images import write_image
from fewpix.metrics import compute_psnr
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.optics.bench import Bench
from fewpix.sensing.basis import BASES
from fewpix.training import loop, masked_loop
from fewpix.training.fitting import fit as fitting
from fewpix.training.fitting import fitter
from fewpix.training.fitting.masked_fitter import fit_axis_response, infer_masked_bits
from graphs import build_small_masked_model, generate_masked_input


@pytest.mark.parametrize("axis", [0, 1])
def test_response_follows_shift_of_its_axis(axis):
    basis = BASES["walsh"]
    torch.manual_seed(0)
    response = fit_axis_response(BenchEncoder(basis.operator, Bench(shift_down=2)), axis)
    expected = np.roll(np.pad(basis.functions, [(0, 0), (8, 8)]), 0 if axis else -2, 1)
    np.testing.assert_allclose(response.analysis, expected, atol=2e-3)
    np.testing.assert_allclose(response.synthesis, expected, atol=2e-3)


@pytest.mark.parametrize("name", BASES)
def test_bit_widths_are_inferred(name):
    samples = [generate_masked_input(BASES[name], (2, 2), np.random.default_rng(0))]
    graph = quantise_masked_graph(build_small_masked_model(name).reference, BASES[name], samples)
    inferred = infer_masked_bits(graph)
    assert vars(inferred) | {"first_weights": 0} == vars(MASKED_BITS[name]) | {"first_weights": 0}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Return a directory of images, and make the clock advance one second per call."""
    fake_time = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in (fitting, fitter, loop):
        monkeypatch.setattr(module, "time", fake_time)
    monkeypatch.setattr(masked_loop, "CALIBRATION_SCAN_COUNT", 8)
    for index, photograph in enumerate([data.astronaut(), data.coffee()]):
        write_image(tmp_path / f"{index}.png", photograph[:288:3, :288:3, 1])
    return tmp_path


def test_lapped_refit_undoes_blur_and_shift(photos):
    bench, scene = Bench(blur=0.6, shift_right=1), data.camera()[60:252:2, 140:332:2]
    result = fewpix.fit(photos, model="adaptive-fast", bench=bench, minutes=0.4)
    assert result.steps > 0
    before, after = (
        compute_psnr(
            model.reconstruct(model.measure(scene, bench=bench, ratio=0.2, rounds=5)), scene
        )
        for model in (fewpix.load("adaptive-fast"), result.model)
    )
    assert after > before + 3


@pytest.mark.slow
def test_walsh_refit_gains_on_noisy_bench_with_same_bit_widths(photos):
    bench = Bench(shift_right=1, photons=1e5)
    result = fewpix.fit(photos, model="hadamard-fast", bench=bench, minutes=2)
    assert result.psnr > result.start_psnr
    expected = infer_masked_bits(fewpix.load("hadamard-fast").decoder)
    assert infer_masked_bits(result.model.decoder) == expected
