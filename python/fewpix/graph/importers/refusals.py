"""The report of a decoder's unsupported nodes, with a suggested rewrite for each kind."""

from collections import defaultdict

from fewpix.core.errors import FewpixError
from fewpix.graph.onnx_reader import OnnxNode

_DEFAULT_SUGGESTION = "express it with convolutions, pooling and elementwise operators"
# The suggestions for causes that contain these words, which take precedence.
_CAUSE_SUGGESTIONS = {
    "does not divide": "upsample to pixels first, or use tiles whose side the stride divides",
    "arrangement": (
        "rearrange only by shuffles of pixels or channels, slices and repeats, and export for a "
        "fixed size"
    ),
}
# The suggestions for ONNX operator types, which are separated by spaces.
_SUGGESTIONS = {
    "InstanceNormalization GroupNormalization LayerNormalization RMSNormalization LRN "
    "LpNormalization MeanVarianceNormalization BatchNormalization": (
        "use batch normalisation in evaluation mode, whose statistics are constant"
    ),
    "GlobalAveragePool GlobalMaxPool GlobalLpPool ReduceMean ReduceSum ReduceMax ReduceMin "
    "ReduceL1 ReduceL2": (
        "the image is streamed, so pool over a window; to reduce channels, use a 1x1 convolution"
    ),
    "Softmax LogSoftmax Hardmax Attention": "gate with a Sigmoid and a Mul instead",
    "Resize": (
        "scale the rows and the columns by an integer or its reciprocal, with align_corners=False"
    ),
    "AveragePool": "use count_include_pad=True and ceil_mode=False",
    "MaxPool": "use no dilation and no indices; to unpool, use nearest-neighbour upsampling",
    "MaxUnpool GridSample DeformConv Col2Im": "use a transposed convolution or a pixel shuffle",
    "Gemm MatMul Einsum": "multiply each tile's or each position's values by a constant matrix",
    "Conv ConvTranspose": "use a two-dimensional convolution with constant weights",
    "Pad": "pad only the rows and the columns, with zeros, the edge or a reflection",
    "Concat": "concatenate feature maps along the channels; for a border, use Pad",
    "Add Sub Mul Div": "use tensors of one size, or a constant with one value for each channel",
    "Where Greater GreaterOrEqual Less LessOrEqual Equal Cast Round Ceil": (
        "stay in floating point, with Relu, Clip, Max, Min, Sign or Floor"
    ),
    "If Loop Scan LSTM GRU RNN": "unroll it to a fixed number of layers",
    "DFT STFT": "use a convolution with the basis functions of a tile",
    "QuantizeLinear DequantizeLinear QLinearConv ConvInteger": (
        "export the float network, or QONNX with Brevitas's export_qonnx"
    ),
    "Quant": "use 2 to 16 bits, and round to the nearest integer",
}


def build_refusal(failures: list[tuple[OnnxNode, FewpixError]]) -> FewpixError:
    """Return one error that names each node of `failures`. Equal causes are stated once."""
    labels = defaultdict(list)
    for node, error in failures:
        # The message starts with the name of a node.
        labels[node.op_type, str(error).partition(": ")[2] or str(error)].append(repr(node.label))
    parts = (
        f"{op_type} node{'s' * (len(names) > 1)} {', '.join(names)}: {cause}; "
        f"{_get_suggestion(op_type, cause)}."
        for (op_type, cause), names in labels.items()
    )
    count = f"{len(failures)} unsupported node{'s' * (len(failures) > 1)}"
    return FewpixError(f"the decoder has {count}. {' '.join(parts)}")


def _get_suggestion(op_type: str, cause: str) -> str:
    matches = [text for words, text in _CAUSE_SUGGESTIONS.items() if words in cause]
    matches += [text for types, text in _SUGGESTIONS.items() if op_type in types.split()]
    return matches[0] if matches else _DEFAULT_SUGGESTION
