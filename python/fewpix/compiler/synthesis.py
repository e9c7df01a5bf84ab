"""The options that a backend receives from `synth`, and the report that it returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fewpix.board.design import Design
from fewpix.compiler.boards import Board, Resources
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.toolchain.vivado import Report
from fewpix.core.files import PathLike
from fewpix.sensing.operator import Size


class SynthesisOptions(NamedTuple):
    """The keyword arguments of `fewpix.synth` that a backend interprets."""

    max_width: int | None
    size: Size | None
    front_end: bool | None
    fps: float | None
    plot: PathLike | None
    video: bool = False


@dataclass(frozen=True)
class StageReport:
    """The speed and size of one pipeline stage, including its input FIFOs.

    Attributes:
        name: The RTL instance name.
        parallelism: A description of the stage's lanes and multipliers.
        cycles_per_pixel: Clock cycles per output pixel of a large frame.
        resources: The resources that Yosys counts.
    """

    name: str
    parallelism: str
    cycles_per_pixel: float
    resources: Resources

    def to_dict(self) -> dict[str, Any]:
        """Return one element of `stages` in the output of `fewpix synth --json`."""
        speed = {"parallelism": self.parallelism, "cycles_per_pixel": self.cycles_per_pixel}
        return {"name": self.name, **speed, "resources": self.resources.to_dict()}


@dataclass(frozen=True)
class Synthesis:
    """The result of `fewpix.synth`.

    Attributes:
        folder: The design directory.
        design: The contents of its `design.json`.
        board: The board that the design is for.
        frame: The (height, width) in pixels to which `cycles` and `busy` refer.
        cycles: The planner's count of clock cycles for one frame.
        pipeline: The planned pipeline. None for Vitis.
        resources: Yosys's count for the decoder and the front end together. None for Vitis.
        stages: One report for each pipeline stage. Empty for Vitis.
        front_end: Yosys's count for the front end alone, if the design has one.
        no_front_end: Why the front end was omitted, if it did not fit.
        models: The names of the models whose weights are in `folder`.
        vivado: Vivado's resource and timing report, if it has built the overlay.
        left_to_run: The shell commands that remain to be run where the vendor tools are installed.
    """

    folder: Path
    design: Design
    board: Board
    frame: Size
    cycles: int
    pipeline: Pipeline | None = field(default=None, repr=False, compare=False)
    resources: Resources | None = None
    stages: tuple[StageReport, ...] = ()
    front_end: Resources | None = None
    no_front_end: str = ""
    models: tuple[str, ...] = ()
    vivado: Report | None = None
    left_to_run: tuple[str, ...] = ()

    @property
    def cycles_per_pixel(self) -> float:
        """Clock cycles per pixel of `frame`."""
        return self.cycles / (self.frame[0] * self.frame[1])

    @property
    def busy(self) -> float | None:
        """The multiplier utilisation over one frame, from 0 to 1. None for Vitis."""
        return self.pipeline.get_utilisation(self.frame, self.cycles) if self.pipeline else None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that `fewpix synth --json` prints."""
        usage = self.resources or (self.vivado and self.vivado.ip)
        return {
            "folder": str(self.folder),
            "model": self.design.model,
            "board": self.board.name,
            "backend": self.design.backend,
            "max_width": self.design.max_width,
            **(usage.to_dict() if usage else dict.fromkeys(Resources().to_dict())),
            "budget": self.board.budget.to_dict(),
            "frame": self.frame,
            "cycles": self.cycles,
            "cycles_per_pixel": self.cycles_per_pixel,
            "multipliers_busy": self.busy,
            "assumed_clock_mhz": self.board.clock_mhz,
            "models": self.models,
            "stages": [stage.to_dict() for stage in self.stages],
            "front_end": self.front_end and self.front_end.to_dict(),
            "no_front_end": self.no_front_end,
            "vivado": self.vivado and self.vivado.to_dict(),
            "left_to_run": self.left_to_run,
        }
