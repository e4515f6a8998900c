"""Choosing which episodes count, so that short ones are not favoured.

Short episodes end first. So the episodes that happen to have ended at some moment are no fair
sample, and an episode must be chosen by when it *began*.
"""

import itertools
import math
import sys
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mla_gym.steps import Array

_STEPS_OF_ABSENCE = 500


class Episode(NamedTuple):
    """An episode that has ended.

    Attributes:
        start: The step of the scene in which it began.
        game: In a group, a label that it shares with the episodes of its teammates.
    """

    start: int
    total_reward: float
    length: int
    game: Hashable | None = None


class Sample(NamedTuple):
    """Chosen episodes that have ended, and the start of the oldest chosen one that has not."""

    episodes: list[Episode]
    oldest_open: float = math.inf


def fair_episodes(samples: Collection[Sample], latest: int = sys.maxsize) -> list[Episode]:
    """Return the episodes that began before every episode that is still open.

    Args:
        samples: Their episodes.
        latest: The most to take from each sample. Those that ended last are taken.
    """
    limit = min((sample.oldest_open for sample in samples), default=math.inf)
    episodes = []
    for number, sample in enumerate(samples):
        fair = (episode for episode in reversed(sample.episodes) if episode.start < limit)
        for episode in reversed(list(itertools.islice(fair, latest))):
            # Each sample has labelled its games by itself.
            episodes.append(episode._replace(game=episode.game and (number, episode.game)))
    return episodes


@dataclass
class _Agent:
    last_seen: int
    claimed: int = 0  # how many of its episodes count, the present one included
    counts: bool = False  # whether the present one does
    start: int = 0
    total_reward: float = 0
    length: int = 0  # 0 between episodes
    game: Hashable | None = None


@dataclass
class _Group:
    games: int = 0
    rows: set[int] = field(default_factory=set)  # that have begun an episode in the latest game


class EpisodeSampler:
    """Counts a number of episodes, shared evenly among a behavior's agents.

    Whether an episode counts is settled when it begins. An agent that appears late gets its share
    of those not begun yet, and one that has been away for 500 steps gives up the rest of its own.

    Attributes:
        episodes: The counted episodes that have ended.
    """

    def __init__(self, wanted: int) -> None:
        self.episodes: list[Episode] = []
        self._wanted = wanted
        self._unclaimed = wanted
        self._agents: list[_Agent] = []
        self._groups: dict[Hashable, _Group] = {}
        self._steps = 0

    @property
    def is_complete(self) -> bool:
        """Whether all the episodes have ended."""
        return len(self.episodes) >= self._wanted

    def sample(self) -> Sample:
        """Return the counted episodes so far."""
        starts = [agent.start for agent in self._agents if agent.counts]
        return Sample(list(self.episodes), min(starts, default=math.inf))

    def counts(self, row: int) -> bool:
        """Tell whether the episode that an agent is playing is one of those counted."""
        return row < len(self._agents) and self._agents[row].counts

    def playing(self) -> list[bool]:
        """Return, for each agent that is in an episode, whether that is one of those counted."""
        return [agent.counts for agent in self._agents if agent.length]

    def discard(self, rows: Iterable[int]) -> None:
        """Do not count the episodes that some agents are playing. Later ones take their places."""
        for row in rows:
            self._grow_to(row + 1)
            agent = self._agents[row]
            agent.claimed -= agent.counts
            self._unclaimed += agent.counts
            agent.counts = False
            agent.length = max(1, agent.length)

    def add(
        self,
        rewards: Array,
        ended: Array,
        active: Array,
        group_of: Callable[[int], Hashable | None] = lambda row: None,
    ) -> None:
        """Take in a step of an env with autoreset. Each array has one row an agent."""
        self._steps += 1
        self._grow_to(len(active))
        beginning = []
        for row in np.flatnonzero(ended | active).tolist():
            agent = self._agents[row]
            agent.total_reward += float(rewards[row])
            agent.last_seen = self._steps
            if ended[row]:
                self._end(agent)
            if active[row]:
                if not agent.length:
                    beginning.append(row)
                agent.length += 1
        if beginning and self._unclaimed:
            self._claim(beginning)
            for row in beginning:
                self._agents[row].game = self._next_game(row, group_of(row))

    def _grow_to(self, count: int) -> None:
        self._agents += [_Agent(self._steps) for _ in range(len(self._agents), count)]

    def _end(self, agent: _Agent) -> None:
        if agent.counts:
            episode = Episode(agent.start, agent.total_reward, agent.length, agent.game)
            self.episodes.append(episode)
        agent.counts = False
        agent.total_reward = 0
        agent.length = 0

    def _next_game(self, row: int, group_key: Hashable | None) -> Hashable | None:
        """Label an agent's new episode. Its group begins a game when any member begins again."""
        if group_key is None:
            return None
        group = self._groups.setdefault(group_key, _Group())
        if row in group.rows:
            group.games += 1
            group.rows.clear()
        group.rows.add(row)
        return group_key, group.games

    def _claim(self, rows: list[int]) -> None:
        """Count the new episodes of those agents that have not had their share."""
        since = self._steps - _STEPS_OF_ABSENCE
        present = {
            row: agent
            for row, agent in enumerate(self._agents)
            if agent.length or agent.last_seen > since
        }
        to_share = self._unclaimed + sum(agent.claimed for agent in present.values())
        share, remainder = divmod(to_share, len(present))
        with_one_more = set(list(present)[:remainder])
        for row in rows:
            agent = present[row]
            if self._unclaimed and agent.claimed < share + (row in with_one_more):
                agent.counts = True
                agent.start = self._steps
                agent.claimed += 1
                self._unclaimed -= 1
