"""Evaluate the adaptive models for the results page, and plot PSNR against exposures."""

from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
from figures import IMAGE_DIRECTORY
from matplotlib.figure import Figure
from PIL import Image
from result_cache import call_cached

import fewpix
from fewpix.io.images import find_images, quantise_to_uint8, read_scene
from fewpix.metrics import compute_psnr
from fewpix.model import Model

ADAPTIVE_MODELS = "adaptive-fast", "adaptive-best", "hadamard-fast", "hadamard-best"
# The measurements per tile of each nominal sampling ratio in percent.
COUNTS = {1: 3, 4: 10, 5: 13, 6: 15, 10: 26, 25: 64}
RATIOS = 1, 4, 10, 25
SMALL_SIDE = 64
TARGET_TOLERANCE = 1.5
CONDITIONS = {
    "White noise of 10 grey levels": {"noise": 10},
    "The `lab` bench, calibrated": {"bench": "lab", "calibrate": True},
    "The `dim` bench": {"bench": "dim"},
}
# Each panel's title, and its adaptive models and fixed families with their colours.
PANELS = {
    "Grey patterns": {"adaptive-best": "C3", "adaptive-fast": "C1", "best": "C0", "fast": "C9"},
    "Binary patterns": {"hadamard-best": "C3", "hadamard-fast": "C1", "dmd": "C0"},
}


