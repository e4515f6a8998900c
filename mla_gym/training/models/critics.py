"""The critics of PPO and POCA. Each gives a column for each reward signal."""

import math
from collections.abc import Collection

import torch
from torch import Tensor, nn

from mla_gym.training.models.encoders import Encoder, make_encoder, make_head_layers
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.layers import dense_layers
from mla_gym.training.models.normalization import Normalizer
from mla_gym.training.models.spec import ModelSpec

_ATTENTION_HEADS = 4


class Heads(nn.ModuleDict):
    """A linear layer for each signal, under its name. So a resumed run may have other signals."""

    def __init__(self, signals: Collection[str], inputs: int, outputs: int = 1) -> None:
        super().__init__({name: nn.Linear(inputs, outputs) for name in signals})

    def forward(self, features: Tensor) -> Tensor:
        """Return the heads' outputs side by side."""
        return torch.cat([head(features) for head in self.values()], 1)


class ValueCritic(nn.Module):
    """Gives the value of an observation.

    Args:
        model_spec: The behavior's networks.
        encoder: Its own, or the actor's.
        signals: The names of the reward signals.
    """

    def __init__(self, model_spec: ModelSpec, encoder: Encoder, signals: Collection[str]) -> None:
        super().__init__()
        self.encoder = encoder
        self.hidden, width = make_head_layers(
            model_spec, encoder.size, model_spec.critic_layers.head
        )
        self.heads = Heads(signals, width)

    def forward(self, inputs: Inputs, features: Tensor | None = None) -> Tensor:
        """Return (batch, signals). Give the encoder's `features` if they are at hand."""
        if features is None:
            features, _ = self.encoder(inputs.for_critic())
        values: Tensor = self.heads(self.hidden(features))
        return values


class MemberAttention(nn.MultiheadAttention):
    """Lets the members of each team attend to each other."""

    def among(self, members: Tensor, is_present: Tensor) -> Tensor:
        """Do what `forward` does, without the copies that take a fifth of its time on small teams.

        Args:
            members: (teams, places, features).
            is_present: (teams, places), True for the members that may be attended to.
        """
        projected = nn.functional.linear(members, self.in_proj_weight, self.in_proj_bias)
        by_head = torch.unflatten(projected, 2, (3 * self.num_heads, -1))
        queries, keys, values = (part.transpose(1, 2) for part in by_head.chunk(3, 2))
        attended = nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_present[:, None, None]
        )
        mixed: Tensor = self.out_proj(attended.transpose(1, 2).flatten(2))
        return mixed


class TeamCritic(nn.Module):
    """Gives POCA's two estimates, by attention over a team's living members.

    The value sees the observation of each. The baseline also sees the teammates' actions, and so
    lacks only the agent's own. It has no LSTM: with each observation it gets what that member's
    actor remembers.
    """

    def __init__(
        self, model_spec: ModelSpec, normalizer: Normalizer | None, signals: Collection[str]
    ) -> None:
        super().__init__()
        network = model_spec.network
        width = _ATTENTION_HEADS * math.ceil(network.hidden_units / _ATTENTION_HEADS)
        self.encoder = make_encoder(model_spec.without_memory(network), normalizer, layers=0)
        size = self.encoder.size + model_spec.memory_size
        self.observing = dense_layers(size, width, 1)
        self.acting = dense_layers(size + model_spec.action_size, width, 1)
        self.attention = MemberAttention(width, _ATTENTION_HEADS)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.hidden = dense_layers(width + 1, width, max(1, network.num_layers))
        self.heads = Heads(signals, width)

    def forward(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Return the values and the baselines, each (batch, signals)."""
        assert inputs.teams
        members, actions, places, is_present = inputs.teams
        features, _ = self.encoder(members)  # (members, features), each member once
        if members.memories is not None:
            features = torch.cat([features, members.memories], 1)
        # Both are (batch, places, width). The agent itself has the first place.
        observing = nn.functional.embedding(places, self.observing(features))
        acting = nn.functional.embedding(places, self.acting(torch.cat([features, actions], 1)))
        counterfactual = torch.cat([observing[:, :1], acting[:, 1:]], 1)
        # One pass over twice the batch gives both estimates.
        both = self._estimate(torch.cat([observing, counterfactual]), is_present.repeat(2, 1))
        return both.chunk(2)

    def _estimate(self, entities: Tensor, is_present: Tensor) -> Tensor:
        entities = self.norm(entities)
        attended = self.attention.among(entities, is_present)
        counts = is_present.sum(1, keepdim=True)
        means = (self.norm(entities + attended) * is_present[..., None]).sum(1) / counts
        estimates: Tensor = self.heads(self.hidden(torch.cat([means, counts.log()], 1)))
        return estimates
