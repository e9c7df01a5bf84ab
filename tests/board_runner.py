"""Running programs, and the test cases of board/on_board, on the simulated board.

The cases import pynq, so they run under unittest in pynq's environment. One process runs all the
cases of a board configuration, and pytest reports each case as a separate test.
"""

import ast
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from armhf import use_arm_environment
from fewpix import FewpixError
from fewpix.simulation import sim_board

CASE_DIRECTORY = Path(__file__).parent / "board" / "on_board"
ARM = "armhf"


class BoardConfig(NamedTuple):
    """A key of `ENVIRONMENTS`, or `ARM`, and the name of a shipped board."""

    pynq: str = sim_board.DEFAULT_PYNQ
    board: str = "pynq-z2"


def run_on_board(design_directory, program, config=BoardConfig()):  # noqa: B008
    """Run `program` on the simulated board, assert that it succeeds, and return its output."""
    if config.pynq == ARM:
        with use_arm_environment(ARM) as launcher:
            return _run_checked(design_directory, [*launcher, *program], config)
    return _run_checked(design_directory, program, config)


def _run_checked(design_directory, program, config):
    result = sim_board.run_program(design_directory, program, config.board, config.pynq, True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Exception ignored" not in result.stderr  # for example, in a buffer's destructor
    return result.stdout + result.stderr


def list_cases(*prefixes):
    """Return the `module.Class.method` names that start with each of `prefixes`, in that order."""
    names = [
        f"{path.stem}.{node.name}.{method.name}"
        for path in sorted(CASE_DIRECTORY.glob("*.py"))
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
        for method in node.body
        if isinstance(method, ast.FunctionDef) and method.name.startswith("test_")
    ]
    for prefix in prefixes:
        assert any(name.startswith(prefix) for name in names), f"no case starts with {prefix}"
    return [name for prefix in prefixes for name in names if name.startswith(prefix)]


def parametrize_cases(cases_by_config):
    """Return a mark that parametrises a test over the `config` and the name of each `case`."""
    parameters = [
        pytest.param(config, case, id=f"{config.pynq}-{config.board}-{case}")
        for config, cases in cases_by_config.items()
        for case in cases
    ]
    return pytest.mark.parametrize(("config", "case"), parameters)


class CaseRunner:
    """Runs the selected cases of each test function and configuration once, in one process."""

    def __init__(self, scratch_directory):
        self._results_path, self._results = scratch_directory / "results.json", {}

    def check_case(self, request, design_directory):
        """Fail or skip the test of `request` if its `case` failed or was skipped."""
        parameters = request.node.callspec.params
        key = request.function, parameters["config"]
        if key not in self._results:
            self._results[key] = self._run_cases(request, design_directory, parameters["config"])
        outcome, details = self._results[key][parameters["case"]]
        if outcome == "skipped":
            pytest.skip(details)
        if outcome != "passed":
            pytest.fail(details, pytrace=False)

    def _run_cases(self, request, design_directory, config):
        cases = [
            item.callspec.params["case"]
            for item in request.session.items
            if getattr(item, "function", None) is request.function
            and item.callspec.params["config"] == config
        ]
        try:
            run_on_board(design_directory, [CASE_DIRECTORY, self._results_path, *cases], config)
        except (AssertionError, FewpixError) as error:
            return dict.fromkeys(cases, ("failed", f"the board's process failed: {error}"))
        return json.loads(self._results_path.read_text())
