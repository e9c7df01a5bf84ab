"""Design directories: lint, name sanitisation, model compatibility and table encoding."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fewpix
from designs import build_random_pipeline
from fewpix import tools
from fewpix.board.registers import LOAD_ADDRESS_BITS, Register
from fewpix.compiler import front_end
from fewpix.compiler.boards import list_shipped_boards, load_board
from fewpix.compiler.ip import IncompatibleModelError, pack_weights, write_rtl
from fewpix.compiler.rtl.stages import create_stage
from fewpix.compiler.rtl.tables import Table
from fewpix.compiler.sources import TOP_MODULE, list_sources, write_pipeline
from fewpix.graph.ir import Graph
from fewpix.graph.ops import Add, Conv
from graphs import build_random_model, build_small_model


def assert_lint_clean(directory, top=TOP_MODULE):
    command = [tools.find_program("verilator")[0], "--lint-only", "-Wall", "--top-module", top]
    result = subprocess.run([*command, *list_sources(directory)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "board",
    [pytest.param(x, marks=[pytest.mark.slow] * (x == "zcu104")) for x in list_shipped_boards()],
)
def test_fast_10_passes_lint(tmp_path, board):
    write_rtl(fewpix.load("fast-10"), load_board(board), 64, tmp_path)
    assert_lint_clean(tmp_path)


@pytest.mark.parametrize("seed", range(10))
def test_random_designs_pass_lint(tmp_path, seed):
    model = build_random_model(seed)
    pipeline = build_random_pipeline(model, 30, np.random.default_rng(seed))
    write_pipeline(model, pipeline, load_board(), tmp_path)
    assert_lint_clean(tmp_path)


def test_front_end_passes_lint(tmp_path):
    assert_lint_clean(front_end.write_front_end(tmp_path), front_end.TOP_MODULE)


def test_operator_without_a_stage_is_refused():
    class Subtract(Add):
        pass

    with pytest.raises(fewpix.FewpixError, match="Subtract has no entry in the RTL stage table"):
        create_stage(build_small_model().decoder, Subtract(name="difference", inputs=("y", "y")))


def test_node_names_are_sanitised_in_hdl(tmp_path):
    model = build_small_model()

    def append_hdl_text(name):
        return f'{name}"); $system("x"); //\nendmodule \u00e9'

    nodes = (
        replace(
            node, name=append_hdl_text(node.name), inputs=tuple(map(append_hdl_text, node.inputs))
        )
        for node in model.decoder
    )
    renamed_model = replace(model, name="it's a $model", decoder=Graph(tuple(nodes)))
    design = write_rtl(renamed_model, load_board(), 32, tmp_path)
    assert_lint_clean(tmp_path)
    assert "$system" not in (tmp_path / "rtl" / "fewpix_core.sv").read_text()
    assert pack_weights(model, tmp_path).design == design.identity


@pytest.mark.parametrize(
    "other_model", [build_small_model(readings=6), build_random_model(0), build_random_model(1)]
)
def test_other_network_or_higher_sampling_ratio_is_refused(tmp_path, other_model):
    write_rtl(build_small_model(), load_board(), 32, tmp_path)
    with pytest.raises(IncompatibleModelError, match="is incompatible"):
        pack_weights(other_model, tmp_path)


def test_other_weight_bit_width_is_refused(tmp_path):
    model = build_small_model()
    write_rtl(model, load_board(), 32, tmp_path)
    nodes = (
        replace(node, weight_format=replace(node.weight_format, bits=7))
        if isinstance(node, Conv) and not node.transposed
        else node
        for node in model.decoder
    )
    with pytest.raises(IncompatibleModelError, match="is incompatible"):
        pack_weights(replace(model, decoder=Graph(tuple(nodes))), tmp_path)


def test_newer_design_version_is_refused(tmp_path):
    write_rtl(build_small_model(), load_board(), 32, tmp_path)
    path = tmp_path / "design.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(fewpix.FewpixError, match="later fewpix"):
        pack_weights(build_small_model(), tmp_path)


@given(st.integers(1, 25), st.integers(1, 12), st.integers(0, 99))
def test_memory_file_and_register_writes_agree(bits, count, seed):
    fields = np.random.default_rng(seed).integers(-(1 << bits - 1), 1 << bits - 1, (3, count))
    words = [
        sum(field % (1 << bits) << bits * i for i, field in enumerate(row))
        for row in fields.tolist()
    ]
    table = Table(fields, bits)
    assert [int(line, 16) for line in table.format_memory_image().split()] == words

    shift_register, loaded_words = 0, {}
    for register, value in table.get_register_writes(5).tolist():
        if register == Register.LOAD_DATA:
            shift_register = (shift_register << 32 | value) % (1 << table.width)
        else:
            loaded_words[value] = shift_register
    assert loaded_words == dict(enumerate(words, 5 << LOAD_ADDRESS_BITS))
