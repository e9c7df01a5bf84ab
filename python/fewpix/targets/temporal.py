"""Decoding the frames of an adaptive video, with the temporal filter on the host."""

from collections.abc import Iterable, Iterator

import numpy as np

from fewpix.baselines.reconstruction import Reconstruction
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.graph.decoder_spec import DecoderSpec
from fewpix.sensing.capture import Capture
from fewpix.sensing.video_filter import TemporalDecoder
from fewpix.targets.dispatch import check_target, decode_captures


def decode_temporal_frames(
    model: DecoderSpec,
    captures: Iterable[Capture],
    on: str,
    board: str | None,
    ip: PathLike | None,
    dtype: np.dtype,
) -> Iterator[Reconstruction]:
    """Decode each capture with those before it. The arguments are those of `decode_captures`."""
    check_target(on)
    if model.policy is None:
        raise FewpixError(f"{model.name} has fixed patterns, and cannot decode an adaptive video")
    cycle_counts: list[int] = []

    def decode_plane(plane: Capture) -> np.ndarray:
        (result,) = decode_captures(model, [plane], on, board, ip, np.dtype(np.uint8))
        cycle_counts.append(result.cycles or 0)
        return result.image

    decoder = TemporalDecoder(model.policy, decode_plane)

    def decode_frame(number: int, capture: Capture) -> Reconstruction:
        cycle_counts.clear()
        try:
            clipped_count = sum(plane.clip_to_limits()[1] for plane in capture.planes)
        except FewpixError as error:
            raise FewpixError(f"in frame {number}, {error}") from error
        image = decoder.decode_frame(capture, dtype)
        return Reconstruction(image, capture, clipped_count, sum(cycle_counts) or None)

    return (decode_frame(number, capture) for number, capture in enumerate(captures, 1))
