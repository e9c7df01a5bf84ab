"""The files that `synth` writes for the driver: the design description and the packed weights."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, check_version, read_archive, write_archive
from fewpix.sensing.basis import Basis
from fewpix.sensing.masked_input import CHANNEL_COUNT
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.policy import SamplingPolicy

DESIGN_FILE = "design.json"
# Only the files of a masked decoder are written in version 2, which older drivers must refuse.
# Likewise, only a design with a video output is version 3.
DESIGN_VERSION, WEIGHTS_VERSION = 3, 2


@dataclass(frozen=True)
class Design:
    """The description of one build of the decoder IP, stored as `design.json`.

    Attributes:
        identity: The value of the DESIGN register.
        model: The name of the model whose weights are in the bitstream.
        board: The name of the target board.
        clock_mhz: The fabric clock frequency that the design was built for.
        max_width: The maximum frame width, in pixels.
        max_measurements: The maximum number of values per tile in the input stream.
        pixel_lanes: The number of bytes in one beat of the output stream.
        plan: The compiler's record of each stage's parallelism.
        backend: "fewpix" for an RTL build, or "vitis" for a Vitis HLS build.
        fixed_size: The only (height, width) that a Vitis build decodes; None if it is programmable.
        is_masked: Whether the input stream is that of `pack_decoder_input`, for adaptive models.
    """

    identity: int
    model: str
    board: str
    clock_mhz: float
    max_width: int
    max_measurements: int
    pixel_lanes: int
    plan: dict[str, Any]
    backend: str = "fewpix"
    fixed_size: Size | None = None
    is_masked: bool = False

    @property
    def has_loadable_weights(self) -> bool:
        """Whether register writes can replace the weights. Vitis HLS compiles them in."""
        return self.backend == "fewpix"

    @property
    def is_video(self) -> bool:
        """Whether the output is AXI4-Stream video, which the overlay's DMA cannot receive."""
        return bool(self.plan.get("video"))

    def save(self, directory: PathLike) -> None:
        """Write `design.json` into `directory`."""
        version = 3 if self.is_video else 2 if self.is_masked else 1
        record: dict[str, Any] = {"format": "fewpix-design", "version": version}
        record |= zip(_DESIGN_KEYS, vars(self).values(), strict=True)
        if not self.is_masked:
            del record["masked"]
        Path(directory, DESIGN_FILE).write_text(json.dumps(record, indent=1) + "\n")

    @classmethod
    def load(cls, directory: PathLike) -> Design:
        """Read `design.json` from `directory`. Raise FewpixError if it is missing or invalid."""
        try:
            stored = json.loads(Path(directory, DESIGN_FILE).read_bytes())
            record = {"backend": "fewpix", "masked": False, **stored}
            check_version(directory, "design", record["version"], DESIGN_VERSION)
            record["frame"] = record["frame"] and tuple(record["frame"])
            if record.keys() != {"format", "version", *_DESIGN_KEYS}:
                raise KeyError(sorted(record))
            return cls(*(record[key] for key in _DESIGN_KEYS))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FewpixError(
                f"{directory} is not a directory that `fewpix synth` wrote: no valid {DESIGN_FILE}"
            ) from error


# The keys of design.json, in the order of the fields of `Design`. Renaming a field keeps its key.
_DESIGN_KEYS = (
    *("identity", "model", "board", "clock_mhz", "max_width", "max_readings"),
    *("pixel_lanes", "plan", "backend", "frame", "masked"),
)


@dataclass(frozen=True, eq=False)
class Weights:
    """A model's weights, packed for one design.

    Attributes:
        model: The model's name.
        design: The DESIGN register of the hardware that accepts these weights.
        identity: The value of the WEIGHTS register after loading.
        sensing: The model's sensing operator.
        measurement_frac_bits: The input stream carries `round(y * 2**measurement_frac_bits)`
            as int16.
        writes: The (register, value) writes that load the weights: uint32 of shape (count, 2).
        policy: The sampling policy of an adaptive model, which the processor evaluates.
    """

    model: str
    design: int
    identity: int
    sensing: SensingOperator
    measurement_frac_bits: int
    writes: np.ndarray
    policy: SamplingPolicy | None = field(default=None, repr=False)

    @property
    def basis(self) -> Basis | None:
        """The basis of a decoder that takes masked captures, or None for fixed patterns."""
        return find_basis(self.sensing)

    @property
    def input_channels(self) -> int:
        """The number of values per tile in the input stream."""
        return CHANNEL_COUNT if self.basis else self.sensing.kernel_count

    def count_input_values(self, size: Size) -> int:
        """Return the length of the input stream's packet for a frame of `size`."""
        rows, columns = self.sensing.tiling.count_tiles(size)
        return rows * columns * self.input_channels

    def save(self, path: PathLike) -> None:
        """Write a `fewpix-weights` archive to `path`."""
        header = {
            "model": self.model,
            "design": self.design,
            "identity": self.identity,
            "sensing": self.sensing.to_header(),
            "reading_frac": self.measurement_frac_bits,
        }
        arrays = {"writes": self.writes, **self.sensing.to_arrays()}
        arrays |= self.policy.to_arrays() if self.policy else {}
        if self.basis:
            header["basis"] = self.basis.name
        write_archive(path, "weights", WEIGHTS_VERSION if self.basis else 1, header, arrays)

    @classmethod
    def load(cls, path: PathLike) -> Weights:
        """Read a `fewpix-weights` archive. Raise FewpixError if `path` is not one."""
        with read_archive(path, "weights", WEIGHTS_VERSION) as (header, arrays):
            identifiers = header["model"], header["design"], header["identity"]
            sensing = SensingOperator.from_stored(header["sensing"], arrays)
            policy = SamplingPolicy.from_stored(arrays)
            return cls(*identifiers, sensing, header["reading_frac"], arrays["writes"], policy)


def get_weights_path(directory: PathLike, model: str) -> Path:
    """Return the path of the weights file of `model` in the design directory `directory`."""
    return Path(directory, "weights", f"{Path(model).name}.npz")
