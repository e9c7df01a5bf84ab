"""A disk cache of the figures of the results page."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fewpix import metrics, sensing, tools
from fewpix.io.images import find_images
from fewpix.model import Model


def call_cached(function: Callable[..., Any], model: Model, images: Path, *settings: Any) -> Any:
    """Return `function(model, images, *settings)`, cached on disk by its source and its inputs."""

    def write_result(directory: Path) -> None:
        (directory / "result.json").write_text(json.dumps(function(model, images, *settings)))

    inputs = [inspect.getsource(function), Path(metrics.__file__), model.identity, settings]
    if model.is_adaptive:  # The scan's code selects the measurements.
        inputs += sorted(Path(sensing.__file__).parent.glob("*.py"))
    directory = tools.build_cached("result", [*inputs, *find_images(images)], write_result)
    return json.loads((directory / "result.json").read_text())
