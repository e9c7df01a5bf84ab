"""ctypes bindings of the Verilated decoder IP. They need only NumPy and the compiled library."""

import ctypes
import os
import weakref
from ctypes import c_char_p, c_double, c_int, c_int64, c_uint32, c_void_p
from typing import Any, ClassVar

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike

# Padding bytes in the receive buffer, because the last beat can exceed the requested byte count.
_RECEIVE_MARGIN = 128


class IpHarness:
    """The AXI4-Lite port, the input stream and an output stream of a Verilated IP, after reset.

    Args:
        library: The shared library that Verilator built.
        design_directory: The directory whose `rtl` subdirectory has the memory images.
        seed: The seed of the random values that all registers hold before the reset.
    """

    # The return and argument types of each C function `fewpix_<name>` in hw/sim.
    SIGNATURES: ClassVar[dict[str, tuple[Any, list[Any]]]] = {
        "open": (c_void_p, [c_char_p, c_uint32]),
        "close": (None, [c_void_p]),
        "write": (c_int, [c_void_p, c_uint32, c_uint32]),
        "read": (c_int64, [c_void_p, c_uint32]),
        "send": (None, [c_void_p, c_void_p, c_int64]),
        "get_queued_count": (c_int64, [c_void_p]),
        "clear_queue": (None, [c_void_p]),
        "receive": (c_int64, [c_void_p, c_void_p, c_int64, c_int64, c_void_p]),
    }

    def __init__(self, library: PathLike, design_directory: PathLike, seed: int = 1) -> None:
        self._library = ctypes.CDLL(os.fspath(library))
        for name, signature in self.SIGNATURES.items():
            function = getattr(self._library, f"fewpix_{name}")
            function.restype, function.argtypes = signature
        rtl_directory = os.path.join(design_directory, "rtl")
        self._handle = self._library.fewpix_open(os.fsencode(rtl_directory), seed)
        if not self._handle:
            raise FewpixError(f"cannot enter the directory {rtl_directory}")
        weakref.finalize(self, self._library.fewpix_close, self._handle)

    def write(self, register: int, value: int) -> None:
        """Write `value` to the register at byte offset `register`."""
        if self._library.fewpix_write(self._handle, register, value):
            raise FewpixError(f"the IP did not respond to a write to {register:#x}")

    def read(self, register: int) -> int:
        """Return the value of the register at byte offset `register`."""
        if (value := int(self._library.fewpix_read(self._handle, register))) < 0:
            raise FewpixError(f"the IP did not respond to a read of {register:#x}")
        return value

    def send(self, measurements: np.ndarray) -> None:
        """Queue one packet of int16 measurements, with TLAST on the last beat."""
        packet = np.ascontiguousarray(measurements, np.int16)
        self._library.fewpix_send(self._handle, packet.ctypes.data, packet.size)

    @property
    def queued_count(self) -> int:
        """The number of queued measurements that the IP has not accepted yet."""
        return int(self._library.fewpix_get_queued_count(self._handle))

    def clear_queue(self) -> None:
        """Discard the queued measurements, as a reset of the DMA does."""
        self._library.fewpix_clear_queue(self._handle)

    def receive(self, max_bytes: int, max_cycles: int) -> tuple[np.ndarray, bool]:
        """Run the clock until TLAST, `max_bytes` bytes of output, or `max_cycles` cycles.

        Whole beats are accepted, so the last can exceed `max_bytes`. If `max_bytes` is 0, TREADY
        stays low and only the clock runs.

        Returns:
            The received bytes, and whether their last beat had TLAST.
        """
        data, tlast = np.empty(max_bytes + _RECEIVE_MARGIN, np.uint8), c_int()
        arguments = data.ctypes.data, max_bytes, max_cycles, ctypes.byref(tlast)
        if (byte_count := self._library.fewpix_receive(self._handle, *arguments)) < 0:
            raise FewpixError("the IP's output violated the rules of AXI4-Stream")
        return data[:byte_count], bool(tlast.value)


class Harness(IpHarness):
    """The Verilated decoder IP.

    The clock runs only inside `write`, `read` and `receive`. Queued measurements are driven during
    all three; pixels are accepted only during `receive`.
    """

    SIGNATURES = IpHarness.SIGNATURES | {
        "throttle": (None, [c_void_p, c_double, c_double]),
        "get_cycles": (c_int64, [c_void_p]),
        "get_latency": (c_int64, [c_void_p]),
    }

    def throttle(self, gap_probability: float, stall_probability: float) -> None:
        """Set the probabilities per cycle that the input's TVALID, and output's TREADY, are low."""
        self._library.fewpix_throttle(self._handle, gap_probability, stall_probability)

    @property
    def cycles(self) -> int:
        """The cycles from the first accepted measurement to the latest output beat, inclusive."""
        return int(self._library.fewpix_get_cycles(self._handle))

    @property
    def latency(self) -> int:
        """The cycles from the latest accepted measurement to the latest output beat."""
        return int(self._library.fewpix_get_latency(self._handle))
