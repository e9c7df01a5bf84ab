"""Running Yosys and Vivado, and installing a design in its output directory."""
