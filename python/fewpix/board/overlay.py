"""Programming the FPGA, and verifying that it still holds the design of a design directory."""

import json
import secrets
import warnings
from pathlib import Path
from typing import Any

from fewpix.board.design import DESIGN_FILE, Design
from fewpix.board.errors import MismatchError, NoBoardError
from fewpix.board.registers import MAGIC, DmaRegister, Register

BITSTREAM_FILE = "fewpix.bit"
HANDOFF_FILE = "fewpix.hwh"
# The maximum ratio of actual to requested clock: a 33.333 MHz reference gives inexact frequencies.
CLOCK_TOLERANCE = 1.001
# pynq's record of the loaded bitstream, shared by all processes: in pynq 3.0, and from 3.1.
_STATE_FILES = ("global_pl_state.json", "global_pl_state_.json")
_TOKEN_REGISTER = int(DmaRegister.SEND + DmaRegister.ADDRESS)


class OverlayGuard:
    """Detects that any process has programmed the board since `overlay` was downloaded.

    An access to a register that another bitstream lacks can hang the processor, so pynq's state
    file is checked first. That file does not show a second download of the same bitstream, but a
    download clears the DMA's source address register. While the overlay is loaded, that register
    holds a random token or one of `buffer_addresses`, which no other process can allocate.
    """

    def __init__(self, overlay: Any) -> None:
        from pynq.pl_server import global_state

        self.buffer_addresses: list[int] = []
        self._overlay, self._mmio = overlay, overlay.dma.mmio
        paths = [Path(global_state.STATE_DIR, name) for name in _STATE_FILES]
        self._state_path = max(paths, key=_get_modification_time)
        self._state_time = _get_modification_time(self._state_path)
        self._bitstream_hash = self._read_bitstream_hash()
        self._token: int | None = None
        self._loaded = True

    def clear_token(self) -> None:
        """Skip the register check until `write_token`. Call this before a reset of the DMA."""
        self._token = None

    def write_token(self) -> None:
        """Write a new token. The send channel must be idle; an address alone starts no transfer."""
        self.clear_token()
        self._mmio.write(_TOKEN_REGISTER, secrets.randbits(31) | 1)
        self._token = int(self._mmio.read(_TOKEN_REGISTER))

    def is_loaded(self) -> bool:
        """Return whether the overlay is still loaded. After one False, no register is read."""
        if self._loaded:
            has_same_bitstream = self._overlay.is_loaded() and self._has_same_bitstream()
            self._loaded = has_same_bitstream and self._has_token()
        return self._loaded

    def check_loaded(self) -> None:
        """Raise MismatchError unless `is_loaded`."""
        if not self.is_loaded():
            raise MismatchError("the board has been programmed again; create a new Decoder")

    def _has_token(self) -> bool:
        if self._token is None:
            return True
        value = int(self._mmio.read(_TOKEN_REGISTER))
        return value == self._token or value in (base % 2**32 for base in self.buffer_addresses)

    def _has_same_bitstream(self) -> bool:
        # `Overlay.gen_cache()` can rewrite the file and `PL.reset()` deletes it. Neither
        # programs the board, so only a different hash indicates a download.
        if (modification_time := _get_modification_time(self._state_path)) == self._state_time:
            return True
        self._state_time = modification_time
        return self._read_bitstream_hash() in (None, self._bitstream_hash)

    def _read_bitstream_hash(self) -> str | None:
        """Return the recorded hash: None without a file, and "" while the file is being written."""
        try:
            return str(json.loads(self._state_path.read_bytes()).get("bitfile_hash"))
        except FileNotFoundError:
            return None
        except ValueError:
            return ""


def _get_modification_time(path: Path) -> int:
    """Return the modification time of `path` in nanoseconds, or 0 if it does not exist."""
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def import_pynq() -> Any:
    """Return the pynq package. Raise NoBoardError if it is missing or finds no board."""
    try:
        import pynq
    except ModuleNotFoundError as error:
        raise NoBoardError(
            f"this is not a PYNQ board, or not its Python: there is no {error.name} package; "
            'without a board, use `on="sim-board"`'
        ) from error
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _ = pynq.Device.active_device
    except RuntimeError as error:
        raise NoBoardError(
            "pynq finds no board; on one, run from Jupyter or a `sudo -i` shell, and elsewhere "
            'use `on="sim-board"`'
        ) from error
    return pynq


def program_overlay(directory: Path, design: Design) -> tuple[Any, float]:
    """Download the bitstream in `directory`, set the clock, and verify the IP against `design`.

    Returns:
        The `pynq.Overlay`, and the actual fabric clock frequency in MHz.

    Raises:
        NoBoardError: There is no board, or pynq cannot load the bitstream.
        MismatchError: The clock is too fast, or the bitstream is not that of `design`.
    """
    pynq = import_pynq()
    for name in (BITSTREAM_FILE, HANDOFF_FILE):
        if not (directory / name).is_file():
            raise NoBoardError(f"{directory} has no {name}; run `fewpix synth` with Vivado on PATH")
    try:
        overlay = pynq.Overlay(str(directory.absolute() / BITSTREAM_FILE))
        # pynq 3 copies the build's dividers, and the board's PLL may differ from the build's.
        pynq.Clocks.fclk0_mhz = design.clock_mhz
    except (OSError, RuntimeError, SyntaxError) as error:
        raise NoBoardError(
            f"pynq cannot load {directory / BITSTREAM_FILE}, built for the {design.board}: {error}"
        ) from error
    clock_mhz = float(pynq.Clocks.fclk0_mhz)
    if clock_mhz > design.clock_mhz * CLOCK_TOLERANCE:
        raise MismatchError(
            f"the nearest clock that this board generates is {clock_mhz:g} MHz, above the "
            f"{design.clock_mhz:g} MHz of the design; set it in the board file and rebuild"
        )
    if not {"fewpix", "dma"} <= set(overlay.ip_dict):
        raise MismatchError(f"{directory / HANDOFF_FILE} has no blocks named `fewpix` and `dma`")
    if overlay.fewpix.read(Register.MAGIC) != MAGIC:
        raise MismatchError(f"{directory / BITSTREAM_FILE} holds no fewpix decoder")
    if (identity := overlay.fewpix.read(Register.DESIGN)) != design.identity:
        raise MismatchError(
            f"{directory / BITSTREAM_FILE} is design {identity:08x}, but {DESIGN_FILE} describes "
            f"{design.identity:08x}; copy the whole directory of one build"
        )
    return overlay, clock_mhz
