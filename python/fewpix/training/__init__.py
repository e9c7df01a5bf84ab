"""Training a model from a recipe, and fitting a decoder to custom kernels or to a bench."""
