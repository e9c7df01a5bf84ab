"""Training of the `best` family, and the resulting graph in hardware."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skimage import data

import fewpix
from fewpix.board.design import Design
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import build_cached_ip, restore_pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.networks.encoder import LappedEncoder
from fewpix.networks.export import copy_for_inference
from fewpix.training.initialisation import initialise_network
from fewpix.training.recipe import read_recipe

HEADER = (
    'family = "best"; readings = 6; network = { channels = 8, hidden = 8, blocks = 1, sensed = 4 }'
)
PHASE = 'steps = 8; optimiser = "soap"; kernel_rate = 1e-2; companion_weight = 1; flat_weight = 1'
PHASE += "; layer_rates = { sense = 1e-3 }"


@pytest.fixture(scope="module")
def model(images, tmp_path_factory):
    path = tmp_path_factory.mktemp("best") / "best.toml"
    path.write_text(f"{HEADER}; [[phase]]; batch = 2; patch = 32; {PHASE}".replace("; ", "\n"))
    return fewpix.train(path, images, path.with_suffix(".fewpix"))


@pytest.mark.slow
def test_data_consistency_uses_trained_kernels(model):
    kernels = model.sensing.kernels
    assert np.abs(kernels - LappedEncoder(6).to_operator().kernels).max() > 1e-3
    sense = torch.pixel_shuffle(torch.tensor(model.reference["sense"].weight), 4)[:, 0]
    np.testing.assert_allclose(-sense, kernels[-4:], atol=5e-4)


def test_initialisation_reproduces_pretrained_model(model, write_recipe):
    encoder, decoder = initialise_network(
        read_recipe(write_recipe(HEADER, "steps = 1; freeze_kernels = true"))[0], [model]
    )
    assert encoder.to_operator().identity == model.sensing.identity
    capture = model.measure(data.camera()[100:164, 200:280])
    for module in (decoder, copy_for_inference(decoder)):
        image = module(torch.tensor(capture.y).permute(2, 0, 1)[None])[0, 0].detach() * 256
        assert np.abs(image.clamp(0, 255).numpy() - model.reconstruct(capture, "float")).max() < 1


def test_companion_requires_trainable_kernels(write_recipe):
    with pytest.raises(fewpix.FewpixError, match="companion"):
        read_recipe(write_recipe(HEADER, f"{PHASE}; freeze_kernels = true"))


@pytest.mark.slow
def test_rtl_meets_planned_cycles_at_full_width(model):
    board = load_board()
    board = replace(board, resources=replace(board.resources, dsp=60, lut=40_000))
    design, capture = build_cached_ip(model, board, 256), model.measure(data.camera()[:, :256])
    result = model.decode(capture, "rtl", ip=design)
    np.testing.assert_array_equal(result.image, model.reconstruct(capture))
    planned = count_frame_cycles(restore_pipeline(model, Design.load(design)), capture.size)
    assert result.cycles == pytest.approx(planned, rel=0.005)


@pytest.mark.slow
def test_hls_output_matches_cpu(model):
    capture = model.measure(data.camera()[140:180, 240:275])
    np.testing.assert_array_equal(model.reconstruct(capture, "hls"), model.reconstruct(capture))
