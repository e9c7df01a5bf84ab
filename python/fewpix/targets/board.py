"""The `board` target. The driver runs in a subprocess, because pynq needs the board's Python."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fewpix.board import serve
from fewpix.board.design import Design, Weights
from fewpix.core.errors import FewpixError, require_extra
from fewpix.core.files import PathLike
from fewpix.targets.job import Job, JobResult, JobRunner, Request

# The interpreter that has pynq in a PYNQ image.
PYNQ_PYTHON = Path("/usr/local/share/pynq-venv/bin/python3")


@contextmanager
def open_runner(request: Request) -> Iterator[JobRunner]:
    """Program the FPGA once with the design in `request.ip`, and yield a runner for a stream."""
    if not PYNQ_PYTHON.is_file():
        raise FewpixError(
            f'this is not a PYNQ board: it has no {PYNQ_PYTHON}; use `on="sim-board"`'
        )
    if request.ip is None:
        raise FewpixError('`on="board"` needs `ip=`, the directory that `fewpix synth` wrote')
    with require_extra("hardware"):
        from fewpix.compiler.backend import get_backend

    weights = get_backend(Design.load(request.ip).backend).pack_weights(request.model, request.ip)
    with TemporaryDirectory() as directory:
        Path(directory, "fewpix").symlink_to(Path(__file__).parents[1])
        python = [str(PYNQ_PYTHON), "-E"]
        with start_driver(python, directory, request.ip, weights, "the board") as runner:
            yield runner


@contextmanager
def start_driver(
    python: Sequence[PathLike],
    working_directory: PathLike,
    design_directory: PathLike,
    weights: Weights,
    board_label: str,
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Iterator[JobRunner]:
    """Run `fewpix.board.serve` in a subprocess, and yield a runner that sends it jobs.

    Args:
        python: The command that starts the board's interpreter.
        working_directory: The directory of the subprocess, which contains the `fewpix` package.
        design_directory: The design to program the FPGA with.
        weights: The weights to load into the design.
        board_label: What error messages call the board.
        environment: The environment variables of the subprocess. By default they are inherited.
        timeout: The driver's timeout in seconds, or None for its default.
    """

    def run_job(job: Job) -> JobResult:
        assert process.stdin and process.stdout
        np.save(exchange_directory / serve.MEASUREMENTS_FILE, job.y)
        # If the driver has exited, the cause is the last line of its output.
        with suppress(BrokenPipeError):
            process.stdin.write("{} {}\n".format(*job.size).encode())
        last_line = "the driver exited"
        for line in process.stdout:
            last_line = line.decode(errors="replace").strip() or last_line
            if last_line == serve.DONE_MESSAGE:
                return list(np.load(exchange_directory / serve.IMAGES_FILE)), None
        raise FewpixError(f"on {board_label}: {last_line.removeprefix('fewpix: ')}")

    with TemporaryDirectory() as temporary:
        exchange_directory = Path(temporary)
        weights.save(exchange_directory / serve.WEIGHTS_FILE)
        arguments = Path(design_directory).resolve(), exchange_directory, str(timeout or "")
        with subprocess.Popen(
            [*python, "-m", serve.__name__, *arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=working_directory,
            env=environment,
        ) as process:
            yield run_job
