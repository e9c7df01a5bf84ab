"""The pipeline and the netlist of a `TensorGraph`, whose output is not an 8-bit image."""

import math
from dataclasses import replace

from fewpix.compiler.rtl.netlist import Instance, Netlist
from fewpix.compiler.rtl.pipeline import Pipeline
from fewpix.compiler.rtl.schedule import count_frame_cycles, get_frame_period
from fewpix.sensing.operator import Tiling

# A tensor is a frame of one tile, so the HEIGHT and WIDTH registers keep their reset value of 1.
TENSOR_TILING, TENSOR_FRAME = Tiling(1), (1, 1)


class TensorPipeline(Pipeline):
    """A pipeline that outputs one 16-bit value in each beat."""

    @property
    def pixel_lanes(self) -> int:
        """The number of bytes in one beat of the output stream."""
        return 2

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """The (rows, columns, channels) of the output."""
        shape = self.graph.shapes[self.graph.output.name]
        return *shape.get_size(TENSOR_FRAME), shape.channels

    def estimate_cycles(self) -> tuple[int, int]:
        """Return the cycles from first input to last output, and those between two tensors."""
        size, value_count = self.output_shape[:2], math.prod(self.output_shape)
        # With this stride the whole output is in the first tile.
        latency = count_frame_cycles(replace(self, tiling=Tiling(max(size))), size)
        interval = math.ceil(get_frame_period(self, TENSOR_FRAME))
        return max(latency, value_count), max(interval, value_count)


class TensorNetlist(Netlist):
    """The netlist of a `TensorPipeline`."""

    pipeline: TensorPipeline

    def _build_pixel_packer(self) -> Instance:
        output = self.pipeline.stages[self.pipeline.graph.output.name]
        parameters = output.get_format_parameters(output.node.name)
        parameters |= {"LANES": output.config.lanes, "COUNT": math.prod(self.pipeline.output_shape)}
        ports = super()._build_pixel_packer().ports
        for port in ("height", "width", "last_row", "last_column", "m_axis_tuser"):
            del ports[port]
        return Instance("fewpix_tensor_packer", "values", parameters, ports)
