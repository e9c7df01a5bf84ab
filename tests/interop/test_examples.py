"""The Python examples in docs/interop.md run, and reconstruct their image."""

import re
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "docs/interop.md"
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("example", EXAMPLES, ids=["torch", "deepinv", "spyrit"])
def test_example(example):
    torch.manual_seed(0)
    exec(example, variables := {})
    decoded = torch.as_tensor(variables["decoded"])
    decoded = decoded if decoded.is_floating_point() else decoded / 255
    assert (decoded - variables["images"]).abs().mean() < 0.07
