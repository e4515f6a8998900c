"""All that decides the shape of a behavior's networks, so that a worker can build its own copy."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

from mla_gym.protocol.stacking import stacked_shape
from mla_gym.specs import ActionSpec, BehaviorSpec, ObservationSpec
from mla_gym.training.config.behavior import TrainerType
from mla_gym.training.config.network import NetworkSettings


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """The plan of a behavior's networks.

    Attributes:
        spec: The behavior, with all the sensors that the scene gives it.
        shown: The positions of the sensors that the networks observe.
        algorithm: What the networks are for.
        network: The trainer file's section of that name.
        stack: How many frames Python stacks.
        match3_stride: That of the first convolution of `match3`. Runs of format 2 had 3.
        has_ppos_layers: Whether SAC's actor has all its layers ahead of the memory, as PPO's does.
            That is so for one from `mlagents-learn`.
        is_of_format_1: Whether the networks are those of `format_1.py`.
    """

    spec: BehaviorSpec
    shown: tuple[int, ...]
    algorithm: TrainerType
    network: NetworkSettings
    stack: int = 1
    match3_stride: int = 1
    has_ppos_layers: bool = False
    is_of_format_1: bool = False

    @cached_property
    def stack_sizes(self) -> tuple[int, ...]:
        """The number of frames of each observed sensor. A buffer is never stacked."""
        sensors = [self.spec.observation_specs[position] for position in self.shown]
        return tuple(1 if len(sensor.shape) == 2 else self.stack for sensor in sensors)

    @cached_property
    def sensors(self) -> tuple[ObservationSpec, ...]:
        """The sensors as the networks get them, with their frames stacked."""
        sensors = [self.spec.observation_specs[position] for position in self.shown]
        return tuple(
            dataclasses.replace(sensor, shape=stacked_shape(sensor.shape, size))
            for sensor, size in zip(sensors, self.stack_sizes, strict=True)
        )

    @property
    def observed_spec(self) -> BehaviorSpec:
        """The behavior with just those sensors."""
        return BehaviorSpec(self.sensors, self.spec.action_spec)

    @cached_property
    def vectors(self) -> tuple[int, ...]:
        """The positions of the vectors among `sensors`."""
        return self.positions_of_rank(1)

    @property
    def vector_size(self) -> int:
        """The width of all vectors together."""
        return sum(self.sensors[position].shape[0] for position in self.vectors)

    @property
    def action_size(self) -> int:
        """The width of an action as an input: its continuous values, and a one-hot a branch."""
        return self.spec.action_spec.continuous_size + self.spec.action_spec.mask_size

    @property
    def memory_size(self) -> int:
        """How many floats an agent remembers."""
        return self.network.memory.memory_size if self.network.memory else 0

    @property
    def bytes_of_a_step(self) -> tuple[int, int]:
        """The bytes of a stored step's pictures, and those of all its other numbers."""
        pictures = sum(math.prod(each.shape) for each in self.sensors if each.dtype == "uint8")
        floats = sum(math.prod(each.shape) for each in self.sensors) - pictures
        floats += self.memory_size + 3 * self.action_size + 8  # with draws, log_probs and rewards
        return pictures, 4 * floats

    @property
    def sequence_length(self) -> int:
        """How many consecutive steps stay together in a batch."""
        return self.network.memory.sequence_length if self.network.memory else 1

    @property
    def samples(self) -> bool:
        """Whether actions are drawn from the actor's odds. DQN has values, and takes the best."""
        return not (self.network.deterministic or self.algorithm == "dqn")

    @cached_property
    def actions(self) -> ActionSpec:
        """The actions that the actor draws.

        They are the behavior's, except in format 1. There, SAC and hybrid behaviors draw a
        continuous score for each discrete choice, and the best allowed one is taken.
        """
        own = self.spec.action_spec
        if self.is_of_format_1 and (own.continuous_size or self.algorithm == "sac"):
            return ActionSpec(own.continuous_size + own.mask_size)
        return own

    def without_memory(self, network: NetworkSettings) -> "Blueprint":
        """Return the plan of another network on the same sensors, which sees one step at a time."""
        return dataclasses.replace(self, network=network.model_copy(update={"memory": None}))

    def positions_of_rank(self, rank: int) -> tuple[int, ...]:
        """Return where the vectors (1), buffers (2) or images (3) lie among `sensors`."""
        return tuple(at for at, sensor in enumerate(self.sensors) if len(sensor.shape) == rank)
