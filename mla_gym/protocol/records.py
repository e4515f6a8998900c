"""One behavior's records, from wire messages to an `AgentBatch`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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
        self._mask_size = actions.mask_size

    def read_steps(self, records: Sequence[wire.Record]) -> Steps:
        """Read a live exchange: refuse values that are not finite, and set the endings apart."""
        if not records:
            return Steps(self._nobody, self._nobody)
        batch, done = self.read(records)
        batch.check_finite(self.behavior, self.spec)
        if True not in done:
            return Steps(batch, self._nobody)
        if False not in done:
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
        try:
            ids, groups, rewards, group_rewards, done, truncated, forbidden, *columns = zip(
                *rows, strict=True
            )
            pairs = [*zip(self.sensors, columns, strict=True)]
        except ValueError:
            raise self._wrong_sensor_count(rows) from None
        observations: tuple[Array, ...] = ()
        unrounded: tuple[Array, ...] = ()
        is_rounded = False
        for sensor, column in pairs:
            try:
                values, exact = sensor.read(column)
            except ProtocolError:
                self._blame(self.sensors.index(sensor), ids, column)
                raise
            observations += (values,)
            unrounded += (exact,)
            is_rounded |= exact is not values
        count = len(ids)
        numbers = np.array((ids, groups, [*range(count)]), np.int32)
        earnings = np.array((rewards, group_rewards), np.float32)
        batch = AgentBatch(
            agent_ids=numbers[0],
            observations=observations,
            unrounded=unrounded if is_rounded else observations,
            rewards=earnings[0],
            group_ids=numbers[1],
            group_rewards=earnings[1],
            masks=self._read_masks(ids, forbidden)
            if self._mask_size
            else np.empty((count, 0), bool),
            truncated=np.array(truncated, bool),
            order=numbers[2],
        )
        return batch, done

    def _wrong_sensor_count(self, rows: Sequence[tuple[Any, ...]]) -> ProtocolError:
        odd = next(row for row in rows if len(row) != _SCALARS + len(self.sensors))
        return self._fault(
            odd[0],
            f"it sent {len(odd) - _SCALARS} observations, but the behavior has the sensors "
            f"{list(self.spec.observation_keys)}. All its agents need the same sensors",
        )

    def _blame(self, position: int, ids: Sequence[int], column: Sequence[bytes]) -> None:
        """Read a failed batch again, agent by agent, to name the one at fault."""
        for agent, raw in zip(ids, column, strict=True):
            try:
                self.sensors[position].read([raw])
            except ProtocolError as error:
                key = self.spec.observation_keys[position]
                raise self._fault(agent, f"sensor {key!r}: {error}") from None

    def _read_masks(self, ids: Sequence[int], forbidden: Sequence[bytes]) -> Array:
        size = self._mask_size
        if not any(forbidden):
            return np.ones((len(ids), size), bool)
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
