"""Score the decoders on two public whole-image acquisitions, from their coarsest measurements.

    python benchmarks/real_acquisitions.py DIRECTORY

DIRECTORY holds one-pix/walsh32_{spectra,wavelengths}.npy and spirit/Jaszczak_Haar_4_128x128.mat.
The reference is the plain inverse of all measurements. It is scaled so that its 99.9th percentile
is white, and both images are then clipped to black and white.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import fewpix
from fewpix.io.array_io import read_numeric_array

RATIOS = 0.1, 0.25
BASELINES = "inverse", "mmse", "tv"
WAVELENGTH_RANGE = 450, 700


def read_one_pix(directory: Path) -> tuple[Path, dict[str, Any], np.ndarray]:
    """Return the file, its options and its reference, which is the mean of WAVELENGTH_RANGE."""
    path, wavelength_path = (directory / f"walsh32_{x}.npy" for x in ("spectra", "wavelengths"))
    wavelengths, (low, high) = np.load(wavelength_path), WAVELENGTH_RANGE
    exposures = np.load(path)[:, (wavelengths >= low) & (wavelengths <= high)].mean(1)
    operator = fewpix.BasisOperator.create("hadamard", (32, 32), order="sequency")
    options = {"basis": "hadamard", "order": "sequency", "size": (32, 32), "positive_first": True}
    options |= {"wavelengths": wavelength_path, "wavelength_range": WAVELENGTH_RANGE}
    reference = operator.adjoint(exposures[::2] - exposures[1::2]) / 32**2
    return path, options | {"average_bands": True}, reference


def read_spirit(directory: Path) -> tuple[Path, dict[str, Any], np.ndarray]:
    """Return the file, its options and its reference."""
    path = directory / "Jaszczak_Haar_4_128x128.mat"
    plane = read_numeric_array(path, variable="W")[:64, :64].astype(float)
    image = plane[:8, :8]
    while (side := len(image)) < 64:
        quadrants = plane[: 2 * side, : 2 * side].reshape(2, side, 2, side).swapaxes(1, 2).copy()
        quadrants[0, 0] = image
        # A detail coefficient is the second pixel minus the first.
        functions = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)
        image = np.einsum("uvrc,ui,vj->ricj", quadrants, functions, functions).reshape(2 * side, -1)
    options = {"basis": "haar", "size": (64, 64), "levels": 3, "convention": "wavelab"}
    return path, options | {"variable": "W"}, image


def compute_psnr(image: np.ndarray, reference: np.ndarray) -> float:
    """Return the PSNR of `image`, which is in the units of `reference`."""
    white = np.percentile(reference, 99.9)
    error = (image / white).clip(0, 1) - (reference / white).clip(0, 1)
    return float(-10 * np.log10(np.square(error).mean()))


def score_acquisitions(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the PSNR of each decoder, for each acquisition and each of RATIOS."""
    for name, read in ("one-pix", read_one_pix), ("spirit", read_spirit):
        path, options, reference = read(directory / name)
        for ratio in RATIOS:
            settings = options | {"ratio": ratio, "dtype": "float32"}
            images = {b: fewpix.reconstruct(path, baseline=b, **settings) for b in BASELINES}
            images["default"] = fewpix.reconstruct(path, **settings)
            # The same coarsest measurements, as bare values beside a file of patterns would be.
            operator = fewpix.BasisOperator.create(options["basis"], options["size"], ratio)
            y, kernels = operator.forward(reference), operator.render_patterns()
            images["kernels"] = fewpix.reconstruct(y, kernels=kernels, dtype="float32")
            scores = {key: compute_psnr(image, reference) for key, image in images.items()}
            yield {"name": name, "ratio": ratio, "psnr": scores}


def main() -> None:
    """Print each case, and the means."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    rows = list(score_acquisitions(parser.parse_args().directory))
    for row in rows:
        scores = (f"{key} {psnr:.2f}" for key, psnr in row["psnr"].items())
        print(f"{row['name']} at {row['ratio']:.0%}:", ", ".join(scores))
    means = (f"{key} {fmean(row['psnr'][key] for row in rows):.2f}" for key in rows[0]["psnr"])
    print("Mean:", ", ".join(means))


if __name__ == "__main__":
    main()
