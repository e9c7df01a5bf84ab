"""The runtime's thread safety, fork safety, interpreter cache and log suppression."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fewpix
from fewpix.inference import litert_session
from fewpix.inference.block_tiling import estimate_bytes_per_tile
from fewpix.inference.runtime import Runtime

FORK_SCRIPT = """
import os, signal, sys, numpy as np, fewpix
from fewpix.inference.runtime import Runtime
model = fewpix.load("fast-10")
decode_pixels = Runtime(model.decoder, threads=2).decode_pixels
frames = [model.measure(np.full((side, side), side, np.uint8)).y for side in (16, 64, 96, 128)]
images = [decode_pixels(y) for y in frames]
if child_pid := os.fork():
    print("parent", file=sys.stderr)
    sys.exit(os.waitpid(child_pid, 0)[1])
signal.alarm(60)
assert all(np.array_equal(decode_pixels(y), image) for y, image in zip(frames, images))
"""


@pytest.mark.parametrize("graph_name", ["decoder", "reference"])
def test_concurrent_decodes_match_serial(graph_name):
    model, rng = fewpix.load("fast-10"), np.random.default_rng(0)
    sizes = [(16, 16), (64, 64), (64, 64), (48, 200), (200, 48), (256, 256)]
    frames = [model.sensing.forward(rng.random(size)) for size in sizes]
    expected = [Runtime(getattr(model, graph_name), threads=1).decode_pixels(y) for y in frames]
    with ThreadPoolExecutor(4) as pool:
        images = list(
            pool.map(Runtime(getattr(model, graph_name), threads=3).decode_pixels, frames * 8)
        )
    for image, expected_image in zip(images, expected * 8, strict=True):
        np.testing.assert_array_equal(image, expected_image)


@pytest.mark.parametrize(
    ("cache_tiles", "expected_threads"), [(320, [3, 1, 3, 1]), (319, [3, 1, 3, 3, 1])]
)
def test_interpreter_caching_and_thread_counts(monkeypatch, cache_tiles, expected_threads):
    """The frames have 16, 64 and 256 tiles. Only a cache miss creates an interpreter."""
    thread_counts, interpreter_class = [], litert_session.Interpreter

    def create_interpreter(**options):
        thread_counts.append(options["num_threads"])
        return interpreter_class(**options)

    model = fewpix.load("fast-10")
    small, large, larger = (model.sensing.forward(np.zeros((n, n))) for n in (64, 128, 256))
    model.fixed_runtime.decode_pixels(small)
    monkeypatch.setattr(litert_session, "Interpreter", create_interpreter)
    monkeypatch.setattr(
        litert_session, "_MAX_CACHE_BYTES", cache_tiles * estimate_bytes_per_tile(model.decoder)
    )
    list(map(Runtime(model.decoder, 3).decode_pixels, [large, small, large, larger, large, small]))
    assert thread_counts == expected_threads


def test_forked_child_decodes_without_litert_logs():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == "parent\n"
    assert result.returncode == 0
