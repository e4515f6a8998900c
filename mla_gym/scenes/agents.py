"""The agents of one behavior in a `Scene`, with the life cycle that Unity's `Agent` has."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from mla_gym.errors import UsageError
from mla_gym.scenes.sensors import Sensor
from mla_gym.specs import ActionSpec, BehaviorSpec
from mla_gym.steps import ALL, Actions, AgentBatch, Array, Steps

RowsLike = int | Sequence[int] | Array | slice


class _Game(Protocol):
    """The methods of a `Scene` that its agents call."""

    def on_episode_begin(self, agents: "Agents", rows: Array) -> None: ...

    def on_action(self, agents: "Agents", rows: Array, actions: Actions) -> None: ...

    def action_mask(self, agents: "Agents", rows: Array) -> ArrayLike | None: ...


class Agents:
    """All agents of one behavior and team, one row each. Made by `Scene.add_agents`.

    Methods take `rows` as anything that indexes a NumPy array: numbers, a bool mask or a slice.

    Attributes:
        behavior: The name that Python sees, team included.
        team: The team's number.
        spec: Their sensors and actions.
        ids: Each agent's id, which changes only when it is enabled anew.
        enabled: Which agents are in play. Change it through `enable` and `disable`.
        group_ids: Each agent's group, or 0. Set it to form groups.
        steps: Ticks since each agent's episode began.
    """

    def __init__(
        self,
        scene: _Game,
        id_source: Iterator[int],
        name: str,
        team: int,
        count: int,
        sensors: Sequence[Sensor],
        actions: ActionSpec,
        decision_period: int | None,
        decision_step: int,
        max_step: int,
    ) -> None:
        self.behavior = f"{name}?team={team}"
        self.team = team
        self.sensors = tuple(sensors)
        self.spec = BehaviorSpec([sensor.spec for sensor in sensors], actions)
        self.ids = np.fromiter(id_source, np.int32, count)
        self.enabled = np.ones(count, bool)
        self.group_ids = np.zeros(count, np.int32)
        self.steps = np.zeros(count, np.int64)
        self._scene = scene
        self._id_source = id_source
        self._period = decision_period
        self._phase = decision_step
        self._max_step = max_step
        self._rows = self._in_play = np.arange(count)
        self._actions = Actions.zeros(actions, count)
        self._no_action = Actions.zeros(actions, 1)
        self._rewards = np.zeros(count)
        self._group_rewards = np.zeros(count)
        self._requested = np.zeros(count, bool)
        self._end_reported = np.zeros(count, bool)
        self._deciding = self._rows[:0]
        self._nobody = self._decisions = AgentBatch.empty(self.spec)
        self._endings: list[AgentBatch] = []
        self._queued = self._oldest = 0  # no episode has had more ticks than `_oldest`
        for sensor in sensors:
            sensor.attach(count)

    def __len__(self) -> int:
        return len(self._rows)

    def add_reward(self, rows: RowsLike, reward: float | Array) -> None:
        """Add to what the agents have earned since their last record."""
        self._rewards[rows] += reward

    def set_reward(self, rows: RowsLike, reward: float | Array) -> None:
        """Replace what the agents have earned since their last record."""
        self._rewards[rows] = reward

    def add_group_reward(self, rows: RowsLike, reward: float | Array) -> None:
        """Give the full group reward to each of the agents that is enabled."""
        self._group_rewards[rows] += np.where(self.enabled[rows], reward, 0)

    def request_decision(self, rows: RowsLike) -> None:
        """Have the agents ask for a decision on the next tick."""
        self._requested[rows] = True

    def end_episode(self, rows: RowsLike, *, interrupted: bool = False) -> None:
        """Report final observations now, then begin new episodes. `interrupted` truncates.

        Until their next decision the agents act on zeros. As in Unity, a second end with no
        decision in between is not reported.
        """
        rows = self._select(rows, enabled=True)
        if len(rows):
            self._report_end(rows, interrupted)
            self._begin(rows)

    def disable(self, rows: RowsLike) -> None:
        """End the agents' episodes and take them out of play."""
        rows = self._select(rows, enabled=True)
        self._report_end(rows, interrupted=False)
        self.enabled[rows] = self._requested[rows] = False
        self._in_play = self._rows[self.enabled]

    def enable(self, rows: RowsLike) -> None:
        """Bring disabled agents back, under new ids and in new episodes."""
        rows = self._select(rows, enabled=False)
        if len(rows):
            self.ids[rows] = np.fromiter(self._id_source, np.int32, len(rows))
            self._rewards[rows] = self._group_rewards[rows] = self._end_reported[rows] = 0
            self.enabled[rows] = True
            self._in_play = self._rows[self.enabled]
            self._begin(rows)

    def _select(self, rows: RowsLike, enabled: bool) -> Array:
        chosen: Array = self._rows[rows].reshape(-1)
        if not (enabled and len(self._in_play) == len(self._rows)):
            chosen = chosen[self.enabled[chosen] == enabled]
        return chosen

    def _begin(self, rows: Array) -> None:
        self.steps[rows] = 0
        self._actions.put(rows, self._no_action)
        for sensor in self.sensors:
            sensor.clear(rows)
        self._scene.on_episode_begin(self, rows)

    def _report_end(self, rows: Array, interrupted: bool) -> None:
        rows = rows[~self._end_reported[rows]]
        if len(rows):
            self._end_reported[rows] = True
            self._endings.append(self._record(rows, None, interrupted))

    def _record(self, rows: Array, masks: ArrayLike | None, interrupted: bool) -> AgentBatch:
        count = len(rows)
        shape = (count, self.spec.action_spec.mask_size)
        allowed = np.ones(shape, bool) if masks is None else np.array(masks, bool)
        if allowed.shape != shape:
            raise UsageError(f"action_mask must return the shape {shape}, not {allowed.shape}.")
        observations = tuple([sensor.observe(rows) for sensor in self.sensors])
        batch = AgentBatch(
            self.ids[rows],
            observations,
            observations,
            self._rewards[rows].astype(np.float32),
            self.group_ids[rows],
            self._group_rewards[rows].astype(np.float32),
            allowed,
            np.ones(count, bool) if interrupted else np.zeros(count, bool),
            np.arange(self._queued, self._queued + count),
        )
        self._rewards[rows] = self._group_rewards[rows] = 0
        self._queued += count
        return batch


