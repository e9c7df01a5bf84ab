"""The acquisition front end on the FPGA: its register map, its NumPy model and its driver."""
