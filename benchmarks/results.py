"""Evaluate every shipped model, and write docs/results.md and its figures: `make results`."""

import tomllib
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import figures
import multiplexing
import numpy as np
from adaptive import evaluate_adaptive_models
from peers import compare_peers
from real_acquisitions import score_acquisitions
from result_cache import call_cached
from skimage import data
from tqdm import tqdm

import fewpix
from fewpix.board.design import Design
from fewpix.compiler import ip
from fewpix.compiler.boards import Board, Resources, load_board, load_boards_by_size
from fewpix.compiler.planner.trade_off import plot_trade_off
from fewpix.compiler.rtl.schedule import count_frame_cycles, get_frame_period
from fewpix.compiler.templates import render_template
from fewpix.compiler.toolchain import yosys
from fewpix.core import assets
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.model import Model
from fewpix.networks.vgg import compute_feature_distance
from fewpix.targets.rtl import open_ip, stream_frames

SCRIPT_DIRECTORY = Path(__file__).parent
FAMILIES = ("fast", "best", "sharp", "dmd", "aefd", "aefdr", "pcs", "adaptive", "hadamard", "whole")
TEST_SETS = ("set11", "classic10", "bsd68")
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
FRAME, SMALL_FRAME = (512, 512), (32, 48)
STRIP_ROWS = 128
# For each perceptual family: its pixel-loss reference, and the VGG layer of its loss.
PERCEPTUAL_FAMILIES = {
    "sharp": ("best", "vgg22"),
    "pcs-vgg22": ("pcs-mse", "vgg22"),
    "pcs-vgg34": ("pcs-mse", "vgg34"),
}
VGG_WEIGHTS = "timm/vgg16.tv_in1k"


@dataclass(frozen=True)
class DesignResult:
    """The measured figures of one design.

    Attributes:
        size: FRAME, or the largest square frame of a narrower design.
        cycles: The cycles for one frame of `size`: simulated if `simulated`, or else predicted.
        utilisation: The fraction of the multiplier capacity that is used over `cycles`.
        planner_error: The relative error of the predicted cycles, for the simulated frame size.
        models: The names of the models that were verified on this design.
    """

    board: Board
    directory: Path
    resources: Resources
    size: tuple[int, int]
    cycles: int
    simulated: bool
    utilisation: float
    planner_error: float
    models: list[str]

    @property
    def max_width(self) -> int:
        """The largest frame width in pixels."""
        return Design.load(self.directory).max_width


def evaluate_model(model: Model, images: Path, on: str, noise: float) -> dict[str, Any]:
    """Return the PSNR, SSIM and sampling ratio of `model` on the target `on`."""
    return fewpix.evaluate(model, images, on, noise).to_dict()


def evaluate_mmse(model: Model, images: Path, noise: float) -> float:
    """Return the mean PSNR of the linear MMSE baseline with the kernels of `model`."""
    return fewpix.evaluate(model, images, noise=noise, baselines=["mmse"]).baselines[0].psnr


def compute_vgg_distance(model: Model, images: Path, layer: str, weights: str) -> float:
    """Return the mean feature distance at `layer` between images and their reconstructions."""
    scenes = (quantise_to_uint8(read_scene(path)) for path in find_images(images))
    pairs = ((model.reconstruct(model.measure(scene)), scene) for scene in scenes)
    return fmean(compute_feature_distance(*pair, layer, weights) for pair in pairs)


def evaluate_quality(model: Model, root: Path) -> dict[str, Any]:
    """Return the row of the quality table for `model`. `root` holds the test sets."""
    set11, has_baseline = root / "set11", model.name.startswith(FAMILIES[:4])
    return {
        "model": model,
        "mmse": call_cached(evaluate_mmse, model, set11, 10) if has_baseline else None,
        **{name: call_cached(evaluate_model, model, root / name, "fixed", 0) for name in TEST_SETS},
        "float": call_cached(evaluate_model, model, set11, "float", 0),
        "noisy": call_cached(evaluate_model, model, set11, "fixed", 10),
    }


def simulate_frame(model: Model, directory: Path, size: tuple[int, int]) -> int:
    """Return the cycles for one frame on the design in `directory`, which must be bit-exact."""
    capture = model.measure(data.camera()[-size[0] :, -size[1] :])
    result = model.decode(capture, "rtl", ip=directory)
    if not np.array_equal(result.image, model.reconstruct(capture)):
        raise click.ClickException(f"the RTL of {model.name} differs from its fixed-point decoder")
    assert result.cycles is not None
    return result.cycles


def measure_design(model: Model, board: Board, directory: Path) -> DesignResult:
    """Count the resources and the cycles of the design in `directory`."""
    resources, _ = yosys.count_resources(directory, board.family)
    if excess := resources.describe_excess(board.budget):
        raise click.ClickException(f"{model.name} does not fit the {board.name}: {excess}")
    pipeline = ip.restore_pipeline(model, Design.load(directory))
    frame = (min(FRAME[0], pipeline.plan.max_width),) * 2
    size = frame if "fast" in model.name or "dmd" in model.name else SMALL_FRAME
    simulated_cycles = simulate_frame(model, directory, size)
    error = count_frame_cycles(pipeline, size) / simulated_cycles - 1
    cycles = simulated_cycles if size == frame else count_frame_cycles(pipeline, frame)
    utilisation = pipeline.get_utilisation(frame, cycles)
    return DesignResult(
        board, directory, resources, frame, cycles, size == frame, utilisation, error, [model.name]
    )


