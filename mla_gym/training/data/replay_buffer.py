"""The replay buffer of SAC and DQN."""

import numpy as np

from mla_gym.steps import Array
from mla_gym.training.data.experience import Experience


class ReplayBuffer:
    """The newest rows of experience, in a ring. What is left of an old trajectory is still whole.

    Args:
        like: Experience with the right columns.
        capacity: How many rows it holds.

    Attributes:
        ring: The rows, of which only `rows_used` have been written.
    """

    def __init__(self, like: Experience, capacity: int) -> None:
        columns = {
            name: np.zeros((capacity, *values.shape[1:]), values.dtype)
            for name, values in like.columns().items()
        }
        self.ring = Experience.from_columns(columns)
        self.rows_used = 0
        self._next_row = 0

    def add(self, experience: Experience) -> None:
        """Store experience over the oldest rows."""
        capacity = len(self.ring)
        count = min(len(experience), capacity)
        rows = (self._next_row + np.arange(count)) % capacity
        new = experience.columns()
        for name, column in self.ring.columns().items():
            column[rows] = new[name][-count:]
        self._next_row = (self._next_row + count) % capacity
        self.rows_used = min(self.rows_used + count, capacity)

    def contents(self) -> Experience:
        """Return a copy of the rows that are used, oldest first."""
        rows = np.arange(self._next_row - self.rows_used, self._next_row)
        columns = self.ring.columns().items()
        return Experience.from_columns({name: values[rows] for name, values in columns})

    def sample(
        self, steps: int, sequence_length: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the starts and the lengths of random sequences, of about so many steps in all."""
        steps_left = self.ring.steps_left
        starts = np.zeros(0, int)
        while len(starts) < steps:
            candidates = rng.integers(self.rows_used, size=2 * steps)
            starts = np.append(starts, candidates[steps_left[candidates] > 0])
        lengths = np.minimum(steps_left[starts], sequence_length)
        count = np.searchsorted(lengths.cumsum(), steps) + 1
        return starts[:count], lengths[:count]
