"""Hadamard multiplexing: n measurements of distinct tiles share n pairs of frames.

Pair j of a *group* displays its measurement i with the sign `H[j, i]`, where -1 swaps the negative
and the positive part. The measurements are `H.T @ differences / n`, so detector noise falls by
sqrt(n) at an equal number of exposures.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.multiplex_matrices import (
    MAX_ORDER,
    ORDER_STEP,
    build_sign_matrix,
    has_sign_matrix,
)


class Group(NamedTuple):
    """The measurements that share a run of frames.

    Attributes:
        pairs: The positions of its pairs in display order.
        members: The pair number that each of its measurements would have without multiplexing.
    """

    pairs: slice
    members: np.ndarray

    @property
    def signs(self) -> np.ndarray:
        """(pairs, members): the sign of each measurement in each pair."""
        return build_sign_matrix(len(self.members))

    @property
    def parts(self) -> np.ndarray:
        """(frames, members): 0 where a frame shows the negative part, and 1 the positive part."""
        is_positive = np.stack([self.signs < 0, self.signs > 0], 1)
        return is_positive.reshape(-1, len(self.members)).view(np.uint8)


@dataclass(frozen=True, eq=False)
class Multiplexing:
    """The partition of a photodiode's measurements into groups.

    Attributes:
        members: `Group.members` of each group, in display order.

    >>> Multiplexing((np.array([1, 0]),)).demultiplex(np.array([8.0, 2.0])).tolist()
    [3.0, 5.0]
    """

    members: tuple[np.ndarray, ...]

    def __str__(self) -> str:
        return f"{len(self.members)} groups of up to {self.max_group_size} tiles"

    @classmethod
    def from_lists(cls, groups: Sequence[Sequence[int]], pair_count: int) -> Multiplexing:
        """Return the stored `groups`. Raise ValueError unless they partition `pair_count` pairs."""
        if sorted(number for group in groups for number in group) != list(range(pair_count)):
            raise ValueError("its groups do not list each measurement once")
        if invalid := [size for size in set(map(len, groups)) if not has_sign_matrix(size)]:
            raise ValueError(f"a group of {invalid[0]} measurements has no Hadamard matrix")
        return cls(tuple(np.array(group, np.intp) for group in groups))

    @cached_property
    def groups(self) -> list[Group]:
        """The groups, in display order."""
        stops = np.cumsum(list(map(len, self.members))).tolist()
        pairs = zip(stops, self.members, strict=True)
        return [Group(slice(stop - len(members), stop), members) for stop, members in pairs]

    @property
    def max_group_size(self) -> int:
        """The largest number of tiles in one frame."""
        return max(map(len, self.members))

    def select_groups(self, frames: slice) -> Iterator[tuple[int, slice]]:
        """Yield the index of each group with any of `frames`, and those frames within the group."""
        first = bisect.bisect(self.groups, frames.start // 2, key=lambda group: group.pairs.stop)
        for index in range(first, len(self.groups)):
            pairs = self.groups[index].pairs
            start, stop = 2 * pairs.start, min(2 * pairs.stop, frames.stop)
            if start >= stop:
                return
            yield index, slice(max(frames.start - start, 0), stop - start)

    def demultiplex(self, differences: np.ndarray) -> np.ndarray:
        """Return the unmultiplexed pairs of `differences`, (pairs, ...). NaN spoils its group."""
        flat = differences.reshape(len(differences), -1)
        result = np.empty(flat.shape)
        for group in self.groups:
            result[group.members] = group.signs.T @ flat[group.pairs] / len(group.members)
        return result.reshape(differences.shape)

    def propagate_variances(self, variances: np.ndarray) -> np.ndarray:
        """Return the variances of the result of `demultiplex`, from those of its argument."""
        result = np.empty(variances.shape)
        for pairs, members in self.groups:
            result[members] = variances[pairs].mean(0) / len(members)
        return result


def get_group_limit(multiplex: bool | int | None) -> int:
    """Return the maximum group size for `multiplex`: True for all tiles, a count, or None.

    >>> get_group_limit(None), get_group_limit(7), get_group_limit(True)
    (1, 4, 1024)
    """
    if multiplex is None or isinstance(multiplex, (bool, np.bool_)):
        return MAX_ORDER if multiplex else 1
    if not (isinstance(multiplex, Integral) and multiplex >= 1):
        raise FewpixError(f"`multiplex=` must be True or a tile count from 1, not {multiplex!r}")
    return _round_order_down(multiplex)


def plan_groups(
    tiles: np.ndarray, ranks: np.ndarray, phases: np.ndarray, limit: int
) -> Multiplexing:
    """Partition measurements into few groups of similar size, the lowest `ranks` first.

    The sum of the measurements' noise variances is proportional to the number of groups.

    Args:
        tiles: (n,): each measurement's tile number. A group has distinct tiles, and prefers those
            with consecutive numbers.
        ranks: (n,): each measurement's position in the order of frequency.
        phases: (n,): a group has one value of this.
        limit: The maximum group size.

    >>> tiles, ranks = np.divmod(np.arange(20), 4)
    >>> [len(x) for x in plan_groups(tiles, ranks, 0 * tiles, limit=1024).members]
    [4, 4, 4, 4, 4]
    """
    order = np.lexsort((ranks, tiles, phases))
    groups: list[np.ndarray] = []
    for rows in np.split(order, np.flatnonzero(np.diff(phases[order])) + 1):
        groups += [rows[members] for members in _pack_measurements(tiles[rows], limit)]
    return Multiplexing(tuple(sorted(groups, key=lambda rows: ranks[rows].mean())))


def _pack_measurements(tiles: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Yield groups of indices into the sorted `tiles`.

    Each group takes the next measurement of the tiles that have the most left (Ryser's rule).
    """
    _, starts, counts = np.unique(tiles, return_index=True, return_counts=True)
    counts, total = counts.astype(np.int16 if counts.max() < 2**15 else np.intp), len(tiles)
    while total:
        largest = _round_order_down(min(limit, int(np.count_nonzero(counts))))
        # The remainder needs a final group of its own, so the others are planned without it.
        planned = total - total % ORDER_STEP or total
        group_count = max(int(counts.max()) - (planned < total), -(-planned // largest))
        size = _list_orders()[bisect.bisect_left(_list_orders(), planned / group_count)]
        selected = np.sort(np.argsort(-counts, kind="stable")[:size])
        yield starts[selected]
        starts[selected] += 1
        counts[selected] -= 1
        total -= size


def _round_order_down(count: int) -> int:
    return _list_orders()[bisect.bisect(_list_orders(), count) - 1]


@lru_cache(maxsize=1)
def _list_orders() -> list[int]:
    return list(filter(has_sign_matrix, range(MAX_ORDER + 1)))
