"""Introspection of the public names, and pickling and copying of models."""

import copy
import inspect
import pickle
import pydoc
import typing
from functools import cached_property

import numpy as np
import pytest

import fewpix
import fewpix.board
from graphs import build_small_model

PUBLIC_NAMES = [(module, name) for module in (fewpix, fewpix.board) for name in module.__all__]


def list_methods(cls):
    """Return the public methods of `cls`, and the getters of its properties."""
    for name, member in inspect.getmembers(cls):
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        if not name.startswith("_") and (inspect.isfunction(member) or inspect.ismethod(member)):
            yield member


@pytest.mark.parametrize(("module", "name"), PUBLIC_NAMES, ids=[name for _, name in PUBLIC_NAMES])
def test_annotations_evaluate(module, name):
    value = getattr(module, name)
    assert name in pydoc.render_doc(value, renderer=pydoc.plaintext)
    for member in (
        (value, value.__init__, *list_methods(value)) if isinstance(value, type) else [value]
    ):
        inspect.signature(member)
        typing.get_type_hints(member)


@pytest.mark.parametrize("target", ["fixed", "float"])
@pytest.mark.parametrize(
    "clone",
    [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_model_clones_after_decoding(clone, target):
    model = build_small_model()
    capture = model.measure(np.random.default_rng(0).random((12, 20)))
    expected = model.reconstruct(capture, on=target)
    np.testing.assert_array_equal(clone(model).reconstruct(capture, on=target), expected)
