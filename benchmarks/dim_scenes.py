"""Measure the PSNR loss of scenes at 2 % of white against the same scenes at full brightness.

    python benchmarks/dim_scenes.py DIRECTORY

The scenes are crops and reductions of the photographs in DIRECTORY, random binary charts, and point
sources. Each is normalised to a peak of 1. The reference is its `uint8` reconstruction; the dim
scene is decoded to `float32` and to `uint16`. A negative loss is a gain.
"""

import argparse
from itertools import product

import numpy as np
from PIL import Image

import fewpix
from fewpix.io.images import find_images

MODELS = ("fast-1", "fast-10", "best-25", "dmd-10")
BRIGHTNESS = 0.02
WHITE_LEVELS = {"float32": 1, "uint16": 65535}
SYNTHETIC_SIDE = 96
# (left, top, right, bottom) in pixels. The second is not a whole number of tiles.
CROP_BOXES = ((100, 100, 228, 228), (50, 60, 150, 135))


def load_photographs(directory: str) -> list[np.ndarray]:
    """Return five grey scenes for every four images in `directory`."""
    paths, scenes = find_images(directory), []
    for path in paths[::4]:
        image = Image.open(path).convert("L")
        scenes += [*map(image.crop, CROP_BOXES), image.resize((64, 64))]
    for path, side_length in product(paths[1::4], (128, 64)):
        scenes.append(Image.open(path).convert("L").resize((side_length, side_length)))
    return [np.asarray(scene, np.float32) / np.max(scene) for scene in scenes]


def generate_chart(rng: np.random.Generator, square_side: int) -> np.ndarray:
    """Return a grid of random black and white squares of `square_side` pixels."""
    squares = rng.random((SYNTHETIC_SIDE // square_side + 1,) * 2) > 0.5
    chart = np.kron(squares, np.ones((square_side, square_side), np.float32))
    return chart[:SYNTHETIC_SIDE, :SYNTHETIC_SIDE]


def generate_point_sources(rng: np.random.Generator, source_side: int) -> np.ndarray:
    """Return five white squares of `source_side` pixels, at most 8, on black."""
    scene = np.zeros((SYNTHETIC_SIDE, SYNTHETIC_SIDE), np.float32)
    for row, column in rng.integers(0, SYNTHETIC_SIDE - 8, (5, 2)):
        scene[row : row + source_side, column : column + source_side] = 1
    return scene


def compute_loss(model: fewpix.Model, scene: np.ndarray, dtype: str) -> float:
    """Return the PSNR of `scene` less that of its dim version decoded to `dtype`, in dB."""
    bright = model.reconstruct(model.measure(scene)) / 255
    dim = model.reconstruct(model.measure(scene * BRIGHTNESS), dtype=dtype)
    rescaled = np.clip(dim / WHITE_LEVELS[dtype] / BRIGHTNESS, 0, 1)
    return 10 * np.log10(np.mean((rescaled - scene) ** 2) / np.mean((bright - scene) ** 2))


def main() -> None:
    """Print the median and maximum loss for each model, scene type and output type."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="photographs of at least 228x228 pixels")
    rng = np.random.default_rng(0)
    scene_sets = {
        "photographs": load_photographs(parser.parse_args().directory),
        "binary charts": [generate_chart(rng, side_length) for side_length in (2, 4, 8, 13, 21)],
        "point sources": [
            generate_point_sources(rng, side_length) for side_length in (1, 2, 3, 4, 6, 8)
        ],
    }
    for model in map(fewpix.load, MODELS):
        for (label, scenes), dtype in product(scene_sets.items(), WHITE_LEVELS):
            losses = [compute_loss(model, scene, dtype) for scene in scenes]
            print(
                f"{model.name}, {len(scenes)} {label}, {dtype}: "
                f"median loss {np.median(losses):.2f} dB, maximum {max(losses):.2f} dB"
            )


if __name__ == "__main__":
    main()
