"""Check that pattern files, applied to scenes and imported, agree with `measure`.

    python benchmarks/round_trip.py DIRECTORY MODEL_OR_BASIS... [--side N] [--dither N...]

The scenes are the grey 256x256 images in DIRECTORY or, with --side, all of its images, cropped to a
square and resized. A model is checked for both detectors and multiplexed, and a basis in each of
its forms. --dither adds the loss of binary Fourier frames at those magnifications.
"""

import argparse
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import fewpix
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.metrics import compute_psnr
from fewpix.optics.acquisition import read_frame
from fewpix.optics.pattern_export import AnyPatterns, list_frame_files
from fewpix.whole_image.transforms import BASIS_NAMES

SIZE = (256, 256)


def read_scenes(directory: str, side: int | None, count: int | None) -> np.ndarray:
    """Return (scenes, height, width) from 0 to 1, of at most `count` evenly spaced images."""
    paths = list(find_images(directory))
    images = [read_scene(x, grey=True) for x in paths[:: -(-len(paths) // (count or len(paths)))]]
    if side is None:
        return np.array([image for image in images if image.shape == SIZE], float)
    pictures = (Image.fromarray(quantise_to_uint8(image)) for image in images)
    return np.array([ImageOps.fit(picture, (side, side)) for picture in pictures]) / 255


def import_scenes(patterns: AnyPatterns, scenes: np.ndarray, magnification: int) -> list[Any]:
    """Write `patterns`, apply the files to each of `scenes`, and return the imported captures."""
    layout = patterns.layout if isinstance(patterns, fewpix.Patterns) else None
    pixels = scenes.repeat(magnification, 1).repeat(magnification, 2) / magnification**2
    with tempfile.TemporaryDirectory() as directory:
        fewpix.write_patterns(patterns, directory, fewpix.Slm(magnification=magnification))
        exposures = []
        for frame in map(read_frame, list_frame_files(directory)):
            if layout and layout.detector == "array":
                exposures.append([layout.bin_to_cells(frame / 255 * scene) for scene in pixels])
            else:
                exposures.append(pixels.reshape(len(pixels), -1) @ frame.ravel() / 255)
        recordings = np.swapaxes(exposures, 0, 1)
        return [fewpix.Exposures.read(directory, recording).capture() for recording in recordings]


def compute_psnrs(captures: list[Any], scenes: np.ndarray, model: fewpix.Model) -> np.ndarray:
    """Return the PSNR of each of `captures`, decoded by `model`."""
    pairs = zip(map(model.reconstruct, captures), quantise_to_uint8(scenes), strict=True)
    return np.array([compute_psnr(image, scene) for image, scene in pairs])


def iterate_model_cases(
    model: fewpix.Model, size: tuple[int, int], ratio: float
) -> Iterator[tuple[str, AnyPatterns, int]]:
    """Yield the name, the patterns and the magnification of each way to display `model`."""
    options = {"ratio": ratio} if model.is_adaptive else {}
    yield "photodiode", model.patterns(size, **options), 1
    yield "array", model.patterns(size, "array", **options), 1
    yield "multiplexed", model.patterns(size, multiplex=True, **options), 1


def iterate_basis_cases(
    operator: fewpix.BasisOperator, magnifications: list[int]
) -> Iterator[tuple[str, AnyPatterns, int]]:
    """Yield the name, the patterns and the magnification of each way to display `operator`."""
    yield "pairs", fewpix.BasisPatterns(operator), 1
    yield "no pairs", fewpix.BasisPatterns(operator, pairs=False), 1
    if operator.basis == "fourier":
        yield "three steps", fewpix.BasisPatterns(operator, steps=3), 1
        for factor in magnifications:
            yield f"dithered at {factor}x", fewpix.BasisPatterns(operator, dither=True), factor


def main() -> None:
    """Print the PSNR difference of each case from that of `measure`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("names", nargs="+", metavar="model_or_basis")
    parser.add_argument("--side", type=int, help="the side length of the scenes")
    parser.add_argument("--count", type=int, help="the maximum number of images")
    parser.add_argument("--ratio", type=float, default=0.1, help="of a basis or adaptive model")
    parser.add_argument("--dither", type=int, nargs="+", default=[], metavar="N")
    options = parser.parse_args()
    scenes = read_scenes(options.directory, options.side, options.count)
    size, ratio = scenes.shape[1:], options.ratio
    for name in options.names:
        if name in BASIS_NAMES:
            direct = [fewpix.measure(scene, basis=name, ratio=ratio) for scene in scenes]
            model = fewpix.load(direct[0].model)
            cases = iterate_basis_cases(direct[0].operator, options.dither)
        else:
            model = fewpix.load(name)
            settings = {"ratio": ratio, "uniform": True} if model.is_adaptive else {}
            direct = [model.measure(scene, **settings) for scene in scenes]
            cases = iterate_model_cases(model, size, ratio)
        expected = compute_psnrs(direct, scenes, model)
        print(f"{name}: {expected.mean():.2f} dB by `measure` in {len(scenes)} images")
        for case, patterns, magnification in cases:
            captures = import_scenes(patterns, scenes, magnification)
            losses = expected - compute_psnrs(captures, scenes, model)
            print(f"  {case}: mean loss {losses.mean():.4f}, at most {np.abs(losses).max():.4f} dB")


if __name__ == "__main__":
    main()
