"""Decoding whole-image captures: in float by projection, or Hadamard on any other target."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from numpy.typing import DTypeLike

from fewpix.core.errors import FewpixError
from fewpix.inference.projected import ProjectedDecoder
from fewpix.sensing.walsh_frame import WalshFrame
from fewpix.targets.dispatch import TARGETS
from fewpix.targets.job import Request
from fewpix.whole_image.capture import WholeImageCapture
from fewpix.whole_image.decoder import decode_bands, get_solver, prepare_problem
from fewpix.whole_image.operator import BasisOperator
from fewpix.whole_image.reconstruction import WholeImageReconstruction


def decode_by_projection(
    decoder: ProjectedDecoder, captures: Iterable[WholeImageCapture], dtype: DTypeLike | None
) -> Iterator[WholeImageReconstruction]:
    """Decode calibrated captures lazily on the CPU, in float."""
    for capture in captures:
        yield WholeImageReconstruction.collect_bands(decode_bands(capture, decoder), capture, dtype)


def decode_as_tiles(
    request: Request, captures: Iterable[WholeImageCapture], on: str, dtype: DTypeLike | None
) -> Iterator[WholeImageReconstruction]:
    """Decode calibrated Hadamard captures lazily with a Walsh model's tile decoder on `on`.

    Raises:
        FewpixError: The model or a capture has other patterns.
    """
    pending: deque[WholeImageCapture] = deque()

    def generate_frames() -> Iterator[WalshFrame]:
        for capture in captures:
            operator = _require_hadamard(capture, request, on)
            solver = get_solver(operator)
            pending.append(capture)
            for index, y in enumerate(capture.bands):
                if (noise := capture.get_band_noise(index)) is None:
                    problem = prepare_problem(solver, y, None)
                    noise = problem.noise * problem.scale
                yield WalshFrame(y, operator.indices, capture.size, noise)

    # The first capture is validated before a target starts.
    frames = generate_frames()
    results = TARGETS[on].decode_frames(request, chain(list(islice(frames, 1)), frames))
    for first in results:
        capture = pending.popleft()
        bands, cycles = zip(first, *islice(results, capture.band_count - 1), strict=True)
        images = (frame.image for frame in bands)
        result = WholeImageReconstruction.collect_bands(images, capture, dtype)
        yield replace(result, target=on, cycles=sum(cycles) or None)


def _require_hadamard(capture: WholeImageCapture, request: Request, on: str) -> BasisOperator:
    """Return the capture's operator. Raise FewpixError unless the tile decoder can decode it."""
    operator, model = capture.operator, request.model
    if not (isinstance(operator, BasisOperator) and operator.basis == "hadamard"):
        raise FewpixError(
            f'of the whole-image patterns, only Hadamard runs with `on="{on}"`; omit `on=` to '
            "decode these in float on the CPU"
        )
    if not (model.basis and model.basis.name == "walsh"):
        raise FewpixError(
            f'whole-image Hadamard with `on="{on}"` needs a model with Walsh kernels, such as '
            f'`model="hadamard-fast"`, not {model.name}'
        )
    return operator
