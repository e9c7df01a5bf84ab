"""The noise-free light that a model's patterns pass from an illuminated scene to the detector."""

from collections import defaultdict
from itertools import pairwise, product

import numpy as np

from fewpix.sensing.multiplex_frames import MultiplexedFrames
from fewpix.sensing.operator import SLM_LEVELS
from fewpix.sensing.patch import Patch
from fewpix.sensing.patterns import Patterns, get_frame_indices
from fewpix.sensing.slm import LEVELS


def transmit_light(
    patterns: Patterns, transmittance: np.ndarray, light: np.ndarray, exposures: slice
) -> np.ndarray:
    """Return the light (exposures, cell rows, cell columns) of a range of frames.

    Args:
        patterns: The frames.
        transmittance: The SLM's transmittance at each of the 256 levels of a frame.
        light: The (height, width) irradiance on the SLM.
        exposures: The range of frames, with an explicit start and stop.
    """
    modulation, frames = transmittance - transmittance[0], patterns.multiplexed_frames
    if frames is None:
        is_required = np.zeros(patterns.exposure_count, bool)
        is_required[exposures] = True
        sums = _sum_patches(patterns, modulation, light, is_required)[exposures]
    elif frames.has_overlap and not np.allclose(modulation, modulation[1] * LEVELS):
        sums = _sum_overlapping_tiles(frames, modulation, light, exposures)
    else:
        sums = _combine_patches(patterns, frames, modulation, light, exposures)
    return np.asarray(sums + transmittance[0] * patterns.layout.bin_to_cells(light))


def _sum_patches(
    patterns: Patterns, modulation: np.ndarray, light: np.ndarray, is_required: np.ndarray
) -> np.ndarray:
    """Return the modulated light of each unmultiplexed frame that `is_required`, and else 0."""
    layout = patterns.layout
    sums = np.zeros((patterns.exposure_count, *layout.cells))
    for frames, (tile, rows, columns, levels) in patterns.iterate_patches():
        if not (selection := is_required[frames]).any():
            continue
        frames, levels, patch = frames[selection], levels[selection], light[rows, columns]
        if layout.cells == (1, 1):
            sums[frames, 0, 0] = modulation.take(levels.reshape(-1, patch.size)) @ patch.ravel()
            continue
        cells = layout.get_tile_cells(tile)
        vertical, horizontal = layout.get_cell_weights(rows, columns)
        row_sums = vertical[cells[0]] @ (modulation.take(levels) * patch)
        sums[(frames, *cells)] += row_sums @ horizontal[cells[1]].T
    return sums


def _combine_patches(
    patterns: Patterns,
    frames: MultiplexedFrames,
    modulation: np.ndarray,
    light: np.ndarray,
    exposures: slice,
) -> np.ndarray:
    """Return the modulated light of multiplexed frames in which the tiles' light is additive."""
    groups, selections = frames.multiplexing.groups, frames.multiplexing.select_groups(exposures)
    selected = [(groups[index], frames.peaks[index], rows) for index, rows in selections]
    is_required = np.zeros(patterns.exposure_count, bool)
    is_required[get_frame_indices(np.concatenate([x.members for x, _, _ in selected]))] = True
    pairs = _sum_patches(patterns, modulation, light, is_required).reshape(-1, 2)
    sums = []
    for group, peak, rows in selected:
        negative, positive = pairs[group.members].T * (SLM_LEVELS / peak)
        sums.append(negative.sum() + group.parts[rows] @ (positive - negative))
    return np.concatenate(sums)[:, None, None]


def _sum_overlapping_tiles(
    frames: MultiplexedFrames, modulation: np.ndarray, light: np.ndarray, exposures: slice
) -> np.ndarray:
    """Return the modulated light of overlapping tiles on an SLM with a non-linear response.

    A region that k tiles cover has at most 2**k distinct patterns, and each is evaluated once. A
    frame's error diffusion is modelled by interpolating the response between levels.
    """
    results = []
    for index, selection in frames.multiplexing.select_groups(exposures):
        group = frames.multiplexing.groups[index]
        parts, patches = group.parts[selection], frames.list_pair_patches(group)
        table = np.interp(np.linspace(0, SLM_LEVELS, frames.peaks[index] + 1), LEVELS, modulation)
        # Random weights hash the parts of any number of tiles into one key.
        weights, total = np.random.default_rng(0).random(len(patches)), np.zeros(len(parts))
        for ((top, bottom), (left, right)), members in _split_regions(patches).items():
            keys = parts[:, members] @ weights[members]
            _, distinct, inverse = np.unique(keys, return_index=True, return_inverse=True)
            sums = np.zeros((len(distinct), bottom - top, right - left), np.intp)
            for member in members:
                _, rows, columns, levels = patches[member]
                region = levels[:, top - rows.start :, left - columns.start :]
                sums += region[parts[distinct, member], : bottom - top, : right - left]
            region_light = light[top:bottom, left:right].ravel()
            total += (table.take(sums).reshape(len(distinct), -1) @ region_light)[inverse]
        results.append(total)
    return np.concatenate(results)[:, None, None]


def _split_regions(patches: list[Patch]) -> dict[tuple[tuple[int, int], ...], list[int]]:
    """Return the indices of the `patches` that cover each ((top, bottom), (left, right))."""
    spans = [(patch.rows, patch.columns) for patch in patches]
    edges = [
        sorted({x for span in axis for x in (span.start, span.stop)})
        for axis in zip(*spans, strict=True)
    ]
    regions = defaultdict(list)
    for index, patch_spans in enumerate(spans):
        intervals = (
            pairwise(axis[axis.index(span.start) : axis.index(span.stop) + 1])
            for axis, span in zip(edges, patch_spans, strict=True)
        )
        for region in product(*intervals):
            regions[region].append(index)
    return regions
