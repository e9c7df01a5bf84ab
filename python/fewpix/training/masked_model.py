"""Training and quantisation of a model of the `adaptive` or the `hadamard` family."""

import numpy as np
import torch

from fewpix.core.errors import FewpixError
from fewpix.graph.masked_decoder import build_masked_graph
from fewpix.graph.masked_quantisation import equalise_masked_graph, quantise_masked_graph
from fewpix.model import Model
from fewpix.networks.bench_encoder import BenchEncoder
from fewpix.networks.masked import MaskedDecoder, MaskedGraphModule, MaskedNetwork, build_network
from fewpix.sensing.basis import BASES
from fewpix.training.fixed_point import round_to_float16
from fewpix.training.initialisation import check_network_settings
from fewpix.training.masked_loop import MaskedTrainer, sample_decoder_inputs
from fewpix.training.recipe import MASKED_FAMILIES
from fewpix.training.run import Run
from fewpix.training.scan_pool import Sensor


def train_masked_model(run: Run) -> Model:
    """Train a masked decoder and its sampling policy, and quantise the decoder."""
    recipe, basis = run.recipe, BASES[MASKED_FAMILIES[run.recipe.family]]
    check_network_settings(recipe, build_network)
    torch.manual_seed(recipe.seed)
    network = build_network(basis, **recipe.network)
    decoder = network.decoder
    assert isinstance(decoder, MaskedDecoder)
    for model in run.pretrained:
        if not model.is_adaptive or not (
            decoder.load_from_graph(model.reference) + _copy_policy(model, network)
        ):
            raise FewpixError(f"the parent {model.name} has no layers for this network")
    samples = torch.from_numpy(run.patches.sample_batch(8, 64, np.random.default_rng(0)))
    sensors = [
        Sensor(BenchEncoder(basis.operator, bench), samples) if bench else None
        for bench in run.benches
    ]

    def run_phases(quantised: bool) -> None:
        for index, (loss, sensor) in enumerate(zip(run.losses, sensors, strict=True)):
            if loss.phase.quantised == quantised:
                seed = recipe.seed, index
                run.run_phase(MaskedTrainer(network, loss, run.patches, seed, sensor), index)

    run_phases(quantised=False)
    reference = round_to_float16(build_masked_graph(decoder.export_weights(), basis))
    inputs = sample_decoder_inputs(network, run.patches, sensors[-1])
    fixed = quantise_masked_graph(reference, basis, inputs, recipe.bits)
    if recipe.phases[-1].quantised:
        module = MaskedGraphModule(fixed, equalise_masked_graph(reference, inputs))
        network = MaskedNetwork(basis, module, network.policy)
        run_phases(quantised=True)
        fixed = module.export_graph()
    policy = network.policy.export_policy()
    return Model(recipe.family, basis.operator, fixed, reference, policy=policy)


def _copy_policy(model: Model, network: MaskedNetwork) -> bool:
    """Copy the policy of `model` if its width is that of `network`'s, and return whether it is."""
    assert model.policy
    weights = {name: torch.tensor(weight) for name, weight in model.policy.weights.items()}
    if is_compatible := weights["input"].shape == network.policy.weights["input"].shape:
        network.policy.weights.load_state_dict(weights, strict=False)
    return bool(is_compatible)
