"""A recording in memory, entry by entry and as episodes."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from mla_gym import spaces
from mla_gym.specs import BehaviorSpec
from mla_gym.steps import Actions, AgentBatch, Array

Alignment = Literal["next", "same"]
"""Where the action chosen for an entry's observation is stored: in the next entry, or the same."""


@dataclass(frozen=True, eq=False)
class Episode:
    """An episode's transitions: row t holds an observation, its action, and what that earned.

    An episode of a single entry has no rows. Files from before 0.12 lose the last action of each
    episode, so there that row is left out, and its reward joins the row before.

    Attributes:
        observations: A batch of the observation space: an array, or a dict of them.
        actions: A batch of the action space.
        rewards: The agent's own rewards.
        total_reward: Their sum, which holds even where there is no row to carry it.
        group_rewards: Its group's rewards.
        masks: Flat action masks, True for allowed.
        final_observation: What followed the last action. None for an episode that ended in a file
            from before 0.12, which does not hold it.
        terminated: Whether it ended by the game's rules.
        truncated: Whether it was cut off by the game. If neither, the recording stopped first.
    """

    observations: Any
    actions: Any
    rewards: Array
    total_reward: float
    group_rewards: Array
    masks: Array
    final_observation: Any
    terminated: bool
    truncated: bool

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True, eq=False)
class Demo:
    """What `read_demo` returns. Axis 0 of each array is every entry, endings included.

    Attributes:
        behavior: The behavior's name, which may lack a team.
        spec: Its sensors and actions.
        observations: One array a sensor, in wire order.
        actions: A batch of the action space as stored, which is not aligned; see `episodes`.
        rewards: What the agent earned on its way to each entry.
        group_rewards: What its group did.
        dones: Which entries end an episode.
        truncations: Which of those were cut off.
        masks: Flat action masks, True for allowed.
        episodes: The entries as transitions, each observation with the action chosen for it.
        alignment: "next" or "same", as detected or given; "mixed" if a folder's files differ.
        problems: What was odd about the files. Each was also given as a warning.
    """

    behavior: str
    spec: BehaviorSpec
    observations: tuple[Array, ...] = field(repr=False)
    actions: Any = field(repr=False)
    rewards: Array = field(repr=False)
    group_rewards: Array = field(repr=False)
    dones: Array = field(repr=False)
    truncations: Array = field(repr=False)
    masks: Array = field(repr=False)
    episodes: list[Episode] = field(repr=False)
    alignment: str
    problems: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.dones)

    @property
    def observation_space(self) -> spaces.Space:
        """The space of one row of an episode's observations, as an env of this behavior has it."""
        return spaces.observation_space(self.spec)

    @property
    def action_space(self) -> spaces.Space:
        """The space of one row of an episode's actions."""
        return spaces.action_space(self.spec.action_spec)


class Layout(NamedTuple):
    """How a file spreads transitions over its entries.

    Attributes:
        alignment: Where an observation's action is.
        shared_endings: Whether an ending holds the next episode's first observation.
        blank_endings: Whether an ending holds zeros in place of its episode's last action.
    """

    alignment: Alignment
    shared_endings: bool = False
    blank_endings: bool = False


def split_episodes(
    spec: BehaviorSpec, batch: AgentBatch, dones: Array, actions: Actions, layout: Layout
) -> list[Episode]:
    """Cut one file's entries into episodes."""
    lasts = np.flatnonzero(dones).tolist()
    lasts += [len(dones) - 1] if len(dones) and not dones[-1] else []
    episodes, first = [], 0
    for last in lasts:
        done, cut_off = bool(dones[last]), bool(batch.truncated[last])
        lagging, end = layout.alignment == "next", last
        rewards = batch.rewards[first + 1 : last + 1].copy()
        total = float(rewards.sum(dtype=float))
        if done and lagging and layout.blank_endings and last > first:
            # The last observation's action is unknown, and zeros would be a false label.
            end, lost, rewards = last - 1, rewards[-1], rewards[:-1]
            rewards[-1:] += lost
        seen, reached = slice(first, end), slice(first + 1, end + 1)
        chosen = actions.take(reached if lagging else seen)
        final = spaces.pack_observation(spec, [column[last] for column in batch.observations])
        episodes.append(
            Episode(
                spaces.pack_observation(spec, [column[seen] for column in batch.observations]),
                spaces.pack_actions(spec.action_spec, chosen),
                rewards,
                total,
                batch.group_rewards[reached],
                batch.masks[seen],
                None if done and layout.shared_endings else final,
                done and not cut_off,
                done and cut_off,
            )
        )
        first = last if layout.shared_endings else last + 1
    return episodes
