"""Evaluate a fitted decoder and the baselines on the real captures published with ReconNet.

    python benchmarks/real_captures.py CAPTURES SET11 [--save DIRECTORY] [--model MODEL [--rtl]]

Each scene is decoded with a calibration from the other three, without and with a flat field.
`--save` also writes the kernels, the captures and the registered reference images, for
`fewpix fit`, `calibrate` and `reconstruct`. With `--model`, the exit status is non-zero if the
model misses a PSNR threshold or, with `--rtl`, if the RTL is not bit-exact.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates

import fewpix
from fewpix.io.array_io import read_numeric_array
from fewpix.io.images import quantise_to_uint8, read_scene, write_image
from fewpix.metrics import compute_psnr
from fewpix.sensing.operator import SensingOperator, Tiling

SCENES = ("Parrots", "boats", "cameraman", "house")
# The number of kernels for each sampling ratio in percent.
KERNEL_COUNTS = {1: 10, 4: 43, 10: 109}
BLOCK_SIDE, BLOCKS_PER_SIDE = 33, 8
IMAGE_SIDE = BLOCK_SIDE * BLOCKS_PER_SIDE
# Thresholds at 10 %, in dB: the PSNR without a flat field, and the gain over `mmse` with one.
MIN_PSNR, MIN_GAIN = 21.3, 0.3


def load_capture(directory: Path, scene_name: str, kernel_count: int) -> fewpix.Capture:
    """Convert the first `kernel_count` published measurements of each block into a capture."""
    phi = read_numeric_array(directory / "phi_0_10_1089.mat")[:kernel_count]
    operator = SensingOperator(phi.reshape(-1, BLOCK_SIDE, BLOCK_SIDE)[:, ::-1], Tiling(BLOCK_SIDE))
    x, y = (read_numeric_array(directory / f"{a}_blk_ind.mat").ravel().astype(int) for a in "xy")
    blocks = read_numeric_array(directory / f"{scene_name}_cs_meas_0_10.mat")[:, :kernel_count]
    # The published block indices decrease from (30, 15) at the top left block.
    blocks_by_tile = dict(zip(zip(30 - x, 15 - y, strict=True), blocks, strict=True))
    indices = range(BLOCKS_PER_SIDE)
    measurements = np.array([[blocks_by_tile[r, c] for c in indices] for r in indices])
    return fewpix.Capture(measurements, (IMAGE_SIDE, IMAGE_SIDE), operator)


def register_image(original: np.ndarray) -> np.ndarray:
    """Resample a 256x256 original to its scale and position on the DMD."""
    axis = (np.arange(IMAGE_SIDE) - 131.5) * 0.967 + 127.5
    coordinates = np.meshgrid(axis - 0.85, axis + 0.47, indexing="ij")
    return map_coordinates(original, coordinates, order=1, mode="nearest")


def compute_fitted_psnr(image: np.ndarray, scene: np.ndarray) -> float:
    """Return the PSNR after fitting a gain and an offset, as those of the display are unknown."""
    fitted = np.polyval(np.polyfit(image.ravel(), scene.ravel(), 1), image.astype(float))
    return compute_psnr(quantise_to_uint8(fitted), quantise_to_uint8(scene))


def main() -> None:
    """Print each method's PSNR, and exit with an error if a check fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", type=Path, help="the directory of ReconNet's .mat files")
    parser.add_argument("set11", type=Path, help="the directory of the original images")
    parser.add_argument("--percent", type=int, choices=KERNEL_COUNTS, default=10)
    parser.add_argument("--save", type=Path, help="the output directory for the converted files")
    parser.add_argument("--model", help="a model that `fewpix fit` trained for these kernels")
    parser.add_argument("--rtl", action="store_true", help="check that the RTL is bit-exact")
    options = parser.parse_args()
    references = {
        name: (
            load_capture(options.captures, name, KERNEL_COUNTS[options.percent]),
            register_image(read_scene(options.set11 / f"{name}.tif", grey=True)),
        )
        for name in SCENES
    }
    for name, (capture, scene) in references.items() if options.save else ():
        capture.save(options.save / f"{name}.npz")
        write_image(options.save / f"{name}.png", quantise_to_uint8(scene))
        np.save(options.save / "kernels.npy", capture.sensing.kernels)
    model = fewpix.load(options.model) if options.model else None
    mean_psnr, passed = {}, True
    for flat_field in (False, True):
        scores = defaultdict(list)
        for name, (capture, scene) in references.items():
            other_scenes = [references[other] for other in SCENES if other != name]
            calibration = fewpix.calibrate_from_scenes(other_scenes, flat_field=flat_field)
            images = {
                method: fewpix.baseline(capture, method, calibration=calibration).image
                for method in ("mmse", "tv")
            }
            if model:
                images["fit"] = model.reconstruct(capture, calibration=calibration)
            if model and options.rtl and flat_field:
                rtl_image = model.reconstruct(capture, "rtl", calibration=calibration)
                passed &= np.array_equal(rtl_image, images["fit"])
            for method, image in images.items():
                scores[method].append(compute_fitted_psnr(image, scene))
        for method, psnrs in scores.items():
            mean_psnr[method, flat_field] = mean = np.mean(psnrs)
            details = ", ".join(map("{} {:.2f}".format, SCENES, psnrs, strict=True))
            print(f"{method}, {flat_field=}: {mean:.2f} dB ({details})")
    if model and options.rtl:
        print("The RTL is bit-exact" if passed else "The RTL differs from the fixed-point decoder")
    if model and options.percent == 10:
        passed &= mean_psnr["fit", False] > MIN_PSNR
        passed &= mean_psnr["fit", True] >= mean_psnr["mmse", True] + MIN_GAIN
    sys.exit(0 if passed else f"{options.model} failed a PSNR threshold or the RTL comparison")


if __name__ == "__main__":
    main()
