"""Limiting the threads of NumPy's BLAS, which spin after a product and slow down LiteRT's."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Return a context in which BLAS uses one thread. On a board, without LiteRT, it is a no-op."""
    controller = _load_controller()
    return controller.limit(limits=1, user_api="blas") if controller else nullcontext()


@cache
def _load_controller() -> Any:
    """Return the thread pool controller, whose construction scans the loaded libraries."""
    try:
        from threadpoolctl import ThreadpoolController
    except ModuleNotFoundError:
        return None
    return ThreadpoolController()
