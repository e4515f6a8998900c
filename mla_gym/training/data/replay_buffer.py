"""The replay buffer of SAC and DQN."""

import numpy as np
import torch

from mla_gym.steps import Array
from mla_gym.training.data.experience import Experience, copy_to


class ReplayBuffer:
    """The newest rows of experience, in a ring. What is left of an old trajectory is still whole.

    Args:
        like: Experience with the right columns.
        capacity: How many rows it holds.
        device: The networks'. A GPU gets a copy of the observations, if it has room for them.

    Attributes:
        ring: The rows, of which only `rows_used` have been written.
        next_row: The row that is written next. In a full ring, that is the oldest.
    """

    def __init__(self, like: Experience, capacity: int, device: torch.device) -> None:
        columns = {
            name: np.zeros((capacity, *values.shape[1:]), values.dtype)
            for name, values in like.columns().items()
        }
        self.ring = Experience.from_columns(columns).kept_on(device)
        self.rows_used = 0
        self.next_row = 0

    @property
    def step_count(self) -> int:
        """How many steps it holds."""
        return int(np.count_nonzero(self.ring.steps_left))

    def add(self, experience: Experience) -> Array:
        """Store experience over the oldest rows, and return those."""
        capacity = len(self.ring)
        count = min(len(experience), capacity)
        rows = (self.next_row + np.arange(count)) % capacity
        new = experience.columns()
        for name, column in self.ring.columns().items():
            column[rows] = new[name][-count:]
        for resident, values in zip(self.ring.resident, experience.sensors, strict=False):
            resident[torch.as_tensor(rows)] = copy_to(values[-count:], resident.device)
        self.next_row = (self.next_row + count) % capacity
        self.rows_used = min(self.rows_used + count, capacity)
        return rows

    def state(self) -> dict[str, Array]:
        """Return the used rows of each column, without a copy, and which row is the oldest."""
        columns = {name: values[: self.rows_used] for name, values in self.ring.columns().items()}
        return columns | {"oldest_row": np.array(self.next_row % self.rows_used)}

    def ages_of(self, rows: Array) -> Array:
        """Return how many rows have been written after each of some."""
        ages: Array = (self.next_row - 1 - rows) % len(self.ring)
        return ages

    def sample(
        self, steps: int, sequence_length: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the starts and the lengths of random sequences, of so many steps in all.

        Half of them come from the newest quarter of the rows. With equal chances, a run's first
        steps would be learned from hundreds of times, and its last steps hardly at all.
        """
        steps_left = self.ring.steps_left
        starts = np.zeros(0, int)
        while len(starts) < steps:
            ages = (self.rows_used * rng.random(2 * steps) ** 2).astype(int)
            candidates = (self.next_row - 1 - ages) % len(self.ring)
            starts = np.append(starts, candidates[steps_left[candidates] > 0])
        ends = np.minimum(steps_left[starts], sequence_length).cumsum()
        count = np.searchsorted(ends, steps) + 1
        return starts[:count], np.diff(np.minimum(ends[:count], steps), prepend=0)
