"""The network that chooses actions. It is all that a worker and an export need."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mla_gym.training.models.distributions import Distribution
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.parts import make_encoder, make_hidden_layers, make_normalizer
from mla_gym.training.models.spec import Blueprint

LOG_STD_RANGE = (-20, 2)
"""The bounds of a log deviation that a layer computes."""

_FIRST_LOG_STD = -1.0  # so that few draws are clipped at first


class Outputs(NamedTuple):
    """An actor's outputs for a batch.

    Attributes:
        scores: The means of the continuous actions, and then the logits of all branches. For DQN,
            those are the values of the choices.
        log_std: The log deviations of the continuous actions, if there are any.
        memories: Those after each step or sequence, if it has a memory.
        features: What the encoder gave, for a critic that shares it.
    """

    scores: Tensor
    log_std: Tensor | None
    memories: Tensor | None
    features: Tensor


class Actor(nn.Module):
    """An encoder and a head. The deviations are parameters, or for SAC the outputs of a layer."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        actions = blueprint.actions
        layout = replace(blueprint, algorithm="ppo") if blueprint.has_ppos_layers else blueprint
        self.encoder = make_encoder(layout, make_normalizer(blueprint))
        self.hidden, width = make_hidden_layers(layout, self.encoder.size)
        self.head = nn.Linear(width, actions.continuous_size + actions.mask_size)
        self.log_std: nn.Linear | nn.Parameter | None
        if not actions.continuous_size:
            self.log_std = None
        elif blueprint.algorithm == "sac":
            self.log_std = nn.Linear(width, actions.continuous_size)
        else:
            self.log_std = nn.Parameter(torch.full((actions.continuous_size,), _FIRST_LOG_STD))

    def forward(self, inputs: Inputs) -> Outputs:
        features, memories = self.encoder(inputs)
        hidden = self.hidden(features)
        log_std = self.log_std
        if isinstance(log_std, nn.Linear):
            return Outputs(
                self.head(hidden), log_std(hidden).clamp(*LOG_STD_RANGE), memories, features
            )
        return Outputs(self.head(hidden), log_std, memories, features)

    def distribution(self, outputs: Outputs, masks: Tensor | None) -> Distribution:
        """Return the odds of the actions."""
        return Distribution(self.blueprint.actions, outputs.scores, outputs.log_std, masks)
