"""Searching for the fastest design that fits a board, or the smallest that meets a frame rate."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from math import ceil, inf
from typing import NamedTuple

from fewpix.compiler.boards import Board, Resources
from fewpix.compiler.planner.allocation import ResourceAllocator
from fewpix.compiler.planner.cascades import split_cascades
from fewpix.compiler.planner.options import (
    build_serial_pipeline,
    list_extended_periods,
    list_periods,
)
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles, insert_fifos
from fewpix.compiler.rtl.stream_order import has_transforms
from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph
from fewpix.sensing.operator import Size, Tiling

MAX_WIDTH = 16384
# Maximum frame widths to try after the board's default, if the caller requests no width.
FALLBACK_WIDTHS = (1024, 512)
# The wider fallback is selected unless it is slower than the narrower by more than this factor.
_MAX_WIDTH_SLOWDOWN = 1.5
# The further fallback for a masked decoder, whose transforms buffer many rows.
MASKED_FALLBACK_WIDTH = 256
# The factor by which a masked decoder may be slower for a greater width, or for the front end.
_MAX_MASKED_SLOWDOWN = 1.1
# By family, the limit on estimated LUTs as a fraction of the budget. Capped at 1, it also limits
# flip-flops. It leaves a margin for estimation error.
ESTIMATE_LIMITS = {"xc7": 0.95, "xcup": 0.97}
# The number of extended periods in each step of the search that precedes bisection.
_PERIOD_SEARCH_STEP = 16
# Fraction of the DSPs left unused as slack for the placer, if that does not reduce throughput.
SPARE_DSP_FRACTION = 0.05


class ResourceOverflowError(FewpixError):
    """No design for a model fits the resources of a board."""


class FrameRate(NamedTuple):
    """A required frame rate at the board's clock frequency, with no overlap between frames.

    Attributes:
        size: Frame (height, width) in pixels.
        per_second: Frames per second.
    """

    size: Size
    per_second: float


def compute_frame_rate(pipeline: Pipeline, size: Size, board: Board) -> float:
    """Return the frames of `size` per second at the board's clock, with no overlap between them."""
    return board.clock_mhz * 1e6 / count_frame_cycles(pipeline, size)


def plan_pipeline(
    graph: Graph,
    tiling: Tiling,
    board: Board,
    max_width: int | None = None,
    min_width: int = 1,
    rate: FrameRate | None = None,
) -> Pipeline:
    """Plan the fastest design that fits `board` or, given `rate`, the smallest that meets it.

    Args:
        graph: The quantised decoder.
        tiling: The block geometry of the sensing operator.
        board: The target board.
        max_width: Maximum frame width of the design, in pixels. By default it is the board's, or
            one of `FALLBACK_WIDTHS` if that does not fit. For a masked decoder it is the greatest
            of those and `MASKED_FALLBACK_WIDTH` that costs little speed.
        min_width: Lower bound on the default `max_width`.
        rate: The required frame rate.

    Raises:
        ResourceOverflowError: No design fits `board`, or none that fits meets `rate`.
        FewpixError: The width is not between 1 and `MAX_WIDTH`.
    """
    if max_width is None:
        min_width = max(min_width, rate.size[1] if rate else 1)
        fallbacks = (*FALLBACK_WIDTHS, *[MASKED_FALLBACK_WIDTH] * has_transforms(graph))
        defaults = (min(width, board.max_width) for width in (board.max_width, *fallbacks))
        widths = sorted({max(width, min_width) for width in defaults}, reverse=True)
    else:
        widths = [max_width]
    if not 1 <= widths[0] <= MAX_WIDTH:
        raise FewpixError(f"a design can be 1 to {MAX_WIDTH} pixels wide, not {widths[0]}")
    searches = [_Search(graph, tiling, width, board) for width in widths]
    if rate:
        for search in searches:
            fastest = search.fastest
            if fastest and compute_frame_rate(fastest, rate.size, board) >= rate.per_second:
                return search.find_slowest_design(rate, fastest)
    elif design := (_select_masked_width if has_transforms(graph) else _select_width)(searches):
        return design
    if rate and (fastest := searches[-1].fastest):
        raise ResourceOverflowError(
            f"the fastest design that fits the {board.name} decodes "
            f"{compute_frame_rate(fastest, rate.size, board):.1f} frames per second at "
            f"{rate.size[0]}x{rate.size[1]}, not {rate.per_second:g}"
        )
    raise ResourceOverflowError(
        f"the design does not fit the {board.name} at a width of {widths[-1]}: it needs "
        f"{searches[-1].describe_excess()}; choose a larger `board=` or a smaller `max_width=`"
    )


