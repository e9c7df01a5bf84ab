"""The measurement counts of a scan, and the selection of coefficients."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewpix.core.errors import FewpixError
from fewpix.sensing.scan_budget import build_schedule, count_budget, plan_target_round, split_budget
from fewpix.sensing.scan_selection import select_largest, select_uniform

sizes = st.tuples(st.integers(10, 3000), st.integers(10, 3000))


@given(st.floats(0.01, 1) | st.sampled_from([0.1, 0.29, 0.57, 26 / 256]), sizes)
def test_budget_is_largest_count_within_ratio(ratio, size):
    count, pixel_count = count_budget(ratio, size), size[0] * size[1]
    assert count / pixel_count <= ratio < (count + 1) / pixel_count


def test_empty_budget_is_refused():
    with pytest.raises(FewpixError, match="at least 1/9"):
        count_budget(0.1, (3, 3))


@given(st.floats(0.01, 1), sizes, st.none() | st.integers(1, 16))
def test_split_is_within_budget(ratio, size, chroma):
    budget = count_budget(ratio, size, 3)
    shares = split_budget(budget, size, 3, chroma)
    assert sum(shares) <= budget
    assert shares[0] >= shares[1] == shares[2] >= 1


@given(st.integers(1, 5000), st.integers(1, 10**6), st.integers(1, 50))
def test_schedule_increases_to_budget(tile_count, budget, max_rounds):
    schedule = build_schedule(tile_count, budget, max_rounds)
    assert len(schedule) <= max_rounds
    assert schedule[0] >= min(tile_count, budget)
    assert schedule[-1] == budget
    assert (np.diff(schedule) > 0).all()


def test_last_round_covers_excess():
    assert plan_target_round(np.ones(1000), 299.5, spent_count=10, remaining_rounds=1) == 300


def test_target_round_is_within_budget():
    assert plan_target_round(np.ones(7), 1e9, spent_count=10, remaining_rounds=1) == 7


@given(st.lists(st.integers(0, 5), min_size=1), st.data())
def test_selection_matches_stable_sort(scores, data):
    scores, count = np.array(scores, float), data.draw(st.integers(0, len(scores)))
    expected = np.sort(np.argsort(-scores, kind="stable")[:count])
    np.testing.assert_array_equal(select_largest(scores, count), expected)


def test_sparse_means_cover_every_region():
    mask = select_uniform((16, 16), 32)
    assert mask.sum() == mask[..., 0].sum() == 32
    assert mask[..., 0].reshape(2, 8, 2, 8).sum((1, 3)).min() >= 6
