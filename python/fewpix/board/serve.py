"""The driver process of the `board` and `sim-board` targets, which runs in pynq's interpreter.

Usage: `python -m fewpix.board.serve DESIGN_DIRECTORY EXCHANGE_DIRECTORY [TIMEOUT]`.

Each request is a line on standard input with the height and the width of the frames whose
measurements are in the exchange directory. The process writes the images there, and prints a line.
"""

import sys
from pathlib import Path

import numpy as np

from fewpix.board.decoder import Decoder
from fewpix.core.errors import FewpixError
from fewpix.sensing.normalisation import DecoderInput

WEIGHTS_FILE, MEASUREMENTS_FILE, IMAGES_FILE = "weights.npz", "measurements.npy", "images.npy"
DONE_MESSAGE = "fewpix: decoded"


def serve_requests(design_directory: str, exchange_directory: str, timeout: str = "") -> None:
    """Decode frames until standard input ends. `timeout` is in seconds; "" is the default."""
    exchange, seconds = Path(exchange_directory), float(timeout) if timeout else None
    with Decoder(design_directory, exchange / WEIGHTS_FILE, timeout=seconds) as decoder:
        for line in sys.stdin:
            height, width = map(int, line.split())
            size, measurements = (height, width), np.load(exchange / MEASUREMENTS_FILE)
            decoder.check_frame_size(size)
            inputs = (DecoderInput(y, size) for y in measurements)
            np.save(exchange / IMAGES_FILE, list(decoder.decode_inputs(inputs)))
            print(f"\n{DONE_MESSAGE}", flush=True)


if __name__ == "__main__":
    try:
        serve_requests(*sys.argv[1:])
    except FewpixError as error:
        sys.exit(f"fewpix: {error}")
