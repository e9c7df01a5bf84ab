"""Locate the shipped models, RTL and constraints, in an installed wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "assets" if (_PACKAGE / "assets").is_dir() else _PACKAGE.parents[1]

CONSTRAINTS = ROOT / "constraints"
HARDWARE = ROOT / "hw"
MODELS = ROOT / "models"
