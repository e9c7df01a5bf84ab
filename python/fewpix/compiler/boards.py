"""FPGA resource counts, and loading and validating the TOML file that describes a board."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, model_validator

from fewpix.config import read_toml, validate_config
from fewpix.core import assets
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike

DEFAULT_BOARD = "pynq-z2"
# Fraction of a part's LUTs, flip-flops and RAM available to the IP. The remainder is reserved for
# the DMA and the interconnect.
USABLE_FRACTION = 0.8
# Size in bytes of the address range of each register block.
ADDRESS_RANGE = 0x1_0000
# By family: the address range of the first AXI master port, and the bit widths of an HP port.
_APERTURES = {"xc7": range(0x4000_0000, 0x8000_0000), "xcup": range(0xA000_0000, 0xB000_0000)}
_HP_WIDTHS = {"xc7": (32, 64), "xcup": (32, 64, 128)}
# By family, the number of DSPs of one column within one clock region.
_CLOCK_REGION_DSPS = {"xc7": 20, "xcup": 24}
_BOARD_DIRECTORY = assets.HARDWARE / "boards"


@dataclass(frozen=True)
class Resources:
    """FPGA resource counts, which can be added, scaled, and iterated in the order below.

    Attributes:
        dsp: DSP slices.
        lut: Lookup tables, including those used as memory or shift registers.
        ff: Flip-flops.
        bram36: 36 Kib block RAMs. An 18 Kib block RAM counts as 0.5.
        uram: 288 Kib UltraRAMs.
    """

    dsp: float = 0
    lut: float = 0
    ff: float = 0
    bram36: float = 0
    uram: float = 0

    def __iter__(self) -> Iterator[float]:
        return iter((self.dsp, self.lut, self.ff, self.bram36, self.uram))

    def __add__(self, other: Resources) -> Resources:
        # Written out, because the planner adds and scales several hundred thousand of these.
        return Resources(
            self.dsp + other.dsp,
            self.lut + other.lut,
            self.ff + other.ff,
            self.bram36 + other.bram36,
            self.uram + other.uram,
        )

    def __mul__(self, factor: float) -> Resources:
        return Resources(
            self.dsp * factor,
            self.lut * factor,
            self.ff * factor,
            self.bram36 * factor,
            self.uram * factor,
        )

    def to_dict(self) -> dict[str, float]:
        """Return the counts under the keys that `--json` and board files use."""
        return dict(zip(("dsp", "lut", "ff", "bram36", "uram"), self, strict=True))

    def describe_excess(self, budget: Resources) -> str:
        """Return a description of each count that exceeds `budget`, or "" if none does.

        >>> Resources(dsp=12, lut=90).describe_excess(Resources(dsp=10, lut=100))
        '12 DSP against a budget of 10'
        """
        return ", ".join(
            f"{math.ceil(count)} {name.upper()} against a budget of {math.floor(limit)}"
            for (name, count), limit in zip(self.to_dict().items(), budget, strict=True)
            if count > limit
        )


# Upper bound on the resources of the acquisition front end.
FRONT_END_RESOURCES = Resources(lut=1500, ff=2000, bram36=7.5)


@dataclass(frozen=True)
class Board:
    """A target board.

    Attributes:
        name: The stem of the board file's name.
        part: The FPGA part number.
        family: The device family as Yosys names it: "xc7" or "xcup".
        clock_mhz: The fabric clock frequency, which is an assumption until Vivado meets timing.
        max_width: The default maximum frame width, in pixels.
        resources: The total resources of the part.
        dsp_columns: The number of DSPs in each column.
        vivado: The `[vivado]` table with absolute constraint paths; empty if there is no overlay.
    """

    name: str
    part: str
    family: str
    clock_mhz: float
    max_width: int
    resources: Resources
    dsp_columns: tuple[int, ...]
    vivado: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def budget(self) -> Resources:
        """The resources available to a design: all DSPs, and `USABLE_FRACTION` of the others."""
        return replace(self.resources * USABLE_FRACTION, dsp=self.resources.dsp)

    @property
    def has_front_end_pins(self) -> bool:
        """Whether the board file assigns pins to the acquisition front end."""
        return "pins" in self.vivado

    def reserve_front_end(self) -> Board:
        """Return this board with `FRONT_END_RESOURCES` subtracted from its `budget`."""
        remaining = self.resources + FRONT_END_RESOURCES * (-1 / USABLE_FRACTION)
        return replace(self, resources=Resources(*(max(count, 0) for count in remaining)))


type _Name = Annotated[str, Field(min_length=1)]
type _Count = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _ResourceTable(BaseModel, strict=True, extra="forbid"):
    """The schema of `[resources]`."""

    dsp: _Count = Field(0, le=65536)  # more than five times the DSP count of the largest part
    lut: _Count
    ff: _Count
    bram36: _Count = 0
    uram: _Count = 0


class _VivadoTable(BaseModel, strict=True, extra="forbid"):
    """The schema of `[vivado]`. The last three keys add the front end to the overlay."""

    board_part: _Name
    ip_address: int
    dma_address: int
    hp_width: int
    constraints: _Name | None = None
    front_end_address: int | None = None
    raw_dma_address: int | None = None
    pins: _Name | None = None

    def check_settings(self, family: str) -> None:
        """Raise ValueError if the settings conflict with each other or with device `family`."""
        if len({v is None for v in (self.front_end_address, self.raw_dma_address, self.pins)}) > 1:
            raise ValueError("vivado needs all or none of front_end_address, raw_dma_address, pins")
        if self.hp_width not in _HP_WIDTHS[family]:
            raise ValueError(f"vivado.hp_width must be one of {_HP_WIDTHS[family]}")
        bases = _APERTURES[family][::ADDRESS_RANGE]
        addresses = {k: value for k, value in self if k.endswith("_address") and value is not None}
        for key, address in addresses.items():
            if address not in bases:
                limits = f"from {bases[0]:#x} to {bases[-1]:#x}"
                raise ValueError(f"vivado.{key} must be a multiple of {bases.step:#x} {limits}")
        for first, second in combinations(addresses, 2):
            if addresses[first] == addresses[second]:
                raise ValueError(f"vivado.{first} and vivado.{second} must differ")


class _BoardFile(BaseModel, strict=True, extra="forbid"):
    """The schema of a board file. An empty `[vivado]` table is equivalent to none."""

    part: _Name
    family: Literal["xc7", "xcup"]
    clock_mhz: float = Field(gt=0, le=1000, allow_inf_nan=False)
    max_width: PositiveInt
    dsp_columns: list[PositiveInt] | None = None
    resources: _ResourceTable
    vivado: Annotated[_VivadoTable | None, BeforeValidator(lambda v: None if v == {} else v)] = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.dsp_columns is not None and sum(self.dsp_columns) < self.resources.dsp:
            counts = f"{self.resources.dsp:g}, not {sum(self.dsp_columns)}"
            raise ValueError(f"dsp_columns must sum to at least resources.dsp, {counts}")
        if self.vivado:
            self.vivado.check_settings(self.family)
        return self


def list_shipped_boards() -> list[str]:
    """Return the names of the shipped boards in alphabetical order."""
    return sorted(path.stem for path in _BOARD_DIRECTORY.glob("*.toml"))


def load_boards_by_size() -> list[Board]:
    """Return the shipped boards in order of increasing LUT count."""
    return sorted(map(load_board, list_shipped_boards()), key=lambda board: board.resources.lut)


def load_board(board: PathLike | None = None) -> Board:
    """Load a shipped board by name or a board file by path; by default, `DEFAULT_BOARD`.

    Raises:
        FewpixError: The board is unknown, its file is invalid, or a constraint file is missing.
    """
    board, names = board or DEFAULT_BOARD, list_shipped_boards()
    path = _BOARD_DIRECTORY / f"{board}.toml" if board in names else Path(board)
    if not path.is_file():
        raise FewpixError(f"{str(board)!r} is neither a board file nor one of {', '.join(names)}")
    table, _ = read_toml(path)
    config = validate_config(_BoardFile, table, f"board file {path}")
    # The values come from `table` because validation converts integers to floats, which would
    # change the identity of a Vitis design: it hashes repr(clock_mhz).
    table["resources"] = Resources(**table["resources"])
    table["dsp_columns"] = tuple(config.dsp_columns or _infer_dsp_columns(config))
    for key in table.get("vivado", {}).keys() & {"constraints", "pins"}:
        table["vivado"][key] = _find_constraint_file(table["vivado"][key], path)
    return Board(path.stem, **table)


def _infer_dsp_columns(config: _BoardFile) -> Sequence[int]:
    """Return the DSP columns for a board file that has no `dsp_columns`.

    They are those of the shipped board with the same device. For any other device each column is
    assumed to span one clock region, which is the minimum column height.
    """
    dsp_count = int(config.resources.dsp)
    for board in map(load_board, list_shipped_boards()):
        device = re.split(r"-|clg", board.part)[0]
        if config.part.lower().startswith(device) and dsp_count <= sum(board.dsp_columns):
            return board.dsp_columns
    height = _CLOCK_REGION_DSPS[config.family]
    return [min(height, dsp_count - start) for start in range(0, dsp_count, height)]


def _find_constraint_file(name: str, board_path: Path) -> str:
    """Return the absolute path of `name` in the board file's directory or the shipped one."""
    for path in (board_path.parent / name, assets.CONSTRAINTS / name):
        if path.is_file():
            return str(path.resolve())
    raise FewpixError(f"constraint file {name!r} is neither next to {board_path} nor shipped")
