"""Compare the CPU time of `fewpix reconstruct` for a cube with that of as many single frames."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from skimage.data import camera

import fewpix

MODEL, SIZE, RATIO, BAND_COUNT, FRAME_COUNT = "whole-best", (128, 128), 0.1, 256, 16


def time_frame(capture: fewpix.WholeImageCapture) -> float:
    """Return the CPU seconds of one decoded frame, once the model is loaded and compiled."""
    model = fewpix.load(MODEL)
    model.reconstruct(capture, dtype="float32")
    start = time.process_time()
    for _ in range(FRAME_COUNT):
        model.reconstruct(capture, dtype="float32")
    return (time.process_time() - start) / FRAME_COUNT


def time_command(y: np.ndarray) -> tuple[float, float]:
    """Return the CPU seconds and, on Linux, the peak MiB of the command that decodes `y`."""
    with TemporaryDirectory() as directory:
        np.save(Path(directory, "y.npy"), y)
        options = ["--basis", "hadamard", "--size", "{}x{}".format(*SIZE), "-m", MODEL]
        command = [sys.executable, "-m", "fewpix", "reconstruct", "y.npy", *options]
        process = subprocess.Popen([*command, "-o", "cube.npy"], cwd=directory)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the command failed with wait status {status}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    operator = fewpix.BasisOperator.create("hadamard", SIZE, RATIO)
    y = operator.forward(camera()[::4, ::4] / 255)
    frame_seconds = BAND_COUNT * time_frame(fewpix.WholeImageCapture(y, operator))
    seconds, mebibytes = time_command(np.outer(y, np.geomspace(1, 1e-4, BAND_COUNT)))
    print(
        f"{seconds:.1f} s and {mebibytes:.0f} MiB; {BAND_COUNT} frames take {frame_seconds:.1f} s"
    )
