"""CPU inference of a graph, with large frames decoded in blocks of bounded memory."""

import math
import os
from itertools import product

import numpy as np

from fewpix.graph.ir import Graph
from fewpix.inference.block_tiling import compute_halo, estimate_bytes_per_tile, partition_axis
from fewpix.inference.litert_session import LiteRtSession

# A small block stays in the CPU cache, but its overlap is computed twice. A block's side is
# therefore `_SIDE_TO_OVERLAP_RATIO` times the overlap, within these limits on working memory.
_SIDE_TO_OVERLAP_RATIO = 16
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 32 * 2**20, 400 * 2**20


def count_cpu_cores() -> int:
    """Return the number of logical CPUs in this process's affinity mask."""
    return os.process_cpu_count() or 1


class Runtime:
    """Runs a float graph in float32, or a fixed-point graph bit-exactly with the hardware.

    Args:
        graph: The decoder.
        threads: The maximum number of threads; 0 selects one per available CPU.

    Attributes:
        block_tiles: The number of tiles above which a frame is decoded in blocks.
    """

    def __init__(self, graph: Graph, threads: int = 0) -> None:
        self.graph, self._threads = graph, threads
        self._uint8_session = LiteRtSession(graph, threads or count_cpu_cores())
        self._float_session = LiteRtSession(graph, self._uint8_session.threads, rounded=False)
        tile_bytes = estimate_bytes_per_tile(graph)
        overlap = max(sum(compute_halo(graph, axis)) for axis in (0, 1))
        tile_count = max((_SIDE_TO_OVERLAP_RATIO * overlap) ** 2, _MIN_BLOCK_BYTES // tile_bytes)
        self.block_tiles = max(min(tile_count, _MAX_BLOCK_BYTES // tile_bytes), 1)

    def __reduce__(self) -> tuple[type[Runtime], tuple[Graph, int]]:
        """Pickle only the arguments, because the session holds a lock and native memory."""
        return Runtime, (self.graph, self._threads)

    def decode_pixels(self, y: np.ndarray, *, rounded: bool = True) -> np.ndarray:
        """Return the image of the whole tile grid, as (height, width) uint8.

        Args:
            y: The measurements, (tile rows, tile columns, M).
            rounded: If False, a float graph returns float32 grey levels, neither rounded nor
                clipped.
        """
        is_uint8 = rounded or self.graph.quantised
        session = self._uint8_session if is_uint8 else self._float_session
        if y.shape[0] * y.shape[1] <= self.block_tiles:
            return session(y)
        max_width = max(math.isqrt(self.block_tiles), self.block_tiles // y.shape[0])
        columns = partition_axis(self.graph, 1, y.shape[1], max_width)
        rows = partition_axis(self.graph, 0, y.shape[0], self.block_tiles // columns[0].tiles.stop)
        shape = rows[-1].destination.stop, columns[-1].destination.stop
        image = np.empty(shape, np.uint8 if is_uint8 else np.float32)
        for row, column in product(rows, columns):
            block = session(y[row.tiles, column.tiles])
            image[row.destination, column.destination] = block[row.source, column.source]
        return image
