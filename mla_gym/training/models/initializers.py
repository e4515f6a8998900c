"""The first weights of a network's linear layers and convolutions. Their biases start at 0."""

import math
from collections.abc import Iterator

from torch import Tensor, nn


def initialize_orthogonally(network: nn.Module, gain: float) -> None:
    """Draw orthogonal weights, as is usual for PPO."""
    for weight in _clear_biases(network):
        nn.init.orthogonal_(weight, gain)


def initialize_normally(network: nn.Module, gain: float) -> None:
    """Draw weights by which a layer multiplies the spread of its inputs by `gain`.

    A gain of the root of 2 makes up for what the activation takes away (He et al., 2015).
    """
    for weight in _clear_biases(network):
        nn.init.normal_(weight, std=gain / math.sqrt(max(1, weight[0].numel())))


def _clear_biases(network: nn.Module) -> Iterator[Tensor]:
    """Set each layer's bias to 0, and yield its weight."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
            yield layer.weight
