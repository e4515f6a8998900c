"""The network that chooses actions. It is all that a worker and an export need."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mla_gym.training.models.distributions import Distribution
from mla_gym.training.models.encoders import make_encoder, make_head_layers
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.normalization import make_normalizer
from mla_gym.training.models.spec import ModelSpec
from mla_gym.training.models.values import ChoiceValues

_LOG_STD_RANGE = (-20, 2)  # of a log deviation that a layer computes
_FIRST_LOG_STD = -1.0  # of one that is a parameter, so that few actions are clipped at first


class ActorOutputs(NamedTuple):
    """An actor's outputs for a batch.

    Attributes:
        head: (batch, continuous actions + discrete choices). The means come first, and then the
            logits of all branches. For DQN, the logits are the values of the choices.
        log_std: The log deviations of the continuous actions, if there are any.
        memories: The memory after each step or sequence, if the actor has one.
        features: What the encoder gave, for a critic that shares it.
    """

    head: Tensor
    log_std: Tensor | None
    memories: Tensor | None
    features: Tensor


class Actor(nn.Module):
    """An encoder and a head, whose outputs are the parameters of an action distribution."""

    def __init__(self, model_spec: ModelSpec) -> None:
        super().__init__()
        self.model_spec = model_spec
        actions = model_spec.actions
        layers = model_spec.actor_layers
        self.encoder = make_encoder(model_spec, make_normalizer(model_spec), layers.encoder)
        self.hidden, width = make_head_layers(model_spec, self.encoder.size, layers.head)
        self.head = (
            nn.Linear(width, actions.continuous_size + actions.mask_size)
            if model_spec.distribution.is_stochastic
            else ChoiceValues(width, actions.mask_size, model_spec.has_categorical_values)
        )
        self.log_std: nn.Linear | nn.Parameter | None
        if not actions.continuous_size:
            self.log_std = None
        elif model_spec.distribution.computes_log_std:
            self.log_std = nn.Linear(width, actions.continuous_size)
        else:
            self.log_std = nn.Parameter(torch.full((actions.continuous_size,), _FIRST_LOG_STD))

    def forward(self, inputs: Inputs) -> ActorOutputs:
        features, memories = self.encoder(inputs)
        hidden = self.hidden(features)
        head = self.head(hidden)
        if isinstance(self.log_std, nn.Linear):
            log_std = self.log_std(hidden).clamp(*_LOG_STD_RANGE)
            return ActorOutputs(head, log_std, memories, features)
        return ActorOutputs(head, self.log_std, memories, features)

    def distribution(self, inputs: Inputs, outputs: ActorOutputs | None = None) -> Distribution:
        """Return the distribution of the actions. Give `outputs` if the actor has run already."""
        outputs = outputs or self(inputs)
        actions = self.model_spec.actions
        return self.model_spec.distribution(actions, outputs.head, outputs.log_std, inputs.masks)
