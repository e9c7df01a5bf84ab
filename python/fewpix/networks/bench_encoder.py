"""A virtual bench as a PyTorch encoder, fast enough for training. It is not differentiable."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewpix.networks.encoder import FixedEncoder
from fewpix.optics.bench import Bench
from fewpix.sensing.operator import SensingOperator, Size
from fewpix.sensing.patterns import Patterns

# A patch is modelled as part of a scene of this size, all of which leaks light onto a photodiode.
FIELD_SIZE = (256, 256)


class _TileGroup(NamedTuple):
    """Tiles that display the same patterns."""

    tile_indices: Tensor  # (tiles,), in raster order
    pixel_indices: Tensor  # (tiles, pixels per tile), in raster order
    transmission: Tensor  # (pixels per tile, 2M), in excess of the leakage
    scales: Tensor  # (M,)


class BenchEncoder(FixedEncoder):
    """Computes the uncalibrated measurements of a `Bench`, under its mean illumination."""

    def __init__(self, operator: SensingOperator, bench: Bench) -> None:
        super().__init__(operator)
        self.bench, self.illumination = (
            bench,
            float(bench.illuminate_scene(np.ones(FIELD_SIZE)).mean()),
        )
        layout = Patterns(operator, FIELD_SIZE, bench.detector).layout
        central_cells = layout.get_tile_cells((layout.tiles[0] // 2, layout.tiles[1] // 2))
        cell_areas = layout.bin_to_cells(np.ones(FIELD_SIZE))[central_cells]
        self.cell_count, self.leakage_area = cell_areas.size, float(cell_areas.sum())

    @torch.no_grad()
    def forward(self, scenes: Tensor) -> Tensor:
        """Return the measurements of `scenes`, with noise seeded by PyTorch's generator."""
        bench, size = self.bench, (scenes.shape[2], scenes.shape[3])
        light = self.illumination * apply_point_spread(scenes.cpu(), bench).flatten(1)
        rows, columns = self.tiling.count_tiles(size)
        exposures = light.new_empty(len(light), rows * columns, 2 * self.operator.kernel_count)
        scales = light.new_empty(rows * columns, self.operator.kernel_count)
        for group in _group_tiles(self.operator, bench, size):
            exposures[:, group.tile_indices] = light[:, group.pixel_indices] @ group.transmission
            scales[group.tile_indices] = group.scales
        exposures += self.leakage_area / bench.contrast * light.mean(1)[:, None, None]
        per_cell = (exposures / self.cell_count).reshape(-1, 1, 1).expand(-1, self.cell_count, 1)
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        pairs = bench.detect_light(per_cell.numpy(), rng).sum((1, 2)).reshape(len(light), -1, 2)
        y = torch.from_numpy((pairs[..., 1] - pairs[..., 0]) / bench.white).float()
        y = (y.view(len(light), *scales.shape) * scales).unflatten(1, (rows, columns))
        return clip_measurements(y, self.operator).to(scenes.device)


def apply_point_spread(scenes: Tensor, bench: Bench) -> Tensor:
    """Apply the blur and shift of `Bench.illuminate_scene` to `scenes`, (..., height, width)."""
    if not (bench.blur or bench.shift_down or bench.shift_right):
        return scenes
    vertical = _build_blur_matrix(scenes.shape[-2], bench.blur, bench.shift_down).to(scenes)
    horizontal = _build_blur_matrix(scenes.shape[-1], bench.blur, bench.shift_right).to(scenes)
    return (vertical @ scenes @ horizontal.T).clamp_(min=0)


def clip_measurements(y: Tensor, operator: SensingOperator) -> Tensor:
    """Clip `y`, (batch, rows, columns, M), as every target does, and move M to axis 1."""
    low, high = map(y.new_tensor, operator.limits)
    return y.clamp(low, high).permute(0, 3, 1, 2)


@lru_cache(maxsize=256)
def _build_blur_matrix(side_length: int, blur: float, shift: float) -> Tensor:
    """Return the square matrix whose columns are the impulse responses along one axis."""
    bench = Bench(blur=blur, shift_down=shift)
    # The offset of 1 keeps negative lobes from being clipped.
    responses = [
        bench.illuminate_scene(1 + impulse[:, None]) - 1 for impulse in np.eye(side_length)
    ]
    return torch.from_numpy(np.hstack(responses)).float()


@lru_cache(maxsize=64)
def _group_tiles(operator: SensingOperator, bench: Bench, size: Size) -> list[_TileGroup]:
    """Group the tiles of an image of `size` by the patterns that they display."""
    patterns, transmission = Patterns(operator, size), bench.get_transmittance()
    pixel_indices = np.arange(size[0] * size[1]).reshape(size)
    patches = [patterns.get_patch((row, col)) for row, col in np.ndindex(patterns.layout.tiles)]
    pixels = [pixel_indices[patch.rows, patch.columns].ravel() for patch in patches]
    groups = []
    for patch in {id(patch.levels): patch for patch in patches}.values():
        tiles = [index for index, other in enumerate(patches) if other.levels is patch.levels]
        group_pixels = torch.from_numpy(np.stack([pixels[index] for index in tiles]))
        excess = torch.from_numpy((transmission - transmission[0])[patch.levels]).flatten(1).T
        scales = torch.tensor(patterns.get_scales(patch.tile)).float()
        groups.append(_TileGroup(torch.tensor(tiles), group_pixels, excess.float(), scales))
    return groups
