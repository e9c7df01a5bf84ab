"""`train` for the `adaptive` and `hadamard` families."""

import numpy as np
import pytest
import torch
from skimage import data

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.graph.masked_decoder import build_masked_graph
from fewpix.graph.onnx_session import OnnxSession
from fewpix.metrics import compute_psnr
from fewpix.networks.masked import MaskedBatch, MaskedGraphModule, MatrixTransform, build_network
from fewpix.sensing.basis import BASES
from fewpix.sensing.masked_input import pack_decoder_input
from fewpix.training import masked_loop
from fewpix.training.patches import PatchSampler
from fewpix.training.recipe import Phase, read_recipe
from fewpix.training.scan_pool import ScanPool
from fewpix.training.whole_image_pool import WholeImagePool

TINY = "network = { channels = 8, hidden = 8, blocks = 1, policy_width = 8 }"
IMAGE = data.camera()[100:164, 200:264]


@pytest.fixture(autouse=True)
def shorten_calibration(monkeypatch):
    monkeypatch.setattr(masked_loop, "CALIBRATION_SCAN_COUNT", 4)


def build_random_network(basis, seed=0):
    torch.manual_seed(seed)
    network = build_network(BASES[basis], 8, 8, 2, 1, 8)
    for parameter in network.decoder.parameters():
        parameter.data.normal_(0, 0.1)
    return network


@pytest.mark.parametrize("basis", BASES)
def test_decoder_equals_its_graph(basis):
    network, rng = build_random_network(basis), np.random.default_rng(0)
    mask = rng.random((2, 3, 256)) < 0.3
    y = BASES[basis].analyse_image(rng.random((32, 48))) * mask
    packed = pack_decoder_input(y, mask, 12)
    planes = (torch.from_numpy(x).permute(2, 0, 1)[None] for x in (y, packed[..., 256:512]))
    y_plane, gain = (torch.pixel_shuffle(plane, 16) for plane in planes)
    transform = MatrixTransform.from_basis(BASES[basis], y_plane)
    batch = MaskedBatch(y_plane, gain, torch.full([1] * 4, 12 / 255), transform)
    graph = build_masked_graph(network.decoder.export_weights(), BASES[basis])
    (expected,) = OnnxSession(graph, ["image"])(packed)
    for module in network.decoder, MaskedGraphModule(graph):
        np.testing.assert_allclose(module(batch).detach()[0], expected, atol=2e-5)


def test_graph_initialises_decoder():
    expected = build_random_network("walsh").decoder.export_weights()
    decoder = build_random_network("walsh", seed=1).decoder
    decoder.load_from_graph(build_masked_graph(expected, BASES["walsh"]))
    for name, weight in decoder.export_weights().items():
        np.testing.assert_allclose(weight, expected[name], atol=1e-6)


def test_pool_masks_grow_and_hide_other_coefficients(images):
    phase, rng = Phase(steps=1, patch=32), np.random.default_rng(0)
    patches = PatchSampler(sorted(images.glob("*.png")))
    pool = ScanPool(BASES["walsh"], patches, phase, 32, 4, torch.device("cpu"))
    for _ in range(20):
        scenes, batch = pool.sample_batch(rng)
        expected = batch.transform.analyse_images(scenes) * batch.gain
        torch.testing.assert_close(batch.y, expected)
        pool.advance_scans(torch.rand_like(scenes), rng)
        masks = pool.planes[3, pool.indices]
        assert (masks >= batch.gain).all()
        assert (
            masks.sum((1, 2, 3)).numpy() >= (4 * pool.counts[pool.indices]).clip(0, 1024) - 1
        ).all()


def test_every_pass_starts_from_the_measurements(images):
    patches, rng = PatchSampler(sorted(images.glob("*.png"))), np.random.default_rng(0)
    pool = WholeImagePool(patches, Phase(steps=1, patch=32), 1, torch.device("cpu"))
    for _ in range(40):
        scenes, batch = pool.sample_batch(rng)
        padded = pool.pending[-1].next_pass.pad_images(scenes)
        assert batch.project(batch.initial - padded).abs().max() < 1e-3
        assert pool.complete_pass(torch.randn_like(padded)).shape == scenes.shape
    assert max(state.pass_index for state in pool.pending) > 2


def test_training_improves_scans(write_recipe, images, tmp_path):
    scores = []
    for step_count in 1, 80:
        phase = f'steps = {step_count}; optimiser = "adam"; filter_rate = 0.01; whole_image = 0.1'
        model = fewpix.train(
            write_recipe(f'family = "hadamard"; {TINY}', phase), images, tmp_path / "m"
        )
        capture = model.measure(IMAGE, ratio=0.02, uniform=True)
        scores.append(compute_psnr(fewpix.load(tmp_path / "m").reconstruct(capture), IMAGE))
    assert scores[1] > scores[0] + 0.05


def test_parent_initialises_decoder_and_policy(write_recipe, images, tmp_path):
    rates = "steps = 1; filter_rate = 1e-9; other_rate = 1e-9; kernel_rate = 1e-9"
    phases = (
        f'optimiser = "soap"; {rates}',
        f'optimiser = "adam"; {rates}; quantised = true; bench = "dim"',
    )
    recipe = write_recipe('family = "adaptive"; parent = "adaptive-fast"', *phases)
    model, parent = fewpix.train(recipe, images, tmp_path / "m"), fewpix.load("adaptive-fast")
    expected, actual = (m.reference["stages.1.head"].weight for m in (parent, model))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(
        model.policy.weights["input"], parent.policy.weights["input"], atol=1e-4
    )
    capture = parent.measure(IMAGE, ratio=0.1, rounds=3)
    assert compute_psnr(model.reconstruct(capture), parent.reconstruct(capture)) > 38


@pytest.mark.parametrize(
    ("header", "phase", "message"),
    [
        ('family = "adaptive"; readings = 26', "", "fixed basis"),
        ('family = "adaptive"; network = { sensed = 2 }', "", "no setting 'sensed'"),
        ('family = "adaptive"; network = { hidden = 12 }', "", "multiples of 8"),
        ('family = "adaptive"; parent = "fast-10"', "", "no layers"),
        ('family = "hadamard"', "ragged = 0.5", "ragged"),
        ('family = "fast"; readings = 3', "whole_image = 0.1", "whole_image"),
        ('family = "fast"; readings = 3; parent = "adaptive-fast"', "", "is adaptive"),
    ],
)
def test_invalid_recipe_is_refused(write_recipe, images, tmp_path, header, phase, message):
    with pytest.raises(FewpixError, match=message):
        fewpix.train(write_recipe(header, f"steps = 1; {phase}"), images, tmp_path / "m")


def test_bit_widths_default_to_those_of_the_basis(write_recipe):
    recipe, _ = read_recipe(write_recipe('family = "hadamard"; bits = { sums = 13 }', "steps = 1"))
    assert (recipe.bits.transform_weights, recipe.bits.sums) == (2, 13)
