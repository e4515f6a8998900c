"""A behavior's counted episodes as a recording, one whole episode after another."""

from collections.abc import Callable

import numpy as np

from mla_gym.demos.writer import DemoWriter, Entry, EpisodeEntries
from mla_gym.envs.core.transitions import Transitions
from mla_gym.steps import Actions


class Recorder:
    """Keeps each agent's entries until its episode ends, since a file holds one agent at a time."""

    def __init__(self, writer: DemoWriter) -> None:
        self.writer = writer
        self._episodes: dict[int, tuple[EpisodeEntries, list[Entry]]] = {}

    def observe(self, step: Transitions, counts: Callable[[int], bool]) -> None:
        """Take in a step. An episode that begins in it is recorded if `counts(row)` holds."""
        for row in step.lost_rows.tolist():  # which a crash has cut off
            self._episodes.pop(row, None)
        for place, row in enumerate(step.ended_rows.tolist()):
            if row in self._episodes:
                episode, entries = self._episodes.pop(row)
                final = [values[place] for values in step.final_observations]
                episode.observe(final, float(step.rewards[row]))
                episode.end(bool(step.terminated[row]), bool(step.truncated[row]))
                for entry in entries:
                    self.writer.write(entry)
        for row in filter(counts, np.flatnonzero(step.active).tolist()):
            reward = float(step.rewards[row])
            if row not in self._episodes:
                entries = []
                self._episodes[row] = (EpisodeEntries(entries.append), entries)
                reward = 0  # it belongs to the episode that has just ended
            sensors = [values[row] for values in step.observations]
            self._episodes[row][0].observe(sensors, reward, step.masks[row])

    def act(self, step: Transitions, actions: Actions) -> None:
        """Take in the actions that answer a step."""
        for row, (episode, _) in self._episodes.items():
            if step.active[row]:
                episode.act(actions.take(slice(row, row + 1)))
