"""Write docs/api.md from the docstrings of the public names: `make docs`."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from griffe import Docstring

import fewpix
import fewpix.board

OUTPUT_PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

Generated from the docstrings by `make docs`. [Concepts](concepts.md) defines the terms.
"""
# Classes that public functions return, or that the manual imports from their modules.
OTHER_CLASSES = {
    "fewpix.baselines.reconstruction": ["Reconstruction"],
    "fewpix.interop.module": ["ImagingModule"],
    "fewpix.optics.acquisition": ["SlmsuiteDetector", "SlmsuiteDisplay"],
    "fewpix.sensing.operator": ["SensingOperator", "Tiling"],
    "fewpix.training.fitting.fit": ["Fit"],
    "fewpix.whole_image.reconstruction": ["WholeImageReconstruction"],
    "fewpix.workflows.adopt": ["Adoption"],
    "fewpix.workflows.compare_ranking": ["Comparison", "Trial"],
    "fewpix.workflows.evaluate": ["Evaluation", "Score"],
    "fewpix.workflows.synth": ["Synthesis"],
}


def render_docstring(value: Any) -> Iterator[str]:
    """Yield the Markdown paragraphs of the Google-style docstring of `value`."""
    for section in Docstring(inspect.getdoc(value) or "").parse("google", warnings=False):
        kind = section.kind.value
        if kind == "text":
            yield re.sub(r"(?ms)^>>> .*", "```pycon\\n\\g<0>\\n```", section.value)
        elif kind == "examples":
            yield "```pycon\n{}\n```".format("\n".join(text for _, text in section.value))
        elif kind == "admonition":
            yield f"```pycon\n{section.value.description}\n```"
        elif kind in ("returns", "yields"):
            yield f"**{kind.title()}:** " + " ".join(item.description for item in section.value)
        else:
            labels = (getattr(item, "name", None) or item.annotation for item in section.value)
            texts = (" ".join(item.description.split()) for item in section.value)
            yield "\n".join(
                [f"**{kind.title()}**\n", *map("- `{}`: {}".format, labels, texts, strict=True)]
            )


def render_object(name: str, value: Any, level: int) -> Iterator[str]:
    """Yield the paragraphs of a function, a property or a class with its public members."""
    yield f"{'#' * level} `{name}`"
    is_exception = isinstance(value, type) and issubclass(value, BaseException)
    if callable(value) and not is_exception:
        parameters = inspect.signature(value, annotation_format=Format.STRING).parameters
        unannotated = [p.replace(annotation=p.empty) for n, p in parameters.items() if n != "self"]
        signature = inspect.Signature(unannotated).format(max_width=90)
        yield f"```text\n{name.rpartition('.')[2]}{signature}\n```"
    yield from render_docstring(value)
    for member_name, member in vars(value).items() if isinstance(value, type) else ():
        is_routine = inspect.isfunction(member) or isinstance(member, classmethod)
        if member_name[0] != "_" and (is_routine or isinstance(member, property | cached_property)):
            qualified_name = f"{value.__name__}.{member_name}"
            yield from render_object(qualified_name, getattr(value, member_name), level + 1)


def render_reference() -> str:
    """Return the text of docs/api.md."""
    paragraphs = [HEADER.rstrip()]
    modules = {module.__name__: module.__all__ for module in (fewpix, fewpix.board)}
    for module_name, names in (modules | OTHER_CLASSES).items():
        paragraphs.append(f"## `{module_name}`")
        for name in names:
            paragraphs += render_object(name, getattr(import_module(module_name), name), 3)
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
