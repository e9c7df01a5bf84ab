"""The register maps of the decoder IP and of the AXI DMA. The RTL package is generated from this.

The decoder's AXI4-Lite registers start at 0x10 and are 8 bytes apart, because Vitis HLS reserves
the words before and between them. Both backends therefore have the same map.
"""

from enum import IntEnum, IntFlag

MAGIC = int.from_bytes(b"FPIX", "big")
ADDRESS_BITS = 8
MAX_HEIGHT = 65535
# A LOAD_COMMIT value is `table_index << LOAD_ADDRESS_BITS | word_address`.
LOAD_ADDRESS_BITS = 20


class Register(IntEnum):
    """The byte offsets of the decoder's registers."""

    MAGIC = 0x10  # read: ASCII "FPIX"
    DESIGN = 0x18  # read: the identity of the hardware, independent of the weights
    WEIGHTS = 0x20  # read: the identity of the loaded weights; 0 during a load
    MAX_WIDTH = 0x28  # read: the maximum frame width in pixels
    MAX_READINGS = 0x30  # read: the maximum number of measurements per tile
    STATUS = 0x38  # read: Status; writing a 1 clears that flag
    FRAMES = 0x40  # read: the number of frames sent since the last reset
    RESET = 0x48  # write: flushes the pipeline and clears STATUS; keeps the sizes and the weights
    HEIGHT = 0x50  # read, write: the frame height in pixels
    WIDTH = 0x58  # read, write: the frame width in pixels
    READINGS = 0x60  # read, write: measurements per tile in the stream; the rest are zero-filled
    LOAD_DATA = 0x68  # write: shifts in 32 bits of a table word, most significant first
    LOAD_COMMIT = 0x70  # write: stores that word at the written table index and address


class Status(IntFlag):
    """The flags of the decoder's STATUS register."""

    BUSY = 1  # a frame is in the pipeline
    SHORT = 2  # TLAST was early; the frame was padded with zeros
    LONG = 4  # TLAST was late; the excess beats were discarded
    CLIPPED = 8  # a measurement exceeded the input format, and was saturated
    REFUSED = 16  # a write was ignored: its value was out of range, partial, or made while BUSY


class DmaRegister(IntEnum):
    """AXI DMA 7.1 in simple mode. A register's address is its channel's base plus its offset."""

    SEND = 0x00  # the base of the MM2S channel
    RECEIVE = 0x30  # the base of the S2MM channel

    CONTROL = 0x00
    STATUS = 0x04
    ADDRESS = 0x18
    LENGTH = 0x28  # in bytes; writing it starts a transfer


class DmaControl(IntFlag):
    """The flags of a DMA channel's CONTROL register."""

    RUN = 1
    RESET = 4  # resets both channels, and reads 1 until the reset is complete


class DmaStatus(IntFlag):
    """The flags of a DMA channel's STATUS register."""

    HALTED = 1
    IDLE = 2  # a transfer has completed; 0 before the first transfer
    INTERNAL_ERROR = 0x10
    SLAVE_ERROR = 0x20
    DECODE_ERROR = 0x40