def measure_designs(models: list[Model]) -> list[DesignResult]:
    """Measure each model on the smallest board that it fits, and `fast-10` on the others too."""
    fast, boards = fewpix.load("fast-10"), load_boards_by_size()
    builds = [(model, *ip.build_for_smallest_board(model, boards)) for model in models]
    builds += [(fast, board, ip.build_cached_ip(fast, board)) for board in boards[1:]]
    designs: dict[tuple[int, str], DesignResult] = {}
    for model, board, directory in tqdm(builds):
        key = Design.load(directory).identity, board.name
        if key in designs:
            simulate_frame(model, designs[key].directory, SMALL_FRAME)
            designs[key].models.append(model.name)
        else:
            designs[key] = measure_design(model, board, directory)
    return sorted(designs.values(), key=lambda design: not design.simulated)


def measure_streaming(model: Model, board: Board) -> dict[str, Any]:
    """Return the row of the streaming table for `board`, with times in cycles.

    The frame period is the difference between streams of two frames and of one. The figures for a
    16:9 frame of the design's maximum width are checked on a strip of STRIP_ROWS rows.
    """
    directory = ip.build_cached_ip(model, board)
    pipeline = ip.restore_pipeline(model, Design.load(directory))
    width = pipeline.plan.max_width
    strip, large_frame = (STRIP_ROWS, width), (width * 9 // 16, width)

    def simulate_stream(size: tuple[int, int], frame_count: int) -> tuple[int, int]:
        y = model.measure(np.resize(data.camera(), size)).y
        harness = open_ip(directory, ip.pack_weights(model, directory))
        quantised = np.stack([model.decoder.input.fixed_format.quantise(y)] * frame_count)
        stream_frames(harness, quantised, size, 2 * count_frame_cycles(pipeline, size))
        return harness.cycles, harness.latency

    first_frame_cycles, latency = simulate_stream(FRAME, 1)
    period = simulate_stream(FRAME, 2)[0] - first_frame_cycles
    strip_cycles, strip_latency = simulate_stream(strip, 1)
    return {
        "board": board,
        "period": period,
        "gap": period - get_frame_period(pipeline, FRAME),
        "latency": latency,
        "large_frame": large_frame,
        "large_frame_cycles": count_frame_cycles(pipeline, large_frame),
        "strip_latency": strip_latency,
        "strip_error": count_frame_cycles(pipeline, strip) / strip_cycles - 1,
    }


def evaluate_perceptual_models(models: dict[str, Model], images: Path) -> list[dict[str, Any]]:
    """Return the mean VGG feature distance of each perceptual model and of its reference."""
    rows = []
    for family, ratio in tqdm(list(product(PERCEPTUAL_FAMILIES, (1, 4)))):
        reference, layer = PERCEPTUAL_FAMILIES[family]
        names = f"{family}-{ratio}", f"{reference}-{ratio}"
        arguments = images, layer, VGG_WEIGHTS
        distances = [call_cached(compute_vgg_distance, models[name], *arguments) for name in names]
        rows.append({"names": names, "layer": layer, "distances": distances})
    return rows


def render_whole_image_section(set11: Path, validation: Path, acquisitions: Path) -> str:
    """Return the section on whole-image patterns and on multiplexing."""
    return render_template(
        SCRIPT_DIRECTORY / "whole_image.md.jinja",
        peers=compare_peers(set11, validation),
        acquisitions=list(score_acquisitions(acquisitions)),
        multiplexing=multiplexing.build_table(set11),
    )


@click.command()
@click.option("--data", "root", required=True, type=DIRECTORY)
@click.option("--validation", required=True, type=DIRECTORY, help="Images to tune the peers on.")
@click.option("--acquisitions", required=True, type=DIRECTORY, help="See real_acquisitions.py.")
def main(root: Path, validation: Path, acquisitions: Path) -> None:
    """Write the results page. --data holds set11, classic10, bsd68 and video-cif."""
    names = sorted(fewpix.shipped(), key=lambda name: FAMILIES.index(name.partition("-")[0]))
    models = {name: fewpix.load(name) for name in names}
    fixed_names = [name for name in names if not models[name].is_adaptive]
    quality = {name: evaluate_quality(models[name], root) for name in tqdm(fixed_names)}
    adaptive = evaluate_adaptive_models(root)
    published = tomllib.loads((SCRIPT_DIRECTORY / "published.toml").read_text())
    figures.plot_quality(quality, published)
    for draw in (figures.draw_perceptual_comparisons, figures.draw_chart, figures.draw_kernels):
        draw(models)
    fast, kv260 = models["fast-10"], load_board("kv260")
    pipeline = ip.restore_pipeline(fast, Design.load(ip.build_cached_ip(fast, kv260)))
    plot_path = figures.IMAGE_DIRECTORY / "trade-off.png"
    plot_trade_off(pipeline, kv260, (2160, 3840), fast.name, plot_path)
    page = render_template(
        SCRIPT_DIRECTORY / "results.md.jinja",
        quality=quality,
        adaptive_section=render_template(SCRIPT_DIRECTORY / "adaptive.md.jinja", **adaptive),
        whole_image_section=render_whole_image_section(root / "set11", validation, acquisitions),
        other_methods=published,
        distances=evaluate_perceptual_models(models, root / "bsd68"),
        designs=measure_designs(list(models.values())),
        streams=[measure_streaming(fast, board) for board in load_boards_by_size()],
        strip_rows=STRIP_ROWS,
        small_frame=SMALL_FRAME,
    )
    (assets.ROOT / "docs" / "results.md").write_text(page)


if __name__ == "__main__":
    main()
