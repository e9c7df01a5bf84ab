"""A simulated Zynq board around the Verilated IP, which the unmodified pynq package drives.

`environment` and `handoff` run on the host. The other modules run in pynq's Python environment,
which has only NumPy, pynq and pynq's dependencies.
"""
