"""The translation of each graph operator to and from hls4ml.

An operator has an entry in `LOWERING` and one in `RECOVERY`. If hls4ml has no equivalent layer, it
also has a `CustomLayer` here and a C++ function in hw/hls.
"""

from fewpix.compiler.hls.operators import block_transform, builtin, channelwise, conv, layout
from fewpix.compiler.hls.operators.tables import LOWERING, RECOVERY

__all__ = ["LOWERING", "RECOVERY", "block_transform", "builtin", "channelwise", "conv", "layout"]
