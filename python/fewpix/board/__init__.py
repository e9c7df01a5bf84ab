"""The PYNQ driver for the decoder IP and the acquisition front end. It needs only NumPy and pynq.

Typical use, on a board::

    with Decoder("fast-10-pynq-z2") as decoder:
        image = decoder.reconstruct("capture.npz")
        image = FrontEnd(decoder, "frames", "bench.cal", slm_hz=1400).take().image
"""

from fewpix.board.decoder import Decoder
from fewpix.board.errors import (
    BoardError,
    DmaError,
    Interrupted,
    MismatchError,
    NoBoardError,
    PacketError,
    StallError,
    TriggerError,
)
from fewpix.board.front_end.adaptive import AdaptiveFrontEnd
from fewpix.board.front_end.driver import FrontEnd
from fewpix.board.front_end.shot import LightError, Shot
from fewpix.sensing.calibration import Levels

__all__ = [
    "AdaptiveFrontEnd",
    "BoardError",
    "Decoder",
    "DmaError",
    "FrontEnd",
    "Interrupted",
    "Levels",
    "LightError",
    "MismatchError",
    "NoBoardError",
    "PacketError",
    "Shot",
    "StallError",
    "TriggerError",
]
