"""Add the driver and its test data to a design directory, so that a board needs nothing else."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from skimage.data import camera

from fewpix.board.design import Design, Weights, get_weights_path
from fewpix.board.self_test import ReferenceVector, get_vectors_path, write_vectors
from fewpix.core.assets import HARDWARE
from fewpix.core.files import PathLike
from fewpix.model import Model
from fewpix.sensing.capture import Capture
from fewpix.sensing.masked_input import MAX_NOISE
from fewpix.sensing.operator import Size
from fewpix.sensing.scan_settings import DEFAULT_RATIO

NOTEBOOK = "live.ipynb"
SAMPLE_COUNT = 12
# The rounds of each sample of an adaptive model. More would make `synth` slower.
SAMPLE_ROUNDS = 3
# The scene of the notebook's scan, and the tag of the cells that only an adaptive design gets.
SCAN_SCENE, _SCAN_TAG = "samples/scene.npy", "adaptive"
# The packages that are copied to the board. They import only NumPy and pynq.
DRIVER_PACKAGES = ("core", "sensing", "board")


def write_bundle(model: Model, directory: PathLike, other_models: Iterable[Model] = ()) -> None:
    """Write the driver, the notebook with its sample captures, and the self-test vectors.

    Args:
        model: The model that the design was compiled for.
        directory: The design directory, which already contains the weights of every model.
        other_models: Further models that the self-test loads and checks.
    """
    design = Design.load(directory)
    source, destination = Path(__file__).parents[1], Path(directory, "fewpix")
    ignore = shutil.ignore_patterns("__pycache__")
    for name in DRIVER_PACKAGES:
        shutil.copytree(source / name, destination / name, ignore=ignore, dirs_exist_ok=True)
    shutil.copyfile(source / "__init__.py", destination / "__init__.py")
    _write_samples(model, design, directory)
    _write_notebook(model, design, directory)
    for bundled in (model, *other_models):
        weights = Weights.load(get_weights_path(directory, bundled.name))
        write_vectors(get_vectors_path(directory, weights), _generate_vectors(bundled, design))


def _write_samples(model: Model, design: Design, directory: PathLike) -> None:
    """Write the captures of a moving scene, which the notebook decodes."""
    size = design.fixed_size or (min(512, design.max_width),) * 2
    ratio = max(DEFAULT_RATIO, 1 / (size[0] * size[1]))
    options: dict[str, Any] = {"ratio": ratio, "rounds": SAMPLE_ROUNDS} if model.is_adaptive else {}
    for index in range(SAMPLE_COUNT):
        capture = model.measure(_crop_scene(size, index / SAMPLE_COUNT), **options)
        capture.save(Path(directory, "samples", f"{index:02}.npz"))


def _write_notebook(model: Model, design: Design, directory: PathLike) -> None:
    """Write the notebook, with its scan and that scan's scene if the design can run one."""
    notebook = json.loads((HARDWARE / "notebooks" / NOTEBOOK).read_bytes())
    stride = model.sensing.tiling.stride
    size = design.fixed_size or (min(256, design.max_width // stride * stride),) * 2
    # A scan decodes whole tiles.
    if model.is_adaptive and all(length and length % stride == 0 for length in size):
        np.save(Path(directory, SCAN_SCENE), _crop_scene(size))
    else:
        cells = notebook["cells"]
        cells[:] = [cell for cell in cells if _SCAN_TAG not in cell["metadata"].get("tags", ())]
    Path(directory, NOTEBOOK).write_text(json.dumps(notebook, indent=1) + "\n")


def _crop_scene(size: Size, phase: float = 0) -> np.ndarray:
    """Crop the sample photograph to `size`. `phase`, from 0 to 1, moves the crop on a circle."""
    photograph, radius = camera(), 24
    padded = np.pad(photograph, [(radius, radius + length) for length in size], "symmetric")
    top, left = (
        max(full_length - length, 0) // 2 + round(radius * (1 + sinusoid(2 * np.pi * phase)))
        for full_length, length, sinusoid in zip(
            photograph.shape, size, (np.sin, np.cos), strict=True
        )
    )
    return padded[top : top + size[0], left : left + size[1]]


def _generate_vectors(model: Model, design: Design) -> list[ReferenceVector]:
    """Return full-scale vectors for the smallest and widest frames, and one with partial tiles."""
    rng, tiling = np.random.default_rng(0), model.sensing.tiling
    sizes = (
        [design.fixed_size]
        if design.fixed_size
        else [(1, 1), (2 * tiling.stride, design.max_width)]
    )
    frames = []
    for size in sizes:
        is_low = rng.random((*tiling.count_tiles(size), model.sensing.kernel_count)) < 0.5
        frames.append((np.where(is_low, *model.sensing.limits), size))
    # More than 16,383 pixels, the maximum transfer of a DMA with the default length register.
    width = min(150, design.max_width)
    size = design.fixed_size or (2**14 // width + 2, width)
    frames.append((model.sensing.forward(_crop_scene(size) / 255), size))
    captures = [Capture(y, size, model.sensing) for y, size in frames]
    if model.basis:
        noise_levels = np.linspace(0, MAX_NOISE / 4, len(captures))
        captures = [_mask_capture(*pair, rng) for pair in zip(captures, noise_levels, strict=True)]
    return [ReferenceVector(x.y, model.reconstruct(x), x.mask, x.noise) for x in captures]


def _mask_capture(capture: Capture, noise: float, rng: np.random.Generator) -> Capture:
    """Return `capture` with `noise`, and a random mask whose density differs between tiles."""
    mask = rng.random(capture.y.shape) < rng.random((*capture.y.shape[:2], 1))
    # A missing DC is estimated in floating point, which could round differently on the board.
    mask[..., 0] = True
    return replace(capture, mask=mask, noise=noise)
