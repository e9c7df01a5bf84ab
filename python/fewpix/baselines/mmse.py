"""Linear minimum mean-square error (MMSE) reconstruction under the Gaussian image prior."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fewpix.baselines import prior
from fewpix.baselines.prior import Region, compute_covariance, compute_cross_covariance
from fewpix.sensing.border_mapping import BorderMapping, get_tile_spans, map_borders
from fewpix.sensing.operator import SensingOperator, Size

# Maximum numbers of float64 values: in all precomputed weights, in all precomputed covariance
# tables, and in one batch of covariances.
_WEIGHT_LIMIT, _TABLE_LIMIT, _BATCH_LIMIT = 2**24, 2**25, 2**22


class _LinearSystem(NamedTuple):
    """The system that is shared by all blocks (squares of one stride) with the same neighbourhood.

    `tiles` touch the block at `region`. `blocks` holds each block's pixel and tile indices.
    """

    tiles: list[BorderMapping]
    region: Region
    blocks: list[tuple[Region, tuple[np.ndarray, ...]]]


def solve_mmse(y: np.ndarray, sensing: SensingOperator, size: Size, noise: float) -> np.ndarray:
    """Return `mean + C A' (A C A' + N)^-1 (y - A mean)`, each block from the tiles that touch it.

    The system of the whole frame is too ill-conditioned for an iterative solver, because partial
    tiles at the border have nearly equal kernels.

    Args:
        y: Measurements, (tile rows, tile columns, M).
        sensing: The operator `A`.
        size: The height and width of the result, in which 1 is white.
        noise: The standard deviation of the noise, in grey levels times a kernel's L2 norm.
    """
    image = np.full(size, prior.PRIOR_MEAN)
    _get_solver(sensing, size, noise).add_correction(image, y - sensing.forward(image))
    return image


def solve_synthesis(gram: np.ndarray, cross: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return the MMSE synthesis kernels, when each pixel may use only some of the tiles.

    Args:
        gram: `E[y y']` of the measurements of the tiles around a block, in raster order.
        cross: `E[y x']` of those measurements and the block's pixels, (tiles * M, pixels).
        support: (tiles, pixels), true where a pixel may use a tile.

    Returns:
        The weights from measurements to pixels, (tiles * M, pixels), zero outside `support`.
    """
    weights = np.zeros_like(cross)
    tile_masks, mask_indices = np.unique(support, axis=1, return_inverse=True)
    for index, tile_mask in enumerate(tile_masks.T):
        inputs = np.flatnonzero(tile_mask.repeat(len(gram) // len(support)))
        entries = inputs[:, None], np.flatnonzero(mask_indices == index)
        weights[entries] = np.linalg.solve(gram[np.ix_(inputs, inputs)], cross[entries])
    return weights


class _Solver:
    """Applies `C A' (A C A' + N)^-1` to the residuals of frames of one size.

    Small blocks use precomputed weights. For whole-frame patterns, or above `_WEIGHT_LIMIT`, it
    solves for one coefficient per measurement, and stores one system's matrix at a time.
    """

    def __init__(self, sensing: SensingOperator, size: Size, noise: float) -> None:
        self.systems = _list_systems(sensing, size)
        self.variance = np.square(noise / 255 * sensing.norms) + 1e-12
        self.tables: dict[int, np.ndarray] = {}
        self.weights: list[np.ndarray] = []
        banks = {tile.kernel_set: tile.kernels for system in self.systems for tile in system.tiles}
        # Upper bound on the distance between two pixels of one system, along either axis.
        longest_side = max((max(kernels.shape[1:]) for kernels in banks.values()), default=0)
        self.margin = margin = sensing.tiling.stride + longest_side
        weights_per_kernel = sum(len(s.tiles) * _count_pixels(s.region) for s in self.systems)
        self.factors = self._factorise(self.systems[0].tiles) if len(self.systems) == 1 else None
        if not self.factors and weights_per_kernel * sensing.kernel_count <= _WEIGHT_LIMIT:
            table_areas = (np.add(k.shape[1:], 2 * margin).prod() for k in banks.values())
            if sum(table_areas) * sensing.kernel_count <= _TABLE_LIMIT:
                self.tables = {key: compute_cross_covariance(banks[key], margin) for key in banks}
            self.weights = [self._compute_weights(system) for system in self.systems]
            self.tables.clear()

    def add_correction(self, image: np.ndarray, residual: np.ndarray) -> None:
        """Add to `image` in place the solution for `residual`, (tile rows, tile columns, M)."""
        for index, system in enumerate(self.systems):
            vectors = np.stack([residual[tiles].ravel() for _, tiles in system.blocks])
            if self.weights:
                corrections = np.tensordot(vectors, self.weights[index], 1)
            else:
                corrections = self._solve_blocks(system, vectors)
            for (pixels, _), correction in zip(system.blocks, corrections, strict=True):
                image[pixels] += correction

    def _solve_blocks(self, system: _LinearSystem, vectors: np.ndarray) -> np.ndarray:
        """Return the pixels (blocks, rows, columns) for residual `vectors` (blocks, tiles * M)."""
        solution = linalg.lu_solve(self.factors or self._factorise(system.tiles), vectors.T).T
        contributions = (
            _compute_tile_covariance(np.tensordot(part, tile.kernels, 1), tile, system.region)
            for part, tile in zip(np.hsplit(solution, len(system.tiles)), system.tiles, strict=True)
        )
        return np.asarray(sum(contributions))

    def _compute_weights(self, system: _LinearSystem) -> np.ndarray:
        """Return the weights from measurements to a block's pixels: (tiles * M, rows, columns)."""
        cross = np.concatenate(list(self._iterate_covariances(system.tiles, system.region)))
        weights = linalg.lu_solve(self._factorise(system.tiles), cross.reshape(len(cross), -1))
        return np.ascontiguousarray(weights).reshape(cross.shape)

    def _factorise(self, tiles: list[BorderMapping]) -> tuple[np.ndarray, np.ndarray]:
        """Return the LU factors of `A C A' + N` for the measurements of `tiles`."""
        top, left = min(t.rows.start for t in tiles), min(t.columns.start for t in tiles)
        bottom, right = max(t.rows.stop for t in tiles), max(t.columns.stop for t in tiles)
        gram, start = np.diag(np.tile(self.variance, len(tiles)).astype(np.float64)), 0
        for batch in self._iterate_covariances(tiles, (slice(top, bottom), slice(left, right))):
            prior.accumulate_gram(gram[start : start + len(batch)], batch, tiles, top, left)
            start += len(batch)
        # The matrix is symmetric, and LAPACK overwrites its column-major transpose without a copy.
        return linalg.lu_factor(gram.T, overwrite_a=True, check_finite=False)

    def _iterate_covariances(
        self, tiles: list[BorderMapping], region: Region
    ) -> Iterator[np.ndarray]:
        """Yield the covariance of the measurements of `tiles` with `region`, in batches."""
        batch_size = max(_BATCH_LIMIT // _count_pixels(region), 1)
        for tile in tiles:
            if self.tables:
                yield prior.slice_table(self.tables[tile.kernel_set], self.margin, tile, region)
            else:
                for kernels in np.split(tile.kernels, range(0, len(tile.kernels), batch_size)[1:]):
                    yield _compute_tile_covariance(kernels, tile, region)


_get_solver = lru_cache(maxsize=2)(_Solver)


def _list_systems(sensing: SensingOperator, size: Size) -> list[_LinearSystem]:
    """Group a frame's blocks by their linear system. Blocks that no tile touches are omitted."""
    mappings, stride = map_borders(sensing, size), sensing.tiling.stride

    def iterate_blocks(axis: int) -> Iterator[tuple[slice, list[int]]]:
        """Yield each block's pixels along `axis`, and the indices of the tiles that touch it."""
        spans = list(get_tile_spans(sensing.tiling, size[axis], sensing.kernels.shape[axis + 1]))
        for start in range(0, size[axis], stride):
            stop = min(start + stride, size[axis])
            indices = [i for i, s in enumerate(spans) if s.start <= stop and start <= s.stop]
            yield slice(start, stop), indices

    systems: dict[object, _LinearSystem] = {}
    for (rows, tile_rows), (columns, tile_columns) in product(*map(iterate_blocks, (0, 1))):
        if tiles := [mappings[index] for index in product(tile_rows, tile_columns)]:
            top, left = rows.start, columns.start
            offsets = ((t.kernel_set, t.rows.start - top, t.columns.start - left) for t in tiles)
            key = rows.stop - top, columns.stop - left, *offsets
            system = systems.setdefault(key, _LinearSystem(tiles, (rows, columns), []))
            system.blocks.append(((rows, columns), np.ix_(tile_rows, tile_columns)))
    return list(systems.values())


def _count_pixels(region: Region) -> int:
    return int((region[0].stop - region[0].start) * (region[1].stop - region[1].start))


def _compute_tile_covariance(bank: np.ndarray, tile: BorderMapping, region: Region) -> np.ndarray:
    """Return the covariance of the kernels `bank`, positioned at `tile`, with a scene `region`."""
    return compute_covariance(bank, prior.shift_region(region, tile.rows.start, tile.columns.start))
