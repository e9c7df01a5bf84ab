"""The block order of planes, and the buffers that it saves."""

import pytest

from designs import build_plane_model
from fewpix.compiler.planner.options import build_serial_pipeline
from fewpix.compiler.rtl.schedule import insert_fifos
from fewpix.compiler.rtl.stream_order import is_passthrough, select_block_sizes
from fewpix.graph.ops import DepthToSpace, SpaceToDepth
from graphs import build_small_masked_model

WIDTH = 128


def build_masked_pipeline(basis):
    model = build_small_masked_model(basis)
    return insert_fifos(build_serial_pipeline(model.decoder, model.sensing.tiling, WIDTH, "xc7"))


@pytest.mark.parametrize(
    ("name", "block_size"),
    [
        ("lapped vertical inverse", 4),
        ("lapped vertical", 16),
        ("block horizontal", 16),
        ("multiply", 1),
        ("raster horizontal inverse", 1),
    ],
)
def test_block_size_follows_neighbours(name, block_size):
    assert select_block_sizes(build_plane_model().decoder)[name] == block_size


def test_only_the_output_is_rearranged_in_a_buffer():
    graph = build_small_masked_model("lapped").decoder
    rearrangements = (node for node in graph if isinstance(node, DepthToSpace | SpaceToDepth))
    assert [node for node in rearrangements if not is_passthrough(graph, node)] == [graph.output]


@pytest.mark.parametrize(("basis", "row_count"), [("lapped", 32), ("walsh", 16)])
def test_vertical_pass_buffers_one_window(basis, row_count):
    stages = build_masked_pipeline(basis).stages
    buffers = [stages[n].get_memories()["rows"] for n in stages if n.endswith(".vertical")]
    assert {memory.depth * memory.count for memory in buffers} == {row_count * WIDTH}


def test_input_is_sliced_before_it_is_buffered():
    pipeline = build_masked_pipeline("lapped")
    slices = pipeline.graph.get_consumers(pipeline.graph.input)
    assert [pipeline.stages[node.name].config.fifo_depths for node in slices] == [(0,)] * 3
