"""Run test cases on the simulated board: RESULTS_FILE MODULE.CLASS.METHOD [...].

The working directory is a design with the cases' inputs. RESULTS_FILE receives a JSON object that
maps each case to its outcome ("passed", "failed" or "skipped") and its traceback or reason.
"""

import json
import sys
import unittest
import warnings
from pathlib import Path


def run_case(name):
    print(name, file=sys.stderr)  # identifies the case if the process crashes
    result = unittest.TestResult()
    with warnings.catch_warnings():
        unittest.defaultTestLoader.loadTestsFromName(name).run(result)
    if failures := result.errors + result.failures:
        return "failed", "\n".join(f"{case}\n{traceback}" for case, traceback in failures)
    if result.skipped:
        return "skipped", result.skipped[0][1]
    assert result.testsRun == 1, name
    return "passed", ""


results_path, *case_names = sys.argv[1:]
Path(results_path).write_text(json.dumps({name: run_case(name) for name in case_names}))
