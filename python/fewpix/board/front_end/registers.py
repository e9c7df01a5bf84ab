"""The front end's AXI4-Lite registers and bit widths. The RTL package is generated from this."""

from enum import IntEnum, IntFlag

MAGIC = int.from_bytes(b"FPA1", "big")
# The largest ADC code, and the maximum number of conversions in one exposure.
ADC_MAX, MAX_SAMPLES = 4095, 4096
# The width of a sum of samples, and of the magnitudes in the multiplier-divider.
WORD_BITS = 24
# The fractional bits of an exposure (in ADC codes) and of a measurement (in decoder input LSBs).
EXPOSURE_FRAC, READING_FRAC = 10, 8
# The tile table has TILES words of {flat-field gain, the tile's base address in the kernel table}.
TILES, FLAT_BITS, FLAT_FRAC = 4096, 22, 16
# The kernel table has KERNELS words of {sign, gain, offset, lower limit, upper limit}.
KERNELS, GAIN_BITS, OFFSET_BITS, OFFSET_FRAC = 1024, 19, 20, 4
# The bit of LOAD_COMMIT that selects the kernel table.
KERNEL_TABLE_SELECT = 1 << 31
# The duration of one conversion, in half periods of the ADC clock.
CONVERSION_HALVES = 36
# A beat of the raw stream is two 32-bit words: the detector's sum of samples, then the lamp's.
RAW_BYTES = 8
RAW_SATURATED = 1 << 31  # the saturation flag, in the first word
# The modulus of the WANTED and FRAMES counters.
COUNTER_MODULUS = 1 << 16


class Register(IntEnum):
    """Byte offsets. A write to SETUP or a later register is refused during acquisition."""

    MAGIC = 0x00  # read: ASCII "FPA1"
    STATUS = 0x04  # read: Status; writing a 1 clears that flag
    CONTROL = 0x08  # write: 1 starts; 0 stops, flushes, and reconnects the decoder to the DMA
    WANTED = 0x0C  # write: the total number of images requested since the start
    FRAMES = 0x10  # read: the number of images acquired since the start
    PLACE = 0x14  # read: the index of the current exposure, from 0

    SETUP = 0x18  # read, write: a tag that identifies the loaded configuration
    MODE = 0x1C  # write: Mode
    PERIOD = 0x20  # write: cycles between triggers: the minimum, or the maximum with FOLLOW
    SETTLE = 0x24  # write: cycles from a trigger to its first sample
    ADC_HALF = 0x28  # write: cycles in half a period of the ADC clock, 2 to 255
    SAMPLES = 0x2C  # write: conversions per exposure
    EXPOSURES = 0x30  # write: SLM frames per image
    READINGS = 0x34  # write: measurements per tile
    ZERO = 0x38  # write: subtracted from the detector's sum
    LAMP_BIAS = 0x3C  # write, signed: the divisor is this, plus the lamp's sum with Mode.LAMP
    NEGATIVE_UNIT = 0x40  # write: multiplies the exposure of a negative pattern
    POSITIVE_UNIT = 0x44  # write: multiplies the exposure of a positive pattern
    DARK = 0x48  # write, signed: added to each pair's difference
    GAIN_UNIT = 0x4C  # write: divides each kernel's gain
    LOAD_DATA = 0x50  # write: shifts in 32 bits of a table word, most significant first
    LOAD_COMMIT = 0x54  # write: stores that word at the written address


class Mode(IntFlag):
    """The flags of the MODE register."""

    DECODE = 1  # send measurements to the decoder
    RAW = 2  # send each exposure's sums to the raw stream
    FOLLOW = 4  # the SLM is free-running, and triggers the front end
    CONFIRM = 8  # the front end triggers the SLM, and waits for its acknowledgement
    MARKER = 16  # the SLM marks the first frame of its sequence
    SUBTRACTED = 32  # a differential amplifier outputs each pair's difference in its second frame
    LAMP = 64  # the second ADC channel monitors the lamp
    BIPOLAR = 128  # a sample of 0 also counts as saturated


class Status(IntFlag):
    """The STATUS flags. MISSED, SLIPPED, OVERRUN and NO_ADC halt acquisition until CONTROL is 0."""

    SATURATED = 1  # a sample was at the limit of the ADC's range
    CLIPPED = 2  # a measurement exceeded its kernel's limits, and was clipped
    MISSED = 4  # a trigger arrived during the previous exposure, or timed out
    SLIPPED = 8  # the marker disagreed with the trigger count
    OVERRUN = 16  # a trigger arrived while an output FIFO was full
    NO_ADC = 32  # a conversion lacked its leading zeros
    REFUSED = 64  # a write was ignored
