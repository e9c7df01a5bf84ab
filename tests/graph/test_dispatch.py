"""Each backend has an entry for every operator, and raises on an operator that has none."""

import numpy as np
import pytest
import torch

from fewpix.core.errors import FewpixError
from fewpix.graph.ir import Graph
from fewpix.graph.ops import OPERATORS, Add, Input
from fewpix.graph.quantisation import quantise_graph
from fewpix.graph.quantiser import QUANTISATION_RULES, Bits
from fewpix.graph.to_onnx import ONNX_OPERATORS, to_onnx
from fewpix.inference.to_litert import LITERT_OPERATORS, to_litert
from fewpix.networks.graph_module import TORCH_OPERATORS, GraphModule

TABLES = [QUANTISATION_RULES, ONNX_OPERATORS, LITERT_OPERATORS, TORCH_OPERATORS]


class Subtract(Add):
    """An unregistered operator, which an `isinstance` check would dispatch as Add."""


GRAPH = Graph((Input(name="y", channels=1), Subtract(name="image", inputs=("y", "y"))))
BACKENDS = {
    "ONNX": lambda: to_onnx(GRAPH),
    "LiteRT": lambda: to_litert(GRAPH, (1, 1)),
    "PyTorch": lambda: GraphModule(GRAPH)(torch.zeros(1, 1, 1, 1)),
}


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_table_has_every_operator(table):
    assert set(table.handlers) == set(OPERATORS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_backend_rejects_unknown_operator(backend):
    with pytest.raises(FewpixError, match=f"Subtract has no entry in the {backend} table"):
        BACKENDS[backend]()


def test_quantisation_rejects_unknown_operator(monkeypatch):
    # Calibration runs the graph in ONNX Runtime before any rule is looked up.
    monkeypatch.setitem(ONNX_OPERATORS.handlers, Subtract, ONNX_OPERATORS.handlers[Add])
    with pytest.raises(FewpixError, match="Subtract has no entry in the quantisation table"):
        quantise_graph(GRAPH, [np.ones((2, 2, 1))], 1, Bits())
