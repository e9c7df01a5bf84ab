"""The SLM frames of a request: a list of (tile row, tile column, kernel index) to measure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fewpix.sensing.manifest import Manifest
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.patch import Patch, compute_kernel_ranks
from fewpix.sensing.patterns import Patterns, get_frame_indices


class RequestPatterns(Patterns):
    """The frames that measure the kernels in `indices`, each as a negative and a positive part.

    A photodiode has one pair of frames for each row of `indices`, in that order. On an array, each
    tile of a phase displays its own kernels, so a phase has as many pairs as its largest tile
    request, and the other tiles are dark in the remaining pairs.

    Args:
        sensing: The operator that the kernel indices refer to.
        size: The image's (height, width).
        indices: Integers (n, 3), without duplicate rows: tile row, tile column and kernel index.
        detector: "photodiode" or "array".
        model: The model name to record in the manifest.
        round_index: The number of rounds of the scan that precede this request.
        scan_settings: The settings of that scan as a JSON object, for the manifest.
        multiplex: As for `Patterns`. A group has measurements of distinct tiles, with any kernels.
        order: "coarse-to-fine" sorts `indices` by the frequency of their kernels.

    Raises:
        FewpixError: `indices` is empty, has a duplicate row, or is out of range.

    >>> from fewpix.sensing.basis import BASES
    >>> patterns = RequestPatterns(BASES["walsh"].operator, (16, 32), [[0, 1, 0], [0, 0, 5]])
    >>> [int(np.count_nonzero(frame)) for frame in patterns.iterate_frames()]
    [0, 256, 128, 128]
    """

    def __init__(
        self,
        sensing: SensingOperator,
        size: Size,
        indices: np.ndarray,
        detector: str = "photodiode",
        model: str = "",
        round_index: int = 0,
        scan_settings: Mapping[str, Any] | None = None,
        *,
        multiplex: bool | int | None = None,
        order: str | None = None,
    ) -> None:
        super().__init__(sensing, size, detector, model, multiplex=multiplex, order=order)
        self.indices = self.layout.validate_request(indices, sensing.kernel_count)
        if self._is_reordered:
            ranks = compute_kernel_ranks(sensing)[self.indices[:, 2]]
            self.indices = self.indices[np.argsort(ranks, kind="stable")]
        self.round_index, self.scan_settings = round_index, dict(scan_settings or {})
        self._pairs, self._pair_numbers = self.layout.assign_pairs(self.indices)
        self._tile_rows = self.layout.group_by_tile(self.indices)

    @property
    def exposure_count(self) -> int:
        """The number of frames, which equals the number of exposures."""
        return 2 * len(self._pairs)

    @property
    def sampling_ratio(self) -> float:
        """The number of requested measurements per pixel."""
        return len(self.indices) / (self.size[0] * self.size[1])

    def iterate_patches(self) -> Iterator[tuple[np.ndarray, Patch]]:
        """Yield each requested tile's frame indices before any multiplexing, and its patch."""
        frames, kernel_frames = map(get_frame_indices, (self._pair_numbers, self.indices[:, 2]))
        for tile, request_rows in self._tile_rows.items():
            _, rows, columns, levels = self.get_patch(tile)
            selected = levels[kernel_frames[request_rows].ravel()]
            yield frames[request_rows].ravel(), Patch(tile, rows, columns, selected)

    def build_manifest(self) -> Manifest:
        """Return the manifest, which maps the exposures of these frames to `indices`."""
        scales = np.empty(len(self.indices))
        for tile, request_rows in self._tile_rows.items():
            scales[request_rows] = self.get_scales(tile)[self.indices[request_rows, 2]]
        return replace(
            self._create_manifest(self._pairs, scales),
            request=self.indices,
            round_index=self.round_index,
            scan_settings=self.scan_settings,
        )

    def _list_indices(self) -> np.ndarray:
        return self.indices

    def _iterate_pair_members(self) -> Iterator[list[tuple[Patch, int]]]:
        order = np.argsort(self._pair_numbers, kind="stable")
        for rows in np.split(self.indices[order], np.bincount(self._pair_numbers).cumsum()[:-1]):
            yield [(self.get_patch((row, col)), kernel) for row, col, kernel in rows.tolist()]


def restore_patterns(manifest: Manifest) -> Patterns:
    """Return the image patterns of `manifest`, in the default order and not multiplexed."""
    sensing, size, detector = manifest.sensing, manifest.size, manifest.layout.detector
    if manifest.request is None:
        return Patterns(sensing, size, detector, manifest.model)
    return RequestPatterns(sensing, size, manifest.request, detector, manifest.model)
