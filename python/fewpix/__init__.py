"""Single-pixel and block compressive imaging, from the optical bench to the FPGA.

The public names are imported on first use, so the board driver and `fewpix --help` load only the
libraries that they need.

Example:
    >>> import numpy as np
    >>> import fewpix
    >>> model = fewpix.load("fast-10")
    >>> model.reconstruct(model.measure(np.zeros((48, 64))), on="fixed").shape
    (48, 64)
"""

import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from fewpix.core.errors import require_extra

_DEFINING_MODULES = {
    "BasisCalibrationPatterns": "fewpix.optics.basis_calibration_patterns",
    "BasisExposures": "fewpix.optics.basis_exposures",
    "BasisOperator": "fewpix.whole_image.operator",
    "BasisPatterns": "fewpix.optics.basis_patterns",
    "Bench": "fewpix.optics.bench",
    "Bits": "fewpix.graph.quantiser",
    "Calibration": "fewpix.sensing.calibration",
    "CalibrationPatterns": "fewpix.optics.response_calibration",
    "Capture": "fewpix.sensing.capture",
    "Clip": "fewpix.sensing.clip",
    "Exposures": "fewpix.optics.exposures",
    "FewpixError": "fewpix.core.errors",
    "Levels": "fewpix.sensing.calibration",
    "Model": "fewpix.model",
    "Patterns": "fewpix.sensing.patterns",
    "Scan": "fewpix.sensing.scan",
    "Slm": "fewpix.sensing.slm",
    "Video": "fewpix.io.video",
    "VideoScan": "fewpix.sensing.video_scan",
    "WholeImageCapture": "fewpix.whole_image.capture",
    "acquire": "fewpix.optics.acquisition",
    "adopt": "fewpix.workflows.adopt",
    "baseline": "fewpix.workflows.baseline",
    "calibrate_from_ramps": "fewpix.optics.calibration",
    "calibrate_from_scenes": "fewpix.optics.scene_calibration",
    "compare": "fewpix.workflows.compare",
    "create_physics": "fewpix.interop.physics",
    "create_reconstructor": "fewpix.interop.reconstructor",
    "create_torch_module": "fewpix.interop.module",
    "evaluate": "fewpix.workflows.evaluate",
    "fit": "fewpix.training.fitting.fit",
    "live": "fewpix.workflows.live.view",
    "load": "fewpix.model",
    "measure": "fewpix.workflows.measure",
    "reconstruct": "fewpix.workflows.reconstruct",
    "shipped": "fewpix.graph.model_file",
    "synth": "fewpix.workflows.synth",
    "train": "fewpix.training.train",
    "write_patterns": "fewpix.optics.pattern_export",
}
_REQUIRED_EXTRAS = {
    "create_physics": "deepinv",
    "create_reconstructor": "deepinv",
    "create_torch_module": "train",
    "fit": "train",
    "synth": "hardware",
    "train": "train",
}
__all__ = list(_DEFINING_MODULES)


def _open_closed_streams() -> None:
    """Point the standard streams that the process was started without at the null device.

    Otherwise progress bars fail, and an output file can get descriptor 2 and receive diagnostics.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: SIM115


if sys.stdout is None or sys.stderr is None:
    _open_closed_streams()


def __getattr__(name: str) -> Any:
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'fewpix' has no attribute {name!r}")
    with require_extra(_REQUIRED_EXTRAS[name]) if name in _REQUIRED_EXTRAS else nullcontext():
        return getattr(import_module(_DEFINING_MODULES[name]), name)
