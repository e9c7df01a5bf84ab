"""deepinv's total variation: its FISTA and `TVPrior`, on its own `SinglePixelCamera`."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from deepinv.optim import FISTA, L2, TVPrior
from deepinv.physics import SinglePixelCamera

from fewpix import tools
from fewpix.whole_image.operator import BasisOperator

WEIGHTS = 0.0003, 0.001, 0.003, 0.01
MAX_ITERATIONS = 300
# The iterations of each proximal step, which continues from the previous step's result.
PROX_ITERATIONS = 20
# The truncated run stops at the first iteration that is this close to the final PSNR, in dB.
TRUNCATION_LOSS = 0.05


def create_camera(operator: BasisOperator) -> tuple[SinglePixelCamera, np.ndarray]:
    """Return the camera with the patterns of `operator`, and each pattern's index in its plane.

    deepinv's own cake-cutting mask breaks the ties at its end differently.
    """
    natural = BasisOperator.create("hadamard", operator.size, order="natural")
    positions = np.argsort(natural.indices)[operator.indices]
    camera = SinglePixelCamera(len(positions), (1, *operator.size), ordering="cake_cutting")
    camera.mask.zero_().view(-1)[positions] = 1
    return camera, positions


def create_solver(weight: float, max_iterations: int, early_stop: bool) -> FISTA:
    """Return a solver with no state from another image. It has deepinv's default tolerance."""
    prior = TVPrior(n_it_max=PROX_ITERATIONS)
    return FISTA(L2(), prior, weight, stepsize=1.0, max_iter=max_iterations, early_stop=early_stop)


def tune_settings(operator: BasisOperator, scenes: np.ndarray) -> dict[str, Any]:
    """Return the best weight for the uint8 `scenes`, and the cheapest run that nearly equals it."""

    @torch.no_grad()
    def write_result(directory: Path) -> None:
        camera, images = create_camera(operator)[0], torch.tensor(scenes / 255).float()[:, None]
        curves = {}
        for weight in WEIGHTS:
            solver = create_solver(weight, MAX_ITERATIONS, early_stop=False)
            metrics = solver(camera(images), camera, x_gt=images, compute_metrics=True)[1]
            curves[weight] = np.mean(metrics["psnr"], 0)
        best = max(WEIGHTS, key=lambda weight: curves[weight][-1])
        threshold = curves[best][-1] - TRUNCATION_LOSS
        iterations, weight = min(
            (int(np.argmax(curve >= threshold)), weight)
            for weight, curve in curves.items()
            if curve.max() >= threshold
        )
        result = {"weight": best, "truncated_weight": weight, "truncated_iterations": iterations}
        result["validation_psnr"] = {weight: round(x[-1], 3) for weight, x in curves.items()}
        (directory / "result.json").write_text(json.dumps(result))

    digest = hashlib.sha256(scenes.tobytes()).hexdigest()
    inputs = [Path(__file__), version("deepinv"), operator.identity, digest]
    directory = tools.build_cached("result", inputs, write_result)
    return json.loads((directory / "result.json").read_text())


def create_decoders(
    operator: BasisOperator, settings: dict[str, Any]
) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Return the converged and the truncated decoder, for the result of `tune_settings`."""
    camera, positions = create_camera(operator)

    def decode_measurements(weight: float, max_iterations: int, y: np.ndarray) -> np.ndarray:
        plane = torch.zeros_like(camera.mask)
        plane.view(-1)[positions] = torch.tensor(y / operator.norms)
        return create_solver(weight, max_iterations, early_stop=True)(plane, camera)[0, 0].numpy()

    truncated = settings["truncated_weight"], max(settings["truncated_iterations"], 1)
    return {
        "deepinv tv": partial(decode_measurements, settings["weight"], MAX_ITERATIONS),
        "deepinv tv, truncated": partial(decode_measurements, *truncated),
    }
