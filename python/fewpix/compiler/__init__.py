"""The compiler: a fixed-point decoder graph in, an FPGA design out, by way of hls4ml."""
