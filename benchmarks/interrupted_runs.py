"""Print the PSNR of fixed-pattern models after each part of a coarse-to-fine run.

Usage: python benchmarks/interrupted_runs.py DIRECTORY
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import fewpix
from fewpix.baselines.conditional_mean import fill_missing_measurements
from fewpix.metrics import compute_psnr

MODELS, FRACTIONS = ("fast-10", "dmd-10"), (0.1, 0.25, 0.5, 0.75, 1)
SIZE, IMAGE_COUNT = (128, 128), 8


def score_run(model: fewpix.Model, scene: np.ndarray, fraction: float) -> list[float]:
    """Return the PSNR with the missing measurements estimated, and with them set to 0."""
    capture = model.measure(scene)
    *tiles, kernel_count = capture.y.shape
    ranks = np.arange(capture.y.size).reshape(kernel_count, *tiles).transpose(1, 2, 0)
    mask = ranks < fraction * ranks.size
    estimated = fill_missing_measurements(capture.y, mask, capture.sensing, capture.size)
    images = (model.reconstruct(replace(capture, y=y)) for y in (estimated, capture.y * mask))
    return [compute_psnr(image, scene) for image in images]


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.png"))[:IMAGE_COUNT]
    scenes = [
        np.array(Image.open(x).convert("L").resize(SIZE, Image.Resampling.BOX)) for x in paths
    ]
    for model in map(fewpix.load, MODELS):
        for fraction in FRACTIONS:
            psnr, zero_psnr = np.mean([score_run(model, x, fraction) for x in scenes], 0)
            print(f"{model.name}, {fraction:.0%}: {psnr:.1f} dB; with zeros {zero_psnr:.1f} dB")
