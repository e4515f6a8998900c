"""What passes between the collector and a learner."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mla_gym.steps import Actions, Array


class Situation(NamedTuple):
    """All that a decision depends on, for one agent or with a first axis for several.

    Only the critic sees `group`: the mean, least and most of the living group's vector sensors, and
    then its size.
    """

    sensors: Sequence[Array]
    masks: Array
    memory: Array
    group: Array

    @classmethod
    def stack(cls, situations: Sequence["Situation"]) -> "Situation":
        """Return single agents' situations as a batch."""
        sensors, *others = zip(*situations, strict=True)
        by_sensor = [np.array(values) for values in zip(*sensors, strict=True)]
        return cls(by_sensor, *map(np.array, others))


class Choices(NamedTuple):
    """A learner's answer for a batch: actions for the game, and what it keeps of its choice."""

    actions: Actions
    kept: Array
    log_probs: Array
    memory: Array


class Trajectory(NamedTuple):
    """Consecutive steps of one agent in one episode.

    Attributes:
        situations: One more than there are steps. The last is where the steps led.
        actions: What the learner kept of each choice.
        log_probs: Those of the actions, under the weights that chose them.
        rewards: For each step, the agent's own and its group's.
        bootstrap: For those two rewards, how much the value of the last situation counts.
    """

    situations: Situation
    actions: Array
    log_probs: Array
    rewards: Array
    bootstrap: tuple[float, float]


class Episode(NamedTuple):
    """An episode that has ended. Rewards are pairs of the agent's own and its group's."""

    length: int
    total: tuple[float, float]
    last_reward: tuple[float, float]
    in_group: bool
    was_cut: bool


class Student(Protocol):
    """What the collector needs of a behavior's learner."""

    gamma: float
    time_horizon: int
    memory_size: int
    group_size: int
    stack_sizes: Sequence[int]

    def choose(self, situations: Situation) -> Choices:
        """Decide for a batch of agents."""

    def add_trajectory(self, trajectory: Trajectory) -> None:
        """Take in steps whose outcomes are all known."""

    def add_episode(self, episode: Episode) -> None:
        """Take note of an ending."""
