import shutil
from dataclasses import replace

import numpy as np
import pytest

from board_runner import CaseRunner
from fewpix.board.design import get_weights_path
from fewpix.board.self_test import ReferenceVector, write_vectors
from fewpix.compiler.boards import load_board
from fewpix.compiler.ip import build_cached_ip, pack_weights
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.capture import Capture
from fewpix.workflows.bundle import write_bundle
from graphs import build_small_model

# These cases import pynq, so `CaseRunner` runs them in pynq's environment.
collect_ignore = ["on_board"]


@pytest.fixture(scope="session")
def case_runner(tmp_path_factory):
    return CaseRunner(tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="session")
def design_directory(tmp_path_factory):
    """A design directory as `synth` writes it, with the inputs of on_board/ in `cases`."""
    design_directory = tmp_path_factory.mktemp("board") / "a design"
    model = build_small_model()
    other_models = [
        replace(build_small_model(seed=1), name="retrained"),
        replace(build_small_model(readings=3, seed=2), name="sparse"),
    ]
    shutil.copytree(build_cached_ip(model, load_board()), design_directory)
    for other_model in other_models:
        pack_weights(other_model, design_directory).save(
            get_weights_path(design_directory, other_model.name)
        )
    write_bundle(model, design_directory, other_models)
    # Stale weights from an earlier design in the same directory.
    stale_weights = replace(
        pack_weights(other_models[0], design_directory), model="stale", design=1
    )
    stale_weights.save(get_weights_path(design_directory, stale_weights.model))
    write_case_inputs(design_directory / "cases", model, other_models)
    return design_directory


def write_case_inputs(directory, model, other_models):
    """Write captures and their expected images for `model`, and for `other_models`."""
    rng = np.random.default_rng(0)
    # The last two sizes have the same number of measurements, in different shapes.
    sizes = [(21, 38), (21, 38), (21, 38), (40, 9), (1, 1), (7, 131), (21, 38), (38, 21)]
    for name, vector_model, vector_sizes in [
        ("built", model, sizes),
        ("retrained", other_models[0], sizes),
        ("sparse", other_models[1], sizes),
        ("growing", model, [(1, 1), (70, 120), (72, 131)]),
    ]:
        captures = [vector_model.measure(rng.random(size)) for size in vector_sizes]
        vectors = [
            ReferenceVector(capture.y, vector_model.reconstruct(capture)) for capture in captures
        ]
        write_vectors(directory / f"{name}.npz", vectors)

    captures = [model.measure(rng.random((5, 19))) for _ in range(1000)]
    images = [model.reconstruct(capture) for capture in captures]
    np.savez(directory / "stream.npz", y=[capture.y for capture in captures], pixels=images)

    low, high = model.sensing.limits
    y = model.measure(rng.random((21, 38))).y
    y[0, 1], y[1, 0] = high + 0.2 * (high - low), low - 0.2 * (high - low)
    for name, capture in {
        "colour": model.measure(rng.random((18, 35, 3))),
        "chroma": model.measure(rng.random((18, 35, 3)), chroma=2),
        "noisy": Capture(y, (21, 38), model.sensing),
    }.items():
        capture.save(directory / f"{name}.npz")
        np.save(directory / f"{name}.npy", model.reconstruct(capture))
    captures = [model.measure(rng.random((21, 38)) * peak) for peak in (0.02, 1, 1, 0.1, 0.02)]
    images = [model.reconstruct(capture, dtype="float32") for capture in captures]
    uint16_images = [model.reconstruct(capture, dtype="uint16") for capture in captures]
    measurements = [capture.y for capture in captures]
    np.savez(directory / "dim.npz", y=measurements, float32=images, uint16=uint16_images)
    other_models[1].measure(rng.random((21, 38))).save(directory / "foreign.npz")

    # Powers of two, so that dividing by these gains and calibrating is exact.
    gain, flat = 2.0 ** rng.integers(-9, -6, 5), 2.0 ** rng.integers(-1, 2, (6, 10))
    Calibration(model.sensing.identity, (21, 38), gain, 0 * gain, flat).save(
        directory / "bench.cal"
    )
