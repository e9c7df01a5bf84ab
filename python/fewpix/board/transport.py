"""Frame transfers between memory and the decoder IP: double buffering, timeouts and recovery."""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fewpix.board.design import Design
from fewpix.board.dma import RECEIVE, SEND, Dma, DmaBuffer
from fewpix.board.errors import BoardError, DmaError, Interrupted, PacketError
from fewpix.board.overlay import OverlayGuard
from fewpix.board.registers import Register, Status
from fewpix.sensing.operator import Size

# The default timeout is BASE_TIMEOUT seconds plus TIMEOUT_CYCLES_PER_PIXEL, which exceeds the
# cycles per pixel of any decoder that fits a board.
BASE_TIMEOUT, TIMEOUT_CYCLES_PER_PIXEL = 1.0, 1000

# A plain integer, because enum arithmetic is slow.
_LENGTH_ERROR_MASK = int(Status.SHORT | Status.LONG)


class Packet(NamedTuple):
    """One grey frame of `size`. `measurements` is flat, with integer values in the int16 range."""

    measurements: np.ndarray
    size: Size


class _FrameBuffers(NamedTuple):
    """The input and output buffers of one frame."""

    measurements: DmaBuffer
    pixels: DmaBuffer


class DmaTransport:
    """The DMA path from memory through the decoder IP and back. It serves one stream at a time.

    A stream's measurements come from memory (`stream_packets`), or from the front end (an
    *external* stream). A token object identifies the stream that owns the hardware.

    Args:
        overlay: The programmed `pynq.Overlay`.
        design: Its description.
        timeout: The timeout of each wait in seconds, or None to scale it with the frame size.
    """

    def __init__(self, overlay: Any, design: Design, timeout: float | None) -> None:
        self._mmio, self.guard = overlay.fewpix.mmio, OverlayGuard(overlay)
        self.dma = Dma(overlay.dma, "the decoder", self.guard.check_loaded)
        self._design, self._fixed_timeout = design, timeout
        self._buffers: list[DmaBuffer] = []  # the fields of two `_FrameBuffers`, in order
        self._owner: object = None
        self._needs_reset = True  # until a reset or the end of a frame leaves nothing in flight
        self._stop_source: Callable[[], None] | None = None
        self._size: Size = (0, 0)

    def stream_packets(self, packets: Iterable[Packet]) -> Generator[np.ndarray, None, None]:
        """Yield a new uint8 array with the image of each of `packets`."""
        token = self.begin_stream()
        try:
            yield from self._run_transfers(iter(packets), token)
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            # A superseded stream must not reset the hardware, which its successor owns.
            if self._owner is token and (self._needs_reset or is_interrupt):
                self.close()
            if is_interrupt:
                raise Interrupted("interrupted; the frames in flight were dropped") from error
            raise

    def make_idle(self) -> None:
        """End any open stream, and leave the pipeline empty and ready for register writes."""
        self._revoke_ownership()
        self.guard.check_loaded()
        if self._needs_reset or self._mmio.read(Register.STATUS) & Status.BUSY:
            self._reset_hardware()

    def close(self) -> None:
        """End any open stream and free the buffers. They are kept if the DMA cannot be stopped."""
        self._revoke_ownership()
        if self._needs_reset and self.guard.is_loaded():
            self._reset_hardware()
        self._free_buffers()

    def begin_stream(self, stop_source: Callable[[], None] | None = None) -> object:
        """Return the token of a new stream. `stop_source` is called when an external one ends."""
        self.make_idle()
        self._stop_source, self._owner = stop_source, object()
        return self._owner

    def check_owner(self, token: object) -> None:
        """Raise BoardError unless the overlay is loaded and the stream `token` still owns it."""
        self.guard.check_loaded()
        if self._owner is not token:
            raise BoardError("this stream was ended by a later call on its decoder; start another")

    def arm_external_receive(self, size: Size) -> None:
        """Start the receive transfer for the first image, of `size`, of an external stream."""
        self.dma.start_transfer(RECEIVE, self._configure_frame(1, size)[0].pixels)

    def receive_external_image(self, rearm: bool) -> np.ndarray:
        """Return the next image of an external stream. With `rearm`, start the next transfer."""
        self._wait_for_pixels()
        buffer = _FrameBuffers(*self._buffers[:2]).pixels
        image, self._needs_reset = self._copy_image(buffer), rearm
        if rearm:
            self.dma.start_transfer(RECEIVE, buffer)
        return image

    def end_external_stream(self, token: object) -> None:
        """End the external stream `token`, unless a later call has ended it."""
        if self._owner is token:
            self._revoke_ownership()
            if self._needs_reset:
                self.close()

    def _revoke_ownership(self) -> None:
        stop_source, self._stop_source, self._owner = self._stop_source, None, None
        if stop_source:
            stop_source()

    def _run_transfers(self, packets: Iterator[Packet], token: object) -> Iterator[np.ndarray]:
        """Decode `packets`, overlapping the transfers of consecutive packets of the same shape."""
        packet = next(packets, None)
        while packet is not None:
            self.check_owner(token)
            shape = packet.measurements.size, packet.size
            front, back = self._configure_frame(*shape)
            np.copyto(front.measurements.view, packet.measurements, "unsafe")
            self.dma.start_transfer(RECEIVE, front.pixels)
            self.dma.start_transfer(SEND, front.measurements)
            while True:
                try:
                    packet = next(packets, None)
                except Exception:
                    # An error in the next frame does not invalidate the frame in flight.
                    self.check_owner(token)
                    yield self._finish_frame(front)
                    raise
                self.check_owner(token)
                if packet is None or (packet.measurements.size, packet.size) != shape:
                    yield self._finish_frame(front)
                    break
                np.copyto(back.measurements.view, packet.measurements, "unsafe")
                self._wait_for_send()
                self.dma.start_transfer(SEND, back.measurements)
                self._wait_for_pixels()
                self.dma.start_transfer(RECEIVE, back.pixels)
                yield self._copy_image(front.pixels)
                front, back = back, front

    def _configure_frame(self, measurement_count: int, size: Size) -> list[_FrameBuffers]:
        """Program the frame size, and return two sets of buffers for it."""
        self._needs_reset, self._size = True, size
        if self._design.fixed_size is None:
            self._mmio.write(Register.HEIGHT, size[0])
            self._mmio.write(Register.WIDTH, size[1])
            if (self._mmio.read(Register.HEIGHT), self._mmio.read(Register.WIDTH)) != size:
                raise BoardError(f"the decoder refused the frame size {size[0]}x{size[1]}")
        lengths = [measurement_count, size[0] * size[1]] * 2
        self._reserve_buffers(lengths)
        for buffer, length in zip(self._buffers, lengths, strict=True):
            buffer.set_length(length)
        return [_FrameBuffers(*self._buffers[:2]), _FrameBuffers(*self._buffers[2:])]

    def _reserve_buffers(self, lengths: list[int]) -> None:
        """Grow the four buffers to `lengths`. They never shrink, so mixed sizes reuse them."""
        if len(self._buffers) == len(lengths):
            capacities = [buffer.capacity for buffer in self._buffers]
            if (lengths := list(map(max, lengths, capacities))) == capacities:
                return
        self._free_buffers()
        try:
            for length, dtype in zip(lengths, [np.int16, np.uint8] * 2, strict=True):
                self._buffers.append(self.dma.allocate_buffer(length, dtype))
                self.guard.buffer_addresses.append(self._buffers[-1].address)
        except DmaError:
            self._free_buffers()
            raise

    def _free_buffers(self) -> None:
        # Another process can allocate a released address, so the guard's token must replace it.
        if self._buffers and self.guard.is_loaded():
            self.guard.write_token()
        self.guard.buffer_addresses.clear()
        self.dma.release_buffers(self._buffers)

    def _copy_image(self, buffer: DmaBuffer) -> np.ndarray:
        return np.array(buffer.view).reshape(self._size)

    def _finish_frame(self, buffers: _FrameBuffers) -> np.ndarray:
        """Wait for both transfers of the only frame in flight, and return its image."""
        self._wait_for_send()
        self._wait_for_pixels()
        self._needs_reset = False
        return self._copy_image(buffers.pixels)

    def _wait_for_send(self) -> None:
        self.dma.wait_for_transfer(SEND, self._timeout, "the decoder to accept the measurements")

    def _wait_for_pixels(self) -> None:
        """Wait for the receive transfer. Raise PacketError if either packet had a wrong length."""
        received = self.dma.wait_for_transfer(RECEIVE, self._timeout, "the decoder's pixels")
        if (status := self._mmio.read(Register.STATUS)) & _LENGTH_ERROR_MASK:
            fault = "short" if status & Status.SHORT else "long"
            raise PacketError(f"the decoder got a packet of measurements too {fault} for its frame")
        if received != (expected := self._size[0] * self._size[1]):
            raise PacketError(f"the decoder sent a short packet: {received} of {expected} pixels")

    @property
    def _timeout(self) -> float:
        cycles = self._size[0] * self._size[1] * TIMEOUT_CYCLES_PER_PIXEL
        return self._fixed_timeout or BASE_TIMEOUT + cycles / (self._design.clock_mhz * 1e6)

    def _reset_hardware(self) -> None:
        # The first DMA reset stops the measurements. A halted DMA still accepts a few beats, so
        # the second reset discards the pixels that arrived before the IP was flushed. A Vitis
        # build ignores RESET; the DMA's reset output resets it.
        self.guard.clear_token()
        self.dma.reset_channels(self._timeout)
        self._mmio.write(Register.RESET, 1)
        self._mmio.read(Register.STATUS)  # flushes the posted write
        self.dma.reset_channels(self._timeout)
        self.dma.start_channels(self._timeout)
        self.guard.write_token()
        self._needs_reset = False
