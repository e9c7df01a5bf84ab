"""A model of the XRT calls under pynq's own buffer code: the C API, and from pynq 3.1 `pyxrt`."""

import ctypes
import weakref
from types import SimpleNamespace
from typing import Any

import pynq.buffer
from pynq.pl_server import xrt_device

from fewpix.simulation.zynq.memory import Block, Memory

_TO_DEVICE, _FROM_DEVICE = 0, 1
_NULL_HANDLE = 0xFFFF_FFFF


class BufferObject:
    """`pyxrt.bo`. Its destructor unmaps its address, whether or not pynq has unmapped it before.

    The memoryview from `map` does not keep it alive. `memory` serves as the device handle.
    """

    flags = SimpleNamespace(normal=0, cacheable=1 << 24)

    def __init__(self, memory: Memory, byte_count: int, flags: int, bank: int) -> None:
        self._memory, self._block = memory, memory.allocate(byte_count)
        weakref.finalize(self, self._destroy, memory, self._block).atexit = False

    @staticmethod
    def _destroy(memory: Memory, block: Block) -> None:
        memory.unmap(block.virtual_address, block.cache.size, block)
        memory.free(block)

    def map(self) -> memoryview:
        """Return the processor's view of the buffer."""
        return self._block.cache.data

    def size(self) -> int:
        """Return the size in bytes."""
        return self._block.cache.size

    def address(self) -> int:
        """Return the physical address."""
        return self._block.address

    def sync(self, direction: int) -> None:
        """Flush or invalidate the whole buffer, according to `direction`."""
        _sync_block(self._memory, self._block, direction, self.size(), 0)


def install_xrt(memory: Memory) -> None:
    """Direct pynq's calls of XRT and munmap to `memory`, which must be the device's `handle`."""
    # From 3.1, pynq defines `ctypes`, `libc` and `pyxrt` only on a real board.
    pynq.buffer.ctypes = ctypes
    pynq.buffer.libc = xrt_device.libc = SimpleNamespace(
        munmap=lambda pointer, byte_count: memory.unmap(pointer.value, byte_count)
    )
    if hasattr(xrt_device, "xrt"):
        _install_c_api(xrt_device.xrt)
    else:
        directions = SimpleNamespace(
            XCL_BO_SYNC_BO_TO_DEVICE=_TO_DEVICE, XCL_BO_SYNC_BO_FROM_DEVICE=_FROM_DEVICE
        )
        xrt_device.pyxrt = SimpleNamespace(bo=BufferObject, xclBOSyncDirection=directions)


def _install_c_api(bindings: Any) -> None:
    """Replace the functions in pynq 3.0's ctypes `bindings`. There, a free does not unmap."""
    blocks: dict[int, Block] = {}

    def allocate_buffer(memory: Memory, byte_count: int, memory_type: int, flags: int) -> int:
        try:
            block = memory.allocate(byte_count)
        except MemoryError:
            return _NULL_HANDLE
        blocks[block.handle] = block
        return block.handle

    def get_properties(memory: Memory, handle: int, properties: Any) -> int:
        properties.size, properties.paddr = blocks[handle].dram.size, blocks[handle].address
        return 0

    def sync_buffer(memory: Memory, handle: int, direction: int, size: int, offset: int) -> int:
        _sync_block(memory, blocks[handle], direction, size, offset)
        return 0

    bindings.xclAllocBO = allocate_buffer
    bindings.xclGetBOProperties = get_properties
    bindings.xclSyncBO = sync_buffer
    bindings.xclMapBO = lambda memory, handle, writable: blocks[handle].virtual_address
    bindings.xclFreeBO = lambda memory, handle: memory.free(blocks.pop(handle))


def _sync_block(memory: Memory, block: Block, direction: int, size: int, offset: int) -> None:
    (memory.flush if direction == _TO_DEVICE else memory.invalidate)(block, offset, size)
