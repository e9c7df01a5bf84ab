"""An SLM and a photodiode on the simulated board's pins, for `AdaptiveFrontEnd`."""

import numpy as np
import pynq

from fewpix.board import AdaptiveFrontEnd, Levels

# The ADC codes of an open white pixel and of darkness. A scene in steps of 1 / WHITE gives integer
# codes, and therefore exact measurements, for binary patterns.
WHITE, DARK = 15, 40
LEVELS = Levels(WHITE, dark=(DARK, DARK))
SLM_HZ, PERIOD_CYCLES = 100_000, 1000


class SimulatedSlm:
    """Converts loaded frames to the ADC codes for `scene`, and plays them on the simulated board.

    Attributes:
        frame_counts: The length of each sequence that was loaded.
        fault_step: The step of the next sequence at which a trigger is lost, or -1.
        transform_codes: A function that changes each sequence's ADC codes.
    """

    def __init__(self, scene, white=WHITE):
        self.scene, self.white, self.frame_counts, self.fault_step = scene, white, [], -1
        self.transform_codes = lambda codes: codes

    def connect_front_end(self, decoder, calibration=LEVELS, **options):
        """Return an `AdaptiveFrontEnd` that loads this SLM."""
        self._is_free_running = options.get("trigger") == "follow"
        self._has_marker = options.get("marker", False)
        if self._is_free_running and not self._has_marker:
            options["start"] = lambda: self._start_sequence(PERIOD_CYCLES)
        options = {"slm_hz": SLM_HZ, "timeout": 60, **options}
        return AdaptiveFrontEnd(decoder, self.scene.shape, self.load_frames, calibration, **options)

    def load_frames(self, frames, frame_count):
        flux = np.array([(frame * self.scene).sum() / 255 for frame in frames])
        assert len(flux) == frame_count
        self._codes = self.transform_codes(np.rint(DARK + self.white * flux)).clip(0, 4095)
        self.frame_counts.append(frame_count)
        self._start_sequence(PERIOD_CYCLES * (self._is_free_running and self._has_marker))

    def _start_sequence(self, period):
        pynq.Device.active_device.front_end.start_slm(self._codes, period, self.fault_step)
