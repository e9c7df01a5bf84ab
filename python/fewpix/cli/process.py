"""The command's process: cleanup on termination signals, and output streams with no reader."""

import errno
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Seconds that child processes have to exit after SIGTERM, before SIGKILL.
_TERMINATION_TIMEOUT = 1


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """On SIGTERM or SIGHUP, stop all descendants and raise SystemExit(128 + the signal number).

    `finally` blocks then run, as they do for SIGINT. An ignored signal (nohup) stays ignored.
    """

    def handle_signal(number: int, frame: object) -> None:
        # Shells and `timeout` send a signal twice, and the second must not interrupt the cleanup.
        for handled in numbers:
            signal.signal(handled, signal.SIG_IGN)
        numbers.clear()
        _terminate_descendants()
        raise SystemExit(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _SIGNALS if is_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in numbers:
            signal.signal(number, handle_signal)
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _terminate_descendants() -> None:
    """Stop all descendants; `subprocess` would orphan grandchildren, such as g++ under make."""
    descendants = [os.getpid()]
    parents = _read_parent_pids()
    for parent in descendants:
        descendants += [pid for pid in parents if parents[pid] == parent]
    del descendants[0]
    for pid in descendants:
        _send_signal(pid, signal.SIGTERM)
    deadline = time.monotonic() + _TERMINATION_TIMEOUT
    while (running := _read_parent_pids().keys() & descendants) and time.monotonic() < deadline:
        time.sleep(0.02)
    for pid in running:
        _send_signal(pid, signal.SIGKILL)


def _send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _read_parent_pids() -> dict[int, int]:
    """Return the parent of each running process; empty where there is no /proc.

    Python's resource tracker is excluded: it exits after its parent, and warns if it is killed.
    """
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, parent, *_ = path.read_bytes().rpartition(b")")[2].split()
            arguments = path.with_name("cmdline").read_bytes()
            if state != b"Z" and b"multiprocessing.resource_tracker" not in arguments:
                parents[int(path.parent.name)] = int(parent)
    return parents


class _DiscardingFile(io.FileIO):
    """Discards what is written after its pipe's reader or its terminal has closed."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
                raise
            return len(data)


@contextmanager
def ignore_broken_streams() -> Iterator[None]:
    """Keep a failed write to standard output or error from stopping the command."""
    with ExitStack() as stack:
        for name in ("stdout", "stderr") if os.name == "posix" else ():
            stream = getattr(sys, name)
            if stream is getattr(sys, f"__{name}__"):
                file = io.BufferedWriter(_DiscardingFile(stream.fileno(), "w", closefd=False))
                text = io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True)
                stack.callback(text.flush)
                stack.callback(setattr, sys, name, stream)
                setattr(sys, name, text)
        yield
