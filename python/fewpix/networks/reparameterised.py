"""The base class of layers whose weights are derived from other parameters during training."""

from torch import nn


class Reparameterised(nn.Module):
    """A layer that is exported as an ordinary convolution."""

    def to_conv(self) -> nn.Module:
        """Return an ordinary convolution that computes the same function."""
        raise NotImplementedError

    def load_from_conv(self, conv: nn.Module) -> None:
        """Set the parameters to the closest approximation of `conv`, of the shape of `to_conv`."""
        raise NotImplementedError
