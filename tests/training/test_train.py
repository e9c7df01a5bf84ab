"""`train`: convergence, resumption, distributed training and errors."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from skimage import data
from skimage.data import camera

import fewpix
from fewpix.core.errors import FewpixError
from fewpix.graph.onnx_session import OnnxSession
from fewpix.io.images import convert_to_scene
from fewpix.metrics import compute_psnr
from fewpix.networks.vgg import compute_feature_distance
from fewpix.training import fixed_point
from fewpix.training import train as training
from fewpix.training.initialisation import initialise_network, load_pretrained
from fewpix.training.recipe import read_recipe
from mock_vgg import write_mock_vgg
from round_trip import compute_model_psnr

IMAGE = data.camera()[100:164, 200:280]


INTERRUPTED_SCRIPT = """
import os, signal, sys
import fewpix
from fewpix.training import checkpoint, loop

def save_and_kill(path, step, *state, save=checkpoint.save_checkpoint):
    save(path, step, *state)
    if path.name.startswith("phase2") and step == 3:
        os.kill(os.getpid(), signal.SIGKILL)

loop.CHECKPOINT_INTERVAL_SECONDS, checkpoint.save_checkpoint = 0, save_and_kill
fewpix.train(*sys.argv[1:])
"""


RANK_REPORT_SCRIPT = """
import os, sys
from pathlib import Path
import fewpix
from fewpix.training.patches import PatchSampler

batches_drawn = []
def record_batch(*options, draw=PatchSampler.sample_batch):
    batches_drawn.append(draw(*options))
    return batches_drawn[-1]

