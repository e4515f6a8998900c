"""A network's tensors as named arrays, which is how they are stored and sent."""

from collections.abc import Mapping

import torch
from torch import nn

from mla_gym.steps import Array


def weights_of(network: nn.Module) -> dict[str, Array]:
    """Return a copy of a network's parameters and statistics."""
    return {name: values.numpy(force=True).copy() for name, values in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, Array]) -> None:
    """Do the reverse of `weights_of`, or raise `RuntimeError` if a name or a shape differs."""
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})


def load_if_it_fits(network: nn.Module, weights: Mapping[str, Array]) -> bool:
    """Load weights that have the names and the shapes of a network's, and tell whether they do.

    A critic's heads may differ. One that the weights lack stays as it is.
    """
    own = weights_of(network)
    heads = {name: weights.get(name, values) for name, values in own.items() if _is_of_a_head(name)}
    weights = {name: values for name, values in weights.items() if not _is_of_a_head(name)} | heads
    if _shapes_of(weights) != _shapes_of(own):
        return False
    load_weights(network, weights)
    return True


def part_of(arrays: Mapping[str, Array], name: str) -> dict[str, Array]:
    """Return the arrays whose names begin with a name and a dot, without that beginning."""
    start = f"{name}."
    return {
        key.removeprefix(start): values for key, values in arrays.items() if key.startswith(start)
    }


def as_part(name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Do the reverse of `part_of`."""
    return {f"{name}.{key}": values for key, values in arrays.items()}


def _is_of_a_head(name: str) -> bool:
    return "heads" in name.split(".")


def _shapes_of(arrays: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in arrays.items()}
