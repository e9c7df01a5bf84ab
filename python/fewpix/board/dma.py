"""A wrapper of pynq's AXI DMA driver that adds timeouts, typed errors and safe buffer lifetimes."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fewpix.board.errors import BoardError, DmaError, PacketError, StallError
from fewpix.board.registers import DmaControl, DmaRegister, DmaStatus
from fewpix.core.errors import FewpixError

# Plain integers, because enum arithmetic is slow and these are used at every poll.
SEND, RECEIVE = int(DmaRegister.SEND), int(DmaRegister.RECEIVE)
_STATUS_OFFSET, _IDLE_MASK = int(DmaRegister.STATUS), int(DmaStatus.IDLE)
_ERROR_DESCRIPTIONS = {
    DmaStatus.INTERNAL_ERROR: "an internal error",
    DmaStatus.SLAVE_ERROR: "a slave error from the memory port",
    DmaStatus.DECODE_ERROR: "a decode error: the address is not mapped",
    DmaStatus.HALTED: "no error flagged",
}
_FAILURE_MASK = int(sum(_ERROR_DESCRIPTIONS))
# XRT's kernel driver allocates a single page anywhere in RAM, including above 4 GiB. It allocates
# two or more pages from the contiguous memory area.
MIN_BUFFER_BYTES = 8192


def check_timeout(timeout: float | None) -> None:
    """Raise FewpixError unless `timeout` is None or positive."""
    if timeout is not None and not timeout > 0:
        raise FewpixError(f"the timeout must be a number of seconds above 0, not {timeout}")


class DmaBuffer:
    """A flat contiguous buffer at physical `address`. Transfers use `view`, its first elements.

    Keep no other reference to `view`: it would keep the memory allocated after `release`.
    """

    def __init__(self, array: Any) -> None:
        self._array = self.view = array
        self.address, self.capacity = int(array.device_address), int(array.size)

    def set_length(self, element_count: int) -> None:
        """Make `view` the first `element_count` elements, at most `capacity`."""
        self.view = self._array[:element_count]

    def release(self) -> None:
        """Drop the references to the array, which pynq frees after its last view."""
        # Never call `freebuffer`. It unmaps the array at once, and from pynq 3.1 XRT unmaps the
        # same address again when the last view is deleted, by which time it can be another buffer.
        self._array = self.view = None


class Dma:
    """One AXI DMA. A channel is identified by its register base, `SEND` or `RECEIVE`.

    Args:
        driver: pynq's driver of the DMA.
        source_name: The name, for messages, of the IP that feeds the receive channel.
        check_loaded: Called before each poll. It raises if the registers must not be accessed.

    Attributes:
        max_transfer_bytes: The maximum length of one transfer.
    """

    def __init__(self, driver: Any, source_name: str, check_loaded: Callable[[], None]) -> None:
        self._driver, self._source_name, self._check_loaded = driver, source_name, check_loaded
        self._address_bits = int(driver.description["parameters"].get("c_addr_width", 32))
        self.max_transfer_bytes = int(driver.buffer_max_size)
        channels = {SEND: driver.sendchannel, RECEIVE: driver.recvchannel}
        self._channels = {base: channels[base] for base in channels if channels[base] is not None}

    def allocate_buffer(self, element_count: int, dtype: type) -> DmaBuffer:
        """Return a buffer of `element_count` elements. Raise DmaError if none is addressable."""
        item_bytes = np.dtype(dtype).itemsize
        capacity = max(int(element_count), MIN_BUFFER_BYTES // item_bytes)
        byte_count = capacity * item_bytes
        try:
            # The ARM copies uncached memory slowly; pynq flushes and invalidates at each transfer.
            buffer = DmaBuffer(self._driver.device.allocate((capacity,), dtype, cacheable=True))
        except RuntimeError as error:
            raise DmaError(
                f"the board has no contiguous memory free for a buffer of {byte_count:,} bytes; "
                "close other notebooks, or use smaller frames"
            ) from error
        # The DMA would ignore the upper address bits, and overwrite unrelated memory.
        if buffer.address + byte_count > (limit := 1 << self._address_bits):
            buffer.release()
            raise DmaError(
                f"a buffer of {byte_count:,} bytes at {buffer.address:#x} is beyond the DMA's "
                f"{self._address_bits}-bit addresses; the CMA region must be below {limit:#x}"
            )
        buffer.set_length(element_count)
        return buffer

    def release_buffers(self, buffers: list[DmaBuffer]) -> None:
        """Release `buffers` and empty the list. No transfer may be in progress."""
        # pynq keeps the array of an aborted transfer, and pynq 3.0 also that of a completed one.
        for channel in self._channels.values():
            channel._active_buffer = None
        while buffers:
            buffers.pop().release()

    def start_transfer(self, base: int, buffer: DmaBuffer) -> None:
        """Start a transfer of `buffer.view` on channel `base`."""
        try:
            self._channels[base].transfer(buffer.view)
        except RuntimeError as error:
            self.is_idle(base)  # raises with the cause, which pynq's error omits
            raise DmaError(f"the DMA refused a transfer: {error}") from error

    def is_idle(self, base: int) -> bool:
        """Return whether channel `base` is idle. Raise BoardError if either channel has halted.

        A failure of the other channel would otherwise block this one indefinitely.
        """
        self._check_loaded()
        # Read `base` first, so that its idle state cannot hide an earlier error of the other one.
        order = sorted(self._channels, key=lambda channel: channel != base)
        statuses = {channel: self._driver.mmio.read(channel + _STATUS_OFFSET) for channel in order}
        for channel, status in statuses.items():
            if status & _FAILURE_MASK:
                raise self._build_error(channel, status)
        return bool(statuses[base] & _IDLE_MASK)

    def wait_for_transfer(self, base: int, timeout: float, event: str) -> int:
        """Wait for the transfer on channel `base`, as `wait_until` does. Return its byte count."""
        # pynq's `wait` has no timeout, so it is called only once the channel is idle.
        wait_until(lambda: self.is_idle(base), timeout, event)
        try:
            self._channels[base].wait()
        except RuntimeError as error:
            self.is_idle(base)
            raise DmaError(f"the DMA failed: {error}") from error
        return int(self._channels[base].transferred)

    def reset_channels(self, timeout: float) -> None:
        """Halt every channel and discard its buffered data, within `timeout` seconds."""
        mmio, control = self._driver.mmio, min(self._channels) + DmaRegister.CONTROL
        mmio.write(control, int(DmaControl.RESET))
        self._poll_until(lambda: not mmio.read(control) & DmaControl.RESET, timeout, "reset")

    def start_channels(self, timeout: float) -> None:
        """Enable every channel after a reset, within `timeout` seconds."""
        channels = self._channels.values()
        for base in self._channels:
            self._driver.mmio.write(base + DmaRegister.CONTROL, int(DmaControl.RUN))
        # pynq's `start` resets its channel state, but it has no timeout either.
        self._poll_until(lambda: all(channel.running for channel in channels), timeout, "start")
        for channel in channels:
            channel.start()

    def _poll_until(self, condition: Callable[[], bool], timeout: float, action: str) -> None:
        """Like `wait_until`, but call `check_loaded` before each evaluation of `condition`."""

        def is_done() -> bool:
            self._check_loaded()
            return condition()

        wait_until(is_done, timeout, f"the DMA to {action}")

    def _build_error(self, base: int, status: int) -> BoardError:
        if base == RECEIVE and status & DmaStatus.INTERNAL_ERROR:
            return PacketError(f"{self._source_name} sent a long packet: TLAST was missing")
        cause = next(text for flag, text in _ERROR_DESCRIPTIONS.items() if status & flag)
        return DmaError(f"the DMA's {DmaRegister(base).name.lower()} channel halted with {cause}")


def wait_until(condition: Callable[[], bool], timeout: float, event: str) -> None:
    """Poll `condition`. After `timeout` seconds, raise a StallError that names `event`."""
    deadline = time.monotonic() + timeout
    while True:
        # Poll once more after the deadline, in case this process was descheduled.
        has_expired = time.monotonic() > deadline
        if condition():
            return
        if has_expired:
            raise StallError(f"waited {timeout:.3g} s for {event}")
        time.sleep(0)  # releases the GIL for an acquisition thread
