"""How many measurements a scan takes: in total, in each plane, and in each round."""

from __future__ import annotations

import math

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.sensing.basis import KERNEL_COUNT, TILE_SIDE
from fewpix.sensing.colour import get_chroma_size
from fewpix.sensing.operator import Size

# The fraction of a fixed split that each chroma plane gets.
_CHROMA_FRACTION = 0.06
# The first round is this fraction of a mean round, and the counts to this exponent are evenly
# spaced. Both were selected on validation images, for 2 to 20 rounds.
_FIRST_ROUND_SHARE, _SCHEDULE_EXPONENT = 0.9, 0.35
# No round is added to make the mean factor between consecutive counts smaller than this.
_MIN_GROWTH = 1.08
# A target is planned to take this fraction of the remaining rounds, as its distance is uncertain.
_PLANNED_ROUND_FRACTION = 0.625


def count_budget(ratio: float, size: Size, channel_count: int = 1) -> int:
    """Return the largest measurement count whose `Capture.rate` does not exceed `ratio`.

    Raises:
        FewpixError: That count is less than one for each channel.

    >>> count_budget(26 / 256, (256, 256)), count_budget(0.29, (10, 10))
    (6656, 29)
    """
    value_count = channel_count * size[0] * size[1]
    count = round(ratio * value_count)
    count -= count / value_count > ratio
    if count < channel_count:
        raise FewpixError(
            f"`ratio={ratio:g}` allows no measurement of a {size[0]}x{size[1]} image; it must be "
            f"at least 1/{size[0] * size[1]}"
        )
    return count


def split_budget(budget: int, size: Size, channel_count: int, chroma: int | None) -> list[int]:
    """Return a fixed share of `budget` for each of `Capture.planes`, at most its coefficient count.

    Args:
        budget: The result of `count_budget`.
        size: The image's (height, width).
        channel_count: 1 for grey, or 3 for colour.
        chroma: The chroma subsampling factor, or None for grey or for red, green and blue.

    >>> split_budget(3000, (128, 128), 3, chroma=4)
    [2640, 180, 180]
    """
    if not chroma:
        return [budget // channel_count] * channel_count
    luma_tiles, chroma_tiles = map(_count_tiles, (size, get_chroma_size(size, chroma)))
    share = max(int(budget * _CHROMA_FRACTION), min(chroma_tiles, budget // 3))
    share = max(share, (budget - luma_tiles * KERNEL_COUNT) // 2)
    share = min(share, chroma_tiles * KERNEL_COUNT)
    return [min(budget - 2 * share, luma_tiles * KERNEL_COUNT), share, share]


def build_schedule(tile_count: int, budget: int, max_rounds: int) -> list[int]:
    """Return the cumulative measurement count after each round of a scan that spends `budget`.

    The first round has at least the DC of each of `tile_count` tiles, if `budget` allows.

    >>> build_schedule(tile_count=16, budget=400, max_rounds=4)
    [90, 162, 264, 400]
    """
    first = min(max(tile_count, _FIRST_ROUND_SHARE * budget / max_rounds), budget)
    round_count = min(max_rounds, 1 + math.ceil(math.log(budget / first, _MIN_GROWTH)))
    roots = np.linspace(first**_SCHEDULE_EXPONENT, budget**_SCHEDULE_EXPONENT, round_count)
    return sorted({budget, *map(round, (roots[:-1] ** (1 / _SCHEDULE_EXPONENT)).tolist())})


def plan_target_round(
    reductions: np.ndarray, excess: float, spent_count: int, remaining_rounds: int
) -> int:
    """Return the number of measurements in the next round of a scan with a target PSNR.

    The steps grow geometrically towards the count that is predicted to reach the target. That
    prediction is repeated in each round, so the last steps are small.

    Args:
        reductions: The predicted decrease in the MSE from each of the measurements that the budget
            still allows, in descending order.
        excess: The estimated MSE minus that of the target, above 0.
        spent_count: The number of measurements so far, from 1.
        remaining_rounds: The maximum number of rounds, this one included.

    >>> plan_target_round(np.ones(1000), excess=300, spent_count=100, remaining_rounds=4)
    75
    """
    required = min(int(np.searchsorted(np.cumsum(reductions), excess)) + 1, len(reductions))
    step_count = max(_PLANNED_ROUND_FRACTION * remaining_rounds, 1)
    growth = max((1 + required / spent_count) ** (1 / step_count), _MIN_GROWTH)
    return min(math.ceil(spent_count * (growth - 1)), required)


def _count_tiles(size: Size) -> int:
    return math.prod(-(-length // TILE_SIDE) for length in size)
