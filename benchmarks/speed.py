"""Measure the time and peak memory of each model family through each interface.

Each case runs in a separate process. This process imports no large library, because a child's peak
resident size starts from that of its parent. docs/commands.md has the results.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

FEWPIX_COMMAND = (sys.executable, "-m", "fewpix")
CASE_COMMAND = (sys.executable, Path(__file__).with_name("speed_cases.py"))
SIZES = ("64x64", "481x321", "512x512", "2160x3840")
CPU_TARGETS = ("fixed", "float")
TARGETS = (*CPU_TARGETS, "hls", "rtl", "sim-board")
BOARDS = ("pynq-z2", "kv260", "zcu104")
# The model in eager PyTorch against which each family's speed-up is measured.
REFERENCE_MODELS = {"fast": "pcs-mse-10", "best": "aefdr-10"}
# Limits on the multiplications per frame. The simulators always run the smallest frame.
MAX_SIMULATED_MACS, MAX_EAGER_MACS = 10**9, 3 * 10**10


class ProcessResult(NamedTuple):
    """The duration, peak resident size and standard output of a child process."""

    seconds: float
    megabytes: float
    stdout: str


class CaseFailedError(Exception):
    """A case exited with an error, for example because its design fits no board."""


@dataclass(frozen=True, eq=False)
class Runner:
    """Runs benchmark cases in child processes.

    Attributes:
        options: The parsed command line.
        macs_per_pixel: The multiplications per pixel of each model, by name.
        directory: A temporary directory for inputs and outputs.
    """

    options: argparse.Namespace
    macs_per_pixel: dict[str, float]
    directory: Path

    def run_process(self, *arguments: object) -> ProcessResult:
        """Run `arguments` once. Raise CaseFailedError with the last line of stderr on failure."""
        start_time = time.perf_counter()
        with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            child = subprocess.Popen(list(map(str, arguments)), stdout=stdout, stderr=stderr)
            _, child.returncode, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start_time
            stdout.seek(0), stderr.seek(0)
            if child.returncode:
                lines = stderr.read().splitlines() or [f"wait status {child.returncode}"]
                raise CaseFailedError(lines[-1])
            if self.options.cpu_time:
                seconds = usage.ru_utime + usage.ru_stime
            return ProcessResult(seconds, usage.ru_maxrss * 1024 / 1e6, stdout.read())

    def time_command(self, *arguments: object, max_runs: int = 3) -> ProcessResult:
        """Return the fastest run of a fewpix command. No run starts after a total of 3 seconds."""
        runs: list[ProcessResult] = []
        while len(runs) < max_runs and sum(run.seconds for run in runs) < 3:
            runs.append(self.run_process(*FEWPIX_COMMAND, *arguments))
        return min(runs)

    def run_case(self, *arguments: object) -> tuple[Any, float]:
        """Return the result of a function of speed_cases.py, and its peak memory in MB."""
        clock = "cpu" if self.options.cpu_time else "wall"
        run = self.run_process(*CASE_COMMAND, clock, *arguments)
        return json.loads(run.stdout), run.megabytes

    @cache  # noqa: B019
    def get_scene(self, size: str, name: str = "scene.png", frame_count: int = 1) -> Path:
        """Return the path of a test image or video, writing it on first use."""
        path = self.directory / f"{size}-{frame_count}-{name}"
        self.run_case("write_scene", path, size, frame_count)
        return path

    def count_macs(self, model: str, size: str) -> float:
        """Return the multiplications with which `model` decodes one frame of `size`."""
        return count_pixels(size) * self.macs_per_pixel[model]

    def select_targets(self, model: str, size: str) -> list[str]:
        """Return the requested targets, without the simulators if the frame is too large."""
        is_small = size == SIZES[0] or self.count_macs(model, size) <= MAX_SIMULATED_MACS
        simulate = is_small or self.options.everything
        return [target for target in self.options.on if target in CPU_TARGETS or simulate]


def count_pixels(size: str) -> int:
    """Return the number of pixels in a frame whose `size` is HxW."""
    return math.prod(map(int, size.split("x")))


def benchmark_startup(runner: Runner) -> Iterator[str]:
    """Yield the header and the rows of the table for `--help` and `demo`."""
    yield "Command | s | MB"
    for arguments in (["--help"], ["demo", "-o", runner.directory / "demo.png"]):
        run = runner.time_command(*arguments)
        yield f"`{arguments[0]}` | {run.seconds:.2f} | {run.megabytes:.0f}"


def benchmark_frames(runner: Runner) -> Iterator[str]:
    """Yield the header and the rows of the table for measuring and decoding one frame."""
    yield "Model | Frame | Step | API, ms | ns/px | Speed-up | Command, s | Command, MB"
    capture, image = runner.directory / "capture.npz", runner.directory / "image.png"
    for model, size in product(runner.options.model, runner.options.size):
        reference, scene = REFERENCE_MODELS.get(model.rpartition("-")[0]), runner.get_scene(size)
        eager_seconds = None
        if reference and runner.count_macs(reference, size) <= MAX_EAGER_MACS:
            eager_seconds = runner.run_case("time_eager_decoder", reference, scene)[0]
        for step in ("measure", *runner.select_targets(model, size)):
            if step == "measure":
                case, command = ("time_measure", model, scene), ("measure", scene, "-o", capture)
            else:
                case = "time_reconstruct", model, capture, step
                command = "reconstruct", capture, "--on", step, "-o", image
            try:
                seconds, run = runner.run_case(*case)[0], runner.time_command(*command, "-m", model)
            except CaseFailedError as error:
                yield f"`{model}` | {size} | `{step}` | {error} | | | |"
                continue
            has_speedup = eager_seconds and step in CPU_TARGETS
            speedup = f"{eager_seconds / seconds:.3g}" if has_speedup else ""
            yield (
                f"`{model}` | {size} | `{step}` | {1e3 * seconds:.2f} | "
                f"{1e9 * seconds / count_pixels(size):.0f} | {speedup} | {run.seconds:.2f} | "
                f"{run.megabytes:.0f}"
            )


def benchmark_video(runner: Runner) -> Iterator[str]:
    """Yield the header and the rows of the table for colour videos."""
    yield "Format | Colour frames of 512x512 | `measure`, s | MB | `reconstruct`, s | MB"
    clip = runner.directory / "clip.npz"
    for suffix, frame_count in product(runner.options.format, runner.options.frames):
        # `--format folder` selects a directory of frames, whose path has no suffix.
        video = runner.get_scene("512x512", f"colour.{suffix}".removesuffix(".folder"), frame_count)
        commands = ("measure", video, "--chroma", 4, "-o", clip), ("reconstruct", clip, "-o", video)
        runs = [runner.time_command(*command, max_runs=1) for command in commands]
        cells = (f"{run.seconds:.1f} | {run.megabytes:.0f}" for run in runs)
        yield " | ".join((suffix, frame_count, *cells))


def benchmark_synth(runner: Runner) -> Iterator[str]:
    """Yield the header and the rows of the table for `synth` on the smallest board that fits."""
    yield "Model | Smallest board | First run, s | Second run, s | MB"
    for model in runner.options.model:
        for board in BOARDS:
            command = "synth", "-m", model, "--board", board, "-o", runner.directory / model
            try:
                first, second = (runner.time_command(*command, max_runs=1) for _ in range(2))
            except CaseFailedError as error:
                row = f"{error} | | |"
                continue
            row = f"{board} | {first.seconds:.0f} | {second.seconds:.1f} | {first.megabytes:.0f}"
            break
        yield f"`{model}` | {row}"


def benchmark_training(runner: Runner) -> Iterator[str]:
    """Yield the header and the rows of the table for one training step."""
    yield "Model | Step, ms | Fraction in batch preparation | MB"
    images = runner.get_scene("512x512", "photographs", 4)
    for model in runner.options.model:
        try:
            (seconds, fraction), megabytes = runner.run_case("time_training_step", model, images)
            yield f"`{model}` | {1e3 * seconds:.0f} | {fraction:.1%} | {megabytes:.0f}"
        except CaseFailedError as error:
            yield f"`{model}` | {error} | |"


BENCHMARKS = {
    "start": benchmark_startup,
    "frames": benchmark_frames,
    "video": benchmark_video,
    "synth": benchmark_synth,
    "training": benchmark_training,
}


def main() -> None:
    """Print the selected benchmarks as Markdown tables."""
    models = json.loads(subprocess.check_output([*FEWPIX_COMMAND, "models", "--json"]))
    # The last model of a family overrides the others, and has the sampling ratio nearest to 10 %.
    models.sort(key=lambda model: -abs(model["rate"] - 0.1))
    default_models = {model["name"].rpartition("-")[0]: model["name"] for model in models}
    macs = {model["name"]: model["macs_per_pixel"] for model in models}
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for name, default, choices, description in (
        ("--part", list(BENCHMARKS), BENCHMARKS, "the benchmarks to run"),
        ("--model", sorted(default_models.values(), key=macs.get), macs, "shipped models"),
        ("--size", SIZES, None, "frame sizes, as HxW"),
        ("--on", TARGETS, TARGETS, "targets"),
        ("--format", ("mp4", "gif", "tif", "folder"), None, "video formats"),
        ("--frames", ("30", "300"), None, "video lengths in frames"),
    ):
        parser.add_argument(name, nargs="+", default=default, choices=choices, help=description)
    parser.add_argument("--everything", action="store_true", help="simulate large frames too")
    parser.add_argument("--cpu-time", action="store_true", help="report CPU time, not wall time")
    parser.add_argument("--cold", action="store_true", help="start from an empty build cache")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        if options.cold:
            os.environ["XDG_CACHE_HOME"] = directory
        for part in options.part:
            rows = BENCHMARKS[part](Runner(options, macs, Path(directory)))
            header = next(rows)
            print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}", flush=True)
            for row in rows:
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
