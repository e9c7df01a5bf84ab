"""Composing the frames of multiplexed groups from the frames of their tiles.

Grey kernels that overlap share frames, which are scaled so that their sum is at most fully open.
Binary kernels would become grey, so their groups are within a phase of tiles that do not overlap.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from fewpix.sensing.multiplexing import Group, plan_groups
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Size
from fewpix.sensing.patch import Patch, compute_kernel_ranks, round_with_error_diffusion

# The maximum number of pixels in the frames that are composed at once.
_BATCH_PIXELS = 2**22


class MultiplexedFrames:
    """The groups and the frames that multiplex a list of measurements.

    Args:
        sensing: The operator that the kernel indices refer to.
        size: The image's (height, width).
        patches: The patch of every tile, in raster order.
        indices: (n, 3): the tile row, tile column and kernel index of each unmultiplexed pair.
        limit: The maximum group size.
        is_binary: Whether `patches` are binary.

    Attributes:
        multiplexing: The groups.
        has_overlap: Whether the tiles of one frame can share a pixel.
    """

    def __init__(
        self,
        sensing: SensingOperator,
        size: Size,
        patches: Mapping[Size, Patch],
        indices: np.ndarray,
        limit: int,
        is_binary: bool,
    ) -> None:
        self._size, self._patches, self._indices = size, patches, indices
        row_count, column_count = sensing.tiling.count_tiles(size)
        row_period = _count_phases([patches[row, 0].rows for row in range(row_count)])
        column_period = _count_phases([patches[0, col].columns for col in range(column_count)])
        rows, columns, kernels = indices.T
        phases = rows % row_period * column_period + columns % column_period
        # Tiles are numbered by phase, so that a small group has no overlap.
        tiles = (phases * row_count + rows) * column_count + columns
        ranks = compute_kernel_ranks(sensing)[kernels]
        self.multiplexing = plan_groups(tiles, ranks, phases * is_binary, limit)
        self.has_overlap = not is_binary and row_period * column_period > 1

    @cached_property
    def peaks(self) -> list[int]:
        """For each group, the sum of its tiles' levels that is displayed as fully open."""
        if not self.has_overlap:
            return [SLM_LEVELS] * len(self.multiplexing.groups)
        return list(map(self._compute_peak, self.multiplexing.groups))

    def compute_attenuations(self) -> np.ndarray:
        """Return (n,): the factor, from 1, by which each measurement's levels are divided."""
        attenuations = np.empty(len(self._indices))
        for group, peak in zip(self.multiplexing.groups, self.peaks, strict=True):
            attenuations[group.members] = peak / SLM_LEVELS
        return attenuations

    def iterate_frames(self) -> Iterator[np.ndarray]:
        """Yield each uint8 (height, width) frame in display order."""
        for group, peak in zip(self.multiplexing.groups, self.peaks, strict=True):
            for frame in self._iterate_sums(group, peak):
                if peak > SLM_LEVELS:
                    frame = round_with_error_diffusion(frame[None] * (SLM_LEVELS / peak))[0]
                yield frame.astype(np.uint8)

    def _iterate_sums(self, group: Group, peak: int) -> Iterator[np.ndarray]:
        """Yield the sum of the tiles' levels, up to `peak`, in each frame of `group`."""
        batch_length = max(_BATCH_PIXELS // (self._size[0] * self._size[1]), 16)
        parts, patches = group.parts, self.list_pair_patches(group)
        for batch in np.split(parts, range(batch_length, len(parts), batch_length)):
            sums = np.zeros((len(batch), *self._size), np.min_scalar_type(peak))
            for (_, rows, columns, levels), part in zip(patches, batch.T, strict=True):
                sums[:, rows, columns] += levels[part]
            yield from sums

    def _compute_peak(self, group: Group) -> int:
        envelope = np.zeros(self._size, np.int32)
        for _, rows, columns, levels in self.list_pair_patches(group):
            envelope[rows, columns] += levels[0] + levels[1]
        return max(int(envelope.max()), SLM_LEVELS)

    def list_pair_patches(self, group: Group) -> list[Patch]:
        """Return the patch of each member of `group`, with only its two parts as `levels`."""
        members = self._indices[group.members].tolist()
        patches = ((self._patches[row, column], 2 * kernel) for row, column, kernel in members)
        return [Patch(*patch[:3], patch.levels[start : start + 2]) for patch, start in patches]


def _count_phases(spans: list[slice]) -> int:
    """Return the smallest period at which tiles with the pixel `spans` do not overlap."""
    starts, stops = np.array([(span.start, span.stop) for span in spans]).T
    first, second = np.nonzero((starts[:, None] < stops) & (starts < stops[:, None]))
    return int((second - first).max()) + 1
