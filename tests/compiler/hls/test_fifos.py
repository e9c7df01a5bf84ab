"""C simulation has unbounded streams, which hide deadlock. Replay its trace with real depths."""

import re
import shutil
from collections import Counter, defaultdict, deque
from pathlib import Path

import pytest

from compiler.hls.cases import (
    build_edge_case_model,
    build_perceptual_model,
    build_transform_model,
    generate_frames,
)
from fewpix.compiler.boards import load_board
from fewpix.compiler.hls import vitis
from fewpix.simulation import csim
from graphs import (
    build_channelwise_model,
    build_random_model,
    build_random_operator_model,
    build_small_masked_model,
)


def trace_processes(model, size, directory):
    """Return each dataflow process's (stream, +1 or -1) events, and each stream's depth."""
    vitis.write_project(model, load_board(), size, directory)
    firmware = directory / "firmware"
    shutil.copy(Path(__file__).with_name("traced_stream.h"), firmware / "ap_types/hls_stream.h")
    csim.simulate_packets(directory, list(generate_frames(model, size)))
    decoder, top = (
        (firmware / "decoder.cpp").read_text(),
        (directory / "fewpix_hls.cpp").read_text(),
    )
    ports = dict(zip(re.findall(r"_t> &(\w+)", decoder), ("tiles", "pixels"), strict=True))
    calls = [
        [ports.get(name, name) for name in arguments.split(", ")]
        for arguments in re.findall(r">\((.*)\); //", decoder)
    ]
    # The producer of a stream is called before its consumer.
    endpoints = defaultdict(list)
    for process, names in enumerate([["tiles", "flag_stream"], *calls, ["pixels", "flag_stream"]]):
        for name in names:
            endpoints[name].append(process)
    depths = {name: int(n) for name, n in re.findall(r"variable=(\w+) depth=(\d+)", decoder + top)}
    processes = defaultdict(list)
    for name, delta in map(str.split, (firmware / "trace.txt").read_text().splitlines()):
        if name not in ("s_axis", "m_axis"):
            processes[endpoints[name][delta == "-1"]].append((name, int(delta)))
    assert len(processes) == len(calls) + 2
    return list(processes.values()), depths


def has_deadlock(processes, depths):
    """Replay the events. Reads and writes block, so the result is independent of the schedule."""
    occupancy, queues = Counter(), [deque(events) for events in processes]
    has_progressed = True
    while has_progressed:
        has_progressed = False
        for queue in queues:
            while queue and 0 <= occupancy[queue[0][0]] + queue[0][1] <= depths[queue[0][0]]:
                name, delta = queue.popleft()
                occupancy[name] += delta
                has_progressed = True
    return any(queues)


@pytest.mark.parametrize(
    ("build_model", "size"),
    [
        (build_edge_case_model, (72, 29)),
        pytest.param(build_edge_case_model, (72, 1), marks=pytest.mark.slow),
        pytest.param(build_perceptual_model, (50, 200), marks=pytest.mark.slow),
        pytest.param(build_channelwise_model, (64, 24), marks=pytest.mark.slow),
        pytest.param(build_transform_model, (112, 32), marks=pytest.mark.slow),
    ],
)
def test_depths_suffice_and_halved_skip_deadlocks(build_model, size, tmp_path):
    processes, depths = trace_processes(build_model(), size, tmp_path)
    assert not has_deadlock(processes, depths)
    skip = max((name for name in depths if "cpy" in name), key=depths.get)
    assert has_deadlock(processes, depths | {skip: depths[skip] // 2})


@pytest.mark.slow
@pytest.mark.parametrize("build_model", [build_random_model, build_random_operator_model])
@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_do_not_deadlock(build_model, seed, tmp_path):
    assert not has_deadlock(*trace_processes(build_model(seed), (50, 21), tmp_path))


@pytest.mark.slow
def test_masked_decoder_does_not_deadlock(tmp_path):
    model = build_small_masked_model("lapped")
    assert not has_deadlock(*trace_processes(model, (112, 32), tmp_path))


def test_depths_do_not_grow_with_height(tmp_path):
    def sum_depths(height):
        vitis.write_project(build_perceptual_model(), load_board(), (height, 64), tmp_path)
        source = (tmp_path / "firmware/decoder.cpp").read_text()
        return sum(map(int, re.findall(r"depth=(\d+)", source)))

    assert sum_depths(1024) < 1.1 * sum_depths(128) < 16 * 64
