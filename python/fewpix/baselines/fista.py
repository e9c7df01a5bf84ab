"""Box-constrained least-squares reconstruction by FISTA, with optional total variation."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Protocol

import numpy as np

from fewpix.sensing.operator import Size

_POWER_ITERATIONS = 12
# These were chosen on validation images, at noise levels of 0, 10 and 30.
_TV_STEP_COUNT, _TV_BASE_WEIGHT, _TV_NOISE_WEIGHT = 60, 0.001, 0.4


class Operator(Protocol):
    """The part of a `SensingOperator` that FISTA uses."""

    @property
    def norms(self) -> np.ndarray:
        """The L2 norm of each kernel."""

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Return the measurements of `scene`."""

    def adjoint(self, y: np.ndarray, size: Size) -> np.ndarray:
        """Apply the transpose of `forward`, for an image of `size`."""


def iterate_fista(
    y: np.ndarray,
    sensing: Operator,
    initial: np.ndarray,
    proximal_map: Callable[[np.ndarray, float], np.ndarray] = lambda scene, step_size: scene,
    limits: tuple[float, float] = (0, 1),
) -> Iterator[np.ndarray]:
    """Yield the FISTA iterates for `|(A x - y) / norms|^2 / 2`, with `x` within `limits`.

    Args:
        y: Measurements, (tile rows, tile columns, M).
        sensing: The operator `A`. `norms` are the L2 norms of its kernels.
        initial: The first estimate of the scene, (height, width).
        proximal_map: The regulariser's proximal operator, called with a scene and the step size.
        limits: The least and the greatest pixel value.
    """
    size, weights = (len(initial), initial.shape[1]), 1 / sensing.norms**2
    # Power iteration estimates the Lipschitz constant of the gradient, which bounds the step size.
    vector = np.random.default_rng(0).random(size)
    for _ in range(_POWER_ITERATIONS):
        vector = sensing.adjoint(weights * sensing.forward(vector / np.linalg.norm(vector)), size)
    step_size = 0.9 / (float(np.linalg.norm(vector)) or 1)

    scene = extrapolated = initial.astype(np.float32)
    for iteration in count():
        direction = sensing.adjoint(weights * (y - sensing.forward(extrapolated)), size)
        update = proximal_map(extrapolated + step_size * direction, step_size).clip(*limits)
        scene, extrapolated = update, update + iteration / (iteration + 3) * (update - scene)
        yield scene


def select_tv_weight(noise: float) -> float:
    """Return the baseline's weight of the total variation, for `noise` grey levels."""
    return _TV_BASE_WEIGHT + _TV_NOISE_WEIGHT * noise / 255


def solve_total_variation(
    y: np.ndarray,
    sensing: Operator,
    initial: np.ndarray,
    weight: float,
    step_count: int = _TV_STEP_COUNT,
    limits: tuple[float, float] = (0, 1),
) -> np.ndarray:
    """Return the scene after `step_count` FISTA steps with the regulariser `weight * TV(x)`.

    The other parameters are those of `iterate_fista`. The scene is (height, width); 1 is white.
    """
    from skimage.restoration import denoise_tv_chambolle

    def denoise_scene(scene: np.ndarray, step_size: float) -> np.ndarray:
        return denoise_tv_chambolle(scene, step_size * weight, eps=0, max_num_iter=10)

    scenes = iterate_fista(y, sensing, initial, denoise_scene, limits)
    return next(islice(scenes, step_count - 1, None))
