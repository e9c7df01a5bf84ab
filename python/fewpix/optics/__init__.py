"""The optical bench: SLM patterns, acquisition, demodulation, calibration and simulation."""
