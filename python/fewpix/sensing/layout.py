"""The detector's geometry: which tiles are illuminated together, and which cells receive each.

A *cell* is one element of the detector: a photodiode, or a group of camera pixels. A *phase* is a
set of tiles that share no cell, and so can be displayed in the same frames.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, product
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.border_mapping import get_tile_spans
from fewpix.sensing.operator import SensingOperator, Size

DETECTORS = ("photodiode", "array")


def check_detector(detector: str) -> None:
    """Raise FewpixError unless `detector` is one of `DETECTORS`."""
    if detector not in DETECTORS:
        raise FewpixError(f"the detector must be {' or '.join(DETECTORS)}, not {detector!r}")


@dataclass(frozen=True)
class Axis:
    """The detector's geometry along one axis of the image.

    Attributes:
        edges: Cell `i` integrates the pixels in `range(edges[i], edges[i + 1])`.
        phases: Tile `t` is illuminated in phase `phases[t]`.
        cells: Tile `t` illuminates the cells in `range(*cells[t])`.
    """

    edges: tuple[int, ...]
    phases: tuple[int, ...]
    cells: tuple[tuple[int, int], ...]

    @classmethod
    def from_operator(cls, sensing: SensingOperator, size: Size, axis: int, detector: str) -> Axis:
        """Return the geometry along `axis`, 0 for rows or 1 for columns, of an image of `size`."""
        tiling, length = sensing.tiling, size[axis]
        spans = get_tile_spans(tiling, length, sensing.kernels.shape[axis + 1])
        if detector == "photodiode":
            return cls((0, length), tuple(range(len(spans))), ((0, 1),) * len(spans))
        stride, offset = tiling.stride, tiling.origin % tiling.stride
        cells = [((s.start + offset) // stride, -(-(s.stop + offset) // stride)) for s in spans]
        # Greedy interval colouring: border mapping can widen a partial tile into an extra phase.
        phases: list[int] = []
        for start, stop in cells:
            previous = zip(phases, cells, strict=False)
            conflicts = {phase for phase, (low, high) in previous if low < stop and start < high}
            phases.append(next(phase for phase in count() if phase not in conflicts))
        return cls(tuple(range(-offset, length + stride, stride)), tuple(phases), tuple(cells))

    def get_cell_weights(self, pixels: slice) -> np.ndarray:
        """Return a (cells, pixels) matrix that is 1 where the cell integrates the pixel."""
        cell = np.searchsorted(self.edges, np.arange(pixels.start, pixels.stop), "right") - 1
        return (np.arange(len(self.edges) - 1)[:, None] == cell).astype(np.float64)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object for a manifest."""
        return {"edges": self.edges, "phases": self.phases, "cells": self.cells}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Axis:
        """Return the axis that `to_dict` serialised."""
        cells = tuple(map(tuple, record["cells"]))
        return cls(tuple(record["edges"]), tuple(record["phases"]), cells)


@dataclass(frozen=True)
class DetectorLayout:
    """The detector's geometry along both axes. A photodiode has one cell, and one phase a tile."""

    detector: str
    rows: Axis
    columns: Axis

    @classmethod
    def from_operator(cls, sensing: SensingOperator, size: Size, detector: str) -> DetectorLayout:
        """Return the layout of `detector` for an image of `size` that `sensing` measures."""
        check_detector(detector)
        return cls(detector, *(Axis.from_operator(sensing, size, i, detector) for i in (0, 1)))

    @property
    def cells(self) -> Size:
        """The number of cell rows and columns."""
        return len(self.rows.edges) - 1, len(self.columns.edges) - 1

    @property
    def tiles(self) -> Size:
        """The number of tile rows and columns."""
        return len(self.rows.phases), len(self.columns.phases)

    def list_phases(self) -> list[Size]:
        """Return each (row phase, column phase), in display order."""
        return list(product(range(max(self.rows.phases) + 1), range(max(self.columns.phases) + 1)))

    def list_lit_tiles(self, phase: Size) -> Iterator[Size]:
        """Yield the (row, column) of each tile that is illuminated in `phase`."""
        rows = [row for row, value in enumerate(self.rows.phases) if value == phase[0]]
        columns = [column for column, value in enumerate(self.columns.phases) if value == phase[1]]
        return product(rows, columns)

    def get_tile_phase(self, tile: Size) -> Size:
        """Return the (row phase, column phase) in which `tile` is illuminated."""
        return self.rows.phases[tile[0]], self.columns.phases[tile[1]]

    def get_tile_cells(self, tile: Size) -> tuple[slice, slice]:
        """Return the rows and columns of the cells that `tile` illuminates."""
        return slice(*self.rows.cells[tile[0]]), slice(*self.columns.cells[tile[1]])

    def get_cell_weights(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the (cell rows, `rows`) and (cell columns, `columns`) binning matrices."""
        return self.rows.get_cell_weights(rows), self.columns.get_cell_weights(columns)

    def validate_request(self, indices: np.ndarray, kernel_count: int) -> np.ndarray:
        """Return a copy of `indices`, (n, 3): distinct rows of tile row, tile column and kernel.

        Raises:
            FewpixError: `indices` is empty, has a duplicate row, or is out of range.
        """
        indices, shape = np.asarray(indices), (*self.tiles, kernel_count)
        if indices.shape[1:] != (3,) or not len(indices) or indices.dtype.kind not in "iu":
            raise FewpixError(
                "a request must be integers of shape (n, 3) with n from 1: tile row, tile column "
                f"and kernel index, not {indices.dtype} of shape {indices.shape}"
            )
        if len(invalid := indices[((indices < 0) | (indices >= shape)).any(1)]):
            raise FewpixError(f"the requested index {invalid[0].tolist()} is outside {shape}")
        indices = indices.astype(np.intp)
        if len(np.unique(np.ravel_multi_index(tuple(indices.T), shape))) < len(indices):
            raise FewpixError("a request must not contain the same index twice")
        return indices

    def group_by_tile(self, indices: np.ndarray) -> dict[Size, np.ndarray]:
        """Return the ascending row numbers of each tile in `indices`, in raster order of tiles."""
        keys = indices[:, 0] * self.tiles[1] + indices[:, 1]
        order = np.argsort(keys, kind="stable")
        tiles, starts = np.unique(keys[order], return_index=True)
        groups = zip(tiles.tolist(), np.split(order, starts[1:]), strict=True)
        return {divmod(tile, self.tiles[1]): rows for tile, rows in groups}

    def assign_pairs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Assign each (tile row, tile column, kernel) of `indices` to a pair of frames.

        A measurement's *slot* is the number of earlier rows of its tile. Measurements with equal
        phase and slot share a pair, and the pairs are in order of their first row.

        Returns:
            The (row phase, column phase, slot) of each pair, and the pair number of each row.
        """
        triples = np.empty_like(indices)
        triples[:, 0] = np.take(self.rows.phases, indices[:, 0])
        triples[:, 1] = np.take(self.columns.phases, indices[:, 1])
        for rows in self.group_by_tile(indices).values():
            triples[rows, 2] = np.arange(len(rows))
        keys = np.ravel_multi_index(tuple(triples.T), tuple(triples.max(0) + 1))
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return triples[np.sort(first_rows)], first_rows.argsort().argsort()[inverse]

    def bin_to_cells(self, light: np.ndarray) -> np.ndarray:
        """Return each cell's sum, (cell rows, cell columns), of a (height, width) irradiance."""
        vertical, horizontal = self.get_cell_weights(*(slice(0, n) for n in light.shape))
        return vertical @ light @ horizontal.T
