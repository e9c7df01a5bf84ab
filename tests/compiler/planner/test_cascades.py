"""Every planned design's DSP cascades pack into its board's columns."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewpix
from fewpix.compiler.boards import list_shipped_boards, load_board
from fewpix.compiler.planner.cascades import compute_overflow, count_cascades
from fewpix.compiler.rtl.plan import Plan
from fewpix.compiler.rtl.schedule import count_frame_cycles
from fewpix.graph.model_file import shipped
from graphs import build_random_model

XC7Z020_COLUMNS = (20, 20, 60, 60, 60)
PYNQ_Z2_FAMILIES = ("fast", "dmd", "pcs", "adaptive-fast", "hadamard-fast")
# The (model, board) pairs that are not marked slow.
DEFAULT_CASES = {(name, "pynq-z2") for name in ("fast-25", "dmd-25")} | {("aefd-25", "kv260")}


def check_placement(cascades, columns):
    """Check that greedy placement, longest first, succeeds with random choices of column."""
    rng = np.random.default_rng(0)
    for _ in range(10):
        free_sites = np.array(columns)
        for length in sorted(cascades.elements(), reverse=True):
            assert free_sites.max() >= length
            free_sites[rng.choice(np.flatnonzero(free_sites >= length))] -= length


def check_design(pipeline, board):
    cascades = count_cascades(pipeline)
    assert sum(cascades.elements()) == pipeline.estimate_resources().dsp
    assert compute_overflow(cascades, board.dsp_columns) == 0
    check_placement(cascades, board.dsp_columns)


def test_unplaceable_cascades_overflow():
    assert compute_overflow(Counter({16: 8, 13: 4, 8: 4, 2: 4}), XC7Z020_COLUMNS) > 0


def test_exact_packing_has_no_slack():
    assert compute_overflow(Counter({10: 22}), XC7Z020_COLUMNS) > 0


@given(
    st.lists(st.integers(1, 60), min_size=1, max_size=6), st.lists(st.integers(2, 16), min_size=20)
)
def test_slack_rule_guarantees_placement(columns, lengths):
    cascades = Counter()
    for length in lengths:
        if not compute_overflow(cascades + Counter([length]), columns):
            cascades[length] += 1
    check_placement(cascades, columns)


@pytest.mark.parametrize(
    ("board_name", "width", "tile_cycles", "cycles_per_pixel"),
    [("pynq-z2", 1024, 512, 2.25), ("kv260", 3840, 128, 0.57), ("zcu104", 3840, 64, 0.29)],
)
def test_fast_10_is_placeable_at_full_speed(
    plan_model, board_name, width, tile_cycles, cycles_per_pixel
):
    board = load_board(board_name)
    pipeline = plan_model(fewpix.load("fast-10"), board)
    check_design(pipeline, board)
    assert pipeline.plan.max_width == width
    assert pipeline.tile_cycles == tile_cycles
    assert count_frame_cycles(pipeline, (512, 512)) <= cycles_per_pixel * 512**2


@pytest.mark.parametrize(
    ("name", "board_name", "cycles_per_pixel"),
    [
        ("pcs-mse-10", "pynq-z2", 24),
        pytest.param("pcs-mse-10", "kv260", 4.6, marks=pytest.mark.slow),
        pytest.param("aefd-10", "kv260", 9, marks=pytest.mark.slow),
        pytest.param("aefdr-10", "kv260", 48, marks=pytest.mark.slow),
        pytest.param("best-10", "kv260", 9.5, marks=pytest.mark.slow),
    ],
)
def test_large_network_is_placeable_at_full_speed(plan_model, name, board_name, cycles_per_pixel):
    board = load_board(board_name)
    pipeline = plan_model(fewpix.load(name), board)
    check_design(pipeline, board)
    assert count_frame_cycles(pipeline, (512, 512)) <= cycles_per_pixel * 512**2


def test_default_design_has_spare_dsps_and_short_cascades(plan_model):
    pipeline = plan_model(fewpix.load("fast-10"), load_board())
    assert pipeline.estimate_resources().dsp <= 209
    assert max(count_cascades(pipeline)) <= 10
    assert Plan.from_dict(pipeline.plan.to_dict()) == pipeline.plan


@pytest.mark.parametrize(
    ("name", "board_name"),
    [
        pytest.param(name, board, marks=[] if (name, board) in DEFAULT_CASES else pytest.mark.slow)
        for name in shipped()
        for board in list_shipped_boards()
    ],
)
def test_shipped_design_is_placeable(plan_model, name, board_name):
    board = load_board(board_name)
    if board_name == "pynq-z2" and not name.startswith(PYNQ_Z2_FAMILIES):
        pytest.skip(f"{name} does not fit the {board_name}")
    check_design(plan_model(fewpix.load(name), board), board)


@pytest.mark.parametrize("columns", [(1,) * 12, (3, 3, 3, 3), (2, 10)])
def test_short_columns_preserve_throughput(plan_model, columns):
    model, board = build_random_model(3), load_board()
    board = replace(board, resources=replace(board.resources, dsp=12))
    pipeline = plan_model(model, replace(board, dsp_columns=columns), 64)
    check_design(pipeline, replace(board, dsp_columns=columns))
    assert pipeline.tile_cycles == plan_model(model, board, 64).tile_cycles
