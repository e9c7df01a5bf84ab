"""The encoders and decoders of each model family, as PyTorch modules."""
