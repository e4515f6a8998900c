"""Trajectories in the two forms from which SB3's algorithms draw their batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import ReplayBufferSamples, RolloutBufferSamples

from mla_gym.steps import Array
from mla_gym.training.policies import Inputs
from mla_gym.training.trajectories import Situation, Trajectory

ToInputs = Callable[[Situation, Array | None], Inputs]
"""Takes situations, with a memory for each sequence only, and the table `Inputs.filled`."""

_ROWS_TO_VALUE_AT_ONCE = 1024


class Experience:
    """Trajectories one after the other in a ring of rows. Each ends with its last situation's row.

    Attributes:
        steps_left: For each row, the steps from it to the end of its trajectory: 0 for a last row.
        bootstrap: For each step and kind of reward, how much the next row's value counts.
    """

    def __init__(self, first: Trajectory, capacity: int) -> None:
        def column(like: Array) -> Array:
            return np.zeros((capacity, *like.shape[1:]), like.dtype)

        sensors, *others = first.situations
        self.situations = Situation(list(map(column, sensors)), *map(column, others))
        self.actions = column(first.actions)
        self.log_probs = np.zeros(capacity, np.float32)
        self.rewards = np.zeros((capacity, 2), np.float32)
        self.bootstrap = np.zeros((capacity, 2), np.float32)
        self.steps_left = np.zeros(capacity, np.intp)
        self.rows_used = 0
        self._next_row = 0

    def add(self, trajectory: Trajectory) -> None:
        """Store a trajectory over the oldest rows. What is left of an old one is still whole."""
        count = len(trajectory.actions)
        start = self._next_row if self._next_row + count < len(self.actions) else 0
        steps = slice(start, start + count)
        rows = slice(start, start + count + 1)
        ours, new = self.situations, trajectory.situations
        for column, values in zip(
            (*ours.sensors, *ours[1:]), (*new.sensors, *new[1:]), strict=True
        ):
            column[rows] = values
        self.actions[steps] = trajectory.actions
        self.log_probs[steps] = trajectory.log_probs
        self.rewards[steps] = trajectory.rewards
        self.bootstrap[steps] = 1
        self.bootstrap[steps.stop - 1] = trajectory.bootstrap
        self.steps_left[rows] = np.arange(count, -1, -1)
        self._next_row = rows.stop
        self.rows_used = max(self.rows_used, rows.stop)

    def sequences(self, starts: Array, lengths: Array, to_inputs: ToInputs) -> tuple[Array, Inputs]:
        """Return the rows of some sequences of steps, and the network's inputs for them."""
        offsets = np.arange(lengths.max())
        filled = offsets < lengths[:, None]
        rows = (starts[:, None] + offsets)[filled]
        sensors, masks, memory, group = self.situations
        sensors = [values[rows] for values in sensors]
        situations = Situation(sensors, masks[rows], memory[starts], group[rows])
        return rows, to_inputs(situations, filled if len(offsets) > 1 else None)


