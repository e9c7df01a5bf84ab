"""The AXI4-Stream connections between the front end, the decoder and the two DMAs.

The two IPs are simulated separately, so that the decoder's model is not evaluated during the long
exposures. They exchange complete packets.
"""

from dataclasses import dataclass

import numpy as np

from fewpix.simulation.front_end import FrontEndHarness
from fewpix.simulation.harness import Harness

# An upper bound on the cycles from an image's last exposure to its last measurement.
_DRAIN_CYCLES = 256


@dataclass(frozen=True)
class DecoderStreams:
    """The streams of `dma`: measurements pass through the front end; the decoder sends pixels.

    The methods are those of `IpHarness`.
    """

    front_end: FrontEndHarness
    decoder: Harness

    def send(self, measurements: np.ndarray) -> None:
        """Send one packet through the front end to the decoder."""
        self.front_end.send(measurements)
        self._forward_packets()

    @property
    def queued_count(self) -> int:
        """The number of measurements that the decoder has not accepted yet."""
        return self.front_end.queued_count + self.decoder.queued_count

    def clear_queue(self) -> None:
        """Discard the measurements that are queued for either IP."""
        self.front_end.clear_queue()
        self._forward_packets()
        self.decoder.clear_queue()

    def receive(self, max_bytes: int, max_cycles: int) -> tuple[np.ndarray, bool]:
        """Receive pixels from the decoder."""
        return self.decoder.receive(max_bytes, max_cycles)

    def _forward_packets(self) -> None:
        for packet in self.front_end.pop_packets():
            self.decoder.send(packet)


class RawStream(DecoderStreams):
    """The stream of `raw_dma`, which has no send channel."""

    def send(self, measurements: np.ndarray) -> None:
        """Raise AssertionError."""
        raise AssertionError("raw_dma has no send channel")

    def clear_queue(self) -> None:
        """Do nothing, because the queued measurements belong to the other DMA."""

    def receive(self, max_bytes: int, max_cycles: int) -> tuple[np.ndarray, bool]:
        """Receive raw words from the front end, and forward its measurements to the decoder."""
        raw, tlast = self.front_end.receive(max_bytes, max_cycles)
        if tlast:
            self.front_end.receive(0, _DRAIN_CYCLES)
        self._forward_packets()
        return raw, tlast
