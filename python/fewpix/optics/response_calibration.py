"""The frames that measure a bench's response, and the calibration of a virtual bench with them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from fewpix.core.files import PathLike
from fewpix.optics.basis_calibration_patterns import RAMP
from fewpix.optics.bench import Bench, load_bench
from fewpix.optics.calibration import calibrate_from_ramps
from fewpix.optics.psf_estimation import estimate_point_spread
from fewpix.sensing.basis import UNIFORM_ORDER
from fewpix.sensing.calibration import Calibration
from fewpix.sensing.masks import find_basis
from fewpix.sensing.operator import SLM_LEVELS, SensingOperator, Size
from fewpix.sensing.patterns import Patch, Patterns

# The target number of chart tiles that a virtual bench measures, and the maximum number of charts.
_CHART_TILES, _MAX_CHARTS = 256, 8
# The number of kernels, of lowest frequency, with which a complete basis measures the charts.
_CHART_KERNEL_COUNT = 26


class CalibrationPatterns(Patterns):
    """The frames for `calibrate_from_ramps`, to be displayed on a uniform white scene.

    Each phase has a dark pair and a white pair, except that of the central tile, which has a ramp
    of grey pairs. The two frames of a pair are equal, so their exposures differ only by the bench's
    imbalance and noise. A tile's aperture passes as much light as its brightest pattern, so one
    exposure time suits both calibration and imaging.

    The arguments are those of `Patterns`.
    """

    purpose = "calibration"

    @property
    def binary(self) -> bool:
        """False, since the ramp has grey levels."""
        return False

    def list_pair_indices(self, phase: Size) -> list[int]:
        """Return the grey level of each pair of frames in `phase`."""
        row, column = ((count - 1) // 2 for count in self.layout.tiles)
        return RAMP if phase == self.layout.get_tile_phase((row, column)) else [0, SLM_LEVELS]

    def get_patch(self, tile: Size) -> Patch:
        """Return the aperture of `tile` at each grey level of its phase."""
        levels = np.array(self.list_pair_indices(self.layout.get_tile_phase(tile)), np.uint8)
        frames = levels.repeat(2)[:, None, None] * self._compute_aperture(tile)
        return super().get_patch(tile)._replace(levels=frames)

    def get_scales(self, tile: Size) -> np.ndarray:
        """Return (1,): the reciprocal of the area of the aperture of `tile`, in pixels."""
        return np.array([1 / self._compute_aperture(tile).sum()])

    def _compute_aperture(self, tile: Size) -> np.ndarray:
        """Return the mask of the pixels at which the patterns of `tile` pass the most light."""
        levels = super().get_patch(tile).levels
        # Tiles with equal kernels share one array of levels.
        if id(levels) not in self._apertures:
            area = max(round(levels.sum((1, 2)).max() / SLM_LEVELS), 1)
            rank = np.argsort(-levels.sum(0, dtype=int), None, "stable").argsort()
            self._apertures[id(levels)] = (rank < area).reshape(levels.shape[1:])
        return self._apertures[id(levels)]

    @cached_property
    def _apertures(self) -> dict[int, np.ndarray]:
        return {}


def calibrate_bench(
    bench: Bench | PathLike, sensing: SensingOperator, size: Size, model: str = "", seed: int = 0
) -> Calibration:
    """Calibrate a virtual bench from its exposures alone, without reading its settings.

    The calibration frames give the response and the flat field. Random binary charts then give the
    blur and the shift. `seed` determines the charts and the noise.
    """
    bench = load_bench(bench).remove_drift()
    patterns = CalibrationPatterns(sensing, size, bench.detector, model)
    # A spawned stream makes the noise independent of a scene's that is measured with equal `seed`.
    (rng,) = np.random.default_rng(seed).spawn(1)
    initial = calibrate_from_ramps(bench.expose_scene(patterns, np.ones(size), rng))

    chart_count = min(-(-_CHART_TILES // initial.flat.size), _MAX_CHARTS)
    subset = sensing
    if find_basis(sensing):
        subset = SensingOperator(
            sensing.kernels[UNIFORM_ORDER[:_CHART_KERNEL_COUNT]], sensing.tiling
        )
    sigma = subset.tiling.stride / np.sqrt(subset.kernel_count)
    noise = ndimage.gaussian_filter(rng.standard_normal((chart_count, *size)), (0, sigma, sigma))
    charts = list(np.where(noise > 0, 0.8, 0.1))
    chart_patterns = Patterns(subset, size, bench.detector, model)
    exposures = (bench.expose_scene(chart_patterns, chart, rng, initial.table) for chart in charts)
    y = np.stack([chart.capture(initial.levels).y for chart in exposures])
    psf = estimate_point_spread(subset, charts, lambda x: y * initial.flat[..., None] - x)
    return replace(initial, gain=1 / psf.get_attenuation(sensing), blur=psf.blur, shift=psf.shift)
