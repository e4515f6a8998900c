"""The memory of a critic that has an LSTM of its own.

Workers run only the actor. Its memory means nothing to another LSTM, so a critic that started its
sequences from it would forget all that came before each. The learner therefore runs the critic
through each episode itself, ahead of an update.
"""

import dataclasses
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from mla_gym.steps import Array
from mla_gym.training.data.experience import ROWS_AT_ONCE, Experience


class _Place(NamedTuple):
    """Where an episode has got to: the row that holds its memory, after so many sequences."""

    row: int
    depth: int


class CriticMemory:
    """Carries a critic's memory from sequence to sequence, and from update to update.

    Args:
        encoder: The critic's, which ends in its LSTM.
        sequence_length: The most steps in a sequence.
    """

    def __init__(self, encoder: nn.Module, sequence_length: int) -> None:
        self._encoder = encoder
        self._sequence_length = sequence_length
        self._open: dict[int, Array] = {}  # by agent id, for the episodes that go on

    @torch.no_grad()
    def added_to(self, experience: Experience, device: torch.device) -> Experience:
        """Return the same table, with the critic's memory at the start of each sequence."""
        memories = np.zeros_like(experience.memories)  # (rows, memory_size)
        experience = dataclasses.replace(experience, critic_memories=memories)

        # A sequence needs the one before it. Those of one depth and one length make a batch.
        batches = defaultdict[tuple[int, int], list[tuple[int, int]]](list)
        places: dict[int, _Place] = {}
        first_row = 0
        for trajectory in experience.trajectories:
            earlier = self._open.pop(trajectory.agent_id, None)
            place = places.pop(trajectory.agent_id, None)
            if trajectory.starts_episode or place is None:
                place = _Place(first_row, 0)
                if earlier is not None and not trajectory.starts_episode:
                    memories[first_row] = earlier
            last_row = first_row + len(trajectory)
            for start in range(first_row, last_row, self._sequence_length):
                length = min(self._sequence_length, last_row - start)
                batches[place.depth, length].append((place.row, start))
                place = _Place(start + length, place.depth + 1)
            if not (trajectory.terminated or trajectory.truncated):
                places[trajectory.agent_id] = place
            first_row = last_row + 1

        for (_, length), sequences in sorted(batches.items()):
            parts = min(len(sequences), 1 + len(sequences) * length // ROWS_AT_ONCE)
            for part in np.array_split(np.array(sequences), parts):
                sources, starts = part.T
                memories[starts] = memories[sources]
                _, inputs = experience.sequences(starts, np.full(len(starts), length), device)
                _, after = self._encoder(inputs.for_critic())
                memories[starts + length] = after.numpy(force=True)

        self._open |= {agent: memories[place.row].copy() for agent, place in places.items()}
        return experience
