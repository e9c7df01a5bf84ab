"""The `sim-board` target: the unmodified driver and pynq, on a simulated Zynq."""

from fewpix.simulation import sim_board
from fewpix.targets.board import start_driver
from fewpix.targets.job import Job, JobResult
from fewpix.targets.rtl import resolve_design

# In seconds. A poll of the simulated DMA lasts while data moves, so this limits only stalls.
_TIMEOUT = 120


def run_job(job: Job, pynq: str = sim_board.DEFAULT_PYNQ) -> JobResult:
    """Decode `job` with the driver, under the pynq release that `pynq` names."""
    directory, weights = resolve_design(job)
    with (
        sim_board.boot_board(directory, job.board, pynq, None) as (python, view, env),
        start_driver(python, view, view, weights, "the simulated board", env, _TIMEOUT) as runner,
    ):
        return runner(job)
