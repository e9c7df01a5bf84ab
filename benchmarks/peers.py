"""Compare the default whole-image decoder with deepinv's total variation and SPyRiT's decoders.

Every decoder gets the same noise-free cake-cutting Hadamard measurements, and one CPU core.

    python benchmarks/peers.py TEST_DIRECTORY VALIDATION_DIRECTORY
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import peers_deepinv
import peers_spyrit
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

import fewpix
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.metrics import compute_psnr
from fewpix.whole_image.capture import DEFAULT_MODEL

SIZE, RATIO = (128, 128), 0.1
TUNING_IMAGE_COUNT, CROP_COUNT = 6, 2**15
REFERENCE = "deepinv tv"

type Decoder = Callable[[np.ndarray], np.ndarray]


def compare_peers(
    test: Path,
    validation: Path,
    image_count: int | None = None,
    tuning_count: int = TUNING_IMAGE_COUNT,
    crop_count: int = CROP_COUNT,
) -> dict[str, Any]:
    """Return the settings, and under "decoders" the figures of each decoder on the `test` images.

    Those are "psnr" and "gain" over `REFERENCE` in dB, the CPU "seconds" for an image, and "speed"
    relative to `REFERENCE`. Only the peers' settings, from `validation`, are cached.
    """
    operator = fewpix.BasisOperator.create("hadamard", SIZE, RATIO, "cake-cutting")
    scenes = load_scenes(test, image_count)
    settings = peers_deepinv.tune_settings(operator, load_scenes(validation, tuning_count))
    covariance = peers_spyrit.load_covariance(operator, find_images(validation), crop_count)
    with restrict_to_one_core():
        decoders = create_fewpix_decoders(operator)
        decoders |= peers_deepinv.create_decoders(operator, settings)
        decoders |= peers_spyrit.create_decoders(operator, covariance)
        rows = score_decoders(decoders, operator, scenes)
    for row in rows.values():
        row["gain"] = row["psnr"] - rows[REFERENCE]["psnr"]
        row["speed"] = rows[REFERENCE]["seconds"] / row["seconds"]
    return {
        "size": SIZE,
        "measurements": operator.measurement_count,
        "image_count": len(scenes),
        "versions": {name: version(name) for name in ("deepinv", "spyrit")},
        "tv": settings,
        "decoders": rows,
    }


def load_scenes(directory: Path, count: int | None) -> np.ndarray:
    """Return up to `count` evenly sampled images, grey and shrunk bicubically, as uint8."""
    paths = find_images(directory)
    count = min(count or len(paths), len(paths))
    scenes = (read_scene(paths[index * len(paths) // count], grey=True) for index in range(count))
    images = (Image.fromarray(quantise_to_uint8(scene)) for scene in scenes)
    return np.stack([image.resize(SIZE, Image.Resampling.BICUBIC) for image in images])


@contextmanager
def restrict_to_one_core() -> Iterator[None]:
    """Give every library one thread. fewpix takes its thread count from the affinity mask."""
    cores, thread_count = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {max(cores)})
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(thread_count)


def create_fewpix_decoders(operator: fewpix.BasisOperator) -> dict[str, Decoder]:
    """Return the default decoder and the baselines, which estimate the noise themselves."""

    def decode_capture(decode: Callable[..., Any], y: np.ndarray) -> np.ndarray:
        return decode(fewpix.WholeImageCapture(y, operator), dtype="float32").image

    methods = {DEFAULT_MODEL: fewpix.load(DEFAULT_MODEL).decode}
    methods |= {name: partial(fewpix.baseline, method=name) for name in ("tv", "mmse", "inverse")}
    return {f"fewpix {name}": partial(decode_capture, method) for name, method in methods.items()}


@torch.no_grad()
def score_decoders(
    decoders: dict[str, Decoder], operator: fewpix.BasisOperator, scenes: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return each decoder's mean PSNR and CPU time. They alternate, after one untimed call each."""
    measurements = operator.forward(scenes / 255)
    for decode in decoders.values():
        decode(measurements[0])
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in decoders}
    for scene, y in zip(scenes, measurements, strict=True):
        for name, decode in decoders.items():
            start = time.process_time()
            image = decode(y)
            seconds = time.process_time() - start
            results[name].append(
                (compute_psnr(quantise_to_uint8(image.clip(0, 1)), scene), seconds)
            )
    return {
        name: dict(zip(("psnr", "seconds"), map(fmean, zip(*rows, strict=True)), strict=True))
        for name, rows in results.items()
    }


def print_table(result: dict[str, Any]) -> None:
    """Print the result of `compare_peers`."""
    print(f"{result['image_count']} images, {result['measurements']} measurements; {result['tv']}")
    print(f"{'decoder':26}{'dB':>8}{'gain':>8}{'ms':>10}{'speed':>10}")
    for name, row in result["decoders"].items():
        figures = f"{row['psnr']:8.2f}{row['gain']:+8.2f}{1000 * row['seconds']:10.1f}"
        print(f"{name:26}{figures}{row['speed']:9.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("test", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("--image-count", type=int, help="test images; by default all")
    parser.add_argument("--tuning-count", type=int, default=TUNING_IMAGE_COUNT)
    parser.add_argument("--crop-count", type=int, default=CROP_COUNT)
    parser.add_argument("--json", action="store_true")
    arguments = vars(parser.parse_args())
    as_json = arguments.pop("json")
    result = compare_peers(**arguments)
    print(json.dumps(result)) if as_json else print_table(result)


if __name__ == "__main__":
    main()
