"""Decisions and endings in the form of `mlagents_envs`: batches that are also mappings by id."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from mla_gym import specs
from mla_gym.compat.specs import BehaviorSpec
from mla_gym.steps import AgentBatch, Array, Steps

T = TypeVar("T")


class DecisionStep(NamedTuple):
    """One row of `DecisionSteps`."""

    obs: list[Array]
    reward: float
    agent_id: int
    action_mask: list[Array] | None
    group_id: int
    group_reward: float


class TerminalStep(NamedTuple):
    """One row of `TerminalSteps`."""

    obs: list[Array]
    reward: float
    interrupted: bool
    agent_id: int
    group_id: int
    group_reward: float


class _ById(Mapping[int, T]):
    agent_id: Array

    @functools.cached_property
    def agent_id_to_index(self) -> dict[int, int]:
        """Each agent's row."""
        return {agent: row for row, agent in enumerate(self.agent_id)}

    def __len__(self) -> int:
        return len(self.agent_id)

    def __iter__(self) -> Iterator[int]:
        return iter(self.agent_id)

    def _row(self, agent_id: int, columns: tuple[str, ...]) -> Iterator[Any]:
        if agent_id not in self.agent_id_to_index:
            raise KeyError(f"This {type(self).__name__} has no agent {agent_id}.")
        row = self.agent_id_to_index[agent_id]
        for name in columns:
            column = getattr(self, name)
            if name in ("obs", "action_mask"):
                yield column and [part[row] for part in column]
            else:
                yield column[row]


@dataclass(eq=False)
class DecisionSteps(_ById[DecisionStep]):
    """The agents of a behavior that wait for an action. Axis 0 of every array is the agent.

    Attributes:
        obs: One float32 array a sensor. Images are channel-first, from 0 to 1.
        reward: What each agent earned since its previous step.
        agent_id: Unity's ids.
        action_mask: One array a branch, True for a forbidden action. None if there is no branch
            or no agent.
        group_id: 0 for an agent in no group.
        group_reward: What its group earned since its previous step.
    """

    obs: list[Array]
    reward: Array
    agent_id: Array
    action_mask: list[Array] | None
    group_id: Array
    group_reward: Array

    def __getitem__(self, agent_id: int) -> DecisionStep:
        return DecisionStep._make(self._row(agent_id, DecisionStep._fields))

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> Self:
        """Return the decisions of no agents."""
        return cls(action_mask=None, **_no_agents(spec))


@dataclass(eq=False)
class TerminalSteps(_ById[TerminalStep]):
    """The agents of a behavior whose episodes ended. The other attributes are `DecisionSteps`'.

    Attributes:
        interrupted: True where an episode was cut off, and did not end by the game's rules.
    """

    obs: list[Array]
    reward: Array
    interrupted: Array
    agent_id: Array
    group_id: Array
    group_reward: Array

    def __getitem__(self, agent_id: int) -> TerminalStep:
        return TerminalStep._make(self._row(agent_id, TerminalStep._fields))

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> Self:
        """Return the endings of no agents."""
        return cls(interrupted=np.zeros(0, bool), **_no_agents(spec))


def official_steps(steps: Steps, actions: specs.ActionSpec) -> tuple[DecisionSteps, TerminalSteps]:
    """Return what a session with float32 images reported, in the official form."""
    decisions, terminals = steps
    forbidden = [~decisions.masks[:, branch] for branch in actions.branch_slices]
    return (
        DecisionSteps(
            action_mask=forbidden if forbidden and len(decisions) else None,
            **_columns(decisions),
        ),
        TerminalSteps(interrupted=terminals.truncated.copy(), **_columns(terminals)),
    )


def _columns(batch: AgentBatch) -> dict[str, Any]:
    """Return what decisions and endings have in common, as arrays that a script may change."""
    sensors = [np.moveaxis(each, 3, 1) if each.ndim == 4 else each for each in batch.observations]
    return {
        "obs": [values.copy() for values in sensors],
        "reward": batch.rewards.copy(),
        "agent_id": batch.agent_ids.copy(),
        "group_id": batch.group_ids.copy(),
        "group_reward": batch.group_rewards.copy(),
    }


def _no_agents(spec: BehaviorSpec) -> dict[str, Any]:
    return {
        "obs": [np.zeros((0, *sensor.shape), np.float32) for sensor in spec.observation_specs],
        "reward": np.zeros(0, np.float32),
        "agent_id": np.zeros(0, np.int32),
        "group_id": np.zeros(0, np.int32),
        "group_reward": np.zeros(0, np.float32),
    }
