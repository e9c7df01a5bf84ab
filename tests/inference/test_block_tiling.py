"""The decoded pixels do not depend on how a frame is partitioned into blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fewpix
from fewpix.inference import block_tiling
from fewpix.inference.runtime import Runtime
from graphs import (
    build_random_model,
    build_random_plane_model,
    build_small_masked_model,
    build_small_model,
    measure_decoder_input,
)


def measure_random_scene(model, tiles, seed=0):
    return measure_decoder_input(
        model, np.random.default_rng(seed).random(model.sensing.tiling.get_full_size(tiles))
    )


def decode_whole_and_tiled(graph, y, block_tiles):
    runtime = Runtime(graph, threads=1)
    runtime.block_tiles = y.size
    unpartitioned = runtime.decode_pixels(y)
    runtime.block_tiles = block_tiles
    return unpartitioned, runtime.decode_pixels(y)


@settings(max_examples=40)
@given(st.integers(0, 19), st.integers(2, 70), st.integers(2, 70), st.integers(1, 900))
def test_tiling_preserves_pixels_of_random_graphs(seed, rows, columns, block_tiles):
    model = build_random_model(seed)
    y = measure_random_scene(model, (rows, columns), seed)
    for graph in (model.decoder, model.reference):
        np.testing.assert_array_equal(*decode_whole_and_tiled(graph, y, block_tiles))


@pytest.mark.parametrize("name", [name for name in fewpix.shipped() if name.endswith("-10")])
def test_tiling_preserves_pixels_of_each_family(name):
    model = fewpix.load(name)
    y = measure_random_scene(model, (3, 3 * sum(block_tiling.compute_halo(model.decoder, 1)) + 1))
    for graph in (model.decoder, model.reference):
        np.testing.assert_array_equal(*decode_whole_and_tiled(graph, y, 1))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("build_model", "argument"),
    [
        *((build_random_plane_model, seed) for seed in range(6)),
        *((build_small_masked_model, basis) for basis in ("lapped", "walsh")),
    ],
)
def test_tiling_preserves_pixels_with_transforms(build_model, argument, axis):
    model = build_model(argument)
    tile_count = 3 * sum(block_tiling.compute_halo(model.decoder, axis)) + 1
    y = measure_random_scene(model, np.roll((tile_count, 2), axis))
    np.testing.assert_array_equal(*decode_whole_and_tiled(model.decoder, y, 1))


@pytest.mark.parametrize("halo_reduction", [(1, 0), (0, 1)])
def test_undersized_halo_changes_pixels(monkeypatch, halo_reduction):
    model = build_small_model()
    halo = tuple(np.subtract(block_tiling.compute_halo(model.decoder, 0), halo_reduction).tolist())
    monkeypatch.setattr(block_tiling, "compute_halo", lambda graph, axis: halo)
    assert not np.array_equal(
        *decode_whole_and_tiled(model.decoder, measure_random_scene(model, (30, 30)), 64)
    )


@given(st.integers(0, 19), st.integers(2, 3000), st.integers(1, 300))
def test_equal_bounded_blocks_cover_each_pixel_once(seed, tile_count, max_length):
    graph = build_random_model(seed).decoder
    spans = block_tiling.partition_axis(graph, 0, tile_count, max_length)
    (length,) = {span.tiles.stop - span.tiles.start for span in spans}
    assert length <= max(max_length, 2 * sum(block_tiling.compute_halo(graph, 0)))
    pixels = np.concatenate(
        [np.arange(span.destination.start, span.destination.stop) for span in spans]
    )
    np.testing.assert_array_equal(
        pixels, np.arange(graph.shapes[graph.output.name].rows.get_length(tile_count))
    )
