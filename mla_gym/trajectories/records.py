"""What has happened in a game. These records hold only facts, and nothing rewrites them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mla_gym import spaces
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, Array
from mla_gym.trajectories.pictures import dense


class Choices(NamedTuple):
    """A policy's answers, with a row for each decision.

    Only the trainer's own policies fill in more than the actions.

    Attributes:
        continuous: The continuous actions that the game got.
        discrete: The discrete ones.
        unclipped: The continuous actions as they were sampled, before they were clipped.
        log_probs: The log-probability of each action, under the weights that chose it.
        versions: The version of those weights.
    """

    continuous: Array
    discrete: Array
    unclipped: Array
    log_probs: Array
    versions: Array

    @classmethod
    def of(cls, actions: Actions) -> "Choices":
        """Return the answers of a policy that tells nothing but its actions."""
        count = len(actions.continuous)
        return cls(*actions, actions.continuous, np.zeros((count, 0)), np.zeros(count, int))


class Observation(NamedTuple):
    """What an agent saw at one time, which is counted in steps of the scene."""

    sensors: Sequence[Array]
    mask: Array
    memory: Array
    time: int


class Teammates(NamedTuple):
    """The others of an agent's behavior and team who live in its group, as last reported.

    Attributes:
        observations: For each of the agent's observations, the latest of each of them. All
            trajectories of a group share these records, so that a large group takes little memory.
        actions: For each step, their continuous and discrete answers to those observations.
        rewards: For each step, the sum of their own rewards. If the agent ended ahead of them, its
            last step also has what the group earned in the rest of that step.
    """

    observations: Sequence[Sequence[Observation]]
    actions: Sequence[Sequence[tuple[Array, Array]]]
    rewards: Array


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Trajectory:
    """Consecutive steps of one agent within one episode. `len` gives their number.

    Step t answers observation t with action t, earns reward t, and leads to observation t + 1. So
    there is one observation more than there are actions. If neither `terminated` nor `truncated`
    is set, the agent's next trajectory begins with the last observation of this one.

    Attributes:
        behavior: The agent's behavior, with its team.
        agent_id: The number by which policies know the agent.
        masks: A flat action mask for each observation, True for allowed. An episode's final
            observation allows everything.
        own_rewards: The agent's own part of each reward.
        group_rewards: Its group's part.
        starts_episode: Whether the first step is the first of its episode.
        terminated: Whether the last step ended the episode by the game's rules.
        truncated: Whether the episode was cut off after it: by the game, a reset or a crash.
    """

    behavior: str
    agent_id: int
    masks: Array
    own_rewards: Array
    group_rewards: Array
    starts_episode: bool
    terminated: bool
    truncated: bool

    # The rest is for the trainer.
    spec: BehaviorSpec
    sensors: tuple[Array, ...]
    choices: Choices
    memories: Array  # the policy's, at each observation
    teammates: Teammates | None

    def __len__(self) -> int:
        return len(self.own_rewards)

    @property
    def observations(self) -> Any:
        """A batch of the observation space: an array, or a dict of arrays."""
        return spaces.pack_observation(self.spec, list(map(dense, self.sensors)))

    @property
    def actions(self) -> Any:
        """A batch of the action space."""
        actions = Actions(self.choices.continuous, self.choices.discrete)
        return spaces.pack_actions(self.spec.action_spec, actions)

    @property
    def rewards(self) -> Array:
        """All that followed each action until the next decision: own and group reward together."""
        rewards: Array = self.own_rewards + self.group_rewards
        return rewards


class EpisodeResult(NamedTuple):
    """An episode that the game has ended.

    Attributes:
        behavior: The agent's behavior, with its team.
        agent_id: The number by which policies know the agent.
        start: The time of its first observation, in steps of the scene.
        length: The number of its decisions.
        own_return: The sum of the agent's own rewards.
        group_return: The sum of its group's.
        in_group: Whether it had a group.
        last_reward: That of its last step, own and group reward together.
        truncated: Whether it was cut off, as by Max Step, and not ended by the game's rules.
    """

    behavior: str
    agent_id: int
    start: int
    length: int
    own_return: float
    group_return: float
    in_group: bool
    last_reward: float
    truncated: bool

    @property
    def total(self) -> float:
        """The return that is reported: the agent's own and its group's."""
        return self.own_return + self.group_return
