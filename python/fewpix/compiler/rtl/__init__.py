"""The SystemVerilog backend: a pipeline of streaming stages, its schedule and its netlist."""
