"""Measure the CPU time that the driver and pynq spend on each 512x512 frame of fast-10.

The registers are frozen in their state after a frame, so the hardware takes no time. Cache flushes
are excluded, because on a board the kernel performs them.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE = (512, 512)


def run_environments() -> None:
    """Write test inputs, and run this script on the simulated board with each pynq release."""
    import fewpix
    from fewpix.compiler.boards import load_board
    from fewpix.compiler.ip import build_cached_ip
    from fewpix.simulation import sim_board
    from fewpix.simulation.zynq.environment import ENVIRONMENTS

    model, rng = fewpix.load("fast-10"), np.random.default_rng(0)
    clean = np.stack([model.measure(rng.random(SIZE)).y for _ in range(8)])
    noisy = clean.copy()
    low, high = model.sensing.limits
    noisy[:, 0, 0] = high + 0.1 * (high - low)
    with tempfile.TemporaryDirectory() as scratch:
        input_path = Path(scratch, "input.npz")
        np.savez(input_path, **{"in range": clean, "clipped": noisy})
        for pynq in ENVIRONMENTS:
            program = [os.path.abspath(__file__), input_path]
            design_directory = build_cached_ip(model, load_board())
            sim_board.run_program(design_directory, program, None, pynq).check_returncode()


def measure_driver(input_path: str) -> None:
    """Print the time per frame for each set of measurements in the archive `input_path`."""
    import pynq

    from fewpix.board import Decoder

    board, datasets = pynq.Device.active_device, dict(np.load(input_path))
    with Decoder() as decoder:
        decoder.reconstruct(datasets["in range"][0, :1, :1])
        for block in (decoder.overlay.fewpix, decoder.overlay.dma):
            block.mmio.array = np.array(list(map(block.read, range(0, 128, 4))), np.uint32)
        board.flush = board.invalidate = lambda *_: None
        for label, y in datasets.items():
            images = decoder.stream((y[index % len(y)] for index in range(3000)), SIZE)
            # Thread CPU time excludes the time of other processes on a loaded machine.
            times_ms = np.diff([time.thread_time() for _ in images])[10:] * 1e3
            print(
                f"pynq {pynq.__version__}, NumPy {np.__version__}, measurements {label}: "
                f"mean {times_ms.mean():.3f} ms a frame, "
                f"99th percentile {np.percentile(times_ms, 99):.3f} ms"
            )


if __name__ == "__main__":
    measure_driver(sys.argv[1]) if sys.argv[1:] else run_environments()
