"""The first part of every network: from any sensors to one vector of features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mla_gym.export.layers import lstm_step
from mla_gym.specs import ObservationType
from mla_gym.training.models.attention import ROW_FEATURES, Attention
from mla_gym.training.models.cnn import Cnn, Gate
from mla_gym.training.models.dense import dense_layers
from mla_gym.training.models.inputs import Inputs
from mla_gym.training.models.normalization import Normalizer
from mla_gym.training.models.spec import Blueprint


class Encoder(nn.Module):
    """Vectors go in as they are, images through a CNN and buffers through attention.

    Dense layers follow, and then an LSTM if the behavior has a memory. Goal signals, besides being
    inputs, scale the units of the last dense layer.

    Args:
        blueprint: The behavior's networks.
        normalizer: What scales the vectors, if anything does.
        layers: The number of dense layers.

    Attributes:
        size: The number of features.
    """

    def __init__(self, blueprint: Blueprint, normalizer: Normalizer | None, layers: int) -> None:
        super().__init__()
        sensors = blueprint.sensors
        width = blueprint.network.hidden_units
        self._vectors = blueprint.vectors
        self._entity_buffers = blueprint.positions_of_rank(2)
        self._images = blueprint.positions_of_rank(3)
        self._goals = _goals_of(blueprint)
        vector_size = blueprint.vector_size
        goal_size = sum(sensors[position].shape[0] for position in self._goals)

        self.normalizer = normalizer
        self.cnns = nn.ModuleList(Cnn(sensors[at], blueprint, goal_size) for at in self._images)
        self.attentions = nn.ModuleList(
            Attention(sensors[position].shape, vector_size) for position in self._entity_buffers
        )
        self.size = vector_size + width * len(self.cnns) + 2 * ROW_FEATURES * len(self.attentions)
        self.body = dense_layers(self.size, width, layers)
        if layers:
            self.size = width
        self.gate = Gate(goal_size, self.size) if goal_size else None
        self.lstm = None
        if blueprint.memory_size:
            self.lstm = nn.LSTM(self.size, blueprint.memory_size // 2, batch_first=True)
            self.size = self.lstm.hidden_size
            _open_the_forget_gate(self.lstm)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """Return the features, and the memories after each sequence that is of full length."""
        sensors = inputs.sensors
        goal = joined([sensors[position] for position in self._goals]) if self._goals else None
        vector = (
            joined([sensors[position] for position in self._vectors]) if self._vectors else None
        )
        if self.normalizer:
            vector = self.normalizer(vector)
        parts = [] if vector is None else [vector]
        for cnn, position in zip(self.cnns, self._images, strict=True):
            parts.append(cnn(sensors[position], goal))
        for attention, position in zip(self.attentions, self._entity_buffers, strict=True):
            parts.append(attention(sensors[position], vector))
        features: Tensor = self.body(joined(parts))
        if self.gate:
            features = features * self.gate(goal)
        return _remember(self.lstm, features, inputs) if self.lstm else (features, None)


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Return batches side by side."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


def _goals_of(blueprint: Blueprint) -> list[int]:
    """Return the positions of the vectors that scale layers."""
    if blueprint.network.goal_conditioning_type == "none":
        return []
    kinds = [sensor.observation_type for sensor in blueprint.sensors]
    return [at for at in blueprint.vectors if kinds[at] is ObservationType.GOAL_SIGNAL]


def _open_the_forget_gate(lstm: nn.LSTM) -> None:
    """Add 1 to both of its biases, as ML-Agents does. A new LSTM then keeps 88% of its cell a step.

    With a half, a cue would fade to a thousandth in ten steps, and so would its gradient.
    """
    forget_gate = slice(lstm.hidden_size, 2 * lstm.hidden_size)  # torch's order is i, f, g, o
    for name in ("bias_ih_l0", "bias_hh_l0"):
        lstm.get_parameter(name).data[forget_gate] += 1


def _remember(lstm: nn.LSTM, features: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Run an LSTM from the memories at the start of each sequence."""
    assert inputs.memories is not None
    state = inputs.memories[:, : lstm.hidden_size], inputs.memories[:, lstm.hidden_size :]
    if inputs.filled is None:
        hidden, cell = lstm_step(features, state, *lstm.all_weights[0])
        return hidden, torch.cat([hidden, cell], 1)
    # Indexing by the mask itself would make a GPU stop and count its steps.
    places = (~inputs.filled).flatten().argsort(stable=True)[: len(features)]
    padded = features.new_zeros(inputs.filled.numel(), features.shape[1])
    sequences = padded.index_copy(0, places, features).view(*inputs.filled.shape, -1)
    outputs, last = lstm(sequences, tuple(part[None].contiguous() for part in state))
    return outputs.flatten(0, 1).index_select(0, places), torch.cat(last, 2)[0]
