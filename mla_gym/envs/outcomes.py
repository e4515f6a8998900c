"""Transitions in the form that Gymnasium and PettingZoo share: one agent at a time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mla_gym import spaces
from mla_gym.envs.lineup import Lineup, Transitions
from mla_gym.steps import Array


class Outcomes(NamedTuple):
    """One list for each part of a step's result, with one entry an agent."""

    observations: list[Any]
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    infos: list[dict[str, Any]]


def total_reward(transitions: Transitions, with_group: bool) -> Array:
    """Return the reward that the learner sees."""
    own = transitions.own_rewards
    return own + transitions.group_rewards if with_group else own.copy()


def split(lineup: Lineup, step: Transitions, slots: Array, with_group: bool) -> Outcomes:
    """Return the outcomes of the given slots."""
    spec, team = lineup.spec, lineup.team
    sensors: Sequence[Any] = step.observations
    if not np.array_equal(slots, np.arange(len(step.active))):
        sensors = [column[slots] for column in sensors]
    observations = spaces.split_observations(spec, sensors, len(slots))
    columns = (step.own_rewards, step.group_rewards, step.group_ids, step.active)
    infos = [
        {
            "own_reward": own,
            "group_reward": shared,
            "team_id": team,
            "group_id": group,
            "active": active,
        }
        for own, shared, group, active in zip(*[c[slots].tolist() for c in columns], strict=True)
    ]
    if spec.action_spec.discrete_size:
        masks = spaces.pack_masks(spec.action_spec, step.masks[slots])
        for info, mask in zip(infos, masks, strict=True):
            info["action_mask"] = mask
    rewards = total_reward(step, with_group)[slots].tolist()
    ends = step.terminated[slots].tolist(), step.truncated[slots].tolist()
    return Outcomes(observations, rewards, *ends, infos)
