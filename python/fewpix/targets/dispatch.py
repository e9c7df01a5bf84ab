"""The `Target` protocol and the table of targets. An unavailable target never falls back."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from fewpix.baselines.reconstruction import Reconstruction
from fewpix.core.errors import FewpixError, require_extra
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.sensing.capture import Capture
from fewpix.sensing.normalisation import DecoderFrame, NormalisedCapture
from fewpix.targets.cpu import CpuTarget
from fewpix.targets.job import Job, JobRunner, Request

# The pixels in a hardware batch. Batching amortises simulator start-up and pipeline latency.
BATCH_PIXELS = 2**21
# A plane counts as at least this many pixels of a batch, to allow for its fixed memory overhead.
_MIN_PLANE_PIXELS = 2**12


class Target(Protocol):
    """An implementation of the decoder: software, a simulator or a board."""

    def decode_frames[Frame: DecoderFrame](
        self, request: Request, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, int]]:
        """Complete `frames` lazily and in order. Yield each with its cycle count, or with 0."""


class HardwareTarget(NamedTuple):
    """A target that decodes frames in batches.

    Attributes:
        module_name: The module that runs the jobs. It is imported on first use, so that the CPU
            targets load neither the compiler nor a simulator. It defines the `JobRunner` `run_job`.
        is_stateful: Whether the module instead defines `open_runner(request)`, a context manager
            that yields one `JobRunner` for the whole stream.
    """

    module_name: str
    is_stateful: bool = False

    def decode_frames[Frame: DecoderFrame](
        self, request: Request, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, int]]:
        """Decode `frames`, buffering no more than one batch."""
        with require_extra("hardware"):
            module = import_module(self.module_name)
        context = module.open_runner(request) if self.is_stateful else nullcontext(module.run_job)
        with context as runner:
            for batch in _split_batches(frames):
                yield from _decode_batch(runner, request, batch)


TARGETS: dict[str, Target] = {
    "fixed": CpuTarget(is_fixed=True),
    "float": CpuTarget(is_fixed=False),
    "hls": HardwareTarget("fewpix.targets.hls"),
    "rtl": HardwareTarget("fewpix.targets.rtl"),
    "sim-board": HardwareTarget("fewpix.targets.sim_board"),
    "board": HardwareTarget("fewpix.targets.board", is_stateful=True),
}


def check_target(on: str) -> None:
    """Raise FewpixError unless `on` is a key of `TARGETS`."""
    if on not in TARGETS:
        raise FewpixError(f"there is no target {on!r}; choose from {', '.join(TARGETS)}")


def decode_captures(
    model: DecoderSpec,
    captures: Iterable[Capture],
    on: str,
    board: str | None,
    ip: PathLike | None,
    dtype: np.dtype,
) -> Iterator[Reconstruction]:
    """Decode calibrated captures lazily into images of type `dtype`.

    Args:
        model: The decoder. For a CPU target it must also be a `RuntimeProvider`.
        captures: The captures, which may be an endless stream.
        on: A key of `TARGETS`.
        board: The name or file of the board that a hardware target compiles for.
        ip: The directory of an existing design for a hardware target.
        dtype: uint8, uint16 or float32.
    """
    check_target(on)
    frames = (_normalise_frame(capture, index, dtype) for index, capture in enumerate(captures))
    results = TARGETS[on].decode_frames(Request(model, board, ip), frames)
    return (Reconstruction.from_frame(frame, cycle_count) for frame, cycle_count in results)


def _normalise_frame(capture: Capture, index: int, dtype: np.dtype) -> NormalisedCapture:
    try:
        return NormalisedCapture(capture, dtype)
    except FewpixError as error:
        raise FewpixError(f"in frame {index + 1}, {error}" if index else error) from error


def _split_batches[Frame: DecoderFrame](frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    batch, pixel_count = [], 0
    for frame in frames:
        batch.append(frame)
        sizes = (plane.size for plane in frame.inputs)
        pixel_count += sum(max(height * width, _MIN_PLANE_PIXELS) for height, width in sizes)
        if pixel_count >= BATCH_PIXELS:
            yield batch
            batch, pixel_count = [], 0
    if batch:
        yield batch


def _decode_batch[Frame: DecoderFrame](
    runner: JobRunner, request: Request, batch: list[Frame]
) -> Iterable[tuple[Frame, int]]:
    """Run one job for each plane size, and repeat for the frames that need a second pass."""
    cycle_counts = dict.fromkeys(batch, 0)
    while pending_frames := [frame for frame in cycle_counts if frame.inputs]:
        planes = [plane for frame in pending_frames for plane in frame.inputs]
        outputs = {}
        for size in dict.fromkeys(plane.size for plane in planes):
            y = np.stack([plane.y for plane in planes if plane.size == size])
            outputs[size] = _run_job(runner, Job(request.model, y, size, request.board, request.ip))
        for frame in pending_frames:
            results = (outputs[plane.size].popleft() for plane in frame.inputs)
            images, cycles = zip(*results, strict=True)
            frame.submit_outputs(images)
            cycle_counts[frame] += sum(cycles)
    return cycle_counts.items()


def _run_job(runner: JobRunner, job: Job) -> deque[tuple[np.ndarray, int]]:
    """Return each image with an equal share of the cycles, since frames overlap in the pipeline."""
    with require_extra("hardware"):
        images, cycles = runner(job)
    boundaries = [(cycles or 0) * index // len(job.y) for index in range(len(job.y) + 1)]
    return deque(zip(images, (end - start for start, end in pairwise(boundaries)), strict=True))
