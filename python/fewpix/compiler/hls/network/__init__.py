"""The `Fewpix` backend for a network with no sensing, whose formats are hls4ml's precisions."""
