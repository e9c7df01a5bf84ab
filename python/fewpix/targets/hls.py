"""The `hls` target: the C simulation of the Vitis project."""

from pathlib import Path

from fewpix.board.design import Design
from fewpix.board.registers import Register, Status
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls.vitis import PROJECT_DIRECTORY, build_cached_project
from fewpix.core.errors import FewpixError
from fewpix.sensing.basis import TILE_SIDE
from fewpix.sensing.operator import Size
from fewpix.simulation.csim import simulate_packets
from fewpix.targets.job import Job, JobResult


def run_job(job: Job) -> JobResult:
    """Decode `job` in C simulation, which counts no cycles."""
    directory, size = _resolve_project(job)
    responses = simulate_packets(directory, list(job.quantise_measurements()))
    for pixels, registers in responses:
        status = Status(registers[Register.STATUS])
        if status or pixels.size != size[0] * size[1]:
            raise FewpixError(f"{directory} output {pixels.size} pixels with status {status!r}")
    return [pixels.reshape(size)[: job.size[0], : job.size[1]] for pixels, _ in responses], None


def _resolve_project(job: Job) -> tuple[Path, Size]:
    """Return the project in `job.ip` or, without `job.ip`, a cached one; and its frame size."""
    size = job.size
    if job.model.basis:
        # A scan's rounds decode the whole tile grid, so one compilation serves its final image too.
        size = job.y.shape[1] * TILE_SIDE, job.y.shape[2] * TILE_SIDE
    if not job.ip:
        return build_cached_project(job.model, load_board(job.board), size), size
    directory = Path(job.ip, PROJECT_DIRECTORY)
    design = Design.load(directory)
    if design.plan.get("decoder") != job.model.identity:
        mismatch = f"is fixed to other weights ({design.model}) than those of {job.model.name}"
    elif design.fixed_size and design.fixed_size in (tuple(job.size), size):
        return directory, design.fixed_size
    else:
        mismatch = "decodes only {}x{} frames, not {}x{}".format(
            *design.fixed_size or (), *job.size
        )
    raise FewpixError(f"the Vitis project in {job.ip} {mismatch}; omit `ip=` to generate one")