def sweep_designs(reference: Pipeline, board: Board, factor: float) -> Iterator[Pipeline]:
    """Yield designs with the graph and width of `reference`, starting with the fastest that fits.

    The period of each design is at least `factor` times that of the previous one.
    """
    search = _Search(reference.graph, reference.tiling, reference.plan.max_width, board)
    if fastest := search.fastest:
        yield fastest
        previous_period = fastest.tile_cycles
        for period in search.periods:
            if period >= factor * previous_period and (design := search.find_design(period)):
                previous_period = period
                yield design


def _select_width(searches: list[_Search]) -> Pipeline | None:
    """Return the widest design that fits, unless it is a fallback and the next is much faster."""
    for search, narrower in zip_longest(searches, searches[1:]):
        fallback = narrower.fastest if narrower and search is not searches[0] else None
        max_period = _MAX_WIDTH_SLOWDOWN * fallback.tile_cycles if fallback else inf
        if fallback and not search.is_feasible(max_period):
            continue
        if search.fastest and search.fastest.tile_cycles <= max_period:
            return search.fastest
    return None


def _select_masked_width(searches: list[_Search]) -> Pipeline | None:
    """Return the widest design whose square frame takes nearly the fewest cycles per pixel."""
    selected, min_cycles = None, inf
    for search in reversed(searches):
        if not (design := search.fastest):
            break
        cycles = count_frame_cycles(design, (search.max_width,) * 2) / search.max_width**2
        had_front_end = selected is not None and search.fits_with_front_end(selected)
        loses_front_end = had_front_end and not search.fits_with_front_end(design)
        if loses_front_end or cycles > _MAX_MASKED_SLOWDOWN * min_cycles:
            break
        selected, min_cycles = design, min(cycles, min_cycles)
    return selected


