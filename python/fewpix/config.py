"""Reading and validating the TOML configuration files: boards, benches and recipes."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fewpix.core.errors import FewpixError
from fewpix.core.files import PathLike


def read_toml(path: PathLike) -> tuple[dict[str, Any], str]:
    """Return the table and the text of the TOML file `path`, which may have a byte-order mark."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return tomllib.loads(text), text
    except ValueError as error:
        raise FewpixError(f"{path} is not valid TOML: {error}") from error


def validate_config[Config](schema: type[Config], table: Mapping[str, Any], source: str) -> Config:
    """Return `table` as an instance of `schema`, a pydantic model or a dataclass.

    Raises:
        FewpixError: A key or a value is invalid. The message starts with `source`, and names each.
    """
    try:
        return TypeAdapter(schema).validate_python(table)
    except ValidationError as error:
        raise FewpixError(f"{source}: {'; '.join(map(_format_error, error.errors()))}") from error


def _format_error(details: Mapping[str, Any]) -> str:
    """Return the key, the cause and the scalar value of one pydantic error."""
    message = ": ".join([*map(str, details["loc"]), details["msg"].removeprefix("Value error, ")])
    is_scalar = isinstance(value := details["input"], int | float | str)
    return f"{message} (got {value!r})" if is_scalar else message
