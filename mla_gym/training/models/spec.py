"""All that decides the shape of a behavior's networks. Workers have it too, without torch."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from mla_gym.protocol.stacking import stacked_shape
from mla_gym.specs import ActionSpec, BehaviorSpec, ObservationSpec, ObservationType
from mla_gym.training.config.network import NetworkSettings
from mla_gym.training.config.run_file import BehaviorRecord
from mla_gym.training.models.distributions import Distribution


class Layers(NamedTuple):
    """How many dense layers a network has in its encoder, ahead of any memory, and in its head."""

    encoder: int
    head: int


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The plan of a behavior's networks. Each network is an encoder followed by a head.

    Attributes:
        behavior: The behavior, with all the sensors that the scene gives it.
        shown: The positions of the sensors that the networks observe.
        stack: How many frames Python stacks.
        network: The `network_settings`, which name the encoder.
        distribution: What turns the actor's outputs into actions.
        actor_layers: Where the actor has its dense layers.
        critic_layers: Where a critic has its dense layers.
        head_activation: The class of `torch.nn` that follows each dense layer of a head.
        normalizes_heads: Whether a layer norm precedes that activation.
        has_categorical_values: Whether SAC's critic or DQN's actor gives distributions of returns.
    """

    behavior: BehaviorSpec
    shown: tuple[int, ...]
    stack: int
    network: NetworkSettings
    distribution: type[Distribution] = Distribution
    actor_layers: Layers
    critic_layers: Layers
    head_activation: str = "SiLU"
    normalizes_heads: bool = False
    has_categorical_values: bool = False

    @classmethod
    def of(cls, record: BehaviorRecord, network: NetworkSettings) -> Self:
        """Return the usual plan for a behavior, which its algorithm may then change."""
        layers = Layers(encoder=network.num_layers, head=0)
        return cls(
            behavior=record.spec,
            shown=record.shown,
            stack=record.stack,
            network=network,
            actor_layers=layers,
            critic_layers=layers,
        )

    @cached_property
    def stack_sizes(self) -> tuple[int, ...]:
        """The number of frames of each observed sensor. A buffer is never stacked."""
        sensors = [self.behavior.observation_specs[position] for position in self.shown]
        return tuple(1 if len(sensor.shape) == 2 else self.stack for sensor in sensors)

    @cached_property
    def sensors(self) -> tuple[ObservationSpec, ...]:
        """The sensors as the networks get them, with their frames stacked."""
        sensors = [self.behavior.observation_specs[position] for position in self.shown]
        return tuple(
            dataclasses.replace(sensor, shape=stacked_shape(sensor.shape, size))
            for sensor, size in zip(sensors, self.stack_sizes, strict=True)
        )

    @property
    def observed_spec(self) -> BehaviorSpec:
        """The behavior with just those sensors."""
        return BehaviorSpec(self.sensors, self.behavior.action_spec)

    @cached_property
    def vectors(self) -> tuple[int, ...]:
        """The positions of the vectors among `sensors`."""
        return self.positions_of_rank(1)

    @property
    def goals(self) -> tuple[int, ...]:
        """The positions of the vectors that also scale layers."""
        if self.network.goal_conditioning_type == "none":
            return ()
        kinds = [sensor.observation_type for sensor in self.sensors]
        return tuple(at for at in self.vectors if kinds[at] is ObservationType.GOAL_SIGNAL)

    @property
    def vector_size(self) -> int:
        """The width of all vectors together."""
        return sum(self.sensors[position].shape[0] for position in self.vectors)

    @property
    def observation_size(self) -> int:
        """How many values all sensors have together."""
        return sum(math.prod(sensor.shape) for sensor in self.sensors)

    @property
    def action_size(self) -> int:
        """The width of an action as an input: its continuous values, and a one-hot a branch."""
        return self.behavior.action_spec.continuous_size + self.behavior.action_spec.mask_size

    @property
    def memory_size(self) -> int:
        """How many floats an agent remembers."""
        return self.network.memory.memory_size if self.network.memory else 0

    @property
    def bytes_of_a_step(self) -> tuple[int, int]:
        """The bytes of a stored step's pictures, and those of all its other numbers."""
        pictures = sum(
            math.prod(sensor.shape) for sensor in self.sensors if sensor.dtype == "uint8"
        )
        floats = self.observation_size - pictures
        floats += self.memory_size + 3 * self.action_size + 8  # actions, log_probs and rewards
        return pictures, 4 * floats

    @property
    def sequence_length(self) -> int:
        """How many consecutive steps stay together in a batch."""
        return self.network.memory.sequence_length if self.network.memory else 1

    @property
    def samples(self) -> bool:
        """Whether actions are sampled. If not, the most likely one is taken."""
        return self.distribution.is_stochastic and not self.network.deterministic

    @cached_property
    def actions(self) -> ActionSpec:
        """The actions that the actor's distribution is over."""
        return self.distribution.support(self.behavior.action_spec)

    def without_memory(self, network: NetworkSettings) -> "ModelSpec":
        """Return the plan of another network on the same sensors, which sees one step at a time."""
        return dataclasses.replace(self, network=network.model_copy(update={"memory": None}))

    def positions_of_rank(self, rank: int) -> tuple[int, ...]:
        """Return where the vectors (1), buffers (2) or images (3) lie among `sensors`."""
        return tuple(at for at, sensor in enumerate(self.sensors) if len(sensor.shape) == rank)
