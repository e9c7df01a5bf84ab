"""The operators, one to a module.

Each module defines a `Node` subclass with its shape inference, receptive field and format checks,
and registers the operator's quantisation rule and ONNX importer.
"""

from fewpix.graph.ops.add import Add
from fewpix.graph.ops.block_transform import BlockTransform
from fewpix.graph.ops.channel_slice import ChannelSlice
from fewpix.graph.ops.concat import Concat
from fewpix.graph.ops.conv import Conv
from fewpix.graph.ops.depth_to_space import DepthToSpace
from fewpix.graph.ops.depthwise_conv import DepthwiseConv
from fewpix.graph.ops.input import Input
from fewpix.graph.ops.max_pool import MaxPool
from fewpix.graph.ops.multiply import Multiply
from fewpix.graph.ops.pad import Pad
from fewpix.graph.ops.parametric_relu import ParametricRelu
from fewpix.graph.ops.pointwise import Pointwise
from fewpix.graph.ops.space_to_depth import SpaceToDepth

# Every backend's dispatch table must have an entry for each of these.
OPERATORS = (
    Input,
    Conv,
    BlockTransform,
    Add,
    Multiply,
    Concat,
    ChannelSlice,
    DepthToSpace,
    SpaceToDepth,
    Pointwise,
    ParametricRelu,
    DepthwiseConv,
    MaxPool,
    Pad,
)
