"""The board self-test, which compares the IP's output with stored reference vectors."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpix.board.decoder import Decoder
from fewpix.board.design import Weights, get_weights_path
from fewpix.board.errors import BoardError, PacketError
from fewpix.board.front_end import registers as front_end_registers
from fewpix.board.transport import Packet
from fewpix.core.files import PathLike, read_archive, write_archive
from fewpix.sensing.capture import Capture

# Version 2 adds a mask and a noise level, and is written only for a masked decoder.
VECTORS_VERSION = 2


class ReferenceVector(NamedTuple):
    """The `y`, `mask` and `noise` of a capture, and the `fixed` target's uint8 `pixels`."""

    y: np.ndarray
    pixels: np.ndarray
    mask: np.ndarray | None = None
    noise: float = 0.0


def get_vectors_path(directory: PathLike, weights: Weights) -> Path:
    """Return the path of the reference vectors of `weights` in a design directory.

    The file is named by identity, because a retrained model can keep its name.
    """
    return Path(directory, "self-test", f"{weights.identity:08x}.npz")


def write_vectors(path: PathLike, vectors: Sequence[ReferenceVector]) -> None:
    """Write `vectors` to `path` as a `fewpix-self-test` archive."""
    arrays: dict[str, np.ndarray] = {}
    version = 1
    for index, vector in enumerate(vectors):
        arrays |= {f"y{index}": vector.y, f"pixels{index}": vector.pixels}
        if vector.mask is not None:
            arrays |= {f"mask{index}": vector.mask, f"noise{index}": np.array(vector.noise)}
            version = VECTORS_VERSION
    write_archive(path, "self-test", version, {"count": len(vectors)}, arrays)


def read_vectors(path: PathLike) -> list[ReferenceVector]:
    """Read the archive that `write_vectors` wrote."""
    with read_archive(path, "self-test", VECTORS_VERSION) as (header, arrays):
        return [
            ReferenceVector(
                arrays[f"y{index}"],
                arrays[f"pixels{index}"],
                arrays.get(f"mask{index}"),
                float(arrays.get(f"noise{index}", 0)),
            )
            for index in range(header["count"])
        ]


def run_self_test(decoder: Decoder) -> Iterator[str]:
    """Yield a message after each check that passes. Raise BoardError at the first failure."""
    design, directory, initial_weights = decoder.design, decoder.directory, decoder.weights
    yield f"design {design.identity:08x} for the {design.board}, at {decoder.clock_mhz:g} MHz"
    if "front_end" in decoder.overlay.ip_dict:
        magic = decoder.overlay.front_end.read(front_end_registers.Register.MAGIC)
        if magic != front_end_registers.MAGIC:
            raise BoardError(f"the front end's MAGIC {magic:08x} does not match this driver")
        yield "the front end responds, and the following frames pass through it"
    if not (vectors_path := get_vectors_path(directory, initial_weights)).is_file():
        raise BoardError(
            f"{directory} has no test vectors for these weights of {initial_weights.model}; copy "
            "the whole directory that `fewpix synth` wrote"
        )
    # Before any load, so that this tests the weights in the bitstream.
    yield _check_loaded_model(decoder)
    for model in decoder.models:
        weights = Weights.load(get_weights_path(directory, model))
        if (path := get_vectors_path(directory, weights)) != vectors_path and path.is_file():
            decoder.load(weights)
            yield _check_loaded_model(decoder)

    vector = read_vectors(vectors_path)[-1]
    decoder.load(initial_weights)
    height, width = vector.pixels.shape
    value_count = initial_weights.count_input_values((height, width))
    for fault, length in (("short", value_count - 1), ("long", value_count + 1)):
        try:
            list(decoder.transport.stream_packets([Packet(np.zeros(length), (height, width))]))
        except PacketError:
            _check_vector(decoder, vector)
            yield f"a {fault} packet is reported, and the next frame is correct"
        else:
            raise BoardError(f"the decoder did not report a {fault} packet")

    start_time, frame_count = time.perf_counter(), 8
    _check_vector(decoder, vector, frame_count)
    fps = frame_count / (time.perf_counter() - start_time)
    yield f"a stream of {frame_count} frames of {height}x{width} is correct, at {fps:.3g} frames/s"


def _check_loaded_model(decoder: Decoder) -> str:
    """Check every reference vector of the loaded weights, and return the success message."""
    vectors = read_vectors(get_vectors_path(decoder.directory, decoder.weights))
    for vector in vectors:
        _check_vector(decoder, vector)
    sizes = ", ".join("{}x{}".format(*vector.pixels.shape) for vector in vectors)
    return f"{decoder.weights.model}: every pixel is correct at {sizes}"


def _check_vector(decoder: Decoder, vector: ReferenceVector, frame_count: int = 1) -> None:
    height, width = vector.pixels.shape
    size, sensing = (height, width), decoder.weights.sensing
    capture = Capture(vector.y, size, sensing, mask=vector.mask, noise=vector.noise)
    for image in decoder.stream([capture] * frame_count):
        if mismatches := np.argwhere(image != vector.pixels).tolist():
            raise BoardError(
                f"{len(mismatches)} pixels of a {height}x{width} frame of {decoder.weights.model} "
                f"are wrong, the first at {tuple(mismatches[0])}; did the build meet timing?"
            )