@dataclass(frozen=True)
class _Search:
    """A search over the designs of one width. A period is a stage's cycle limit for one tile."""

    graph: Graph
    tiling: Tiling
    max_width: int
    board: Board

    @cached_property
    def allocator(self) -> ResourceAllocator:
        """The allocator. FIFO sizing is slow, so it is skipped if the other memories cannot fit."""
        serial = build_serial_pipeline(self.graph, self.tiling, self.max_width, self.board.family)
        return ResourceAllocator(insert_fifos(serial) if self._has_capacity(serial) else serial)

    @cached_property
    def extended_allocator(self) -> ResourceAllocator:
        """The allocator for the periods that are too short for basic foldings."""
        return ResourceAllocator(self.allocator.base, extended=True)

    @cached_property
    def basic_periods(self) -> list[float]:
        """The periods at which a design with basic foldings fits, in increasing order."""
        periods = list_periods(self.allocator.base)
        return periods[self._bisect_feasible(self.allocator, periods) :]

    @cached_property
    def periods(self) -> list[float]:
        """The periods at which any design fits, in increasing order.

        A masked decoder has only basic foldings, whose timing its burst schedule assumes.
        """
        if not self.basic_periods or has_transforms(self.graph):
            return self.basic_periods
        allocator = self.extended_allocator
        shorter = list_extended_periods(allocator.base, self.basic_periods[0])
        # Short periods have many lane counts to tabulate, so this descends in steps first.
        limits, stop = _get_limits(self.board), len(shorter)
        for index in range(len(shorter) - 1, -1, -_PERIOD_SEARCH_STEP):
            if not allocator.is_feasible(shorter[index], limits):
                break
            stop = index
        start = max(stop - _PERIOD_SEARCH_STEP + 1, 0) if stop < len(shorter) else stop
        first = start + self._bisect_feasible(allocator, shorter[start:stop])
        return shorter[first:] + self.basic_periods

    @cached_property
    def fastest(self) -> Pipeline | None:
        """The design of minimum period, or None if no design fits.

        An adaptive scan runs through the front end, so a masked decoder may be slightly slower to
        leave its resources unused.
        """
        if not self._has_capacity(self.allocator.base):
            return None
        designs = filter(None, map(self.find_design, self.periods))
        fastest = next(designs, None)
        if fastest and self.board.has_front_end_pins and has_transforms(self.graph):
            for design in chain([fastest], designs):
                if design.tile_cycles > _MAX_MASKED_SLOWDOWN * fastest.tile_cycles:
                    break
                if self.fits_with_front_end(design):
                    return design
        return fastest

    def is_feasible(self, period: float) -> bool:
        """Return whether any design meets `period`, which is much quicker than finding it."""
        allocators, limits = (self.allocator, self.extended_allocator), _get_limits(self.board)
        has_capacity = self._has_capacity(self.allocator.base)
        return has_capacity and any(a.is_feasible(period, limits) for a in allocators)

    def fits_with_front_end(self, design: Pipeline) -> bool:
        """Return whether the board has a front end, and `design` leaves its resources unused."""
        usage, limits = design.estimate_resources(), _get_limits(self.board.reserve_front_end())
        return self.board.has_front_end_pins and not usage.describe_excess(limits)

    def find_slowest_design(self, rate: FrameRate, fastest: Pipeline) -> Pipeline:
        """Return the design of maximum period that meets `rate`, which `fastest` must meet."""
        rows, columns = self.tiling.count_tiles(rate.size)
        max_period = self.board.clock_mhz * 1e6 / rate.per_second / (rows * columns)
        periods = [period for period in self.periods if fastest.tile_cycles < period <= max_period]
        slowest = fastest

        def is_too_slow(period: float) -> bool:
            nonlocal slowest
            design = self.find_design(period)
            if design and compute_frame_rate(design, rate.size, self.board) >= rate.per_second:
                slowest = design
            return slowest is not design

        bisect_left(periods, True, key=is_too_slow)
        return slowest

    def find_design(self, period: float) -> Pipeline | None:
        """Return the smallest design for `period`, or None if none fits.

        If possible at this period, it reserves the resources of the front end and, with lower
        priority, leaves `SPARE_DSP_FRACTION` of the DSPs unused.
        """
        boards = [self.board.reserve_front_end()] * self.board.has_front_end_pins + [self.board]
        for limits in map(_get_limits, boards):
            if pipeline := self._allocate_resources(period, limits):
                reduced = replace(limits, dsp=ceil(limits.dsp * (1 - SPARE_DSP_FRACTION)))
                if pipeline.estimate_resources().describe_excess(reduced):
                    return self._allocate_resources(period, reduced) or pipeline
                return pipeline
        return None

    def describe_excess(self) -> str:
        """Describe the resources that exceed the limits in the design of least excess."""
        limits, allocator = _get_limits(self.board), self.allocator
        period = list_periods(allocator.base)[-1]
        design = allocator.find_design(period, limits, soft=True) or allocator.base
        excess = design.estimate_resources().describe_excess(limits)
        return excess or "more resources than the planner can allocate"

    def _bisect_feasible(self, allocator: ResourceAllocator, periods: list[float]) -> int:
        """Return the index of the first of the increasing `periods` at which a design fits."""
        limits = _get_limits(self.board)
        return bisect_left(periods, True, key=lambda period: allocator.is_feasible(period, limits))

    def _allocate_resources(self, period: float, limits: Resources) -> Pipeline | None:
        """Return the smallest design for `period` that is within `limits` after FIFO sizing."""
        allocator = self.allocator if period >= self.basic_periods[0] else self.extended_allocator
        while allocated := allocator.find_design(period, limits):
            pipeline = insert_fifos(split_cascades(allocated, self.board))
            if not pipeline.estimate_resources().describe_excess(limits):
                return pipeline
            # These foldings need deeper FIFOs than the allocator assumed; retry with those depths.
            base = allocator.base.replace_configs(
                replace(
                    old, fifo_depths=tuple(map(max, old.fifo_depths, new.fifo_depths, strict=True))
                )
                for old, new in zip(
                    allocator.base.plan.stage_configs, pipeline.plan.stage_configs, strict=True
                )
            )
            if base.plan == allocator.base.plan:
                break
            allocator = replace(allocator, base=base)
        return None

    def _has_capacity(self, pipeline: Pipeline) -> bool:
        """Return whether the memories of `pipeline` would fit at 100 % RAM utilisation."""
        memories = (memory for stage in pipeline for memory in stage.get_memories().values())
        bit_count, budget = sum(m.width * m.depth * m.count for m in memories), self.board.budget
        return bit_count <= 36 * 1024 * (budget.bram36 + 8 * budget.uram) + 48 * budget.lut


def _get_limits(board: Board) -> Resources:
    """Return the limits on a design's estimated resources: the budget times `ESTIMATE_LIMITS`."""
    budget, factor = board.budget, ESTIMATE_LIMITS[board.family]
    return replace(budget, lut=budget.lut * factor, ff=budget.ff * min(factor, 1))
