"""A thread-safe and fork-safe cache of LiteRT interpreters, one for each frame size in use."""

import math
import os
import sys
from functools import cache
from threading import Lock
from weakref import WeakSet

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from fewpix.graph.ir import Graph
from fewpix.graph.ops import Input
from fewpix.inference.block_tiling import estimate_bytes_per_tile
from fewpix.inference.to_litert import is_resizable, to_litert

# Below this many multiply-accumulates per frame, threading overhead cancels the speed-up.
_MIN_MULTITHREADED_MACS = 10**7
# A video alternates between luma and chroma, so the cache holds two sizes within this total memory.
_MAX_CACHE_ENTRIES, _MAX_CACHE_BYTES = 2, 500 * 2**20


class LiteRtSession:
    """A callable that runs `graph` on a whole frame. `rounded` is as for `to_litert`."""

    def __init__(self, graph: Graph, threads: int, rounded: bool = True) -> None:
        self.graph, self.threads, self._rounded = graph, threads, rounded
        self._model, self._lock = b"", Lock()
        self._cache: dict[tuple[int, ...], _SizedInterpreter] = {}  # least recently used first
        _SESSIONS.add(self)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """Map (tile rows, tile columns, M) measurements to (height, width) grey levels.

        The result is uint8 if `rounded`, and otherwise float32.
        """
        with self._lock:
            interpreter = self._cache.pop(y.shape, None) or self._create_interpreter(y.shape)
            self._cache[y.shape] = interpreter
            return interpreter(y)

    def release_interpreters(self) -> None:
        """Free the interpreters' threads and working memory. The next call allocates them again."""
        with self._lock:
            self._cache.clear()

    def _create_interpreter(self, shape: tuple[int, ...]) -> _SizedInterpreter:
        while self._cache and not self._fits_in_cache([*self._cache, shape]):
            del self._cache[next(iter(self._cache))]
        _suppress_startup_log()
        if not (self._model and is_resizable(self.graph)):
            self._model = to_litert(self.graph, (shape[0], shape[1]), self._rounded)
        pixel_count = math.prod(self.graph.shapes[self.graph.output.name].get_size(shape))
        is_large = self.graph.macs_per_pixel * pixel_count >= _MIN_MULTITHREADED_MACS
        return _SizedInterpreter(self._model, shape, self.threads if is_large else 1)

    def _fits_in_cache(self, shapes: list[tuple[int, ...]]) -> bool:
        tile_count = sum(shape[0] * shape[1] for shape in shapes)
        byte_count = tile_count * estimate_bytes_per_tile(self.graph)
        return len(shapes) <= _MAX_CACHE_ENTRIES and byte_count <= _MAX_CACHE_BYTES


_SESSIONS: WeakSet[LiteRtSession] = WeakSet()


def _release_sessions() -> None:
    """Stop the worker threads, which a forked child would lack and deadlock on joining."""
    for session in list(_SESSIONS):
        session.release_interpreters()


if sys.platform != "win32":
    os.register_at_fork(before=_release_sessions)


class _SizedInterpreter:
    """An interpreter whose tensors are allocated for measurements of one shape."""

    def __init__(self, model: bytes, shape: tuple[int, ...], threads: int) -> None:
        self._interpreter = interpreter = Interpreter(model_content=model, num_threads=threads)
        self._input_index = interpreter.get_input_details()[0]["index"]
        self._output_index = interpreter.get_output_details()[0]["index"]
        interpreter.resize_tensor_input(self._input_index, (1, *shape))
        interpreter.allocate_tensors()

    def __call__(self, y: np.ndarray) -> np.ndarray:
        self._interpreter.set_tensor(self._input_index, np.asarray(y, np.float32)[None])
        self._interpreter.invoke()
        output = self._interpreter.get_tensor(self._output_index)[0]
        return output[..., 0] if output.shape[-1] == 1 else output


@cache
def _suppress_startup_log() -> None:
    """Load a trivial model with standard error redirected to the null device.

    LiteRT logs a line there when a process loads its first model, and no setting disables it.
    """
    model = to_litert(Graph((Input(name="y", channels=1),)), (1, 1))
    try:
        stderr_copy = os.dup(2)
    except OSError:  # Standard error is closed, so there is nothing to suppress.
        return
    with open(stderr_copy, "w") as original_stderr, open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), 2)
        try:
            _SizedInterpreter(model, (1, 1, 1), 1)
        finally:
            os.dup2(original_stderr.fileno(), 2)
