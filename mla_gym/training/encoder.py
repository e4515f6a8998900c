"""The body of every network: from any sensors to one vector of features, with or without memory.

Checkpoints name this module's classes and their weights, so both must stay as they are.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from mla_gym.export.layers import attend, lstm_step
from mla_gym.specs import ObservationSpec, ObservationType

NORMAL_LIMIT = 5
"""How many deviations from its mean a normalised value may lie."""

# For each convolution: channels, kernel and stride.
_CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "match3": [(35, 3, 3), (144, 3, 1)],
    "resnet": [(16, 3, 2), (32, 3, 2), (32, 3, 2)],
    "fully_connected": [],
}
_FOR_SMALL_IMAGES = [(32, 3, 1), (32, 3, 1)]
_HEADS = 4
_ROW_FEATURES = 64


class Encoder(BaseFeaturesExtractor):
    """Vectors go in as they are, images through a CNN and buffers through attention.

    Args:
        observation_space: The policy's, in which SB3 may have put the images' channels first.
        sensors: Each part of that space as the env has it, named by its key.
        normalize: Whether vectors are brought to a mean of 0 and a variance of 1.
        width: The size of each hidden layer.
        layers: How many of those follow the sensors' own.
        images: The kind of CNN, by its name in a trainer file.
        heeds_goals: Whether goal signals, besides being inputs, scale the channels of each CNN's
            first layer and the units of the last hidden layer.
        memory_size: The size of an LSTM's two states together, or 0 for none.
    """

    def __init__(
        self,
        observation_space: Any,
        *,
        sensors: Sequence[ObservationSpec],
        normalize: bool,
        width: int,
        layers: int,
        images: str,
        heeds_goals: bool,
        memory_size: int,
    ) -> None:
        vectors, buffers, pictures = ([s for s in sensors if len(s.shape) == n] for n in (1, 2, 3))
        vector_size = sum(sensor.shape[0] for sensor in vectors)
        size = vector_size + width * len(pictures) + 2 * _ROW_FEATURES * len(buffers)
        body_size = width if layers else size
        super().__init__(observation_space, memory_size // 2 or body_size)
        self._sensors = sensors
        self._vector_names = [sensor.name for sensor in vectors]
        self._picture_names = [sensor.name for sensor in pictures]
        self._buffer_names = [sensor.name for sensor in buffers]
        goals = [s for s in vectors if s.observation_type is ObservationType.GOAL_SIGNAL]
        self._goal_names = [sensor.name for sensor in goals if heeds_goals]
        goal_size = sum(sensor.shape[0] for sensor in goals) if heeds_goals else 0
        self.normalizer = Normalizer(vector_size) if normalize and vector_size else None
        self.cnns = nn.ModuleList(_Cnn(sensor, images, width, goal_size) for sensor in pictures)
        self.attentions = nn.ModuleList(_Attention(s.shape, vector_size) for s in buffers)
        self.body = nn.Sequential()
        for layer in range(layers):
            self.body.extend([nn.Linear(width if layer else size, width), nn.SiLU()])
        self.gate = _Gate(goal_size, body_size) if goal_size else None
        self.lstm = nn.LSTM(body_size, memory_size // 2, batch_first=True) if memory_size else None

    @property
    def is_dense(self) -> bool:
        """Whether it does no more than normalise vectors and pass them through `body`."""
        return len(self._vector_names) == len(self._sensors) and not (self.gate or self.lstm)

    def forward(self, observations: Any) -> Tensor:
        parts = self._by_name(observations)
        features = []
        vector = None
        if self._vector_names:
            vector = _joined([parts[name] for name in self._vector_names])
            vector = self.normalizer(vector) if self.normalizer else vector
            features.append(vector)
        goal = _joined([parts[name] for name in self._goal_names]) if self.gate else None
        for cnn, name in zip(self.cnns, self._picture_names, strict=True):
            features.append(cnn(parts[name], goal))
        for attention, name in zip(self.attentions, self._buffer_names, strict=True):
            features.append(attention(parts[name], vector))
        hidden: Tensor = self.body(_joined(features))
        return hidden * self.gate(goal) if self.gate else hidden

    def remember(
        self, features: Tensor, memory: Tensor, filled: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Run the LSTM, and return its outputs and, after a single step, the next memory.

        Args:
            features: Those of all steps, one sequence after the other.
            memory: Each sequence's memory at its start.
            filled: (sequences, longest), True where there is a step. None for one step each.
        """
        assert self.lstm
        size = self.lstm.hidden_size
        state = memory[:, :size], memory[:, size:]
        if filled is None:
            hidden, cell = lstm_step(features, state, *self.lstm.all_weights[0])
            return hidden, torch.cat([hidden, cell], 1)
        padded = features.new_zeros(*filled.shape, features.shape[1])
        padded[filled] = features
        outputs, _ = self.lstm(padded, tuple(part[None].contiguous() for part in state))
        return outputs[filled], memory

    def observe(self, observations: Any) -> None:
        """Take a batch into the statistics of the vectors."""
        if self.normalizer:
            parts = self._by_name(observations)
            self.normalizer.update(_joined([parts[name] for name in self._vector_names]))

    def _by_name(self, observations: Any) -> dict[str, Tensor]:
        if isinstance(observations, dict):
            return observations
        if len(self._sensors) == 1 and observations.dim() > len(self._sensors[0].shape):
            return {self._sensors[0].name: observations}
        parts = {}  # all sensors come flattened
        start = 0
        for sensor in self._sensors:
            end = start + math.prod(sensor.shape)
            parts[sensor.name] = observations[:, start:end].reshape(-1, *sensor.shape)
            start = end
        return parts


