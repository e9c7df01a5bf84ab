"""The virtual bench and a user's device, as endless generators of batches of exposures."""

import pkgutil
import sys
import time
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from fewpix.core.errors import FewpixError
from fewpix.optics.acquisition import create_exposure_function
from fewpix.optics.basis_bench import expose_scene
from fewpix.optics.basis_patterns import BasisPatterns
from fewpix.optics.bench import Bench
from fewpix.workflows.live.sequence import PatternSequence

# An item is an array of new samples, which may be empty, or None if the recording starts again.
type SampleStream = Generator[np.ndarray | None]

# The seconds between the batches of the virtual bench.
_BATCH_INTERVAL = 0.01


def stream_bench(sequence: PatternSequence, bench: Bench, scene: np.ndarray) -> SampleStream:
    """Yield the exposures of `scene` at `bench.speed`. Each frame has new noise."""
    assert sequence.patterns and sequence.slm
    rng, patterns, table = np.random.default_rng(0), sequence.patterns, np.array(sequence.slm.table)
    start, count = time.monotonic(), 0
    while True:
        if isinstance(patterns, BasisPatterns):
            values = expose_scene(bench, patterns, scene, rng, table)
        else:
            values = bench.detect_light(bench.collect_light(patterns, scene, table), rng)
        while len(values):
            due_count = int((time.monotonic() - start) * bench.speed) - count
            if due_count < len(values):
                time.sleep(_BATCH_INTERVAL)
            batch, values = values[:due_count], values[due_count:]
            count += len(batch)
            yield batch


def stream_device(sequence: PatternSequence, device: Any) -> SampleStream:
    """Display the frames repeatedly and yield each exposure. At the end, call any `device.close`.

    Raises:
        FewpixError: `device` has none of the forms that `live` describes, or raises an exception.
    """
    if isinstance(device, str | PathLike):
        with _translate_errors(f"cannot load `device={fspath(device)}`"):
            device = _import_device(fspath(device))
    try:
        expose_frame = _resolve_exposure_function(device)
        while True:
            for index, frame in enumerate(sequence.iterate_drive_levels()):
                try:
                    value = np.array(expose_frame(frame), np.float32)
                except Exception:
                    with _translate_errors(f"the device failed at exposure {index}"):
                        raise
                yield value[None]
    finally:
        if hasattr(device, "close"):
            with _translate_errors("the device failed to close"):
                device.close()


def _resolve_exposure_function(device: Any) -> Any:
    if hasattr(device, "display") and hasattr(device, "detector"):
        return create_exposure_function(device.display, device.detector)
    if isinstance(device, tuple) and len(device) == 2:
        return create_exposure_function(*device)
    if not callable(function := getattr(device, "expose", device)):
        raise FewpixError(
            "`device=` must define `display` with `show(frame)` and `detector` with `read()`, or a "
            "function `expose(frame)` that returns the detector's value"
        )
    return function


def _import_device(name: str) -> Any:
    """Return the module of a Python file, or the object `module` or `module:attribute`."""
    path, separator, attribute = name.rpartition(".py:")
    if not (separator or name.endswith(".py")):
        sys.path.insert(0, str(Path.cwd()))
        return pkgutil.resolve_name(name)
    file = Path(f"{path}.py" if separator else name).resolve()
    spec = spec_from_file_location("_fewpix_device", file)
    assert spec and spec.loader
    # As for a script, the file's neighbours can be imported.
    sys.path.insert(0, str(file.parent))
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, attribute) if separator else module


@contextmanager
def _translate_errors(context: str) -> Iterator[None]:
    """Convert an exception in the user's code to a FewpixError with its innermost source line."""
    try:
        yield
    except Exception as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_library = origin.filename.startswith("<frozen") or origin.filename == __file__
        location = "" if is_library else f" ({Path(origin.filename).name}, line {origin.lineno})"
        raise FewpixError(f"{context}: {type(error).__name__}: {error}{location}") from error
