"""Converting signed kernels to the non-negative frames that an SLM displays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.border_mapping import map_borders
from fewpix.sensing.layout import DetectorLayout
from fewpix.sensing.manifest import Manifest
from fewpix.sensing.masks import find_basis
from fewpix.sensing.multiplex_frames import MultiplexedFrames
from fewpix.sensing.multiplexing import Multiplexing, get_group_limit
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Size, validate_size
from fewpix.sensing.patch import (
    Patch,
    compute_kernel_ranks,
    round_with_error_diffusion,
    split_by_sign,
)
from fewpix.sensing.slm import MAX_FRAME_PIXELS

ORDERS = ("raster", "coarse-to-fine")


class _PatternTable:
    """The layout of a detector, and the frames and scales of each distinct set of mapped kernels.

    Interior tiles share one set, so the number of sets does not grow with the image.
    """

    def __init__(self, sensing: SensingOperator, size: Size, detector: str) -> None:
        self.layout = DetectorLayout.from_operator(sensing, size, detector)
        mappings = map_borders(sensing, size)
        kernel_sets = {mapping.kernel_set: mapping.kernels for mapping in mappings.values()}
        round_levels = round_with_error_diffusion if find_basis(sensing) else np.rint
        self._sets = {key: split_by_sign(x, round_levels) for key, x in kernel_sets.items()}
        self.patches, self.scales = {}, {}
        for tile, (rows, columns, key, _) in mappings.items():
            levels, self.scales[tile] = self._sets[key]
            self.patches[tile] = Patch(tile, rows, columns, levels)

    @cached_property
    def binary(self) -> bool:
        """Whether every level is fully open or fully closed."""
        return not any((levels % SLM_LEVELS).any() for levels, _ in self._sets.values())


# Each round of a scan constructs new patterns from the same table.
_get_pattern_table = lru_cache(maxsize=2)(_PatternTable)


class Patterns:
    """The SLM frames that implement a sensing operator by differential measurement.

    In each phase, each kernel is displayed as its negative part and then its positive part. Both
    parts share one scale, so that the dark level and the SLM's leakage cancel in their difference.
    Scales are per tile, since border mapping can quadruple a weight.

    Args:
        sensing: The operator to implement.
        size: The image's (height, width).
        detector: "photodiode", which measures one tile at a time, or "array".
        model: The model name to record in the manifest.
        multiplex: True to illuminate all tiles at once under Hadamard signs, or the maximum number
            of tiles in a frame. It reduces a photodiode's noise, with as many exposures.
        order: "raster" displays every kernel of a phase before the next phase. "coarse-to-fine"
            displays each kernel in every phase, the lowest frequency first. The default is
            "raster", unless the patterns are multiplexed.

    Raises:
        FewpixError: `multiplex` or `order` is invalid, or an array or "raster" is multiplexed.

    >>> import fewpix
    >>> sensing = fewpix.load("fast-10").sensing
    >>> size = (64, 64)
    >>> Patterns(sensing, size).exposure_count, Patterns(sensing, size, "array").exposure_count
    (832, 208)
    """

    purpose = "image"

    def __init__(
        self,
        sensing: SensingOperator,
        size: Size,
        detector: str = "photodiode",
        model: str = "",
        *,
        multiplex: bool | int | None = None,
        order: str | None = None,
    ) -> None:
        self.sensing, self.size, self.model = sensing, validate_size(size, MAX_FRAME_PIXELS), model
        self._table = _get_pattern_table(sensing, self.size, detector)
        self.layout, self._group_limit = self._table.layout, get_group_limit(multiplex)
        _check_display_options(detector, self._group_limit > 1, order)
        # Multiplexed groups have an order of their own, and refer to pairs in raster order.
        self._is_reordered = order == "coarse-to-fine" and self._group_limit == 1

    @cached_property
    def multiplexed_frames(self) -> MultiplexedFrames | None:
        """The composer of the frames, or None if they are not multiplexed."""
        if self._group_limit == 1:
            return None
        arguments = self._table.patches, self._list_indices(), self._group_limit, self.binary
        return MultiplexedFrames(self.sensing, self.size, *arguments)

    @property
    def multiplexing(self) -> Multiplexing | None:
        """The groups of measurements that share frames, or None."""
        return self.multiplexed_frames.multiplexing if self.multiplexed_frames else None

    @property
    def max_group_size(self) -> int:
        """The largest number of multiplexed tiles in one frame, which is 1 without multiplexing."""
        return self.multiplexing.max_group_size if self.multiplexing else 1

    @property
    def exposure_count(self) -> int:
        """The number of frames, which equals the number of exposures."""
        return sum(2 * len(self.list_pair_indices(phase)) for phase in self.layout.list_phases())

    @property
    def sampling_ratio(self) -> float:
        """The number of measurements per pixel, border tiles included."""
        return self.sensing.get_sampling_ratio(self.size)

    @property
    def binary(self) -> bool:
        """Whether every pixel of every frame is fully open or fully closed, as on a DMD."""
        return self._table.binary

    def list_pair_indices(self, phase: Size) -> list[int]:
        """Return the kernel index of each pair of frames in `phase`."""
        return list(range(self.sensing.kernel_count))

    def get_patch(self, tile: Size) -> Patch:
        """Return the position and the grey levels of the frames of `tile`, a (row, column)."""
        return self._table.patches[tile]

    def get_scales(self, tile: Size) -> np.ndarray:
        """Return (M,): the weight of a fully open pixel in each kernel of `tile`."""
        return self._table.scales[tile]

    def iterate_patches(self) -> Iterator[tuple[np.ndarray, Patch]]:
        """Yield each illuminated tile's frame indices before any multiplexing, and its patch."""
        for phase, numbers in self._phase_pair_numbers.items():
            frames = get_frame_indices(numbers).ravel()
            for tile in self.layout.list_lit_tiles(phase):
                yield frames, self.get_patch(tile)

    def iterate_frames(self) -> Iterator[np.ndarray]:
        """Yield each uint8 (height, width) frame in display order, without magnification."""
        if self.multiplexed_frames:
            yield from self.multiplexed_frames.iterate_frames()
            return
        for members in self._iterate_pair_members():
            for parity in (0, 1):
                frame = np.zeros(self.size, np.uint8)
                for patch, index in members:
                    frame[patch.rows, patch.columns] = patch.levels[2 * index + parity]
                yield frame

    def build_manifest(self) -> Manifest:
        """Return the manifest, which maps the exposures of these frames to measurements."""
        layout, phases = self.layout, self._phase_pair_numbers
        scales = np.reshape(list(map(self.get_scales, self._table.patches)), (*layout.tiles, -1))
        pairs = np.array([(*phase, i) for phase in phases for i in self.list_pair_indices(phase)])
        pairs = pairs[np.argsort(np.concatenate(list(phases.values())))]
        return self._create_manifest(pairs, scales)

    def _create_manifest(self, pairs: np.ndarray, scales: np.ndarray) -> Manifest:
        """Return the manifest for the `pairs` and the `scales` before any multiplexing."""
        if self.multiplexed_frames:
            scales = scales * self.multiplexed_frames.compute_attenuations().reshape(scales.shape)
        fields = self.purpose, self.model, self.sensing, self.size, self.layout, pairs, scales
        return Manifest(*fields, multiplexing=self.multiplexing)

    def _list_indices(self) -> np.ndarray:
        """Return (n, 3): the tile row, tile column and kernel index of each measurement."""
        return np.argwhere(np.ones((*self.layout.tiles, self.sensing.kernel_count), bool))

    def _iterate_pair_members(self) -> Iterator[list[tuple[Patch, int]]]:
        """Yield for each pair its tiles' patches, each with the index of the pair in `levels`."""
        pairs = sorted(
            (number, phase, index)
            for phase, numbers in self._phase_pair_numbers.items()
            for index, number in enumerate(numbers.tolist())
        )
        for phase, run in groupby(pairs, lambda pair: pair[1]):
            patches = list(map(self.get_patch, self.layout.list_lit_tiles(phase)))
            for _, _, index in run:
                yield [(patch, index) for patch in patches]

    @cached_property
    def _phase_pair_numbers(self) -> dict[Size, np.ndarray]:
        """The display position of each of `list_pair_indices`, by phase."""
        phases = self.layout.list_phases()
        if self._is_reordered:
            ranks = compute_kernel_ranks(self.sensing)
            return {phase: ranks * len(phases) + index for index, phase in enumerate(phases)}
        stops = np.cumsum([len(self.list_pair_indices(phase)) for phase in phases])
        return dict(zip(phases, np.split(np.arange(stops[-1]), stops[:-1]), strict=True))


def get_frame_indices(pair_numbers: np.ndarray) -> np.ndarray:
    """Return (n, 2): the indices of the negative and the positive frame of each pair."""
    return 2 * pair_numbers[:, None] + np.arange(2)


def _check_display_options(detector: str, is_multiplexed: bool, order: str | None) -> None:
    if order not in (None, *ORDERS):
        raise FewpixError(f"`order=` of a model's patterns is {' or '.join(ORDERS)}, not {order!r}")
    if is_multiplexed and detector != "photodiode":
        raise FewpixError(
            "`multiplex=` needs a photodiode; an array already measures its tiles in parallel"
        )
    if is_multiplexed and order == "raster":
        raise FewpixError('multiplexed patterns go from coarse to fine; omit `order="raster"`')
