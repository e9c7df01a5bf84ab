"""The register and DMA sequence that starts, monitors and stops the front end's acquisitions."""

import itertools
from collections.abc import Callable, Generator
from contextlib import suppress

import numpy as np

from fewpix.board.decoder import Decoder
from fewpix.board.dma import RECEIVE, Dma, DmaBuffer, wait_until
from fewpix.board.errors import BoardError, Interrupted, MismatchError, PacketError, TriggerError
from fewpix.board.front_end.registers import COUNTER_MODULUS, MAGIC, RAW_BYTES, Register, Status
from fewpix.board.front_end.setup import Setup
from fewpix.board.front_end.shot import Shot
from fewpix.board.front_end.wiring import FrontEndConfig
from fewpix.board.transport import BASE_TIMEOUT
from fewpix.sensing.operator import Size

# The default timeout, in sequence periods. It allows for the SLM to cycle to its marker first.
_TIMEOUT_SEQUENCES = 4
_TRIGGER_MESSAGES = {
    Status.SLIPPED: "the SLM's marker was out of sync with its triggers, at exposure {}; the "
    "previous image may be wrong too",
    Status.OVERRUN: "at exposure {}, the decoder or the processor could not keep up with the SLM",
    Status.MISSED: "a trigger was missed at exposure {}; check the wire, `slm_hz` and `settle`",
}
_HALT_MASK = int(sum(_TRIGGER_MESSAGES) + Status.NO_ADC)


