"""Checkpoints: the state of one training phase, in a safetensors file."""

from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from fewpix.core.errors import FewpixError
from fewpix.core.files import open_atomic
from fewpix.training.optimiser import Optimiser

# The version is hashed into a checkpoint's name, so a file of another format is never loaded.
FORMAT_VERSION = 2
# Prefixes of the stored tensor names.
_NETWORK_PREFIX, _OPTIMISER_PREFIX = "system:", "optimiser:"


def save_checkpoint(path: Path, step: int, network: nn.Module, optimiser: Optimiser) -> None:
    """Write the state after `step` completed steps to `path`, atomically."""
    tensors = network.state_dict(prefix=_NETWORK_PREFIX) | optimiser.get_state(_OPTIMISER_PREFIX)
    tensors["step"] = torch.tensor(step)
    with open_atomic(path) as temporary_path:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary_path)


def load_checkpoint(path: Path, network: nn.Module, optimiser: Optimiser) -> int:
    """Restore the state from `path` if it exists, and return the number of completed steps."""
    if not path.exists():
        return 0
    try:
        tensors = load_file(path)
    except SafetensorError as error:
        raise FewpixError(f"the checkpoint {path} is damaged; delete it to restart") from error
    network_state, optimiser_state = (
        {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
        for prefix in (_NETWORK_PREFIX, _OPTIMISER_PREFIX)
    )
    network.load_state_dict(network_state)
    optimiser.load_state(optimiser_state)
    return int(tensors["step"])


def remove_checkpoints(directory: Path) -> None:
    """Delete the checkpoints in `directory`, and then the directory unless it has other files."""
    for path in directory.glob(f"phase*-{'[0-9a-f]' * 12}.safetensors"):
        path.unlink()
    with suppress(OSError):
        directory.rmdir()
