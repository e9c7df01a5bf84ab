"""Cache the compiler's output under a key that covers every source file that can affect it."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from fewpix import tools
from fewpix.core.assets import HARDWARE
from fewpix.graph.decoder_spec import DecoderSpec

_PACKAGE = Path(__file__).parents[1]
# The compiler, every layer that it may import, and the hardware sources that it copies or renders.
SOURCE_ROOTS = (
    *(_PACKAGE / name for name in ("core", "sensing", "board", "io", "graph", "inference")),
    *(_PACKAGE / name for name in ("baselines", "optics", "compiler")),
    *(_PACKAGE / f"{name}.py" for name in ("tools", "conda_forge", "config", "metrics")),
    *(HARDWARE / name for name in ("rtl", "templates", "hls")),
)


def list_compiler_sources() -> list[Path]:
    """Return every file in `SOURCE_ROOTS` except bytecode.

    Raises:
        FileNotFoundError: A root is missing, so the key would no longer cover its contents.
    """
    paths = (path for root in SOURCE_ROOTS for path in (root.resolve(True), *root.rglob("*")))
    return sorted(path for path in paths if path.is_file() and path.parent.name != "__pycache__")


def compile_cached(
    kind: str, model: DecoderSpec, options: object, build: Callable[[Path], object]
) -> Path:
    """Return the cache directory that `build` fills, calling `build` only on a cache miss.

    Args:
        kind: The prefix of the directory name.
        model: The model to compile. Its name and identity are part of the key.
        options: The other inputs of `build`. Their `repr` is part of the key.
        build: A function that writes its output into the directory that it is passed.
    """
    key = [model.name, model.identity, options, version("hls4ml"), *list_compiler_sources()]
    return tools.build_cached(kind, key, build)
