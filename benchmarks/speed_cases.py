"""The cases that speed.py times through the Python API. Each prints its result as JSON.

python benchmarks/speed_cases.py cpu|wall FUNCTION ARGUMENT...
"""

import json
import resource
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from skimage.data import astronaut, camera

import fewpix
from fewpix.core import assets
from fewpix.inference.runtime import count_cpu_cores
from fewpix.io.images import read_pixels, write_image

WARMUP_STEPS, TRAINING_SECONDS = 3, 4


def get_cpu_time() -> float:
    """Return the CPU seconds of this process and of its terminated children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_minimum_time(function: Callable[[], object]) -> float:
    """Return the minimum time of 2 to 20 calls, stopping after about one second.

    The first call may fill a cache, so it does not count towards that second.
    """
    durations: list[float] = []
    while len(durations) < 2 or (sum(durations[1:]) < 1 and len(durations) < 20):
        durations.append(timeit.timeit(function, setup="gc.enable()", timer=CLOCK, number=1))
    return min(durations)


def write_scene(path: str, size: str, frames: str) -> None:
    """Write a grey photograph padded by reflection to `size`, or a panning colour video."""
    (height, width), frame_count = map(int, size.split("x")), int(frames)
    if frame_count == 1:
        padding = [(0, max(side_length - 512, 0)) for side_length in (height, width)]
        write_image(path, np.pad(camera(), padding, "symmetric")[:height, :width])
        return
    padded = np.pad(astronaut(), [(0, height), (0, width + frame_count), (0, 0)], "symmetric")
    crops = (padded[:height, left : left + width] for left in range(frame_count))
    fewpix.Video(crops, 30).save(path)


def time_measure(model_name: str, scene_path: str) -> float:
    """Return the seconds for `Model.measure`."""
    return measure_minimum_time(partial(fewpix.load(model_name).measure, read_pixels(scene_path)))


def time_reconstruct(model_name: str, capture_path: str, target: str) -> float:
    """Return the seconds for `Model.reconstruct` on `target`."""
    capture = fewpix.Capture.load(capture_path)
    return measure_minimum_time(partial(fewpix.load(model_name).reconstruct, capture, target))


def time_eager_decoder(model_name: str, scene_path: str) -> float:
    """Return the seconds for the floating-point decoder in eager PyTorch, on all cores."""
    import torch

    from fewpix.networks.graph_module import GraphModule

    torch.set_num_threads(count_cpu_cores())
    model = fewpix.load(model_name)
    y = torch.tensor(model.measure(read_pixels(scene_path)).y).permute(2, 0, 1)[None]
    with torch.no_grad():
        return measure_minimum_time(partial(GraphModule(model.reference), y))


def time_training_step(model_name: str, data: str) -> tuple[float, float]:
    """Return the seconds per step of the first phase, and the fraction spent preparing batches."""
    from fewpix.training.patches import PatchSampler

    start_times, end_times, sample_batch = [], [], PatchSampler.sample_batch

    def time_batch(*arguments: object, **keywords: object) -> np.ndarray:
        start_times.append(now := CLOCK())
        if len(end_times) > WARMUP_STEPS and now - start_times[WARMUP_STEPS] > TRAINING_SECONDS:
            raise KeyboardInterrupt
        batch = sample_batch(*arguments, **keywords)
        end_times.append(CLOCK())
        return batch

    with (
        TemporaryDirectory() as directory,
        patch.object(PatchSampler, sample_batch.__name__, time_batch),
        suppress(KeyboardInterrupt),
    ):
        fewpix.train(assets.MODELS / f"{model_name}.toml", data, Path(directory, "model.fewpix"))
    total_seconds = start_times[-1] - start_times[WARMUP_STEPS]
    batch_seconds = sum(end_times[WARMUP_STEPS:]) - sum(start_times[WARMUP_STEPS:-1])
    return total_seconds / (len(end_times) - WARMUP_STEPS), batch_seconds / total_seconds


if __name__ == "__main__":
    CLOCK = {"cpu": get_cpu_time, "wall": time.perf_counter}[sys.argv[1]]
    print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
