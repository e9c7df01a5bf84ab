"""The keys under which design.json stores a plan."""

import json

from fewpix.compiler.rtl.plan import Folding, Plan, StageConfig

PLAN = Plan(
    64, 25, (StageConfig(), StageConfig(2, Folding(3, 4, True, 5), (6,), {"rows": "block"}))
)
RECORD = {
    "max_width": 64,
    "dsp_port": 25,
    "choices": [
        {"lanes": 1, "fold": None, "depths": [], "styles": {}},
        {
            "lanes": 2,
            "fold": {"simd": 3, "pe": 4, "in_luts": True, "cascade_length": 5},
            "depths": [6],
            "styles": {"rows": "block"},
        },
    ],
}


def test_plan_is_written_with_stable_keys():
    assert json.loads(json.dumps(PLAN.to_dict())) == RECORD


def test_plan_is_read_from_stable_keys():
    assert Plan.from_dict(RECORD) == PLAN


def test_extended_folding_has_stable_keys():
    record = {"simd": 6, "pe": 4, "in_luts": False, "cascade_length": None, "chain_length": 3}
    record |= {"batch_size": 2, "parallel_rows": True, "parallel_columns": True}
    folding = Folding(6, 4, False, None, 3, 2, True, True)
    assert folding.to_dict() == record
    assert Folding.from_dict(record) == folding


def test_cascade_length_is_optional():
    assert Folding.from_dict({"simd": 3, "pe": 4, "in_luts": False}) == Folding(3, 4)
