import os

import pytest
from click.testing import CliRunner
from hypothesis import settings

from fewpix import tools
from fewpix.cli import main

# Tests call tclsh, and perl through Verilator; `make setup` may have installed them locally.
os.environ["PATH"] = tools.get_search_path()

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture
def run_command():
    """Return a function that runs a `fewpix` command line and checks its exit status."""

    def run_line(line, exit_code=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run_line
