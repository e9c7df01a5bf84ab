"""The `fixed` and `float` targets, which run the decoder graph on the CPU."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, cast

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.inference.runtime import Runtime
from fewpix.sensing.normalisation import DecoderFrame, decode_passes
from fewpix.targets.job import Request


class RuntimeProvider(Protocol):
    """A model that caches the runtimes of its fixed-point and floating-point graphs."""

    fixed_runtime: Runtime
    float_runtime: Runtime


class CpuTarget(NamedTuple):
    """The target that runs a model's fixed-point graph or, if not `is_fixed`, its float graph."""

    is_fixed: bool

    def decode_frames[Frame: DecoderFrame](
        self, request: Request, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, int]]:
        """Decode one frame at a time. `request.model` must also be a `RuntimeProvider`."""
        if request.ip is not None:
            raise FewpixError('a CPU target runs no design directory; use `ip=` with `on="rtl"`')
        provider = cast(RuntimeProvider, request.model)
        runtime = provider.fixed_runtime if self.is_fixed else provider.float_runtime
        return ((_decode_frame(runtime, frame), 0) for frame in frames)


def _decode_frame[Frame: DecoderFrame](runtime: Runtime, frame: Frame) -> Frame:
    # The output is rounded to grey levels only if it is neither rescaled nor of a deeper type.
    is_uint8 = frame.dtype == np.uint8
    decode_passes(
        frame, lambda plane: runtime.decode_pixels(plane.y, rounded=plane.gain == 1 and is_uint8)
    )
    return frame
