"""The Gaussian image prior, decoders that need no training, and measurement residuals."""
