"""Test helpers for hardware designs: random pipelines, input measurements and CPU references."""

from dataclasses import replace
from functools import cache

import numpy as np

from fewpix.compiler.planner.options import (
    build_serial_pipeline,
    list_folding_options,
    list_lane_options,
)
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.memory import RAM_STYLES
from fewpix.compiler.rtl.plan import Folding
from fewpix.compiler.rtl.schedule import insert_fifos
from fewpix.graph.ops import Add, BlockTransform, ChannelSlice, DepthToSpace, Multiply, SpaceToDepth
from fewpix.graph.quantiser import Bits
from fewpix.graph.shapes import Window
from fewpix.sensing.operator import Tiling
from graphs import GraphBuilder, measure_decoder_input

# Limits the compile time of a random pipeline's stages.
MAX_MULTIPLIERS = 150


@cache
def build_plane_model():
    """Return a model with random, asymmetric transforms of every kind, in every stream order."""
    builder = GraphBuilder(260, np.random.default_rng(0))

    def add_named(name, node_type, *inputs, **fields):
        builder.shapes[name] = builder.shapes[builder.add_node(node_type, *inputs, **fields)]
        builder.nodes[-1] = replace(builder.nodes[-1], name=name)
        return name

    def add_transforms(plane, *names):
        for name in names:
            tap_count = 16 if "block" in name else 32
            matrix = builder.rng.normal(size=(16, tap_count)) / np.sqrt(tap_count)
            fields = {"axis": int("horizontal" in name), "inverse": "inverse" in name}
            plane = add_named(name, BlockTransform, plane, matrix=matrix.astype("f4"), **fields)
        return plane

    tiles = add_named("slice", ChannelSlice, "y", start=2, stop=258, relu=True)
    plane = builder.add_node(DepthToSpace, tiles, block=16)
    plane = add_transforms(plane, "lapped vertical inverse", "lapped horizontal inverse")
    deep = builder.add_node(SpaceToDepth, plane, block=4)
    plane = builder.add_node(DepthToSpace, deep, block=4)
    plane = add_transforms(plane, "lapped horizontal", "lapped vertical", "block horizontal")
    plane = add_transforms(plane, "block vertical inverse", "block horizontal inverse")
    product = add_named("multiply", Multiply, builder.add_node(SpaceToDepth, plane, block=4), deep)
    plane = add_transforms(builder.add_node(DepthToSpace, product, block=4), "block vertical")
    deep = builder.add_conv(builder.add_node(SpaceToDepth, plane, block=16), 64, Window(1))
    deep = add_named(
        "space to depth", SpaceToDepth, builder.add_node(DepthToSpace, deep, block=4), block=2
    )
    deep = builder.add_conv(deep, 64, Window(1))
    plane = builder.add_node(DepthToSpace, deep, block=8)
    plane = add_transforms(plane, "raster horizontal inverse")
    plane = add_transforms(builder.add_conv(plane, 1, Window(1)), "raster vertical")
    builder.add_conv(plane, 1, Window(1), gain=0.2, level=0.5)
    return builder.build_model("planes", Tiling(16), Bits(transform_weights=6))


@cache
def build_extended_design():
    """Return a model, and a pipeline with batches and parallel taps on every kind of window."""
    builder, configs = GraphBuilder(6, np.random.default_rng(0)), {}

    def add_conv(source, channels, window, folding, lanes=1, **fields):
        name = builder.add_conv(source, channels, window, **fields)
        configs[name] = {"folding": folding, "lanes": lanes}
        return name

    upsampling, same = Window(4, 2, 1, 1, True), Window(3, 1, 1, 1)
    taps = {"parallel_rows": True, "parallel_columns": True}
    signs = builder.generate_mirror_signs("y")
    x = add_conv("y", 6, upsampling, Folding(6, 4, batch_size=3), lanes=2, mirror=signs)
    x = add_conv(x, 4, Window(3, 2, 1, 1), Folding(2, 3, batch_size=2), relu=True)
    skip = add_conv(x, 5, Window(1), Folding(2, 2, in_luts=True, batch_size=2))
    x = add_conv(skip, 4, Window(5, 1, 3, 1), Folding(1, 1, chain_length=3, **taps), relu=True)
    x = add_conv(x, 5, same, Folding(4, 4, batch_size=4))
    x = builder.add_node(Add, skip, x)
    x = add_conv(x, 2, same, Folding(2, 1, **taps), mirror=np.ones((2, 5), int))
    add_conv(x, 1, upsampling, Folding(1, 1, parallel_rows=True), gain=0.2, level=0.5)
    model = builder.build_model("extended", Tiling(2), Bits(weights=6))
    pipeline = build_serial_pipeline(model.decoder, model.sensing.tiling, 61, "xc7")
    stage_configs = (replace(s.config, **configs.get(s.node.name, {})) for s in pipeline)
    return model, insert_fifos(pipeline.replace_configs(stage_configs))


def build_random_pipeline(model, max_width, rng):
    """Return a pipeline with random lanes, foldings, cascades and RAM styles, and minimal FIFOs."""
    family = rng.choice(["xc7", "xcup"])
    pipeline = build_serial_pipeline(model.decoder, model.sensing.tiling, max_width, family)
    lanes = {}
    for names, counts in list_lane_options(model.decoder):
        lanes |= dict.fromkeys(names, int(rng.choice(counts)))
    pipeline = pipeline.replace_configs(
        replace(stage.config, lanes=lanes[stage.node.name]) for stage in pipeline
    )
    stages = (
        choose_folding(stage, rng) if isinstance(stage, FoldedStage) else stage
        for stage in pipeline
    )
    cascade_rng = np.random.default_rng(max_width)
    stages = (
        stage.limit_cascade_length(int(cascade_rng.integers(1, 5)))
        if isinstance(stage, FoldedStage)
        else stage
        for stage in stages
    )
    pipeline = insert_fifos(pipeline.replace_configs(stage.config for stage in stages), slack=False)
    return pipeline.replace_configs(
        replace(
            stage.config,
            ram_styles={name: str(rng.choice(RAM_STYLES)) for name in stage.get_memories()},
        )
        for stage in pipeline
    )


def choose_folding(stage, rng):
    """Return `stage` with a random folding. About half have no parallel taps, to allow a batch."""
    options = list_folding_options(stage, parallel_taps=rng.random() < 0.6)
    options = [
        option for option in options if option.multiplier_count <= MAX_MULTIPLIERS
    ] or options
    return rng.choice(list(rng.choice(options).generate_chain_variants()))


def generate_measurements(model, size, rng, full_scale=False):
    """Return a random scene's quantised measurements or, if `full_scale`, random format limits."""
    input_format = model.decoder.input.fixed_format
    measurements = input_format.quantise(measure_decoder_input(model, rng.random(size)))
    if full_scale:
        measurements = rng.choice([input_format.low, input_format.high], measurements.shape)
    return measurements.astype(np.int16)


def decode_on_cpu(model, measurements, size, runtime="fixed_runtime"):
    """Return the reference pixels that the model's `runtime` decodes from `measurements`."""
    y = measurements * np.float32(model.decoder.input.fixed_format.step)
    return getattr(model, runtime).decode_pixels(y)[: size[0], : size[1]]
