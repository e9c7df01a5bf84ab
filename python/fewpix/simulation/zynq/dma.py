"""A model of AXI DMA 7.1 in simple mode, between the simulated memory and an IP's streams."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from fewpix.board.registers import DmaControl, DmaRegister, DmaStatus
from fewpix.simulation.harness import Harness
from fewpix.simulation.zynq.memory import HardwareFault, Memory
from fewpix.simulation.zynq.streams import DecoderStreams

# The beats that the receive channel accepts before a transfer starts, even while it is halted.
PREFETCH_BEATS = 4
# The clock cycles that one register access takes.
ACCESS_CYCLES = 4
# After this many consecutive polls, a poll runs the clock until a transfer ends or both streams
# reach the idle limit. A timeout in seconds then detects a stalled IP, but not a slow simulator.
SHORT_POLL_COUNT = 8
# The idle limit: cycles per byte of the receive transfer, with a lower and an upper bound.
IDLE_CYCLES_PER_BYTE, MIN_IDLE_CYCLES, MAX_IDLE_CYCLES = 64, 1 << 16, 1 << 22
# The minimum number of cycles between two checks for the end of a transfer.
STEP_CYCLES = 64
# Address bits 63 to 32, which a DMA with 32-bit addresses ignores.
_ADDRESS_HIGH = DmaRegister.ADDRESS + 4


@dataclass
class Channel:
    """The registers of one channel, and the progress of its transfer in bytes."""

    control: int = 0
    status: int = DmaStatus.HALTED
    address: int = 0
    length: int = 0
    is_busy: bool = False
    transferred: int = 0

    def complete_transfer(self) -> None:
        """End the transfer without an error."""
        self.is_busy, self.status = False, DmaStatus.IDLE


class DmaModel:
    """One DMA, with a `send` (MM2S) and a `receive` (S2MM) channel.

    Args:
        streams: The IP that it is connected to.
        memory: The memory that it reads and writes.
        beat_bytes: The width of the receive stream.
        length_bits: The width of the LENGTH registers.
    """

    def __init__(
        self, streams: Harness | DecoderStreams, memory: Memory, beat_bytes: int, length_bits: int
    ) -> None:
        self.streams, self.memory, self.beat_bytes = streams, memory, beat_bytes
        self.min_idle_cycles, self.max_length = MIN_IDLE_CYCLES, (1 << length_bits) - 1
        self.send, self.receive = Channel(), Channel()
        self._prefetched: deque[tuple[np.ndarray, bool]] = deque()
        self._reset_countdown = 0  # register accesses until a reset completes
        self._poll_count = 0

    def is_accessing(self, address: int, size: int) -> bool:
        """Return whether a transfer in progress overlaps `size` bytes at physical `address`."""
        return any(
            channel.is_busy and channel.address - size < address < channel.address + channel.length
            for channel in (self.send, self.receive)
        )

    def read(self, offset: int) -> int:
        """Return the register at byte `offset`."""
        channel, register = self._begin_access(offset)
        if register == DmaRegister.STATUS and channel.is_busy:
            self._poll_count += 1
            if self._poll_count > SHORT_POLL_COUNT:
                self._run_until_event()
        values: dict[int, int] = {
            DmaRegister.CONTROL: DmaControl.RESET if self._reset_countdown else channel.control,
            DmaRegister.STATUS: channel.status,
            DmaRegister.ADDRESS: channel.address,
            DmaRegister.LENGTH: channel.length,
        }
        return int(values.get(register, 0))

    def write(self, offset: int, value: int) -> None:
        """Write the register at byte `offset`. Writes during a reset are ignored."""
        channel, register = self._begin_access(offset)
        self._poll_count = 0
        if self._reset_countdown:
            return
        if register == DmaRegister.CONTROL:
            self._write_control(channel, value)
        elif register == DmaRegister.ADDRESS and not channel.is_busy:
            channel.address = value
        elif register == _ADDRESS_HIGH and value:
            address = value << 32 | channel.address
            raise HardwareFault(f"the DMA truncates address {address:#x} to 32 bits")
        elif register == DmaRegister.LENGTH and not channel.is_busy:
            channel.length = value & self.max_length
            if channel.length and channel.control & DmaControl.RUN:
                self._start_transfer(channel)

    def halt_channel(self, channel: Channel, error: int = 0) -> None:
        """Halt `channel` with the status flag `error`. After an error, only a reset restarts it."""
        channel.is_busy, channel.control = False, 0
        channel.status = channel.status & ~DmaStatus.IDLE | DmaStatus.HALTED | error
        if channel is self.send:
            self.streams.clear_queue()

    def run_cycles(self, max_cycles: int) -> None:
        """Run the clock for up to `max_cycles`."""
        if self.receive.is_busy:
            remaining_bytes = self.receive.length - self.receive.transferred
            self._store_data(*self.streams.receive(remaining_bytes, max_cycles))
        else:
            max_bytes = self.beat_bytes if len(self._prefetched) < PREFETCH_BEATS else 0
            beat, tlast = self.streams.receive(max_bytes, max_cycles)
            if beat.size:
                self._prefetched.append((beat, tlast))
        if self.send.is_busy and not self.streams.queued_count:
            self.send.complete_transfer()

    def _begin_access(self, offset: int) -> tuple[Channel, int]:
        """Advance time by one register access, and return the channel and the offset within it."""
        if self._reset_countdown == 1:
            self._prefetched.clear()
        self._reset_countdown = max(self._reset_countdown - 1, 0)
        self.run_cycles(ACCESS_CYCLES)
        if offset < DmaRegister.RECEIVE:
            return self.send, offset
        return self.receive, offset - DmaRegister.RECEIVE

    def _write_control(self, channel: Channel, value: int) -> None:
        if value & DmaControl.RESET:
            self.streams.clear_queue()
            self.send, self.receive, self._reset_countdown = Channel(), Channel(), 3
        elif not value & DmaControl.RUN:
            self.halt_channel(channel)
        elif channel.status == DmaStatus.HALTED:
            channel.control, channel.status = value, 0

    def _start_transfer(self, channel: Channel) -> None:
        channel.is_busy, channel.status, channel.transferred = True, 0, 0
        if (data := self.memory.get_dram(channel.address, channel.length)) is None:
            self.halt_channel(channel, DmaStatus.DECODE_ERROR)
        elif channel is self.send:
            # The IP's input has no TKEEP, so an odd last byte becomes a whole measurement.
            self.streams.send(np.resize(data, data.size + data.size % 2).view("<i2"))
        else:
            while self._prefetched and channel.is_busy:
                self._store_data(*self._prefetched.popleft())

    def _store_data(self, data: np.ndarray, tlast: bool) -> None:
        channel = self.receive
        remaining_bytes = channel.length - channel.transferred
        byte_count = min(data.size, remaining_bytes)
        destination = self.memory.get_dram(channel.address + channel.transferred, byte_count)
        if destination is None:
            return self.halt_channel(channel, DmaStatus.DECODE_ERROR)
        destination[:] = data[:byte_count]
        channel.transferred += byte_count
        if data.size > remaining_bytes or (data.size == remaining_bytes and not tlast):
            self.halt_channel(channel, DmaStatus.INTERNAL_ERROR)
        elif tlast:
            channel.length = channel.transferred
            channel.complete_transfer()

    def _run_until_event(self) -> None:
        """Run until a transfer ends, or until both streams have been idle for the idle limit."""
        initial_state, idle_cycles = (self.send.is_busy, self.receive.is_busy), 0
        idle_limit = max(IDLE_CYCLES_PER_BYTE * self.receive.length, self.min_idle_cycles)
        while idle_cycles < min(idle_limit, MAX_IDLE_CYCLES):
            progress = self.streams.queued_count, self.receive.transferred
            # Steps grow while the streams are idle. Short steps do not overshoot a send's end.
            step = min(max(STEP_CYCLES, idle_cycles // 4), MIN_IDLE_CYCLES // 4)
            self.run_cycles(step)
            is_idle = progress == (self.streams.queued_count, self.receive.transferred)
            idle_cycles = idle_cycles + step if is_idle else 0
            if initial_state != (self.send.is_busy, self.receive.is_busy):
                # Keep the next poll short, or reading both statuses would wait for both transfers.
                self._poll_count = SHORT_POLL_COUNT - 1
                return
