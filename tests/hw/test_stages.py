"""Each stage's module against ONNX Runtime's tensors, with its tables loaded over the bus.

The convolution and transform cases also test the submodules of their modules.
"""

from dataclasses import replace
from functools import cache

import cocotb
import numpy as np
import pytest

from designs import build_plane_model
from fewpix.compiler.planner.options import build_serial_pipeline
from fewpix.compiler.rtl.plan import Folding
from fewpix.compiler.rtl.stream_order import select_block_sizes
from fewpix.compiler.rtl.transform_stage import TransformStage
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import Add, Concat, DepthToSpace
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.sensing.operator import Tiling
from graphs import GraphBuilder, build_channelwise_model
from hw.testbench import (
    BACKPRESSURE_MATRIX,
    TIMEOUT,
    create_sink,
    create_source,
    expect_beats,
    get_case_value,
    load_table,
    pack_beats,
    run_testbench,
    start_and_reset,
)

MAX_TILES, FIRST_TABLE = 3, 7
CONV_FOLDINGS = {
    "mirrored": Folding(2, 3),
    "stride 16": Folding(2, 1),
    "strided": Folding(3, 4, cascade_length=2),
    "in LUTs": Folding(4, 4, in_luts=True),
    "pointwise": Folding(4, 2),
}
OTHER_CASES = ("add", "relu", "concat", "depth to space")
# By node name in `build_plane_model`.
TRANSFORM_FOLDINGS = {
    "lapped vertical": Folding(4, 2, cascade_length=3),
    "lapped vertical inverse": Folding(2, 4),
    "lapped horizontal": Folding(16, 1),
    "lapped horizontal inverse": Folding(8, 1, in_luts=True),
    "block vertical": Folding(1, 4, in_luts=True),
    "block vertical inverse": Folding(4, 4),
    "block horizontal": Folding(8, 1),
    "block horizontal inverse": Folding(2, 1, in_luts=True),
    "raster vertical": Folding(8, 1),
    "raster horizontal inverse": Folding(1, 1),
}
PLANE_CASES = (*TRANSFORM_FOLDINGS, "multiply", "slice", "space to depth")
QUICK_PLANE_CASE = "lapped vertical inverse"
# By node name in `build_channelwise_model`.
CHANNELWISE_CASES = (
    *("parametric relu", "lookup", "channel lookup", "depthwise", "resize"),
    *("max pool", "reflect", "edge", "crop"),
)


@cache
def build_pipeline():
    """Return a pipeline with a stage for each test case, and the node name of each case."""
    builder, names = GraphBuilder(5, np.random.default_rng(0)), {}
    y = builder.nodes[0].name
    upsampling = Window(4, 2, 1, 1, True), Window(3, 2, 0, 1, True)
    a = names["mirrored"] = builder.add_conv(
        y, 5, *upsampling, mirror=builder.generate_mirror_signs(y), relu=True
    )
    downsampling = Window(5, 2, 1, 2), Window(2, 2)
    b = names["strided"] = builder.add_conv(a, 6, *downsampling)
    c = names["in LUTs"] = builder.add_conv(b, 6, Window(3, 1, 2, 0), Window(2, 1, 0, 1))
    d = names["add"] = builder.add_node(Add, b, c)
    e = names["relu"] = builder.add_node(Add, d, relu=True)
    f = names["pointwise"] = builder.add_conv(e, 2, Window(1))
    g = names["concat"] = builder.add_node(Concat, f, d)
    h = names["depth to space"] = builder.add_node(DepthToSpace, g, block=2)
    synthesis = Window(32, 16, 8, 8, True), Window(17, 16, 1, 0, True)
    names["stride 16"] = builder.add_conv(h, 1, *synthesis, gain=0.1, level=0.5)
    model = builder.build_model("stages", Tiling(32), Bits(weights=7))

    pipeline = build_serial_pipeline(model.decoder, model.sensing.tiling, 32 * MAX_TILES, "xc7")
    foldings = {names[case_name]: folding for case_name, folding in CONV_FOLDINGS.items()}
    single_lane_nodes = (y, a, names["stride 16"])
    configs = (
        replace(
            stage.config, lanes=1 if name in single_lane_nodes else 2, folding=foldings.get(name)
        )
        for name, stage in pipeline.stages.items()
    )
    return pipeline.replace_configs(configs), names


