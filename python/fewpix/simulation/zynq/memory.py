"""A model of the kernel's DMA buffers: physical addresses, virtual mappings and the CPU cache.

The cache never writes back or refills, except in `flush` and `invalidate`.
"""

import ctypes
import mmap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PAGE_BYTES = 4096
# The start of the contiguous memory area.
CMA_BASE = 0x1800_0000
# An address in the upper DDR range of a Zynq UltraScale+.
HIGH_BASE = 0x8_4000_0000
CAPACITY = 128 << 20  # as on the PYNQ-Z2

_PROT_NONE = 0
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class HardwareFault(AssertionError):
    """An operation that would hang a real board, crash the process or silently corrupt memory."""


@dataclass(eq=False)
class Block:
    """One allocation. The processor accesses `cache`; the DMA, `dram` at physical `address`.

    `handle` is positive and never reused.
    """

    handle: int
    address: int
    cache: np.ndarray
    dram: np.ndarray

    @property
    def virtual_address(self) -> int:
        """The address of `cache` in this process."""
        return int(self.cache.ctypes.data)


class Memory:
    """The allocated `blocks` by physical address. An access to an unmapped page raises SIGSEGV.

    With `has_high_memory`, a one-page block lies above 4 GiB. `is_in_use(address, byte_count)`
    returns whether a DMA transfer is in progress in that physical range.
    """

    def __init__(self, has_high_memory: bool, is_in_use: Callable[[int, int], bool]) -> None:
        self.blocks: dict[int, Block] = {}
        self.allocation_count = 0
        self.cma_base, self.capacity = CMA_BASE, CAPACITY
        self._has_high_memory, self._is_in_use = has_high_memory, is_in_use
        self._faults: list[str] = []
        # A private address range, so that a stale munmap cannot unmap the interpreter's pages.
        self._arena = np.frombuffer(mmap.mmap(-1, 2 * CAPACITY), np.uint8)
        self._page_handles = np.zeros(self._arena.size // mmap.PAGESIZE, np.int32)

    def allocate(self, byte_count: int) -> Block:
        """Return a mapped block with arbitrary content. Raise MemoryError if none fits."""
        base = HIGH_BASE if self._has_high_memory and byte_count <= PAGE_BYTES else self.cma_base
        address = base
        for start, block in sorted(self.blocks.items()):
            if address + byte_count <= start:
                break
            address = max(address, start + -(-block.dram.size // PAGE_BYTES) * PAGE_BYTES)
        # Like Linux, reuse a virtual address as soon as it is unmapped.
        unmapped_run = bytes(-(-byte_count // mmap.PAGESIZE))
        first_page = (self._page_handles != 0).tobytes().find(unmapped_run)
        if address + byte_count > base + self.capacity or first_page < 0:
            raise MemoryError(f"no contiguous range of {byte_count} bytes is free")
        self.allocation_count += 1
        cache = self._arena[first_page * mmap.PAGESIZE :][:byte_count]
        block = Block(self.allocation_count, address, cache, np.full(byte_count, 0x5A, np.uint8))
        self._get_page_handles(block.virtual_address, byte_count)[:] = block.handle
        _mprotect(block.virtual_address, byte_count, mmap.PROT_READ | mmap.PROT_WRITE)
        cache.fill(0xA5)
        self.blocks[address] = block
        return block

    def unmap(self, virtual_address: int, byte_count: int, block: Block | None = None) -> None:
        """Unmap a range, as munmap does. With `block`, pages of any other block are a fault."""
        handles = self._get_page_handles(virtual_address, byte_count)
        if block and ((handles != 0) & (handles != block.handle)).any():
            # The pages stay mapped, so that the result is this message and not SIGSEGV.
            self._faults.append(f"a second munmap of {virtual_address:#x} hit another buffer")
        else:
            handles[:] = 0
            _mprotect(virtual_address, byte_count, _PROT_NONE)

    def free(self, block: Block) -> None:
        """Return the physical range of `block` to the allocator."""
        self._check_unused(block.address, block.dram.size, "freed")
        del self.blocks[block.address]

    def get_dram(self, address: int, size: int) -> np.ndarray | None:
        """Return a view of `size` bytes at physical `address`, or None unless one block has all."""
        for start, block in self.blocks.items():
            if start <= address and address + size <= start + block.dram.size:
                return block.dram[address - start :][:size]
        return None

    def flush(self, block: Block, offset: int, byte_count: int) -> None:
        """Copy a range of `block` from the cache to DRAM."""
        self._check_unused(block.address + offset, byte_count, "flushed")
        block.dram[offset:][:byte_count] = block.cache[offset:][:byte_count]

    def invalidate(self, block: Block, offset: int, byte_count: int) -> None:
        """Copy a range of `block` from DRAM to the cache."""
        block.cache[offset:][:byte_count] = block.dram[offset:][:byte_count]

    def raise_faults(self) -> None:
        """Raise the faults recorded since the last call; a destructor cannot raise them."""
        if self._faults:
            faults, self._faults = self._faults, []
            raise HardwareFault("; ".join(faults))

    def _check_unused(self, address: int, byte_count: int, operation: str) -> None:
        if self._is_in_use(address, byte_count):
            self._faults.append(f"a buffer was {operation} while the DMA was using it")

    def _get_page_handles(self, virtual_address: int, byte_count: int) -> np.ndarray:
        """Return a view of the block handle of each page in a range; 0 means unmapped."""
        first_page = (virtual_address - self._arena.ctypes.data) // mmap.PAGESIZE
        return self._page_handles[first_page:][: -(-byte_count // mmap.PAGESIZE)]