class Normalizer(nn.Module):
    """Scales a vector by the mean and the variance of all that it has been updated with."""

    running_mean: Tensor
    running_variance: Tensor
    running_spread: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_variance", torch.ones(size))
        self.register_buffer("running_spread", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.running_mean) / self.running_spread
        return scaled.clamp(-NORMAL_LIMIT, NORMAL_LIMIT)

    def update(self, values: Tensor) -> None:
        """Take a batch into the statistics."""
        self.count += len(values)
        share = len(values) / int(self.count)
        variance, mean = torch.var_mean(values, 0, correction=0)
        shift = mean - self.running_mean
        self.running_mean += share * shift
        self.running_variance.lerp_(variance, share).add_(share * (1 - share) * shift**2)
        torch.sqrt(self.running_variance + 1e-6, out=self.running_spread)


class _Gate(nn.Linear):
    """Turns a goal signal into a factor from 0 to 2 for each unit or channel of a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return 1 + super().forward(input).tanh()


class _Cnn(nn.Module):
    def __init__(self, sensor: ObservationSpec, kind: str, width: int, goal_size: int) -> None:
        super().__init__()
        self._shape = sensor.shape
        self._scale = 255 if sensor.dtype == "uint8" else 1
        side = min(sensor.shape[:2])
        for _, kernel, stride in _CONVOLUTIONS[kind]:
            side = (side - kernel) // stride + 1
        # An image that the chosen kind would leave nothing of keeps its size instead.
        convolutions, padding = (_CONVOLUTIONS[kind], 0) if side > 0 else (_FOR_SMALL_IMAGES, 1)
        self.layers = nn.Sequential()
        inputs = sensor.shape[2]
        for channels, kernel, stride in convolutions:
            self.layers.extend(
                [nn.Conv2d(inputs, channels, kernel, stride, padding), nn.LeakyReLU()]
            )
            if kind == "resnet":
                self.layers.extend([_Residual(channels), _Residual(channels)])
            inputs = channels
        size = self.layers(torch.zeros(1, sensor.shape[2], *sensor.shape[:2])).numel()
        self.layers.extend([nn.Flatten(), nn.Linear(size, width), nn.LeakyReLU()])
        self.gate = _Gate(goal_size, convolutions[0][0]) if goal_size and convolutions else None

    def forward(self, images: Tensor, goal: Tensor | None) -> Tensor:
        if tuple(map(int, images.shape[1:])) == self._shape:  # SB3 has left the channels last
            images = images.permute(0, 3, 1, 2)
        maps = self.layers[0](images / self._scale)
        if self.gate:
            maps = maps * self.gate(goal).reshape(-1, self.gate.out_features, 1, 1)
        features: Tensor = self.layers[1:](maps)
        return features


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.SiLU(), second)

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = input + super().forward(input)  # type: ignore[no-untyped-call]
        return result


class _Attention(nn.Module):
    """Lets a buffer's rows attend to each other, and pools them. Rows of zeros do not count.

    On so few rows, one head after the other takes half the time of `nn.MultiheadAttention`.
    """

    def __init__(self, shape: tuple[int, ...], vector_size: int) -> None:
        super().__init__()
        self.embed = nn.Linear(shape[1], _ROW_FEATURES)
        self.context = nn.Linear(vector_size, _ROW_FEATURES) if vector_size else None
        self.projections = nn.ModuleList(nn.Linear(_ROW_FEATURES, _ROW_FEATURES) for _ in range(3))
        self.mix = nn.Sequential(nn.Linear(_ROW_FEATURES, _ROW_FEATURES), nn.SiLU())

    def forward(self, rows: Tensor, vector: Tensor | None) -> Tensor:
        if not torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            rows = _without_unused_end(rows)
        used = ((rows * rows).sum(2, keepdim=True) > 0).float()
        embedded = self.embed(rows)
        if self.context:
            embedded = embedded + self.context(vector).reshape(-1, 1, _ROW_FEATURES)
        embedded = nn.functional.silu(embedded)
        hidden = ((used - 1) * 1e4).reshape(-1, 1, int(rows.shape[1]))
        by_head = [project(embedded).chunk(_HEADS, -1) for project in self.projections]
        attended = [
            attend(queries, keys, values, hidden)
            for queries, keys, values in zip(*by_head, strict=True)
        ]
        mixed = self.mix(embedded + torch.cat(attended, -1)) * used
        mean = mixed.sum(1) / (used.sum(1) + 1e-6)
        # An unused row gives 0, so only with that floor is the maximum the same without such rows.
        return torch.cat([mean, mixed.amax(1).relu()], 1)


def _without_unused_end(rows: Tensor) -> Tensor:
    """Drop the last rows of a batch of buffers, as far as they are zeros for every agent."""
    used = rows.any(0).any(1).nonzero()
    return rows[:, : int(used[-1]) + 1 if len(used) else 1]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