def build_stage(case_name):
    """Return the stage of a test case."""
    if case_name not in (*PLANE_CASES, *CHANNELWISE_CASES):
        pipeline, names = build_pipeline()
        return pipeline.stages[names[case_name]]
    model = build_plane_model() if case_name in PLANE_CASES else build_channelwise_model()
    tiling = model.sensing.tiling
    pipeline = build_serial_pipeline(model.decoder, tiling, tiling.stride * MAX_TILES, "xc7")
    stage, folding = pipeline.stages[case_name], TRANSFORM_FOLDINGS.get(case_name)
    lanes = 1 if folding else 2
    return replace(
        stage, in_lanes=lanes, config=replace(stage.config, lanes=lanes, folding=folding)
    )


def compute_beats(graph, name, lanes, tiles, frame_count):
    """Return the beats of tensor `name`, for a frame of typical and one of full-scale inputs."""
    session, block = OnnxSession(graph, [name]), select_block_sizes(graph)[name]
    rng, input_format = np.random.default_rng(1), graph.input.fixed_format
    result = []
    for gain in (1, 1000)[:frame_count]:
        noise = gain * rng.normal(size=(*tiles, graph.input_channels))
        y = input_format.quantise(noise) * input_format.step
        values = graph[name].fixed_format.quantise(session(y)[0].transpose(1, 2, 0))
        blocks = values.reshape(len(values) // block, block, values.shape[1] // block, -1)
        result += pack_beats(blocks.swapaxes(1, 2), lanes, graph[name].fixed_format.bits)
    return result


@cocotb.test(**TIMEOUT)
@cocotb.parametrize(*BACKPRESSURE_MATRIX)
async def output_matches_onnx_tensor(dut, idle_rate, stall_rate):
    stage = build_stage(get_case_value("case_name"))
    tiles_by_rates = {(0, 0): (2, MAX_TILES), (0.5, 0.5): (1, 1)}
    tiles = tiles_by_rates.get((idle_rate, stall_rate), (2, 1 + (idle_rate > 0)))
    frame_count = 1 if stage.tile_cycles > 1000 and not isinstance(stage, TransformStage) else 2
    for port, (axis, extent) in stage.get_size_ports().items():
        getattr(dut, port).value = extent.get_length(tiles[axis]) - 1
    sources = [
        create_source(dut, f"{prefix}_axis", idle_rate) for prefix in "sb"[: len(stage.node.inputs)]
    ]
    sink = create_sink(dut, stall_rate)
    await start_and_reset(dut)
    # A reset preserves the tables, so only the first run of the matrix loads them.
    for table_index, table in enumerate(stage.build_tables(), FIRST_TABLE):
        if table is not None and idle_rate == stall_rate == 0:
            await load_table(dut, table_index, table)
    for source, name in zip(sources, stage.node.inputs, strict=True):
        await source.send(compute_beats(stage.graph, name, stage.in_lanes, tiles, frame_count))
    expected = compute_beats(stage.graph, stage.node.name, stage.config.lanes, tiles, frame_count)
    await expect_beats(sink, expected)


@pytest.mark.parametrize(
    "case_name",
    [
        *CONV_FOLDINGS,
        *OTHER_CASES,
        *(
            pytest.param(name, marks=() if name == QUICK_PLANE_CASE else pytest.mark.slow)
            for name in (*PLANE_CASES, *CHANNELWISE_CASES)
        ),
    ],
)
def test_stage(tmp_path, case_name):
    stage = build_stage(case_name)
    load_parameters = {"TABLE_ID": FIRST_TABLE, "LOAD_BITS": 128} if stage.build_tables() else {}
    parameters = stage.get_parameters() | load_parameters
    run_testbench(__file__, stage.module, tmp_path, parameters, case_name=case_name)