class FrontEndController:
    """The front end of `decoder`'s overlay, and the DMA of its raw stream.

    Args:
        decoder: The `Decoder` of a design that was built with a front end.
        config: How the SLM and the detector are connected.
        timeout: The timeout for one sequence of exposures in seconds, or None for the default.

    Attributes:
        is_desynchronised: Whether the SLM was stopped partway through its sequence.

    Raises:
        MismatchError: The design has no compatible front end.
    """

    def __init__(self, decoder: Decoder, config: FrontEndConfig, timeout: float | None) -> None:
        self._decoder, self._config, self._fixed_timeout = decoder, config, timeout
        overlay, directory = decoder.overlay, decoder.directory
        decoder.transport.make_idle()
        if not {"front_end", "raw_dma"} <= set(overlay.ip_dict):
            raise MismatchError(f"{directory} has no front end; run `fewpix synth --front-end`")
        self._mmio, self._guard = overlay.front_end.mmio, decoder.transport.guard
        self._dma = Dma(overlay.raw_dma, "the front end", self._guard.check_loaded)
        if self._mmio.read(Register.MAGIC) != MAGIC:
            raise MismatchError(f"the front end in {directory} does not match this driver")
        self._setup: Setup  # that of the latest stream
        self._buffers: list[DmaBuffer] = []  # during a stream, the buffer for the raw words
        self._requested_count = 0
        self._is_prefetching = False  # an image is being acquired before the caller asks for it
        self.is_desynchronised = False

    def check_transfer_length(self, setup: Setup) -> None:
        """Raise MismatchError unless one DMA transfer holds the exposures of `setup`."""
        if setup.beat_count * RAW_BYTES > self._dma.max_transfer_bytes:
            raise MismatchError(f"{setup.beat_count} exposures exceed one DMA transfer")

    def stream_shots(
        self,
        setup: Setup,
        image_size: Size | None,
        count: int | None,
        start_slm: Callable[[], object] | None,
        build_shot: Callable[[np.ndarray, np.ndarray | None], Shot],
    ) -> Generator[Shot, None, None]:
        """Acquire the SLM's sequence `count` times, or without limit if that is None.

        Args:
            setup: The values of the registers and tables.
            image_size: The size of the decoder's output, or None if `setup` only records.
            count: The number of sequences.
            start_slm: The `start` of `FrontEnd.stream`.
            build_shot: Converts one sequence's raw words and its image, if any, to the result.
        """
        self._decoder.prepare_hardware()
        is_position_unknown = self.is_desynchronised or self._config.is_free_running
        if is_position_unknown and not (start_slm or self._config.marker):
            remedy = "give a `start` that restarts it, or connect its marker"
            raise TriggerError(f"the SLM's position in its sequence is unknown; {remedy}")
        self._upload_setup(setup)
        transport = self._decoder.transport
        token = transport.begin_stream(self._stop_acquisition)
        try:
            self._start_acquisition(image_size, start_slm)
            for index in itertools.islice(itertools.count(), count):
                transport.check_owner(token)
                self._is_prefetching, has_next = False, index + 1 != count
                if has_next:
                    self._request_image()
                raw = self._receive_raw_words(index)
                if has_next:
                    self._dma.start_transfer(RECEIVE, self._buffers[-1])
                image = transport.receive_external_image(has_next) if image_size else None
                self._is_prefetching = has_next
                yield build_shot(raw, image)
        except KeyboardInterrupt as error:
            raise Interrupted("interrupted; restart the SLM's sequence") from error
        finally:
            transport.end_external_stream(token)

    def _upload_setup(self, setup: Setup) -> None:
        """Write `setup`, unless SETUP holds its checksum."""
        self._setup = setup
        if self._mmio.read(Register.SETUP) != setup.writes[-1][1]:
            for register, value in setup.writes:
                self._mmio.write(register, value)

    def _start_acquisition(
        self, image_size: Size | None, start_slm: Callable[[], object] | None
    ) -> None:
        self._requested_count, self._is_prefetching = 0, False
        self._buffers.append(self._dma.allocate_buffer(2 * self._setup.beat_count, np.uint32))
        self._dma.reset_channels(BASE_TIMEOUT)
        self._dma.start_channels(BASE_TIMEOUT)
        self._dma.start_transfer(RECEIVE, self._buffers[-1])
        if image_size:
            self._decoder.transport.arm_external_receive(image_size)
        if start_slm and not self._config.is_free_running:
            start_slm()
            self._guard.check_loaded()
        self._mmio.write(Register.STATUS, int(sum(Status)))
        self._mmio.write(Register.CONTROL, 1)
        self._request_image()
        self._mmio.read(Register.STATUS)  # flushes the posted writes
        if start_slm and self._config.is_free_running:
            start_slm()

    def _request_image(self) -> None:
        self._requested_count += 1
        self._mmio.write(Register.WANTED, self._requested_count % COUNTER_MODULUS)

    def _has_frame_count(self, count: int) -> bool:
        return self._mmio.read(Register.FRAMES) == count % COUNTER_MODULUS

    def _receive_raw_words(self, index: int) -> np.ndarray:
        """Wait for image `index` of the stream, and return its raw words (exposures, 2)."""

        def is_complete() -> bool:
            is_idle = self._dma.is_idle(RECEIVE)
            status = self._mmio.read(Register.STATUS) & _HALT_MASK
            # A fault in the next image leaves this one valid, but a sync loss may be earlier.
            if status and (status & Status.SLIPPED or self._has_frame_count(index)):
                raise self._build_error(status)
            return is_idle

        event = "the SLM's marker and triggers" if self._config.marker else "the SLM's triggers"
        period = self._setup.registers[Register.EXPOSURES] / self._config.slm_hz
        timeout = self._fixed_timeout or BASE_TIMEOUT + _TIMEOUT_SEQUENCES * period
        wait_until(is_complete, timeout, event)
        byte_count = self._dma.wait_for_transfer(RECEIVE, BASE_TIMEOUT, "the exposures")
        if byte_count != self._setup.beat_count * RAW_BYTES:
            raise PacketError(f"the front end sent only {byte_count // RAW_BYTES} exposures")
        return np.array(self._buffers[-1].view).reshape(-1, 2)

    def _build_error(self, status: int) -> BoardError:
        if status & Status.NO_ADC:
            return BoardError("no ADC responds; is the Pmod AD1 in the upper row of its socket?")
        message = next(text for flag, text in _TRIGGER_MESSAGES.items() if status & flag)
        return TriggerError(message.format(self._mmio.read(Register.PLACE)))

    def _stop_acquisition(self) -> None:
        try:
            # Only the trigger count synchronises an SLM without a marker, so finish its sequence.
            if self._is_prefetching and not (self._config.is_free_running or self._config.marker):
                with suppress(BoardError):
                    self._receive_raw_words(self._requested_count - 1)
        finally:
            if self._guard.is_loaded():
                if self._requested_count:
                    self.is_desynchronised = not self._has_frame_count(self._requested_count)
                self._mmio.write(Register.CONTROL, 0)
                self._dma.reset_channels(BASE_TIMEOUT)
            self._dma.release_buffers(self._buffers)
