"""Run a script with the Verilated IPs in a native process: NATIVE_PYTHON SCRIPT [ARGUMENT ...].

An emulated ARM interpreter cannot load the host's libraries. Without arguments, this is that
native process: it serves the requests on its standard input.
"""

import os
import pickle
import runpy
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from fewpix.core.errors import FewpixError
from fewpix.simulation.front_end import FrontEndHarness
from fewpix.simulation.harness import Harness

CLASSES = {"Harness": Harness, "FrontEndHarness": FrontEndHarness}


class RemoteHarness:
    """A proxy of the latest instance of `class_name` in the process `server`.

    Each response includes `queued_count`, which the DMA model reads after most calls.
    """

    def __init__(self, server, class_name, *arguments, **keywords):
        self._server, self._class_name = server, class_name
        self._call("__init__", *arguments, **keywords)

    def __getattr__(self, name):
        if isinstance(getattr(CLASSES[self._class_name], name), property):
            return self._call(name)
        return partial(self._call, name)

    def _call(self, name, *arguments, **keywords):
        # An interruption between a request and its response would desynchronise the pipes.
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            pickle.dump((self._class_name, name, arguments, keywords), self._server.stdin)
            self._server.stdin.flush()
            result, self.queued_count = pickle.load(self._server.stdout)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        if isinstance(result, FewpixError):
            raise result
        return result


def serve_requests():
    instances = {}
    while sys.stdin.buffer.peek(1):
        class_name, name, arguments, keywords = pickle.load(sys.stdin.buffer)
        try:
            if name == "__init__":
                instances[class_name], result = CLASSES[class_name](*arguments, **keywords), None
            elif callable(result := getattr(instances[class_name], name)):
                result = result(*arguments, **keywords)
        except FewpixError as error:
            result = error
        result = list(result) if isinstance(result, Iterator) else result
        pickle.dump((result, instances[class_name].queued_count), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def run_script(native_python, script, *arguments):
    from fewpix.simulation.zynq import device

    assert (os.uname().machine, struct.calcsize("P")) == ("armv7l", 4)
    command = [native_python, "-E", "-s", "-c", f"exec(open({__file__!r}).read())"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        for class_name in CLASSES:
            setattr(device, class_name, partial(RemoteHarness, server, class_name))
        sys.argv = [script, *arguments]
        runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    run_script(*sys.argv[1:]) if sys.argv[1:] else serve_requests()
