"""The planner's selection of width and throughput under resource and frame-rate constraints."""

from dataclasses import replace
from itertools import pairwise

import pytest

import fewpix
from fewpix.compiler.boards import load_board, load_boards_by_size
from fewpix.compiler.ip import build_cached_ip
from fewpix.compiler.planner.search import (
    ESTIMATE_LIMITS,
    FrameRate,
    ResourceOverflowError,
    compute_frame_rate,
    sweep_designs,
)
from fewpix.compiler.rtl.plan import Plan
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.compiler.toolchain import yosys
from graphs import build_random_model, build_small_model


def build_board(**counts):
    """Return the default board with the resource `counts` replaced."""
    board = load_board()
    return replace(board, resources=replace(board.resources, **counts))


@pytest.mark.slow
def test_larger_boards_get_faster_designs(plan_model):
    cycles_per_pixel = []
    for board in load_boards_by_size():
        pipeline = plan_model(fewpix.load("fast-10"), board)
        assert pipeline.plan.max_width == board.max_width
        limits = replace(board.budget, lut=board.budget.lut * ESTIMATE_LIMITS[board.family])
        assert not pipeline.estimate_resources().describe_excess(limits)
        cycles_per_pixel.append(count_frame_cycles(pipeline, (512, 512)) / 512**2)
    small, medium, large = cycles_per_pixel
    assert 0.6 < small <= 2.3
    assert large <= medium <= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("board", load_boards_by_size(), ids=lambda board: board.name)
def test_yosys_counts_are_within_budget(board):
    directory = build_cached_ip(fewpix.load("fast-10"), board)
    resources, _ = yosys.count_resources(directory, board.family)
    assert not resources.describe_excess(board.budget)


@pytest.mark.parametrize(
    ("counts", "width", "resource"),
    [({}, 4096, "BRAM36"), ({"lut": 2000}, 512, "LUT"), ({"dsp": 0}, 512, "DSP")],
)
def test_overflow_error_names_the_resource(plan_model, counts, width, resource):
    with pytest.raises(ResourceOverflowError, match=rf"\d {resource} against a budget"):
        plan_model(fewpix.load("fast-10"), build_board(**counts), width)


def test_only_the_default_width_falls_back(plan_model):
    model, board = fewpix.load("fast-10"), build_board(bram36=60, lut=30_000)
    assert plan_model(model, board).plan.max_width == 512
    with pytest.raises(ResourceOverflowError, match="width of 1024"):
        plan_model(model, board, 1024)


@pytest.mark.parametrize("width", [0, 10**6])
def test_out_of_range_width_is_refused(plan_model, width):
    with pytest.raises(fewpix.FewpixError, match="pixels wide"):
        plan_model(build_small_model(), load_board(), width)


@pytest.mark.parametrize("seed", range(12))
def test_random_graph_has_a_serialisable_plan(plan_model, seed):
    pipeline = plan_model(build_random_model(seed), load_board(), 64)
    assert all(stage.is_buildable for stage in pipeline if stage.config.folding)
    assert Plan.from_dict(pipeline.plan.to_dict()) == pipeline.plan


def test_lut_ram_depth_is_limited(plan_model):
    for stage in plan_model(fewpix.load("aefd-25"), load_board("kv260")):
        for name, memory in stage.get_memories().items():
            if stage.get_memory_style(name) == "distributed":
                assert memory.depth <= 4096


def test_weights_avoid_ultraram(plan_model):
    pipeline = plan_model(fewpix.load("fast-10"), load_board("kv260"))
    assert pipeline.estimate_resources().uram > 0
    assert pipeline.has_initial_weights


@pytest.mark.parametrize("fps", [3, 30, 120])
def test_frame_rate_is_met_by_a_small_design(plan_model, fps):
    model, board, size = fewpix.load("fast-10"), load_board(), (512, 512)
    pipeline = plan_model(model, board, rate=FrameRate(size, fps))
    assert fps <= compute_frame_rate(pipeline, size, board) < 1.3 * fps
    assert pipeline.multipliers < plan_model(model, board).multipliers * fps / 100 + 20


def test_infeasible_frame_rate_reports_the_maximum(plan_model):
    message = r"decodes 1\d\d\.\d frames per second at 512x512, not 900"
    with pytest.raises(ResourceOverflowError, match=message):
        plan_model(fewpix.load("fast-10"), load_board(), rate=FrameRate((512, 512), 900))


def test_slower_designs_have_fewer_multipliers(plan_model):
    board = load_board()
    designs = list(sweep_designs(plan_model(build_small_model(), board, 64), board, 2))
    assert len(designs) > 3
    for faster, slower in pairwise(designs):
        assert faster.tile_cycles < slower.tile_cycles
        assert faster.multipliers > slower.multipliers
