"""The geometry of the operators that reduce a window of each channel, in RTL and in HLS."""

from dataclasses import dataclass

import numpy as np

from fewpix.graph.ops import DepthwiseConv, MaxPool, Pad
from fewpix.graph.ops.pad import PAD_MODES


@dataclass(frozen=True)
class ChannelWindows:
    """The order in which `node` reads a buffer of whole input rows."""

    node: DepthwiseConv | MaxPool | Pad

    @property
    def mode(self) -> str:
        """The value of a tap outside the frame, as one of `PAD_MODES`."""
        if isinstance(self.node, Pad):
            return self.node.mode
        return "edge" if isinstance(self.node, MaxPool) else "zero"

    @property
    def tap_count(self) -> int:
        """The number of positions in a window."""
        return self.node.windows[0].taps * self.node.windows[1].taps

    @property
    def reflected_rows(self) -> tuple[int, int]:
        """The numbers of rows that are reflected at the top and at the bottom."""
        rows = self.node.windows[0]
        return (rows.before, rows.after) if self.mode == "reflect" else (0, 0)

    @property
    def live_rows(self) -> int:
        """The number of input rows that must be in the buffer at once."""
        return self.node.windows[0].taps + max(self.reflected_rows)

    def count_rows_read(self, output_rows: np.ndarray) -> np.ndarray:
        """Return the input rows that each output row waits for, before clipping to the frame."""
        last_rows = np.vectorize(self.node.windows[0].get_last_input)(output_rows)
        return np.maximum(last_rows, self.reflected_rows[0]) + 1

    def get_parameters(self) -> dict[str, int]:
        """Return the parameters of the windows, which fewpix_window_reader.sv describes."""
        parameters: dict[str, int] = {}
        for axis, window in zip(("ROW", "COLUMN"), self.node.windows, strict=True):
            names = (f"{axis}_{name}" for name in ("START", "PHASE", "PHASES", "STEP", "TAPS"))
            start, phase = window.get_first_input(0), window.get_phase(0)
            values = start, phase, window.phases, window.step, window.taps
            parameters |= dict(zip(names, values, strict=True))
        return parameters | {"BORDER": PAD_MODES.index(self.mode)}
