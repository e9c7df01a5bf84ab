"""The location of the Set11 test images. Tests that need them are skipped if they are absent."""

from pathlib import Path

SET11 = Path(__file__).parents[2] / "shared/data/test/set11"
