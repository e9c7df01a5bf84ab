"""Construction of a sensing operator from custom kernels and their tiling."""

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike
from fewpix.io.array_io import read_kernels
from fewpix.sensing.capture import Capture, load_tile_capture
from fewpix.sensing.operator import SensingOperator, Tiling

type KernelSource = np.ndarray | Capture | PathLike


def build_operator(
    source: KernelSource, stride: int | None, origin: int | None, border: str | None
) -> SensingOperator:
    """Return the operator for the `kernels`, `stride`, `origin` and `border` arguments of `fit`.

    Without a tiling, `source` must be a capture or its file, which contains the operator. By
    default, kernels are centred on their tiles, and the border is reflected if they overlap.
    """
    if stride is None and origin is None and border is None and not isinstance(source, np.ndarray):
        try:
            return (source if isinstance(source, Capture) else load_tile_capture(source)).sensing
        except FewpixError as error:
            raise FewpixError(f"kernels need a `stride=`, unless in a capture: {error}") from error
    if stride is None or isinstance(source, Capture):
        raise FewpixError("kernels need a `stride=`; a capture takes no stride, origin or border")
    kernels = SensingOperator(read_kernels(source), Tiling(stride)).kernels
    if not kernels.any():
        description = "the array" if isinstance(source, np.ndarray) else source
        raise FewpixError(f"the kernels in {description} are all zero")
    origin = max(min(kernels.shape[1:]) - stride, 0) // 2 if origin is None else origin
    border = border or ("reflect" if max(kernels.shape[1:]) > stride else "zero")
    return SensingOperator(kernels, Tiling(stride, origin, border))