PatchSampler.sample_batch = record_batch
model = fewpix.train(*sys.argv[1:])
report = f"{model.identity} {len(batches_drawn[0])} {batches_drawn[0].sum()}"
Path(f"{sys.argv[3]}.rank{os.environ['RANK']}").write_text(report)
"""


@pytest.fixture
def exported_decoders(monkeypatch):
    """Return a list that records the PyTorch decoders that `train` exports."""
    decoders, export = [], training.export_graph
    monkeypatch.setattr(
        training,
        "export_graph",
        lambda *arguments: decoders.append(arguments[0]) or export(*arguments),
    )
    return decoders


def assert_matches_pytorch(model, decoder):
    y = model.sensing.forward(convert_to_scene(IMAGE))
    with torch.no_grad():
        expected = decoder.eval()(torch.tensor(y).permute(2, 0, 1)[None])[0].numpy()
    tolerance = 2e-3 * np.abs(expected).max()
    np.testing.assert_allclose(OnnxSession(model.reference)(y)[0], expected, atol=tolerance)


def test_training_improves_psnr_and_saves_model(write_recipe, images, tmp_path, exported_decoders):
    phase = 'steps = 80; optimiser = "soap"; filter_rate = 5e-3; filter_limit = 0.12'
    path = write_recipe(
        'family = "pcs"; readings = 10', phase, "steps = 2; quantised = true; filter_rate = 1e-4"
    )
    encoder, decoder = initialise_network(read_recipe(path)[0], [])
    initial = (
        decoder(encoder(torch.tensor(convert_to_scene(IMAGE))[None, None]))[0, 0].detach() * 256
    )

    trained = fewpix.train(path, images, tmp_path / "out.fewpix", images)

    model = fewpix.load(tmp_path / "out.fewpix")
    assert (model.identity, model.recipe) == (trained.identity, path.read_text())
    assert (
        compute_model_psnr(model, IMAGE) > compute_psnr(initial.numpy().clip(0, 255), IMAGE) + 0.3
    )
    assert_matches_pytorch(model, exported_decoders[0])
    assert np.abs(model.reference["block.2"].weight).max() == pytest.approx(0.12, abs=1e-3)
    assert not list(tmp_path.glob("*.checkpoints"))


@pytest.mark.slow
def test_killed_run_resumes_to_identical_model(write_recipe, tiny_header, images, tmp_path, capsys):
    path = write_recipe(
        tiny_header,
        "steps = 4; noise = 5",
        'steps = 24; noise = 5; optimiser = "soap"',
        "steps = 2; quantised = true",
    )
    output = tmp_path / "killed.fewpix"
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-c", INTERRUPTED_SCRIPT, path, images, output]
    assert subprocess.run(command, env=os.environ | threads).returncode == -signal.SIGKILL
    assert not output.exists()

    resumed = fewpix.train(path, images, output)

    progress = capsys.readouterr().err
    assert "3/24" in progress
    assert " 0/24" not in progress
    assert (
        resumed.identity == fewpix.train(path, images, tmp_path / "uninterrupted.fewpix").identity
    )


@pytest.mark.slow
def test_two_processes_split_batches_and_agree(write_recipe, tiny_header, images, tmp_path):
    path, output = (
        write_recipe(tiny_header, 'steps = 6; optimiser = "soap"'),
        tmp_path / "out.fewpix",
    )
    (tmp_path / "run.py").write_text(RANK_REPORT_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", "run.py", path, images, output],
        cwd=tmp_path,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=600,
    )
    reports = [(tmp_path / f"out.fewpix.rank{rank}").read_text().split() for rank in (0, 1)]
    identities, batches, first_patches = zip(*reports, strict=True)
    assert set(identities) == {fewpix.load(output).identity}
    assert batches == ("1", "1")
    assert first_patches[0] != first_patches[1]


def test_two_stage_schedule_trains_all_layers_and_folds_batch_norm(
    write_recipe, images, tmp_path, exported_decoders, monkeypatch
):
    paper = 'optimiser = "adam"; loss = "mse"; batch_statistics = true; drop_every = 2; steps = 3'
    paper += "; filter_rate = 1e-4; kernel_rate = 1e-4; other_rate = 1e-4"
    path = write_recipe(
        'family = "aefdr"; readings = 3; start = "random"', f"{paper}; skip_refiner = true", paper
    )
    changed_names, run_phase = [], training.Trainer.run_phase

    def record_changes(trainer, *arguments):
        network = trainer.network
        before = {name: value.clone() for name, value in network.state_dict().items()}
        run_phase(trainer, *arguments)
        changed_names.append(
            {n for n, value in network.state_dict().items() if (value != before[n]).any()}
        )

    monkeypatch.setattr(training.Trainer, "run_phase", record_changes)
    monkeypatch.setattr(fixed_point, "CALIBRATION_PATCH_COUNT", 1)
    model = fewpix.train(path, images, tmp_path / "out.fewpix")

    first, second = changed_names
    assert {"encoder.stack.0", "decoder.deconvs.3.weight", "decoder.norms.0.running_var"} < first
    assert not any("refiner" in name for name in first)
    assert {"encoder.stack.0", "decoder.refiner.merge.weight"} < second
    assert model.sensing.border_kernels.shape == (4, 4, 3, 46, 46)
    assert_matches_pytorch(model, exported_decoders[0])


@pytest.mark.slow
def test_perceptual_loss_lowers_feature_distance(write_recipe, tiny_header, images, tmp_path):
    write_mock_vgg(tmp_path / "vgg.safetensors")
    phase = 'steps = 200; perceptual = "vgg22"; pixel_weight = 0; filter_rate = 0.005'
    path = write_recipe(f'{tiny_header}; vgg = "vgg.safetensors"', phase)
    initial = initialise_network(read_recipe(path)[0], [])[0].to_operator()
    model = fewpix.train(path, images, tmp_path / "out.fewpix")

    scene = convert_to_scene(IMAGE)
    first = (initial.adjoint(initial.forward(scene), scene.shape).clip(0, 1) * 255).astype(np.uint8)
    interior = np.s_[8:-8, 8:-8]
    before, after = (
        compute_feature_distance(
            image[interior], IMAGE[interior], "vgg22", str(tmp_path / "vgg.safetensors")
        )
        for image in (first, model.reconstruct(model.measure(IMAGE)))
    )
    assert after < 0.95 * before


@pytest.mark.parametrize(
    ("header", "phase", "message"),
    [
        ("network = { depth = 2 }", "", "no setting 'depth'"),
        ('parent = "nothing"', "", "parent cannot be loaded"),
        ('parent = "pcs-mse-10"', "", "no kernels or layers for this network"),
        ('start = "random"', "", "starts from lapped kernels"),
        ("", "layer_rates = { missing = 2 }", "names no layer of this phase: missing"),
        ("", "filter_rate = 1e30", "diverged"),
        ('vgg = "none.safetensors"', 'perceptual = "vgg22"', "there is no file"),
    ],
)
def test_invalid_recipe_leaves_no_files(write_recipe, images, tmp_path, header, phase, message):
    path = write_recipe(f'family = "fast"; readings = 3; {header}', f"steps = 9; {phase}")
    with pytest.raises(FewpixError, match=message):
        fewpix.train(path, images, tmp_path / "out.fewpix")
    assert list(tmp_path.iterdir()) == [path]


@torch.no_grad()
def test_pretrained_weights_and_frozen_kernels_are_inherited(write_recipe, tmp_path):
    path = write_recipe(
        'family = "aefdr"; readings = 26; parent = "aefd-10"', "steps = 1; freeze_kernels = true"
    )
    settings = read_recipe(path)[0]
    pretrained = load_pretrained(settings.parent, tmp_path)
    encoder, decoder = initialise_network(settings, [pretrained])
    assert encoder.to_operator().identity == pretrained.sensing.identity
    decoder.refiner = torch.nn.Identity()
    assert_matches_pytorch(pretrained, decoder)


def test_training_on_bench_corrects_shift(write_recipe, tiny_header, images, tmp_path):
    header = f'{tiny_header}; parent = "fast-10"'
    phase = 'steps = 80; bench = "shifted.toml"; optimiser = "adam"; kernel_rate = 2e-3'
    path = write_recipe(header, f"{phase}; ragged = 0.2; filter_rate = 1e-4")
    with pytest.raises(FewpixError, match="neither a bench file"):
        fewpix.train(path, images, tmp_path / "model")
    (tmp_path / "shifted.toml").write_text("shift_right = 3")
    model, pretrained = fewpix.train(path, images, tmp_path / "model"), fewpix.load("fast-10")
    image = camera()[100:164, 160:352]
    capture = pretrained.measure(image, bench=tmp_path / "shifted.toml")
    assert (
        compute_psnr(model.reconstruct(capture), image)
        > compute_psnr(pretrained.reconstruct(capture), image) + 0.5
    )
