"""ctypes bindings of the Verilated front end, with models of an SLM and an ADC on its pins."""

from collections.abc import Iterator
from ctypes import c_int64, c_void_p

import numpy as np

from fewpix.board.front_end.registers import ADC_MAX
from fewpix.core.errors import FewpixError
from fewpix.simulation.harness import IpHarness


class FrontEndHarness(IpHarness):
    """The Verilated front end. `send` drives `s_axis`, and `receive` reads `m_axis_raw`.

    The SLM and the ADC are disconnected until `start_slm` is called.
    """

    SIGNATURES = IpHarness.SIGNATURES | {
        "pop_packet": (c_int64, [c_void_p, c_void_p]),
        "start_slm": (None, [c_void_p, c_void_p, c_int64, c_int64, c_int64]),
        "get_frame_index": (c_int64, [c_void_p]),
    }

    def start_slm(self, light: np.ndarray, period: int = 0, fault_step: int = -1) -> None:
        """Restart the SLM model, which cycles through its frames.

        It pulses `trigger_in` at each frame, and `marker_in` at the first.

        Args:
            light: The ADC codes during each frame: (frames,) for the detector, or (frames, 2) for
                the detector and the lamp monitor.
            period: The cycles per frame of a free-running SLM, or 0 to advance at each trigger.
            fault_step: The step, from 0, at which a triggered SLM ignores its trigger, or at
                which a free-running SLM's pulse is lost.
        """
        light = np.asarray(light)
        has_valid_codes = light.size and np.isin(light, np.arange(ADC_MAX + 1)).all()
        if not (has_valid_codes and light.ndim and light.size <= 2 * len(light)):
            raise FewpixError(f"the light must be one or two ADC codes a frame, 0 to {ADC_MAX}")
        adc = np.zeros((len(light), 2), np.uint16)
        adc[:, : light.size // len(light)] = light.reshape(len(light), -1)
        self._library.fewpix_start_slm(self._handle, adc.ctypes.data, len(adc), period, fault_step)

    @property
    def frame_index(self) -> int:
        """The index of the frame that the SLM displays; -1 before the first."""
        return int(self._library.fewpix_get_frame_index(self._handle))

    def pop_packets(self) -> Iterator[np.ndarray]:
        """Yield the complete int16 packets that `m_axis` has sent since the last call."""
        while length := self._library.fewpix_pop_packet(self._handle, None):
            packet = np.empty(length, np.int16)
            self._library.fewpix_pop_packet(self._handle, packet.ctypes.data)
            yield packet
