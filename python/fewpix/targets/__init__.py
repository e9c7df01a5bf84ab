"""The execution targets of a decoder: fixed, float, hls, rtl, sim-board and board."""
