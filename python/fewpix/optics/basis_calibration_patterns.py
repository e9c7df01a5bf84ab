"""The frames that calibrate a bench for whole-image patterns."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewpix.optics.basis_patterns import BasisPatterns, WholeImagePatterns
from fewpix.sensing.band_correction import assign_cells
from fewpix.sensing.operator import SLM_LEVELS, Size, validate_size
from fewpix.whole_image.transforms import MAX_PIXELS

_RAMP_LEVELS = list(range(0, SLM_LEVELS + 1, 15))
# The ramp ascends and descends, so that a linear drift of the lamp cancels.
RAMP = (_RAMP_LEVELS + _RAMP_LEVELS[::-1]) * 4
# The maximum number of flat-field cells along each axis.
_MAX_GRID_LENGTH = 16


@dataclass(frozen=True, eq=False)
class BasisCalibrationPatterns(WholeImagePatterns):
    """The frames for `calibrate_from_ramps`, to be displayed on a uniform white scene.

    A ramp of uniform grey frames comes first, in pairs of equal frames. The pairs of a complete
    Hadamard basis of at most 16x16 cells follow, which give the flat field. No frame is brighter
    than the all-on frame of any basis.

    Attributes:
        image_size: The image's (height, width).

    >>> BasisCalibrationPatterns((64, 64)).exposure_count
    800
    """

    purpose = "calibration"
    image_size: Size

    def __post_init__(self) -> None:
        object.__setattr__(self, "image_size", validate_size(self.image_size, MAX_PIXELS))

    def __str__(self) -> str:
        return f"whole-image calibration at {self.size[0]}x{self.size[1]}"

    @property
    def size(self) -> Size:
        """The image's (height, width)."""
        return self.image_size

    @property
    def ramp_levels(self) -> np.ndarray:
        """The grey level of each frame of the ramp."""
        return np.repeat(np.array(RAMP, np.uint8), 2)

    @cached_property
    def grid_patterns(self) -> BasisPatterns:
        """The frames that follow the ramp, with one pixel for each cell."""
        rows, columns = (min(1 << n.bit_length() - 1, _MAX_GRID_LENGTH) for n in self.size)
        return BasisPatterns.create("hadamard", (rows, columns))

    @property
    def pixel_cells(self) -> np.ndarray:
        """The flat index of each pixel's cell, (H, W)."""
        rows, columns = map(assign_cells, self.size, self.grid_patterns.size, strict=True)
        return rows[:, None] * self.grid_patterns.size[1] + columns

    @property
    def exposure_count(self) -> int:
        """The number of frames, which equals the number of exposures."""
        return len(self.ramp_levels) + self.grid_patterns.exposure_count

    @property
    def sampling_ratio(self) -> float:
        """The number of flat-field cells per pixel."""
        return math.prod(self.grid_patterns.size) / math.prod(self.size)

    @property
    def binary(self) -> bool:
        """False, since the ramp has grey levels."""
        return False

    def render_cells(self, exposures: np.ndarray) -> np.ndarray:
        """Return the uint8 level of each cell, (n, cells), in the frames `exposures`."""
        ramp = self.ramp_levels
        levels = self.grid_patterns.render_frames((exposures - len(ramp)).clip(0))
        is_ramp = exposures < len(ramp)
        levels[is_ramp] = ramp[exposures[is_ramp], None, None]
        return levels.reshape(len(levels), -1)

    def render_frames(self, exposures: np.ndarray) -> np.ndarray:
        """Return the uint8 frames, (n, H, W), that have the indices `exposures`."""
        return self.render_cells(exposures).take(self.pixel_cells, 1)