class TickedAgents(Agents):
    """`Agents` with the phases of a tick, which the `Academy` calls and scenes do not."""

    def clear(self) -> None:
        """Drop everything unsent, for a reset of the scene."""
        self._rewards[:] = self._group_rewards[:] = self._requested[:] = 0
        self._end_reported[:] = True
        self._endings = []
        self._queued = 0
        self._deciding = self._rows[:0]

    def begin_all(self) -> None:
        """Begin an episode for every agent that is enabled, after a reset of the scene."""
        if len(self._in_play):
            self._begin(self._in_play.copy())

    def ask(self, tick: int) -> bool:
        """Queue the decisions that are due, and tell whether anything is queued."""
        self.steps += 1
        due = self._period is not None and tick % self._period == self._phase
        rows = self._in_play if due else self._requested.nonzero()[0]
        if len(rows) and not due:
            rows = self._select(rows, enabled=True)
        self._deciding = rows
        if len(rows):
            self._requested[rows] = self._end_reported[rows] = False
            self._decisions = self._record(rows, self._scene.action_mask(self, rows), False)
        return self._queued > 0

    def flush(self) -> Steps:
        """Return the queued records and forget them."""
        endings = AgentBatch.join(self._endings) if self._endings else self._nobody
        steps = Steps(self._decisions, endings)
        self._decisions = self._nobody
        self._endings = []
        self._queued = 0
        return steps

    def store(self, actions: Actions | None) -> None:
        """Keep the answers to the last decisions. None stands for zeros, as in Unity."""
        if len(self._deciding):
            rows = ALL if len(self._deciding) == len(self._rows) else self._deciding
            self._actions.put(rows, self._no_action if actions is None else actions)

    def act(self) -> None:
        """Apply actions: on every tick with a decision period, otherwise only after a decision."""
        rows = self._in_play if self._period else self._select(self._deciding, enabled=True)
        if len(rows) == len(self._rows):
            copies = Actions(self._actions.continuous.copy(), self._actions.discrete.copy())
            self._scene.on_action(self, rows.copy(), copies)
        elif len(rows):
            self._scene.on_action(self, rows.copy(), self._actions.take(rows))
        self._oldest += 1
        if 0 < self._max_step <= self._oldest:
            self.end_episode(self.steps >= self._max_step, interrupted=True)
            self._oldest = int(self.steps.max())
