"""Selecting the lanes, foldings and RAM styles of minimum cost by integer linear programming."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import dok_array

from fewpix.compiler.boards import Resources
from fewpix.compiler.planner.options import (
    count_lane_cycles,
    list_folding_options,
    list_lane_options,
)
from fewpix.compiler.rtl.base_stage import Stage
from fewpix.compiler.rtl.folded_stage import FoldedStage
from fewpix.compiler.rtl.memory import Memory
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.plan import StageConfig
from fewpix.graph.ir import Node

# Objective weight of each resource, in LUT equivalents. The weights of DSPs and RAM are low so that
# the solver prefers them to LUTs.
_RESOURCE_WEIGHTS = np.array([*Resources(dsp=30, lut=1, bram36=150, uram=600)])
# Additional cost of each multiplier, which keeps multiplier utilisation high.
_MULTIPLIER_PENALTY = 25
# Additional cost of weights in UltraRAM, which must be loaded before the first frame.
_URAM_WEIGHTS_PENALTY = 500
# Cost of exceeding the budget of one resource by 100 %.
_OVERFLOW_PENALTY = 1e7
# A folding is pruned if it has more than (factor times the fewest, threshold) multipliers. Below
# the threshold, its RAM shapes may be cheaper. Extended foldings have several variants each.
_PRUNING_LIMITS, _EXTENDED_PRUNING_LIMITS = (1.5, 80), (1.3, 16)
# Parallel taps are considered if the period has fewer cycles than this for each tap. With more,
# parallel channels alone give enough choices.
_MAX_CYCLES_PER_TAP = 5
# With extended foldings, a memory that takes at most this many LUTs is always in LUT RAM.
_SMALL_MEMORY_LUTS = 150
# With extended foldings, no RAM style may cost more than this many times the cheapest.
_MAX_STYLE_COST_RATIO = 8
# A lane count with at most this utilisation is compatible with almost every folding.
_LOW_LANE_UTILISATION = 0.7
# Limit on branch-and-bound nodes. Unlike a time limit, it gives the same design on every run.
_NODE_LIMIT = 100
# Relative optimality gaps at which the solver stops.
_FEASIBILITY_GAP, _OPTIMISATION_GAP = 1.0, 0.01

# Configurations of one stage, and their costs of shape (configurations, 6): the five resource
# counts, then the objective value.
type _CostTable = tuple[list[StageConfig], np.ndarray]


class _Candidate(NamedTuple):
    """One implementation of a stage. `cost` is a row of a `_CostTable`."""

    stage_index: int
    in_lanes: int
    config: StageConfig
    cost: np.ndarray


@dataclass(frozen=True)
class ResourceAllocator:
    """A solver over the designs that have the graph, maximum width and FIFO depths of `base`.

    In every method, `period` is the maximum number of cycles that a stage may take for one tile.
    The foldings are the basic ones unless `extended` is set.
    """

    base: Pipeline
    extended: bool = False
    _foldings: dict[object, list[FoldedStage[Any]]] = field(default_factory=dict)
    _cost_tables: dict[object, _CostTable] = field(default_factory=dict)

    def is_feasible(self, period: float, budget: Resources) -> bool:
        """Return whether any design within `budget` meets `period`."""
        return self.find_design(period, budget, _FEASIBILITY_GAP) is not None

    def find_design(
        self, period: float, budget: Resources, gap: float = _OPTIMISATION_GAP, soft: bool = False
    ) -> Pipeline | None:
        """Return the design of minimum cost that meets `period`, or None if the solver finds none.

        The program has a binary variable for each candidate of each stage, then one for each lane
        count of each lane group, then a continuous variable for the excess of each resource.

        Args:
            period: Maximum cycles for one tile.
            budget: Maximum resources.
            gap: Relative optimality gap.
            soft: Treat `budget` as a soft constraint, and return the design of least excess.
        """
        groups = list(self._select_lane_counts(period))
        lanes = [counts for _, counts in groups]
        if not all(lanes):
            return None
        group_indices = {name: index for index, (names, _) in enumerate(groups) for name in names}
        port_groups: list[tuple[int, int]] = []
        candidates: list[_Candidate] = []
        for index, stage in enumerate(self.base):
            name = stage.node.name
            source, sink = group_indices[(stage.node.inputs or [name])[0]], group_indices[name]
            port_groups.append((source, sink))
            for in_lanes, out_lanes in product(lanes[source], lanes[sink]):
                if source != sink or in_lanes == out_lanes:
                    configs, costs = self._tabulate_costs(stage, in_lanes, out_lanes, period)
                    front = _select_pareto_front(costs, budget)
                    candidates += [_Candidate(index, in_lanes, configs[i], costs[i]) for i in front]

        costs = np.array([candidate.cost for candidate in candidates])
        limits = np.subtract([*budget], [*self.base.fixed_resources])
        lane_costs = np.zeros((len(limits), sum(map(len, lanes))))
        usage = np.hstack([costs[:, :-1].T, lane_costs, -np.eye(len(limits))])
        binary_count = usage.shape[1] - len(limits)
        consistency = _build_lane_constraint(candidates, port_groups, lanes, usage.shape[1])
        solution = milp(
            np.hstack([costs[:, -1], lane_costs[0], _OVERFLOW_PENALTY / np.maximum(limits, 1)]),
            integrality=np.arange(usage.shape[1]) < binary_count,
            bounds=Bounds(0, [1] * binary_count + [np.inf if soft else 0] * len(limits)),
            constraints=[consistency, LinearConstraint(usage, ub=limits)],
            options={"mip_rel_gap": gap, "node_limit": _NODE_LIMIT},
        ).x
        if solution is None:
            return None
        selected = np.flatnonzero(solution[: len(candidates)] > 0.5)
        return self.base.replace_configs(candidates[index].config for index in selected)

    def _select_lane_counts(self, period: float) -> Iterator[tuple[set[str], list[int]]]:
        """Yield each lane group with the lane counts to consider for it.

        They run from the minimum that meets `period` to the first with low utilisation, because
        high lane utilisation excludes most foldings.
        """
        for names, counts in list_lane_options(self.base.graph):
            cycles = max(count_lane_cycles(self.base.stages[name]) for name in names)
            feasible = [count for count in counts if cycles <= period * count]
            high_utilisation_count = sum(
                cycles > _LOW_LANE_UTILISATION * period * count for count in feasible
            )
            yield names, feasible[: high_utilisation_count + 1]

    def _tabulate_costs(
        self, stage: Stage[Node], in_lanes: int, lanes: int, period: float
    ) -> _CostTable:
        """Return the foldings and RAM styles of `stage` with these lanes that meet `period`."""
        stage = replace(stage, in_lanes=in_lanes, config=replace(stage.config, lanes=lanes))
        key, options = (stage.node.name, in_lanes, lanes, stage.config.fifo_depths), [stage]
        if isinstance(stage, FoldedStage):
            parallel_taps = self.extended and period < _MAX_CYCLES_PER_TAP * stage.taps_per_tile
            if (list_key := (key, parallel_taps)) not in self._foldings:
                self._foldings[list_key] = list_folding_options(stage, parallel_taps)
            options = [*self._select_foldings(self._foldings[list_key], period)]
        configs: list[StageConfig] = []
        costs = [np.empty((0, len(_RESOURCE_WEIGHTS) + 1))]
        for option in options:
            if (cache_key := (key, option.config.folding)) not in self._cost_tables:
                self._cost_tables[cache_key] = _tabulate_ram_styles(option, self.extended)
            configs += self._cost_tables[cache_key][0]
            costs.append(self._cost_tables[cache_key][1])
        return configs, np.vstack(costs)

    def _select_foldings(
        self, options: list[FoldedStage[Any]], period: float
    ) -> list[FoldedStage[Any]]:
        """Return the `options` that meet `period` with few multipliers, or their chain variants."""
        feasible = [option for option in options if option.period <= period]
        minimum = min((option.multiplier_count for option in feasible), default=0)
        # With one output channel, the multiplier count determines the line buffer's shape.
        is_strict = self.extended and any(option.folding.pe > 1 for option in options)
        factor, threshold = _EXTENDED_PRUNING_LIMITS if is_strict else _PRUNING_LIMITS
        limit = max(factor * minimum, threshold)
        selected = [option for option in feasible if option.multiplier_count <= limit]
        if not self.extended:
            return selected
        variants = (variant for option in selected for variant in option.generate_chain_variants())
        return [variant for variant in variants if variant.period <= period]


def _build_lane_constraint(
    candidates: list[_Candidate],
    port_groups: list[tuple[int, int]],
    lanes: list[list[int]],
    variable_count: int,
) -> LinearConstraint:
    """Require one lane count for each group, and for each stage one candidate that matches them.

    Args:
        candidates: The candidates of all stages, in the order of their variables.
        port_groups: For each stage, the lane group index of its input and of its output.
        lanes: The lane counts of each group.
        variable_count: Number of variables in the program.
    """
    lane_variables = [(group, count) for group, counts in enumerate(lanes) for count in counts]
    # Row indices by group index (the row sums to 1) or by (stage, port, lane count) (it sums to 0).
    rows: dict[object, int] = {}
    matrix = dok_array((len(lanes) + 2 * len(port_groups) * len(lane_variables), variable_count))
    for column, (group, count) in enumerate(lane_variables, len(candidates)):
        matrix[rows.setdefault(group, len(rows)), column] = 1
        for stage, port in product(range(len(port_groups)), (0, 1)):
            if port_groups[stage][port] == group:
                matrix[rows.setdefault((stage, port, count), len(rows)), column] = -1
    for column, (stage, in_lanes, config, _) in enumerate(candidates):
        matrix[rows[stage, 0, in_lanes], column] = matrix[rows[stage, 1, config.lanes], column] = 1
    totals = [isinstance(key, int) for key in rows]
    return LinearConstraint(matrix.tocsr()[: len(rows)], totals, totals)


@lru_cache(maxsize=2**14)
def _tabulate_memory(memory: Memory, ultrascale: bool, prune: bool) -> tuple[list[str], np.ndarray]:
    """Return the RAM styles of `memory` and their resources. `prune` omits the wasteful styles."""
    usage = {style: memory.estimate_resources(style, ultrascale) for style in memory.styles}
    if prune and "distributed" in usage and usage["distributed"].lut <= _SMALL_MEMORY_LUTS:
        usage = {"distributed": usage["distributed"]}
    elif prune:
        if usage["ultra"].uram >= usage["block"].bram36:
            del usage["ultra"]
        costs = {style: _RESOURCE_WEIGHTS @ [*resources] for style, resources in usage.items()}
        limit = _MAX_STYLE_COST_RATIO * min(costs.values())
        usage = {style: usage[style] for style in usage if costs[style] <= limit}
    return list(usage), np.array([[*resources] for resources in usage.values()])


def _tabulate_ram_styles(stage: Stage[Node], prune: bool) -> _CostTable:
    """Return the configuration and cost of `stage` for each assignment of styles to its RAMs."""
    memories, counts = stage.get_memories(), np.array([[*stage.estimate_logic()]])
    tables = [_tabulate_memory(memory, stage.is_ultrascale, prune) for memory in memories.values()]
    for _, by_style in tables:
        counts = (counts[:, None] + by_style).reshape(-1, len(_RESOURCE_WEIGHTS))
    combinations = product(*(styles for styles, _ in tables))
    assignments = [dict(zip(memories, styles, strict=True)) for styles in combinations]
    penalties = [_URAM_WEIGHTS_PENALTY * (a.get("weights") == "ultra") for a in assignments]
    objective = (
        counts @ _RESOURCE_WEIGHTS + _MULTIPLIER_PENALTY * stage.multiplier_count + penalties
    )
    lanes, folding, depths = stage.config.lanes, stage.config.folding, stage.config.fifo_depths
    configs = [StageConfig(lanes, folding, depths, styles) for styles in assignments]
    return configs, np.column_stack([counts, objective])


def _select_pareto_front(costs: np.ndarray, budget: Resources) -> list[int]:
    """Return the indices of the non-dominated rows of `costs`, by increasing objective value.

    Rows that use UltraRAM are excluded if `budget` has none.
    """
    criteria = np.delete(costs, 2, 1)  # omit flip-flops, which correlate with LUTs
    remaining, front = np.argsort(costs[:, -1], kind="stable"), []
    if not budget.uram:
        remaining = remaining[costs[remaining, 4] == 0]
    while len(remaining):
        front.append(int(remaining[0]))
        remaining = remaining[(criteria[remaining] < criteria[remaining[0]]).any(1)]
    return front
