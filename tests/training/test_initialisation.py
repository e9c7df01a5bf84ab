"""The shipped recipes' networks, against the layers that the shipped models store."""

import numpy as np
import pytest
from torch import nn

from fewpix.core import assets
from fewpix.graph.ops import Conv
from fewpix.networks.export import copy_for_inference
from fewpix.training.initialisation import initialise_network
from fewpix.training.loop import Autoencoder
from fewpix.training.optimiser import Optimiser
from fewpix.training.recipe import read_recipe
from round_trip import load_shipped


@pytest.fixture(
    scope="module", params=["fast-10", "best-10", "sharp-4", "dmd-10", "aefdr-4", "pcs-mse-4"]
)
def initialised(request):
    """Return a shipped model, its recipe, and the recipe's network initialised from the model."""
    model, (recipe, _) = (
        load_shipped(request.param),
        read_recipe(assets.MODELS / f"{request.param}.toml"),
    )
    return model, recipe, Autoencoder(*initialise_network(recipe, [model]))


def get_stored_weights(model):
    """Return the weights of the float graph by layer name, in PyTorch's axis order."""
    convs = [node for node in model.reference if isinstance(node, Conv)]
    # Repeated applications of one layer are stored with trailing underscores.
    return {
        n.name.rstrip("_"): n.weight.swapaxes(0, 1) if n.transposed else n.weight for n in convs
    }


def get_network_weights(network):
    """Return the weights of the decoder's convolutions by layer name."""
    layers = copy_for_inference(network.decoder).named_modules()
    return {
        name: layer.weight.detach().numpy()
        for name, layer in layers
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
    }


def test_recipe_network_has_stored_layer_names_and_shapes(initialised):
    model, _, network = initialised
    expected = {name: weight.shape for name, weight in get_stored_weights(model).items()}
    assert {name: weight.shape for name, weight in get_network_weights(network).items()} == expected


def test_every_layer_is_initialised_from_pretrained_model(initialised):
    model, _, network = initialised
    weights = get_network_weights(network)
    for name, expected in get_stored_weights(model).items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-6, err_msg=name)


def test_layer_rates_match_layer_names(initialised):
    _, recipe, network = initialised
    for phase in recipe.phases:
        if not phase.quantised:
            # The constructor raises FewpixError if a key of `layer_rates` matches no layer.
            assert Optimiser(network, phase).base_rates
