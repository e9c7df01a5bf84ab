"""Commands under termination signals, with closed streams, and out of memory."""

import os
import select
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

# A command that writes to both streams and the file `output`, and decodes a frame while it is open.
WRITE_SCRIPT = """
import sys, click, numpy as np, os, tqdm, fewpix
from fewpix.cli import main
from fewpix.core.files import open_atomic

@main.command()
def write():
    with open_atomic("output") as staged, staged.open("w") as file:
        for _ in tqdm.tqdm(range(2), disable=None):
            click.echo("result")
            print("progress", file=sys.stderr, flush=True)
        if 2 == file.fileno():
            os.write(2, b"diagnostic")
        fewpix.load("fast-1").reconstruct(np.zeros((1, 1, 3), np.float32))
        file.write("complete")

main(["write"])
"""
# A command that waits for a child, whose own child ignores SIGTERM and shares standard output.
WAIT_SCRIPT = """
import subprocess, tqdm
from fewpix.cli import main
from fewpix.core.files import open_atomic

@main.command()
def wait():
    with open_atomic("output") as staged:
        staged.touch()
        tqdm.tqdm(disable=None)  # starts the resource tracker of multiprocessing
        subprocess.run(["sh", "-c", "exec 3<&0; (trap '' TERM; echo ready; read line <&3) & wait"])

main(["wait"])
"""


@pytest.fixture
def start_wait_command(tmp_path):
    """Start WAIT_SCRIPT with a disposition of SIGHUP, and return it once its grandchild runs."""
    processes = []

    def start(disposition="SIG_DFL"):
        script = f"import signal; signal.signal(signal.SIGHUP, signal.{disposition}){WAIT_SCRIPT}"
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [sys.executable, "-c", script], cwd=tmp_path, stdin=pipe, stdout=pipe, stderr=pipe
        )
        processes.append(process)
        assert process.stdout.readline() == b"ready\n"
        return process

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_no_files_or_descendants(start_wait_command, tmp_path, number):
    process = start_wait_command()
    process.send_signal(number)
    process.send_signal(number)
    assert process.wait(60) == 128 + number
    assert not list(tmp_path.iterdir())
    # The pipe reaches EOF only after every descendant has closed it.
    assert select.select([process.stdout], [], [], 10)[0]
    assert process.stderr.read() == b""


def test_ignored_sighup_stays_ignored(start_wait_command, tmp_path):
    process = start_wait_command("SIG_IGN")
    process.send_signal(signal.SIGHUP)
    process.communicate(b"continue\n", 60)
    assert (tmp_path / "output").is_file()


@pytest.mark.parametrize("redirection", ["2>&-", "<&- >&- 2>&-", ""])
def test_output_is_written_with_closed_streams(tmp_path, redirection):
    """The streams that `redirection` leaves open are a pipe with no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-c", WRITE_SCRIPT]
    with open(writer, "w") as pipe:
        subprocess.run(command, cwd=tmp_path, stdout=pipe, stderr=pipe, check=True)
    assert (tmp_path / "output").read_text() == "complete"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), "out of memory"),
        (MemoryError("Unable to allocate 8 GiB"), "out of memory: Unable to allocate 8 GiB"),
        (RuntimeError("can't allocate memory"), "out of memory: can't allocate memory"),
    ],
)
def test_out_of_memory_message(fewpix_command, monkeypatch, error, expected):
    monkeypatch.setattr("fewpix.model.load", Mock(side_effect=error))
    assert fewpix_command("models", fails=True) == f"Error: {expected}\n"
