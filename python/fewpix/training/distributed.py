"""Data-parallel training under `torchrun`. Without `torchrun`, the world size is 1."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed

from fewpix.core.errors import FewpixError


@contextmanager
def join_process_group() -> Iterator[None]:
    """Join the process group for the duration of the block, using the GPU of the local rank."""
    if not distributed.is_torchelastic_launched() or distributed.is_initialized():
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(distributed.get_node_local_rank())
    distributed.init_process_group()
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    """Return the index of this process."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_main_process() -> bool:
    """Return whether this is the process that writes files and reports progress."""
    return get_rank() == 0


def wait_for_processes() -> None:
    """Block until every process has called this function."""
    if get_world_size() > 1:
        distributed.barrier()


def check_consistent(value: int, description: str) -> None:
    """Synchronise the processes, and raise FewpixError unless all passed the same `value`."""
    if get_world_size() > 1:
        extremes = torch.tensor([value, -value])
        distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
        if extremes.sum():
            raise FewpixError(f"the processes see different {description}; use a shared directory")
