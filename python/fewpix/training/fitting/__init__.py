"""Fitting a decoder to custom kernels or to a bench, within a time limit."""
