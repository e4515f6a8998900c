"""Stacks of dense layers, their first weights, and their precision."""

import math
from collections.abc import Iterator

from torch import Tensor, nn


class InnerLayer(nn.Linear):
    """A layer between two others. So it neither reads an observation nor gives an output.

    Attributes:
        uses_bfloat16: Whether it rounds to that for its product, except in an export. Its weights
            stay float32.
    """

    uses_bfloat16 = False

    def forward(self, features: Tensor) -> Tensor:
        if not (self.uses_bfloat16 and self.training):
            return super().forward(features)
        rounded = (tensor.bfloat16() for tensor in (features, self.weight, self.bias))
        return nn.functional.linear(*rounded).float()


class Preserved(nn.Sequential):
    """Holds a user's module, whose first weights no algorithm replaces."""


def dense_layers(
    inputs: int, width: int, count: int, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    """Return linear layers of one width, each followed by the activation."""
    layers = nn.Sequential()
    for layer in range(count):
        layers.append(InnerLayer(width, width) if layer else nn.Linear(inputs, width))
        layers.append(activation())
    return layers


def use_bfloat16(network: nn.Module) -> None:
    """Let the inner layers of a network multiply in bfloat16."""
    for layer in network.modules():
        if isinstance(layer, InnerLayer):
            layer.uses_bfloat16 = True


def initialize_orthogonally(network: nn.Module, gain: float) -> None:
    """Give linear layers and convolutions orthogonal weights, as is usual for PPO."""
    for weight in _clear_biases(network):
        nn.init.orthogonal_(weight, gain)


def initialize_normally(network: nn.Module, gain: float) -> None:
    """Draw weights by which a layer multiplies the spread of its inputs by `gain`.

    A gain of the root of 2 makes up for what the activation takes away (He et al., 2015).
    """
    for weight in _clear_biases(network):
        nn.init.normal_(weight, std=gain / math.sqrt(max(1, weight[0].numel())))


def _clear_biases(network: nn.Module) -> Iterator[Tensor]:
    """Set each layer's bias to 0, and yield its weight. A user's own layers are left alone."""
    preserved = [module for module in network.modules() if isinstance(module, Preserved)]
    users_layers = {layer for module in preserved for layer in module.modules()}
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer not in users_layers:
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
            yield layer.weight
