"""A `pynq.Device` whose address map has the Verilated IPs, the DMAs and the clock registers."""

from __future__ import annotations

import json
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import pynq
import pynq.lib
import pynq.ps
from pynq.metadata.runtime_metadata_parser import RuntimeMetadataParser
from pynq.pl_server import global_state
from pynq.pl_server.embedded_device import EmbeddedDevice
from pynq.pl_server.xrt_device import XrtDevice, XrtMemory
from pynqmetadata.frontends import Metadata

from fewpix.board.registers import ADDRESS_BITS
from fewpix.simulation.front_end import FrontEndHarness
from fewpix.simulation.harness import Harness, IpHarness
from fewpix.simulation.zynq.dma import MAX_IDLE_CYCLES, DmaModel
from fewpix.simulation.zynq.memory import HardwareFault, Memory
from fewpix.simulation.zynq.streams import DecoderStreams, RawStream
from fewpix.simulation.zynq.xrt import install_xrt

# For each architecture: the clock registers' addresses, and the I/O PLL's value after boot.
CLOCK_REGISTERS = {
    "armv7l": (range(0xF800_0000, 0xF800_0200), {0xF800_0108: 20 << 12}),
    "aarch64": (range(0xFF5E_0000, 0xFF5E_0100), {0xFF5E_0020: 90 << 8 | 1 << 16}),
}


class SimulatedBoard(XrtDevice):
    """A Zynq board with the processor architecture `arch`, a key of `CLOCK_REGISTERS`.

    Its bitstreams are JSON files with the paths of a Verilated `library` and of the `ip` directory,
    and optionally of the `front_end` library and of a `light` file with the ADC's codes.
    Buffers are allocated, synchronised and freed by pynq's own code, over the model in `xrt`.
    """

    name = "sim-board"

    def __init__(self, arch: str) -> None:
        # XrtDevice's constructor would open the kernel driver.
        pynq.Device.__init__(self, "fewpix-sim-board")
        self.arch, self.capabilities = arch, {"REGISTER_RW": True}
        self.memory = self.handle = Memory(arch == "aarch64", self._is_in_use)
        self._state_directory = TemporaryDirectory()
        self._recorded_hash, self.download_count = "", 0
        self._clock_range, boot_values = CLOCK_REGISTERS[arch]
        self._clocks = defaultdict(int, boot_values)
        self._address_map = {"clocks": self._clock_range}
        self._ips: dict[str, IpHarness] = {}
        self._dmas: dict[str, DmaModel] = {}

    def activate_device(self) -> None:
        """Make this pynq's active device in this process."""
        pynq.Device.active_device = self
        # pynq 3 infers the Zynq family from the host's architecture; pynq 4 queries the device.
        pynq.ps.CPU_ARCH = self.arch
        global_state.STATE_DIR = self._state_directory.name
        install_xrt(self.memory)

    @property
    def default_memory(self) -> Any:
        """The memory bank from which pynq allocates buffers."""
        return XrtMemory(self, {"idx": 0, "size": self.memory.capacity, "base_address": 0})

    def gen_cache(self, bitstream: Any, parser: Any = None) -> None:
        """Record `bitstream` in pynq's state file, through pynq's implementation."""
        # Without a `systemgraph`, pynq writes no pickle into its installation.
        metadata = SimpleNamespace(mem_dict={}, ip_dict=parser.ip_dict)
        bitstream_hash = global_state.bitstream_hash(bitstream.bitfile_name)
        if global_state.global_state_file_exists() and bitstream_hash == self._recorded_hash:
            metadata._from_cache = True
        self._recorded_hash = bitstream_hash
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pynq uses pydantic 1's API
            EmbeddedDevice.gen_cache(self, bitstream, metadata)

    def get_bitfile_metadata(self, bitfile_name: str, partial: bool = False) -> Any:
        """Parse the `.hwh` file that accompanies the bitstream."""
        return RuntimeMetadataParser(Metadata(input=Path(bitfile_name).with_suffix(".hwh")))

    def download(self, bitstream: Any, parser: Any = None) -> None:
        """Instantiate the IPs and the DMAs of `bitstream`, with a new random initial state."""
        fabric = json.loads(Path(bitstream.bitfile_name).read_bytes())
        self.gen_cache(bitstream, parser)
        self.download_count = seed = self.download_count + 1
        self.harness = Harness(fabric["library"], fabric["ip"], seed)
        self._ips, self._dmas = {"fewpix": self.harness}, {}
        streams: Harness | DecoderStreams = self.harness

        def add_dma(name: str, streams: Harness | DecoderStreams) -> DmaModel:
            parameters = parser.ip_dict[name]["parameters"]
            beat_bytes = int(parameters["c_s_axis_s2mm_tdata_width"]) // 8
            dma = DmaModel(streams, self.memory, beat_bytes, int(parameters["c_sg_length_width"]))
            return self._dmas.setdefault(name, dma)

        if "front_end" in fabric:
            self.front_end = FrontEndHarness(fabric["front_end"], fabric["ip"], seed)
            if "light" in fabric:
                self.front_end.start_slm(np.load(fabric["light"]))
            self._ips["front_end"] = self.front_end
            streams = DecoderStreams(self.front_end, self.harness)
            self.raw_dma = add_dma("raw_dma", RawStream(self.front_end, self.harness))
            self.raw_dma.min_idle_cycles = MAX_IDLE_CYCLES  # an exposure lasts many cycles
        self.dma = add_dma("dma", streams)
        self._address_map = {
            name: range(block["phys_addr"], block["phys_addr"] + block["addr_range"])
            for name, block in parser.ip_dict.items()
            if "phys_addr" in block
        } | {"clocks": self._clock_range}
        self.post_download(bitstream, parser, self.name)

    def read_registers(self, address: int, length: int) -> bytes:
        """Read the 4-byte register at physical `address`."""
        block, offset = self._decode_address(address, length)
        if block in self._ips:
            value = self._ips[block].read(offset % (1 << ADDRESS_BITS))
        else:
            value = self._dmas[block].read(offset) if block in self._dmas else self._clocks[address]
        return value.to_bytes(4, "little")

    def write_registers(self, address: int, data: bytes) -> None:
        """Write the 4-byte register at physical `address`."""
        block, offset = self._decode_address(address, len(data))
        value = int.from_bytes(data, "little")
        if block in self._ips:
            self._ips[block].write(offset % (1 << ADDRESS_BITS), value)
        elif block in self._dmas:
            self._dmas[block].write(offset, value)
        else:
            self._clocks[address] = value

    def _is_in_use(self, address: int, size: int) -> bool:
        return any(dma.is_accessing(address, size) for dma in self._dmas.values())

    def _decode_address(self, address: int, length: int) -> tuple[str, int]:
        """Return the name of the block at `address`, and the offset within it."""
        self.memory.raise_faults()
        for block, address_range in self._address_map.items():
            if address in address_range and length == 4:
                return block, address - address_range.start
        raise HardwareFault(f"no device responds to a {length}-byte access at {address:#x}")
