"""The measurement of each tensor's quantisation loss, and the bit widths that bound the total."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewpix.graph.fixed_point import PIXEL_FORMAT, WHITE
from fewpix.graph.ir import Graph, Node
from fewpix.graph.onnx_session import OnnxSession
from fewpix.graph.ops import Add, Conv, Pointwise
from fewpix.graph.ops.channelwise import ChannelwiseNode
from fewpix.graph.ops.pointwise import MAX_INDEX_BITS
from fewpix.graph.ops.weighted import MAX_ACCUMULATOR_BOUND, WeightedNode
from fewpix.graph.passes.simplify import append_node, replace_node
from fewpix.graph.quantisation import run_quantiser
from fewpix.graph.quantiser import Quantiser, TensorKey

_MAX_BITS, _MIN_BITS = 16, 4
# The widest input of a channelwise operator that leaves its weights enough of the accumulator.
_MAX_CHANNELWISE_BITS = 13
_MAX_ROUNDS = 4
# The factor by which one more bit reduces a squared error.
_GAIN_PER_BIT = 4
# A bit is added only if it recovers this fraction of the permitted loss.
_MIN_RECOVERY = 0.01


@dataclass(frozen=True)
class LayerLoss:
    """The quantisation of one layer. Each loss is the PSNR lost if only that tensor is rounded.

    Attributes:
        name: The node's name.
        operator: The node's operator, such as "Conv".
        weight_bits: The bit width of the weights, or None if the layer has none.
        weight_loss_db: The loss from the weights and the bias, in dB.
        output_bits: The bit width of the output.
        output_loss_db: The loss from the output, in dB. It is 0 for a format that was provided.
    """

    name: str
    operator: str
    weight_bits: int | None
    weight_loss_db: float
    output_bits: int
    output_loss_db: float


class LossMeter:
    """Estimates the PSNR that a variant of a float graph loses, from the difference of the images.

    Args:
        graph: The float graph, whose output is on the scale of `PIXEL_FORMAT`.
        samples: Measurements, each (tile rows, tile columns, M).
        squared_errors: The mean squared error of `graph`, in that scale, on each sample's scene.
    """

    def __init__(
        self, graph: Graph, samples: Sequence[np.ndarray], squared_errors: Sequence[float]
    ) -> None:
        self._samples = samples
        self._images = self._decode_samples(graph)
        # A decoder that is exact to the grey level would otherwise have an infinite loss.
        self._squared_errors = np.maximum(squared_errors, PIXEL_FORMAT.step**2 / 12)

    def measure_loss(self, variant: Graph) -> float:
        """Return the mean loss in dB, without that of rounding the image to 8 bits."""
        errors = []
        for image, expected in zip(self._decode_samples(variant), self._images, strict=True):
            rounded = PIXEL_FORMAT.round_values(expected) if variant.quantised else expected
            errors.append(np.mean((image - expected) ** 2 - (rounded - expected) ** 2))
        return float(np.mean(10 * np.log10(1 + np.maximum(errors, 0) / self._squared_errors)))

    def _decode_samples(self, graph: Graph) -> list[np.ndarray]:
        session = OnnxSession(graph)
        return [session(sample)[0].clip(0, WHITE) for sample in self._samples]


def allocate_bits(
    quantiser: Quantiser,
    meter: LossMeter,
    max_loss_db: float,
    measure_actual_loss: Callable[[Graph], float],
) -> tuple[Graph, list[LayerLoss]]:
    """Return the fixed-point graph and its losses, after widening the tensors that lose the most.

    Widening stops when both the estimate of `meter` and `measure_actual_loss`, which is slower, are
    at most `max_loss_db`, or at the limits of the accumulators.
    """
    fixed = run_quantiser(quantiser)
    estimate, losses = meter.measure_loss(fixed), _measure_losses(quantiser, fixed, meter)
    for _ in range(_MAX_ROUNDS):
        if estimate > max_loss_db:
            ratio = max_loss_db / estimate
        elif (actual := measure_actual_loss(fixed)) > max_loss_db:
            # The excess is a correlation with the decoder's own error, so it is linear in the step.
            ratio = (max_loss_db / actual) ** 2
        else:
            break
        changes = _select_changes(quantiser, fixed, losses, ratio)
        changes.update(quantiser.extra_bits)
        candidate = run_quantiser(wider := replace(quantiser, extra_bits=changes))
        if (candidate_estimate := meter.measure_loss(candidate)) >= estimate:
            break
        quantiser, fixed, estimate = wider, candidate, candidate_estimate
        losses = _measure_losses(quantiser, fixed, meter)
    nodes = (fixed[node.name] for node in quantiser.graph if not node.permutes)
    return fixed, [_describe_layer(node, losses) for node in nodes]


def _measure_losses(quantiser: Quantiser, fixed: Graph, meter: LossMeter) -> dict[TensorKey, float]:
    """Return the loss from rounding each tensor alone as `fixed` does."""
    graph, losses = quantiser.graph, {}
    for node in graph:
        rounded = fixed[node.name]
        if isinstance(rounded, WeightedNode):
            rounded = replace(rounded, inputs=node.inputs, format=node.format)
            variant = replace_node(graph, node, [rounded])
            losses[TensorKey(node.name, True)] = meter.measure_loss(variant)
        if not (node.permutes or node.format) and quantiser.find_consumers(node):
            variant = append_node(graph, node, Add(name="cast", format=fixed[node.name].format))
            losses[TensorKey(node.name)] = meter.measure_loss(variant)
    return losses


def _select_changes(
    quantiser: Quantiser, fixed: Graph, losses: dict[TensorKey, float], ratio: float
) -> Counter[TensorKey]:
    """Return the changes of bit width that are predicted to reduce the total loss by `ratio`.

    Each step adds one bit. Where an accumulator is full, its other operand gives up that bit.
    """
    losses, changes = losses.copy(), Counter[TensorKey]()
    target = ratio * sum(losses.values())
    ranges = {key: _get_change_range(quantiser, fixed, key) for key in losses}
    accumulators = [_describe_accumulator(fixed, node) for node in fixed if isinstance(node, Conv)]

    def list_donors(key: TensorKey) -> set[TensorKey]:
        full = (pair for pair, spare in accumulators if sum(changes[x] for x in pair) >= spare)
        return {other for pair in full if key in pair for other in pair} - {key}

    def predict_recovery(key: TensorKey) -> float:
        donors = list_donors(key)
        steps = [(key, 1), *((donor, -1) for donor in donors)]
        if not all(changes[x] + step in ranges.get(x, ()) for x, step in steps):
            return 0
        return sum(losses[x] * (1 - _GAIN_PER_BIT**-step) for x, step in steps)

    while sum(losses.values()) > target:
        if predict_recovery(key := max(losses, key=predict_recovery)) <= _MIN_RECOVERY * target:
            break
        for changed, step in [(key, 1), *((donor, -1) for donor in list_donors(key))]:
            changes[changed] += step
            losses[changed] *= _GAIN_PER_BIT**-step
    return changes


def _get_change_range(quantiser: Quantiser, fixed: Graph, key: TensorKey) -> range:
    """Return the permitted changes of the bit width that tensor `key` has in `fixed`."""
    node, rounded, max_bits = quantiser.graph[key.name], fixed[key.name], _MAX_BITS
    if key.is_weights:
        if not (isinstance(node, Conv) and isinstance(rounded, Conv)) or node.weight_format:
            return range(0)
        bits = rounded.fixed_weight_format.bits
    elif key.name in quantiser.formats:
        return range(0)
    else:
        bits, consumers = rounded.fixed_format.bits, quantiser.find_consumers(node)
        if any(isinstance(consumer, ChannelwiseNode) for consumer in consumers):
            max_bits = _MAX_CHANNELWISE_BITS
        if any(isinstance(consumer, Pointwise) for consumer in consumers):
            max_bits = MAX_INDEX_BITS
    return range(_MIN_BITS - bits, max_bits - bits + 1)


def _describe_accumulator(fixed: Graph, node: Conv) -> tuple[tuple[TensorKey, TensorKey], int]:
    """Return the keys of the two operands, and the number of bits by which they may grow."""
    source = fixed[node.inputs[0]]
    bound = max(node.get_accumulator_bound(source.fixed_format), 1)
    while source.permutes:
        source = fixed[source.inputs[0]]
    spare_bits = math.floor(math.log2(MAX_ACCUMULATOR_BOUND / bound))
    return (TensorKey(source.name), TensorKey(node.name, True)), spare_bits


def _describe_layer(node: Node, losses: dict[TensorKey, float]) -> LayerLoss:
    return LayerLoss(
        name=node.name,
        operator=type(node).__name__,
        weight_bits=node.fixed_weight_format.bits if isinstance(node, WeightedNode) else None,
        weight_loss_db=losses.get(TensorKey(node.name, True), 0.0),
        output_bits=node.fixed_format.bits,
        output_loss_db=losses.get(TensorKey(node.name), 0.0),
    )