class Rollout:
    """Stands in for PPO's rollout buffer.

    Args:
        trajectories: The steps to learn from.
        sequence_length: How many consecutive steps stay together in a batch.
        to_inputs: Prepares situations for the network.
        device: Where the network is.

    Attributes:
        values: The critic's, for each step and kind of reward.
        returns: Their targets.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        sequence_length: int,
        to_inputs: ToInputs,
        device: torch.device,
    ) -> None:
        capacity = sum(len(each.actions) + 1 for each in trajectories)
        self._experience = Experience(trajectories[0], capacity)
        starts: list[int] = []
        for trajectory in trajectories:
            first = self._experience.rows_used
            starts += range(first, first + len(trajectory.actions), sequence_length)
            self._experience.add(trajectory)
        self._starts = np.array(starts)
        self._lengths = np.minimum(self._experience.steps_left[self._starts], sequence_length)
        self._to_inputs = to_inputs
        self._device = device

    def estimate(
        self, critic: Callable[[Inputs], torch.Tensor], gamma: float, lambd: float
    ) -> None:
        """Value all rows with the present critic, and work out the advantages."""
        experience = self._experience
        last_rows = np.flatnonzero(experience.steps_left == 0)
        values = np.zeros_like(experience.rewards)
        open_ends = last_rows[experience.bootstrap[last_rows - 1].any(1)]
        starts = np.append(self._starts, open_ends)
        lengths = np.append(self._lengths, np.ones_like(open_ends))
        for part in _shares(np.arange(len(starts)), lengths, _ROWS_TO_VALUE_AT_ONCE):
            rows, inputs = experience.sequences(starts[part], lengths[part], self._to_inputs)
            with torch.no_grad():
                found = critic(inputs).cpu().numpy()
            values[rows, : found.shape[1]] = found
        advantages = experience.rewards - values
        advantages[:-1] += gamma * experience.bootstrap[:-1] * values[1:]
        advantages[last_rows] = 0
        for steps_left in range(2, experience.steps_left.max() + 1):
            rows = np.flatnonzero(experience.steps_left == steps_left)
            advantages[rows] += gamma * lambd * advantages[rows + 1]
        self._advantages = advantages.sum(1)
        self._targets = advantages + values
        if found.shape[1] == 1:
            self._targets = self._targets.sum(1, keepdims=True)
        self.values = values[experience.steps_left > 0].sum(1)
        self.returns = self._targets[experience.steps_left > 0].sum(1)

    def get(self, batch_size: int) -> Iterator[RolloutBufferSamples]:
        """Yield every step once, in batches of about `batch_size`."""
        experience = self._experience
        for part in _shares(np.random.permutation(len(self._starts)), self._lengths, batch_size):
            starts, lengths = self._starts[part], self._lengths[part]
            rows, inputs = experience.sequences(starts, lengths, self._to_inputs)
            returns = _tensor(self._targets[rows].ravel(), self._device)
            yield RolloutBufferSamples(
                observations=inputs,  # type: ignore[arg-type]
                actions=_tensor(experience.actions[rows], self._device),
                old_values=returns,  # PPO reads these only to clip values, which is off
                old_log_prob=_tensor(experience.log_probs[rows], self._device),
                advantages=_tensor(self._advantages[rows], self._device),
                returns=returns,
            )


class Replay:
    """Stands in for the replay buffer of SAC and DQN. Its arguments are those of `Rollout`."""

    def __init__(
        self,
        experience: Experience,
        sequence_length: int,
        to_inputs: ToInputs,
        device: torch.device,
    ) -> None:
        self.experience = experience
        self._sequence_length = sequence_length
        self._to_inputs = to_inputs
        self._device = device

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        """Draw sequences at random, with about `batch_size` steps in all."""
        experience = self.experience
        starts = np.zeros(0, np.intp)
        while len(starts) < batch_size:
            drawn = np.random.randint(experience.rows_used, size=2 * batch_size)
            starts = np.append(starts, drawn[experience.steps_left[drawn] > 0])
        lengths = np.minimum(experience.steps_left[starts], self._sequence_length)
        count = np.searchsorted(lengths.cumsum(), batch_size) + 1
        starts, lengths = starts[:count], lengths[:count]
        rows, inputs = experience.sequences(starts, lengths, self._to_inputs)
        _, next_inputs = experience.sequences(starts + 1, lengths, self._to_inputs)
        return ReplayBufferSamples(
            observations=inputs,  # type: ignore[arg-type]
            actions=_tensor(experience.actions[rows].reshape(len(rows), -1), self._device),
            next_observations=next_inputs,  # type: ignore[arg-type]
            dones=_tensor(1 - experience.bootstrap[rows, :1], self._device),
            rewards=_tensor(experience.rewards[rows].sum(1, keepdims=True), self._device),
        )


def _shares(order: Array, lengths: Array, size: int) -> list[Array]:
    """Split sequences into equal shares of about `size` steps."""
    return np.array_split(order, np.clip(lengths.sum() // size, 1, len(order)))


def _tensor(values: Array, device: torch.device) -> torch.Tensor:
    return torch.as_tensor(values, dtype=torch.float32, device=device)
