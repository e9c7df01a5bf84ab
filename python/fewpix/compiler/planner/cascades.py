"""Splitting DSP cascades so that they pack into a part's DSP columns, with slack.

A cascade occupies consecutive sites of one column. The slack rule: for every length L, the
cascades of L or more DSPs must fit with L - 1 sites of each column excluded. A placer that fills
columns with the longest cascades first can then assign each one to any column with enough free
sites, without backtracking.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fewpix.compiler.boards import Board
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.pipeline import Pipeline

# By family, the number of DSPs of one column between two horizontal clock rows.
MAX_CASCADE_LENGTH = {"xc7": 10, "xcup": 24}


def count_cascades(pipeline: Pipeline) -> Counter[int]:
    """Return the number of cascades of each length in `pipeline`. A single DSP has length 1."""
    return sum((s.count_cascades() for s in pipeline if isinstance(s, FoldedStage)), Counter())


def compute_overflow(cascades: Counter[int], columns: Sequence[int]) -> int:
    """Return the DSPs in excess of the slack rule, summed over all lengths; 0 if the rule holds.

    `cascades` maps a length to a count. `columns` holds the number of DSPs in each column.
    """
    overflow = dsp_count = 0
    for length in range(max(cascades, default=0), 1, -1):
        dsp_count += length * cascades[length]
        capacity = sum(max(height - length + 1, 0) for height in columns)
        overflow += max(dsp_count - capacity, 0)
    return overflow


def split_cascades(pipeline: Pipeline, board: Board) -> Pipeline:
    """Return `pipeline` with cascades that satisfy the slack rule on `board`.

    A split adds a cycle of latency and leaves the throughput unchanged. Each step selects the split
    that removes the most overflow for each cascade that it adds.
    """
    stages = {
        stage.node.name: stage.limit_cascade_length(MAX_CASCADE_LENGTH[board.family])
        for stage in pipeline
        if isinstance(stage, FoldedStage)
    }

    def score_splits(
        cascades: Counter[int], overflow: int
    ) -> Iterator[tuple[float, FoldedStage[Any]]]:
        for stage in stages.values():
            stage_cascades = stage.count_cascades()
            for length in reversed(range(1, max(stage_cascades, default=0))):
                candidate = stage.limit_cascade_length(length)
                result = cascades - stage_cascades + candidate.count_cascades()
                reduction = overflow - compute_overflow(result, board.dsp_columns)
                yield reduction / (result.total() - cascades.total() + 1), candidate

    while True:
        pipeline = pipeline.replace_configs(stages.get(s.node.name, s).config for s in pipeline)
        cascades = count_cascades(pipeline)
        if not (overflow := compute_overflow(cascades, board.dsp_columns)):
            return pipeline
        _, best = max(score_splits(cascades, overflow), key=lambda scored: scored[0])
        stages[best.node.name] = best
