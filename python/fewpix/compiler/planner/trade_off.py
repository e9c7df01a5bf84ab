"""Plotting the planner's resource estimates against frame rate."""

from itertools import islice
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from fewpix.compiler.boards import Board
from fewpix.compiler.planner.search import compute_frame_rate, sweep_designs
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike, open_atomic
from fewpix.sensing.operator import Size

# Maximum number of designs in the sweep, and minimum ratio between their periods.
_MAX_DESIGN_COUNT, _MIN_PERIOD_RATIO = 10, 1.3


def get_plot_format(path: PathLike) -> str:
    """Return the Matplotlib format for the suffix of `path`. Raise FewpixError if it has none."""
    suffix = Path(path).suffix[1:].lower()
    if suffix not in FigureCanvasBase.get_supported_filetypes():
        raise FewpixError(f"cannot write a plot to {path}; name a .png, .svg or .pdf file")
    return suffix


def plot_trade_off(pipeline: Pipeline, board: Board, size: Size, name: str, path: PathLike) -> None:
    """Plot the utilisation of each resource against frame rate, over a sweep of designs.

    Args:
        pipeline: The selected design, which is marked. The others have its graph and width.
        board: The target board.
        size: Frame (height, width) in pixels, for the frame rate.
        name: The model name, for the title.
        path: The output file, whose suffix selects the format.
    """
    sweep = islice(sweep_designs(pipeline, board, _MIN_PERIOD_RATIO), _MAX_DESIGN_COUNT)
    designs = pipeline, *sweep
    points = [(compute_frame_rate(d, size, board), *d.estimate_resources()) for d in designs]
    frame_rates, *columns = zip(*sorted(points), strict=True)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for (resource, limit), counts in zip(board.budget.to_dict().items(), columns, strict=True):
        if limit:
            axes.plot(frame_rates, [100 * n / limit for n in counts], "o-", label=resource.upper())
    axes.axvline(points[0][0], c="grey", ls=":", label="this design")
    title = f"{name} on the {board.name}, up to {pipeline.plan.max_width} pixels wide"
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(f"Frames per second at {size[0]}x{size[1]}, assuming {board.clock_mhz:g} MHz")
    axes.set(xscale="log", ylabel="Estimated utilisation of the budget, %", ylim=(0, 105))
    ticks = sorted({float(f"{frame_rate:.2g}") for frame_rate in frame_rates})
    axes.set_xticks(ticks, map("{:g}".format, ticks))
    axes.minorticks_off()
    axes.legend()
    with open_atomic(path) as temporary_path:
        figure.savefig(temporary_path, format=get_plot_format(path))
