"""Define the exception for invalid input and missing dependencies, as opposed to bugs."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class FewpixError(Exception):
    """The base class of errors caused by invalid input or a missing dependency.

    The message is one line that states the cause and the fix.
    """

    # `inspect.signature` cannot read the built-in constructor.
    def __init__(self, *args: object) -> None:
        super().__init__(*args)


def format_python_command(*arguments: str) -> str:
    """Return the shell command for `python -m ARGUMENTS` that works without activating the venv."""
    return shlex.join([sys.executable, "-m", *arguments])


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError to a FewpixError with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        # pip keeps the installed fewpix, whatever its origin, and adds the missing dependencies.
        command = format_python_command("pip", "install", f"fewpix[{extra}]")
        raise FewpixError(f"this needs {error.name}; run: {command}") from error
