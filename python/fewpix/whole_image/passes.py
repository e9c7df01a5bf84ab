"""The passes in which a masked decoder refines an image, for inference and for training.

The decoder works on cells of 4x4 pixels. Each pass has its own offset of that grid, so the errors
of the passes differ, and their mean is better than the last of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fewpix.sensing.masked_input import CELL_SIDE, compute_consistency_gain
from fewpix.sensing.operator import Size
from fewpix.whole_image.solver import Solver

# The (rows, columns) of padding before the image in each pass. The result omits the first pass.
PASS_OFFSETS = (0, 0), (2, 2), (1, 3), (3, 1), (0, 0)


class Pass(NamedTuple):
    """One pass over images of `size`, which it pads to whole cells. Batch axes are allowed.

    Attributes:
        solver: The solver of the patterns.
        size: The images' (height, width).
        noise: The noise of an orthonormal coefficient, in grey levels.
        offset: An element of `PASS_OFFSETS`.
    """

    solver: Solver
    size: Size
    noise: float
    offset: Size

    def pad_images[Array](self, images: Array) -> Array:
        """Mirror an array or a tensor of `images` to whole cells."""
        rows, columns = (
            np.pad(np.arange(length), padding, "symmetric")
            for length, padding in zip(self.size, self._padding, strict=True)
        )
        return images[..., rows, :][..., columns]  # type: ignore[index]

    def crop_images[Array](self, images: Array) -> Array:
        """Invert `pad_images`."""
        (top, left), (height, width) = self.offset, self.size
        return images[..., top : top + height, left : left + width]  # type: ignore[index]

    def project(self, corrections: np.ndarray) -> np.ndarray:
        """Return the measured part of padded `corrections`, times the consistency gain.

        This linear map is symmetric.
        """
        violations = np.zeros_like(corrections)
        gain = float(compute_consistency_gain(np.array(self.noise)))
        self.crop_images(violations)[:] = gain * self.solver.project(self.crop_images(corrections))
        return violations

    @property
    def _padding(self) -> list[tuple[int, int]]:
        pairs = zip(self.offset, self.size, strict=True)
        return [(before, -(before + length) % CELL_SIDE) for before, length in pairs]


def average_passes[Array](
    initial: Array, refine: Callable[[Array, Size], Array], restore: Callable[[Array], Array]
) -> Array:
    """Return the mean of the passes after the first, for an array or a tensor.

    Args:
        initial: The first pass's input.
        refine: Runs the pass that has an offset of `PASS_OFFSETS`.
        restore: Maps a pass's output to the next input, as `restore_measurements` does.
    """
    outputs: list[Any] = [refine(initial, PASS_OFFSETS[0])]
    for offset in PASS_OFFSETS[1:]:
        outputs.append(refine(restore(outputs[-1]), offset))
    mean: Array = sum(outputs[2:], outputs[1]) / (len(outputs) - 1)
    return mean


def restore_measurements(
    images: np.ndarray, initial: np.ndarray, solver: Solver, black_level: float = 0
) -> np.ndarray:
    """Return the next pass's input: `images` above `black_level`, consistent with `initial`."""
    images = np.maximum(images, np.float32(black_level))
    return images + solver.project(initial - images)
