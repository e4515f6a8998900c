"""How a behavior's hidden layers are shared out between its encoders and its heads.

SAC's critics take the action after the encoder, so its layers lie in the heads. So do those of
format 1. Any other network has its layers in the encoder, ahead of the memory.
"""

from torch import nn

from mla_gym.training.legacy.encoders import Format1Encoder
from mla_gym.training.models.dense import dense_layers
from mla_gym.training.models.encoders import Encoder
from mla_gym.training.models.normalization import Normalizer
from mla_gym.training.models.spec import Blueprint

AnyEncoder = Encoder | Format1Encoder


def make_normalizer(blueprint: Blueprint) -> Normalizer | None:
    """Return a new normaliser, if the settings ask for one and there are vectors to scale."""
    is_wanted = blueprint.network.normalize and blueprint.vectors
    return Normalizer(blueprint.vector_size) if is_wanted else None


def make_encoder(blueprint: Blueprint, normalizer: Normalizer | None) -> AnyEncoder:
    """Return a new encoder for one of a behavior's networks."""
    if blueprint.is_of_format_1:
        return Format1Encoder(blueprint)
    layers = blueprint.network.num_layers
    if blueprint.algorithm == "sac":
        layers = 1 if blueprint.memory_size else 0
    return Encoder(blueprint, normalizer, layers)


def make_hidden_layers(blueprint: Blueprint, inputs: int) -> tuple[nn.Sequential, int]:
    """Return the layers between an encoder and a head, which may be none, and their width."""
    network = blueprint.network
    if blueprint.is_of_format_1:
        activation = nn.Tanh if blueprint.algorithm == "ppo" else nn.ReLU
        return dense_layers(inputs, 128, 2, activation), 128
    if blueprint.algorithm == "sac":
        width = network.hidden_units
        return dense_layers(inputs, width, max(1, network.num_layers)), width
    return nn.Sequential(), inputs
