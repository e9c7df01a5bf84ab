import pytest

from fewpix.compiler.planner.search import plan_pipeline


@pytest.fixture
def plan_model():
    """Return a function that calls `plan_pipeline` with the graph and tiling of a model."""

    def plan(model, board, *widths, **options):
        return plan_pipeline(model.decoder, model.sensing.tiling, board, *widths, **options)

    return plan
