"""The forward model and its data: sensing operators, captures, calibrations and manifests."""
