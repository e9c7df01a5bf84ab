"""The contents of the IP's loadable memories, as memory images and as register writes."""

from dataclasses import dataclass

import numpy as np

from fewpix.board.registers import LOAD_ADDRESS_BITS, Register
from fewpix.compiler.rtl.memory import select_block_banks
from fewpix.core.errors import FewpixError

MAX_TABLES = 1 << (32 - LOAD_ADDRESS_BITS)


@dataclass(frozen=True, eq=False)
class Table:
    """The contents of one loadable memory or configuration register.

    Attributes:
        fields: Integers of shape (words, fields). Field 0 is the least significant of its word.
        bits: Bit width of each field.
        in_memory: True for a RAM; False for a register, whose initial value is an RTL parameter.
        style: The RAM style.
    """

    fields: np.ndarray
    bits: int
    in_memory: bool = True
    style: str = "distributed"

    @classmethod
    def from_register_value(cls, value: int, bits: int) -> Table:
        """Return the table for a register of width `bits` that holds `value`."""
        return cls(np.array([[value]]), bits, in_memory=False)

    @property
    def width(self) -> int:
        """The bit width of a word."""
        return self.fields.shape[1] * self.bits

    def format_memory_image(self) -> str:
        """Return the memory image for $readmemh: one hexadecimal word on each line."""
        digit_count, words = -(-self.width // 4), self._pack_chunks().astype(">u4")
        return "".join(f"{word.tobytes().hex()[-digit_count:]}\n" for word in words)

    def format_bank_images(self, table_index: int) -> dict[str, str]:
        """Return, by file name, the memory image of each fewpix_ram bank of table `table_index`."""
        lines = self.format_memory_image().splitlines(keepends=True)
        depth = len(lines)
        bank_depth = select_block_banks(self.width, depth)[0] if self.style == "block" else depth
        return {
            f"table{table_index:04}_{bank:04}.mem": "".join(lines[start : start + bank_depth])
            for bank, start in enumerate(range(0, depth, bank_depth))
        }

    def get_register_writes(self, table_index: int) -> np.ndarray:
        """Return the (register, value) pairs that load table `table_index`, as uint32 (count, 2).

        Raises:
            FewpixError: The table has more than 2**LOAD_ADDRESS_BITS words.
        """
        if (depth := len(self.fields)) > (limit := 1 << LOAD_ADDRESS_BITS):
            raise FewpixError(f"a table of {depth} words is too long to load; the limit is {limit}")
        chunks = self._pack_chunks()
        writes = np.empty((depth, chunks.shape[1] + 1, 2), np.uint32)
        writes[:, :-1, 0], writes[:, :-1, 1] = Register.LOAD_DATA, chunks
        writes[:, -1, 0] = Register.LOAD_COMMIT
        writes[:, -1, 1] = (table_index << LOAD_ADDRESS_BITS) + np.arange(depth)
        return writes.reshape(-1, 2)

    def _pack_chunks(self) -> np.ndarray:
        """Return the words as uint32 (words, chunks), with the most significant chunk first."""
        bits = (self.fields[..., None] >> np.arange(self.bits) & 1).astype(np.uint8)
        padded = np.pad(bits.reshape(len(bits), -1), ((0, 0), (0, -self.width % 32)))
        return np.packbits(padded, axis=1, bitorder="little").view("<u4")[:, ::-1]
