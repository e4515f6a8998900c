"""One agent's episode while it is under way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Array
from mla_gym.trajectories.pictures import column_of
from mla_gym.trajectories.records import Choices, EpisodeResult, Observation, Teammates, Trajectory


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """What to keep of a behavior's steps.

    Attributes:
        horizon: The most steps in one trajectory.
        stack_sizes: For each sensor, how many frames to stack. Left out, none are stacked.
        memory_size: How many floats the policy remembers for each agent.
        teammates: Whether to keep what each agent's teammates see, do and earn.
    """

    horizon: int
    stack_sizes: tuple[int, ...] = ()
    memory_size: int = 0
    teammates: bool = False


class OpenEpisode:
    """The steps of an episode that have not been flushed as a trajectory yet.

    Attributes:
        start: The time of its first observation.
        observations: Those of the open trajectory. The last awaits an action or its outcome.
        choices: A row of `Choices` for each of them that has been answered.
        rewards: Own and group reward for each answer whose outcome is known.
        memory: What the policy will remember at the next observation.
        in_group: Whether the agent is a member of a group.
        teammate_observations: With the next two, the parts of `Teammates` if they are tracked.
    """

    def __init__(
        self, behavior: str, agent_id: int, spec: BehaviorSpec, tracking: Tracking, start: int
    ) -> None:
        self.behavior = behavior
        self.agent_id = agent_id
        self.tracking = tracking
        self.start = start
        self.observations: list[Observation] = []
        self.choices: list[tuple[Any, ...]] = []
        self.rewards: list[tuple[float, float]] = []
        self.memory: Array = np.zeros(tracking.memory_size, np.float32)
        self.in_group = False
        self.teammate_observations: list[Sequence[Observation]] = []
        self.teammate_actions: list[Sequence[tuple[Array, Array]]] = []
        self.teammate_rewards: list[float] = []
        self._spec = spec
        self._length = 0
        self._own_return = 0.0
        self._group_return = 0.0

    @property
    def whole_steps(self) -> int:
        """How many steps have their outcome. Ctrl-C may have struck while the last was noted."""
        counts = [len(self.rewards), len(self.observations) - 1]
        if self.tracking.teammates:
            counts += [len(self.teammate_rewards), len(self.teammate_observations) - 1]
        return min(counts)

    def flush(self, *, terminated: bool = False, truncated: bool = False) -> Trajectory:
        """Return the steps whose outcomes are known, and go on from where they led."""
        count = self.whole_steps
        sensors, masks, memories, _ = zip(*self.observations[: count + 1], strict=True)
        own_rewards, group_rewards = zip(*self.rewards[:count], strict=True)
        # Teammates refer to the same pictures, so a copy would double their memory.
        as_column = column_of if self.tracking.teammates else np.array
        trajectory = Trajectory(
            behavior=self.behavior,
            agent_id=self.agent_id,
            masks=np.array(masks),
            own_rewards=np.array(own_rewards),
            group_rewards=np.array(group_rewards),
            starts_episode=not self._length,
            terminated=terminated,
            truncated=truncated,
            spec=self._spec,
            sensors=tuple(map(as_column, zip(*sensors, strict=True))),
            choices=Choices(*map(np.array, zip(*self.choices[:count], strict=True))),
            memories=np.array(memories),
            teammates=self._take_teammates(count) if self.tracking.teammates else None,
        )
        self._length += count
        self._own_return += sum(own_rewards)
        self._group_return += sum(group_rewards)
        for steps in (self.observations, self.choices, self.rewards):
            del steps[:count]
        return trajectory

    def result(self, last: Trajectory) -> EpisodeResult:
        """Sum up the episode, once its `last` trajectory has been flushed."""
        return EpisodeResult(
            behavior=self.behavior,
            agent_id=self.agent_id,
            start=self.start,
            length=self._length,
            own_return=self._own_return,
            group_return=self._group_return,
            in_group=self.in_group,
            last_reward=float(last.own_rewards[-1] + last.group_rewards[-1]),
            truncated=last.truncated,
        )

    def _take_teammates(self, count: int) -> Teammates:
        teammates = Teammates(
            self.teammate_observations[: count + 1],
            self.teammate_actions[:count],
            np.array(self.teammate_rewards[:count]),
        )
        for steps in (self.teammate_observations, self.teammate_actions, self.teammate_rewards):
            del steps[:count]
        return teammates
