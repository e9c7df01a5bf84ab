"""Scan a scene through the front end, and record each round: SCENE.npy RATIO OUTPUT.npz."""

import sys

import numpy as np
from simulated_slm import DARK, SimulatedSlm

from fewpix.board import Decoder, Levels

# The ADC code of an open white pixel, at which no lapped pattern saturates.
WHITE = 8

scene_path, ratio, output_path = sys.argv[1:]
with Decoder(".", timeout=600) as decoder:
    slm, levels = SimulatedSlm(np.load(scene_path), WHITE), Levels(WHITE, dark=(DARK, DARK))
    front_end = slm.connect_front_end(decoder, levels, trigger="confirm")
    scan, arrays = front_end.start_scan(float(ratio)), {}
    while (indices := scan.request_indices()) is not None:
        values = front_end.measure_request(indices)
        arrays |= {f"indices{scan.round_count}": indices, f"values{scan.round_count}": values}
        scan.submit_measurements(values)
    np.savez(output_path, image=scan.get_image(), round_count=scan.round_count, **arrays)
