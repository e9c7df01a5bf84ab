"""Models as differentiable PyTorch modules, and as operators and reconstructors of deepinv."""
