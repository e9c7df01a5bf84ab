"""Simulators of the generated hardware: Verilator, the HLS C simulation and a simulated Zynq."""