def evaluate_images(model: Model, images: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Return the result of `fewpix.evaluate` with `options`."""
    return fewpix.evaluate(model, images, **options).to_dict()


def evaluate_small_images(model: Model, images: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Return the mean PSNR on `images` after antialiased bicubic downscaling to SMALL_SIDE."""
    originals = (Image.fromarray(quantise_to_uint8(read_scene(p))) for p in find_images(images))
    scenes = [np.asarray(image.resize((SMALL_SIDE, SMALL_SIDE))) for image in originals]
    return {
        "psnr": fmean(
            compute_psnr(model.reconstruct(model.measure(s, **options)), s) for s in scenes
        )
    }


def evaluate_clips(model: Model, clips: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Return the mean PSNR of each directory of frames in `clips`, and the maximum ratio."""
    results = {
        clip.name: fewpix.evaluate(model, fewpix.Video.load(clip), **options)
        for clip in sorted(clips.iterdir())
    }
    scores = {name: result.psnr for name, result in results.items()}
    max_ratio = max(frame.rate for result in results.values() for frame in result.images)
    return {"psnr": fmean(scores.values()), "clips": scores, "max_ratio": max_ratio}


def evaluate_at_ratio(function: Any, name: str, images: Path, ratio: int, **options: Any) -> Any:
    """Return the cached `function` of the adaptive model or fixed family `name` at `ratio` %."""
    if name in ADAPTIVE_MODELS:
        options["ratio"] = COUNTS[ratio] / 256
    elif (name := f"{name}-{ratio}") not in fewpix.shipped():
        return None
    return call_cached(function, fewpix.load(name), images, options)


def evaluate_curves(function: Any, images: Path) -> dict[tuple[str, str], list[float | None]]:
    """Return the PSNR at each of RATIOS, by model and by kind of sampling."""
    curves = {}
    for name in (name for panel in PANELS.values() for name in panel):
        kinds = (
            {"adaptive": {}, "uniform": {"uniform": True}}
            if name in ADAPTIVE_MODELS
            else {"fixed": {}}
        )
        for kind, options in kinds.items():
            results = (evaluate_at_ratio(function, name, images, r, **options) for r in RATIOS)
            curves[name, kind] = [result and result["psnr"] for result in results]
    return curves


def evaluate_target(images: Path, target: float) -> dict[str, Any]:
    """Return how closely `adaptive-best` stops at `target` dB, if its first round is below that."""
    model = fewpix.load("adaptive-best")
    scores = call_cached(evaluate_images, model, images, {"target_psnr": target})["images"]
    first_round = call_cached(evaluate_first_round, model, images, target)
    scores = [score for score, psnr in zip(scores, first_round, strict=True) if psnr < target]
    errors = [score["psnr"] - target for score in scores]
    return {
        "count": len(scores),
        "within": sum(abs(error) <= TARGET_TOLERANCE for error in errors),
        "errors": (min(errors), median(errors), max(errors)),
        "ratio": median(score["rate"] for score in scores),
    }


def evaluate_first_round(model: Model, images: Path, target: float) -> list[float]:
    """Return each image's PSNR after the first round of a scan to `target` dB."""
    scores = []
    for scene in map(read_scene, find_images(images)):
        scan = model.start_scan(scene.shape, target_psnr=target)
        scan.submit_measurements(model.sensing.forward(scene)[tuple(scan.request_indices().T)])
        scores.append(compute_psnr(scan.get_image(), quantise_to_uint8(scene)))
    return scores


def evaluate_adaptive_models(root: Path) -> dict[str, Any]:
    """Return the variables of adaptive.md.jinja, and draw its plot. `root` holds the test sets."""
    set11, bsd68, clips = (root / name for name in ("set11", "bsd68", "video-cif"))
    large, small = (evaluate_curves(f, set11) for f in (evaluate_images, evaluate_small_images))
    plot_exposures(large, small)
    variants = [("adaptive-best", {}), ("adaptive-best", {"uniform": True}), ("best", {})]
    return {
        "large": large,
        "small": small,
        "float_psnr": {
            name: evaluate_at_ratio(evaluate_images, name, set11, 25, on="float")["psnr"]
            for name in ADAPTIVE_MODELS
        },
        "bsd68": {
            (name, ratio, bool(options)): evaluate_at_ratio(
                evaluate_images, name, bsd68, ratio, **options
            )["psnr"]
            for (name, options), ratio in zip(
                [*variants[:1] * 2, variants[1], ("fast", {})], (5, 6, 6, 10), strict=True
            )
        },
        "conditions": {
            title: [
                evaluate_at_ratio(evaluate_images, name, set11, 10, **options, **condition)["psnr"]
                for name, options in variants
            ]
            for title, condition in CONDITIONS.items()
        },
        "targets": {target: evaluate_target(bsd68, target) for target in (28, 32)},
        "video": {
            ratio: [evaluate_at_ratio(evaluate_clips, n, clips, ratio, **o) for n, o in variants]
            for ratio in (4, 10)
        },
    }


def plot_exposures(large: dict[tuple[str, str], Any], small: dict[tuple[str, str], Any]) -> None:
    """Plot the results of `evaluate_curves` against the exposures of one photodiode."""
    figure = Figure((10, 8), layout="constrained")
    scenes = (
        (large, 256, "Set11; exposures of a 256x256 scene"),
        (small, SMALL_SIDE, "Set11 at 64x64"),
    )
    styles = {"adaptive": "o-", "uniform": ".:", "fixed": "s--"}
    for row, (curves, side, caption) in zip(
        figure.subplots(2, 2, sharey="row"), scenes, strict=True
    ):
        exposures = [2 * COUNTS[ratio] * (side // 16) ** 2 for ratio in RATIOS]
        for axes, (title, colours) in zip(row, PANELS.items(), strict=True):
            for (name, kind), psnr in curves.items():
                if name in colours:
                    values = np.array(psnr, float)
                    axes.plot(
                        exposures,
                        values,
                        styles[kind],
                        color=colours[name],
                        label=f"{name}, {kind}",
                    )
            axes.set(title=f"{title}\n{caption}", xscale="log")
            axes.set_xticks(exposures, [f"{count:,}" for count in exposures])
            axes.minorticks_off()
            axes.grid(alpha=0.3)
            axes.legend(fontsize=9)
    figure.supxlabel("Exposures: two for each measurement")
    figure.supylabel("PSNR, dB")
    figure.savefig(IMAGE_DIRECTORY / "exposures.png", dpi=90)
