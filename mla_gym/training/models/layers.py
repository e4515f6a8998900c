"""Stacks of dense layers, their first weights, and their precision."""

import math
from collections.abc import Iterator

from torch import Tensor, nn


class RoundingLayer(nn.Module):
    """A layer whose product may be in bfloat16. Its weights stay float32.

    Attributes:
        may_round: Whether it can do without precision. One that reads an observation cannot.
        uses_bfloat16: Whether it rounds, which it never does in an export.
    """

    may_round = True
    uses_bfloat16 = False

    def rounded(self, *factors: Tensor) -> list[Tensor]:
        """Return tensors in the precision of its product."""
        rounds = self.uses_bfloat16 and self.training
        return [factor.bfloat16() if rounds else factor for factor in factors]


class InnerLayer(nn.Linear, RoundingLayer):
    """A linear layer between two others."""

    def forward(self, features: Tensor) -> Tensor:
        if not (self.uses_bfloat16 and self.training):
            return super().forward(features)
        return nn.functional.linear(*self.rounded(features, self.weight, self.bias)).float()


class Preserved(nn.Sequential):
    """Holds a user's module, whose first weights no algorithm replaces."""


def dense_layers(
    inputs: int,
    width: int,
    count: int,
    activation: type[nn.Module] = nn.SiLU,
    normalizes: bool = False,
) -> nn.Sequential:
    """Return linear layers of one width, each followed by any layer norm and the activation."""
    layers = nn.Sequential()
    for layer in range(count):
        layers.append(InnerLayer(width, width) if layer else nn.Linear(inputs, width))
        if normalizes:
            layers.append(nn.LayerNorm(width, elementwise_affine=False))
        layers.append(activation())
    return layers


def use_bfloat16(network: nn.Module) -> None:
    """Let the inner layers of a network multiply in bfloat16."""
    for layer in network.modules():
        if isinstance(layer, RoundingLayer):
            layer.uses_bfloat16 = layer.may_round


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
