"""The driver's exceptions. It resets the hardware before it raises one for a hardware fault."""

from fewpix.core.errors import FewpixError


class BoardError(FewpixError):
    """The base class of failures of the board, or of the design on it."""


class NoBoardError(BoardError):
    """There is no pynq package, no board, or no bitstream that the board can load."""


class MismatchError(BoardError):
    """The bitstream, the weights, the clock and the capture are not compatible."""


class StallError(BoardError):
    """The hardware did not finish within the timeout."""


class PacketError(BoardError):
    """A packet of measurements or of pixels was shorter or longer than its frame."""


class TriggerError(BoardError):
    """The front end is not synchronised with the SLM."""


class DmaError(BoardError):
    """The DMA reported an error, or no addressable contiguous memory is free."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a frame. It is not an `Exception`, so a retry loop does not catch it."""

    def __init__(self, *args: object) -> None:
        """Define a signature, which `inspect.signature` cannot read from the built-in base."""
        super().__init__(*args)
