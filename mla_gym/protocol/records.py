"""One behavior's records, from wire messages to an `AgentBatch`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mla_gym.errors import ProtocolError
from mla_gym.protocol import wire_pb2 as wire
from mla_gym.protocol.observations import ImageRules, SensorReader
from mla_gym.specs import ActionSpec, BehaviorSpec
from mla_gym.steps import AgentBatch, Array, Steps

_SCALARS = 7  # the fields that precede the observations in a row


class RecordReader:
    """Reads the records of one behavior, whose sensors it learns from the first.

    Every fault is a `ProtocolError` that names the behavior, the agent and the sensor.
    """

    def __init__(
        self, behavior: str, actions: ActionSpec, first: wire.Record, rules: ImageRules
    ) -> None:
        self.behavior = behavior
        self.sensors: list[SensorReader] = []
        for position, raw in enumerate(first.observations):
            try:
                self.sensors.append(SensorReader(raw, rules))
            except ProtocolError as error:
                raise self._fault(first.id, f"sensor {position}: {error}") from None
        self.spec = BehaviorSpec([sensor.spec for sensor in self.sensors], actions)
        self._nobody = AgentBatch.empty(self.spec)

    def read_steps(self, records: Sequence[wire.Record]) -> Steps:
        """Read a live exchange: refuse values that are not finite, and set the endings apart."""
        if not records:
            return Steps(self._nobody, self._nobody)
        batch, done = self.read(records)
        batch.check_finite(self.behavior, self.spec)
        ended = done.count(True)
        if not ended:
            return Steps(batch, self._nobody)
        if ended == len(done):
            return Steps(self._nobody, batch)
        is_done = np.array(done)
        return Steps(batch.take(~is_done), batch.take(is_done))

    def read(self, records: Sequence[wire.Record]) -> tuple[AgentBatch, tuple[bool, ...]]:
        """Return one or more records as one batch, and which of them end an episode."""
        rows = [
            (
                r.id,
                r.group_id,
                r.reward,
                r.group_reward,
                r.done,
                r.max_step_reached,
                r.forbidden,
                *r.observations[:],
            )
            for r in records
        ]
        self._check_sensor_counts(rows)
        ids, groups, rewards, group_rewards, done, truncated, forbidden, *columns = zip(
            *rows, strict=True
        )
        observations, unrounded = self._read_sensors(ids, columns)
        batch = AgentBatch(
            np.array(ids, np.int32),
            observations,
            unrounded,
            np.array(rewards, np.float32),
            _mostly_zero(groups, np.int32),
            _mostly_zero(group_rewards, np.float32),
            self._read_masks(ids, forbidden),
            _mostly_zero(truncated, np.bool_),
            np.arange(len(ids)),
        )
        return batch, done

    def _check_sensor_counts(self, rows: Sequence[tuple[Any, ...]]) -> None:
        width = _SCALARS + len(self.sensors)
        if list(map(len, rows)).count(width) != len(rows):
            odd = next(row for row in rows if len(row) != width)
            raise self._fault(
                odd[0],
                f"it sent {len(odd) - _SCALARS} observations, but the behavior has the sensors "
                f"{list(self.spec.observation_keys)}. All its agents need the same sensors",
            )

    def _read_sensors(
        self, ids: Sequence[int], columns: Sequence[Sequence[bytes]]
    ) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        observations, unrounded, rounded = [], [], False
        for position, column in enumerate(columns):
            try:
                values, exact = self.sensors[position].read(column)
            except ProtocolError:
                self._blame(position, ids, column)
                raise
            observations.append(values)
            unrounded.append(exact)
            rounded = rounded or exact is not values
        shown = tuple(observations)
        return shown, tuple(unrounded) if rounded else shown

    def _blame(self, position: int, ids: Sequence[int], column: Sequence[bytes]) -> None:
        """Read a failed batch again, agent by agent, to name the one at fault."""
        for agent, raw in zip(ids, column, strict=True):
            try:
                self.sensors[position].read([raw])
            except ProtocolError as error:
                key = self.spec.observation_keys[position]
                raise self._fault(agent, f"sensor {key!r}: {error}") from None

    def _read_masks(self, ids: Sequence[int], forbidden: Sequence[bytes]) -> Array:
        size = self.spec.action_spec.mask_size
        if not size or not any(forbidden):
            return np.ones((len(ids), size), bool) if size else np.empty((len(ids), 0), bool)
        rows = [mask or bytes(size) for mask in forbidden]  # empty until an agent first masks
        if set(map(len, rows)) != {size}:
            row = next(row for row, mask in enumerate(rows) if len(mask) != size)
            raise self._fault(
                ids[row], f"its action mask has {len(rows[row])} entries for {size} actions"
            )
        masks: Array = np.frombuffer(b"".join(rows), np.uint8).reshape(len(ids), size) == 0
        return masks

    def _fault(self, agent: int, problem: str) -> ProtocolError:
        return ProtocolError(f"Behavior {self.behavior!r}, agent {agent}: {problem}.")


def _mostly_zero(values: Sequence[float], dtype: DTypeLike) -> Array:
    return np.array(values, dtype) if any(values) else np.zeros(len(values), dtype)
