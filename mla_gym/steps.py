"""What crosses the boundary to a scene: batches of agents one way, actions the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mla_gym.errors import ProtocolError
from mla_gym.specs import ActionSpec, BehaviorSpec

Array = NDArray[Any]
Rows = Array | slice
"""An index along the agent axis. A slice stands for "all, in order" and copies nothing."""

ALL = slice(None)


def all_finite(values: Array) -> bool:
    """Tell whether no value is NaN or infinite. Searching bytes is faster than `.all()`."""
    return 0 not in np.isfinite(values).tobytes()


@dataclass(slots=True)
class AgentBatch:
    """Records of one behavior's agents. Axis 0 of every array is the agent.

    Attributes:
        agent_ids: Unity's ids. They outlast episodes, but not disabling an agent.
        observations: One array a sensor, in wire order.
        unrounded: The same arrays, but float32 (0 to 1) where uint8 had to round, as it does for
            a gray image averaged from color. Models are fed these.
        rewards: What each agent earned since its previous record, the group's share left out.
        group_ids: 0 for an agent in no group.
        group_rewards: What its group earned since its previous record.
        masks: Bool, all branches side by side. True means allowed. Stale on endings.
        truncated: True where an episode ended by its step limit or an interruption.
        order: Each record's place in Unity's list, which decisions and endings share.
    """

    agent_ids: Array
    observations: tuple[Array, ...]
    unrounded: tuple[Array, ...]
    rewards: Array
    group_ids: Array
    group_rewards: Array
    masks: Array
    truncated: Array
    order: Array

    def __len__(self) -> int:
        return len(self.agent_ids)

    def take(self, rows: Rows) -> "AgentBatch":
        """Return the batch of the given rows."""
        observations = tuple(values[rows] for values in self.observations)
        rounded = self.unrounded is not self.observations
        return AgentBatch(
            self.agent_ids[rows],
            observations,
            tuple(values[rows] for values in self.unrounded) if rounded else observations,
            self.rewards[rows],
            self.group_ids[rows],
            self.group_rewards[rows],
            self.masks[rows],
            self.truncated[rows],
            self.order[rows],
        )

    def check_finite(self, behavior: str, spec: BehaviorSpec) -> None:
        """Raise `ProtocolError`, naming the agent and the sensor, for any NaN or infinity."""
        for index, values in enumerate((self.rewards, self.group_rewards, *self.unrounded)):
            if values.itemsize > 1 and 0 in np.isfinite(values).tobytes():
                row = np.isfinite(values).reshape(len(self), -1).all(axis=1).argmin()
                sensors = (f"sensor {key!r}" for key in spec.observation_keys)
                what = ["its reward", "its group reward", *sensors][index]
                raise ProtocolError(
                    f"Behavior {behavior!r}, agent {self.agent_ids[row]}: {what} holds NaN or "
                    "infinity. Look in the game for a division by zero or unstable physics."
                )

    @classmethod
    def join(cls, batches: Sequence["AgentBatch"]) -> "AgentBatch":
        """Return one or more batches of a behavior as one."""
        if len(batches) == 1:
            return batches[0]

        def column(name: str) -> Array:
            return np.concatenate([getattr(batch, name) for batch in batches])

        def sensors(name: str) -> tuple[Array, ...]:
            each = [getattr(batch, name) for batch in batches]
            return tuple(map(np.concatenate, zip(*each, strict=True)))

        observations = sensors("observations")
        rounded = any(batch.unrounded is not batch.observations for batch in batches)
        rest = map(column, ("rewards", "group_ids", "group_rewards", "masks", "truncated", "order"))
        unrounded = sensors("unrounded") if rounded else observations
        return cls(column("agent_ids"), observations, unrounded, *rest)

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> Self:
        """Return a batch of no agents, with the shapes and dtypes of `spec`."""
        return cls(**_blank_columns(spec, 0))


def _blank_columns(spec: BehaviorSpec, count: int) -> dict[str, Any]:
    observations = tuple(np.zeros((count, *s.shape), s.dtype) for s in spec.observation_specs)
    return {
        "agent_ids": np.zeros(count, np.int32),
        "observations": observations,
        "unrounded": observations,
        "rewards": np.zeros(count, np.float32),
        "group_ids": np.zeros(count, np.int32),
        "group_rewards": np.zeros(count, np.float32),
        "masks": np.ones((count, spec.action_spec.mask_size), bool),
        "truncated": np.zeros(count, bool),
        "order": np.zeros(count, np.int32),
    }


def blank_batch(spec: BehaviorSpec, count: int) -> AgentBatch:
    """Return `count` records that observe zeros and allow every action."""
    return AgentBatch(**_blank_columns(spec, count))


def with_rows(batch: AgentBatch, rows: Rows, source: AgentBatch) -> AgentBatch:
    """Return a batch in which `rows` have the observations, masks and groups of `source`."""

    def replaced(column: Array, values: Array) -> Array:
        column = column.copy()
        column[rows] = values
        return column

    observations = tuple(map(replaced, batch.observations, source.observations))
    return AgentBatch(
        agent_ids=batch.agent_ids,
        observations=observations,
        unrounded=observations,
        rewards=batch.rewards,
        group_ids=replaced(batch.group_ids, source.group_ids),
        group_rewards=batch.group_rewards,
        masks=replaced(batch.masks, source.masks),
        truncated=batch.truncated,
        order=batch.order,
    )


class Steps(NamedTuple):
    """What one behavior reported in one exchange. Either batch may be empty.

    An id can stand in both: usually its old episode ended and its new one asks for a decision.

    Attributes:
        decisions: The agents that wait for an action, in the order actions must have.
        terminals: The agents whose episode ended, with their final observations.
    """

    decisions: AgentBatch
    terminals: AgentBatch


class Actions(NamedTuple):
    """A batch of actions as Unity takes them.

    Attributes:
        continuous: float32, (agents, continuous size).
        discrete: int32, (agents, branches).
    """

    continuous: Array
    discrete: Array

    @classmethod
    def zeros(cls, spec: ActionSpec, count: int) -> Self:
        """Return all-zero actions for `count` agents."""
        return cls(
            np.zeros((count, spec.continuous_size), np.float32),
            np.zeros((count, spec.discrete_size), np.int32),
        )

    @classmethod
    def join(cls, batches: Sequence["Actions"]) -> Self:
        """Return one or more batches as one."""
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, rows: Rows) -> "Actions":
        """Return the actions of the given rows."""
        return Actions(self.continuous[rows], self.discrete[rows])

    def put(self, rows: Rows, actions: "Actions") -> None:
        """Overwrite the given rows."""
        if self.continuous.size:
            self.continuous[rows] = actions.continuous
        if self.discrete.size:
            self.discrete[rows] = actions.discrete
