"""Specs and actions in the form of `mlagents_envs`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np

from mla_gym import specs
from mla_gym.specs import DimensionProperty, ObservationType
from mla_gym.steps import Actions, Array

T = TypeVar("T")


class ActionTuple:
    """A batch of actions, with one row an agent. A kind that is left out has no columns.

    Attributes:
        continuous: float32, (agents, continuous size). None while neither kind is given.
        discrete: int32, (agents, branches). None while neither kind is given.
    """

    discrete_dtype = np.int32

    def __init__(self, continuous: Array | None = None, discrete: Array | None = None) -> None:
        self.continuous: Array | None = None
        self.discrete: Array | None = None
        if continuous is not None:
            self.add_continuous(continuous)
        if discrete is not None:
            self.add_discrete(discrete)

    def add_continuous(self, continuous: Array) -> None:
        """Set the continuous part."""
        self.continuous = np.asarray(continuous, np.float32)
        if self.discrete is None:
            self.discrete = np.zeros((len(continuous), 0), self.discrete_dtype)

    def add_discrete(self, discrete: Array) -> None:
        """Set the discrete part."""
        self.discrete = np.asarray(discrete, self.discrete_dtype)
        if self.continuous is None:
            self.continuous = np.zeros((len(discrete), 0), np.float32)


class ActionSpec(NamedTuple):
    """A behavior's actions: how many are continuous, and the size of each discrete branch."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    @classmethod
    def create_continuous(cls, continuous_size: int) -> Self:
        """Describe continuous actions."""
        return cls(continuous_size, ())

    @classmethod
    def create_discrete(cls, discrete_branches: tuple[int, ...]) -> Self:
        """Describe discrete actions."""
        return cls(0, discrete_branches)

    @classmethod
    def create_hybrid(cls, continuous_size: int, discrete_branches: tuple[int, ...]) -> Self:
        """Describe actions of both kinds."""
        return cls(continuous_size, discrete_branches)

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    def is_continuous(self) -> bool:
        """Tell whether there are continuous actions and no others."""
        return bool(self.continuous_size and not self.discrete_branches)

    def is_discrete(self) -> bool:
        """Tell whether there are discrete actions and no others."""
        return bool(self.discrete_branches and not self.continuous_size)

    def empty_action(self, n_agents: int) -> ActionTuple:
        """Return zeros for `n_agents` agents."""
        return ActionTuple(*Actions.zeros(specs.ActionSpec(*self), n_agents))

    def random_action(self, n_agents: int) -> ActionTuple:
        """Draw actions from NumPy's global generator, without regard to masks.

        The draws come in the official order, so a script that seeds NumPy gets the same actions.
        """
        continuous = np.random.uniform(-1, 1, (n_agents, self.continuous_size))
        discrete = np.empty((n_agents, self.discrete_size), np.int32)
        for branch, size in enumerate(self.discrete_branches):
            discrete[:, branch] = np.random.randint(size, size=n_agents, dtype=np.int32)
        return ActionTuple(continuous, discrete)

    def __str__(self) -> str:
        return f"Continuous: {self.continuous_size}, Discrete: {self.discrete_branches}"


class ObservationSpec(NamedTuple):
    """One sensor. An image's shape is (channels, height, width), on every package."""

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...]
    observation_type: ObservationType
    name: str


class BehaviorSpec(NamedTuple):
    """A behavior's sensors, in the order Unity sends them, and its actions."""

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec


class BehaviorMapping(Mapping[str, BehaviorSpec]):
    """The behaviors of a scene by their names. It shows new ones as they appear."""

    def __init__(self, specs: Mapping[str, BehaviorSpec]) -> None:
        self._specs = specs

    def __getitem__(self, behavior: str) -> BehaviorSpec:
        return self._specs[behavior]

    def __iter__(self) -> Iterator[str]:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)


class Capabilities(NamedTuple):
    """What a game's ML-Agents package can do, under the names of the official message."""

    baseRLCapabilities: bool
    concatenatedPngObservations: bool
    compressedChannelMapping: bool
    hybridActions: bool
    trainingAnalytics: bool
    variableLengthObservation: bool
    multiAgentGroups: bool

    @classmethod
    def of(cls, ours: Collection[str]) -> Self:
        """Return those that a session lists."""
        return cls(
            baseRLCapabilities="base" in ours,
            concatenatedPngObservations="concatenated_png" in ours,
            compressedChannelMapping="channel_mapping" in ours,
            hybridActions="hybrid_actions" in ours,
            trainingAnalytics="training_analytics" in ours,
            variableLengthObservation="variable_length" in ours,
            multiAgentGroups="groups" in ours,
        )


def official_spec(spec: specs.BehaviorSpec) -> BehaviorSpec:
    """Return one of our specs in the official form."""
    sensors = [
        ObservationSpec(
            shape=_channels_first(sensor.shape),
            dimension_property=_channels_first(sensor.dimension_properties),
            observation_type=sensor.observation_type,
            name=sensor.name,
        )
        for sensor in spec.observation_specs
    ]
    actions = spec.action_spec
    return BehaviorSpec(sensors, ActionSpec(actions.continuous_size, actions.discrete_branches))


def _channels_first(axes: Sequence[T]) -> tuple[T, ...]:
    return (axes[2], axes[0], axes[1]) if len(axes) == 3 else tuple(axes)
