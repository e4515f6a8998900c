"""The returns of a fair sample of one behavior's episodes."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mla_gym.steps import Array

RECENT_EPISODES = 100
"""So many of the latest episodes make a recent return."""

_STEPS_OF_ABSENCE = 500

Interval = tuple[float, float]


def interval_of_mean(values: Sequence[float]) -> Interval | None:
    """Return Student's 95% confidence interval of the mean. It takes at least two values."""
    from scipy.special import stdtrit  # slow to import

    if len(values) < 2:
        return None
    mean = statistics.fmean(values)
    standard_error = statistics.stdev(values) / math.sqrt(len(values))
    margin = float(stdtrit(len(values) - 1, 0.975)) * standard_error
    return mean - margin, mean + margin


@dataclass(frozen=True)
class Scores:
    """The counted episodes of one behavior, in the order in which they ended.

    Attributes:
        returns: Each episode's total reward.
        lengths: Each episode's number of decisions.
        outcomes: In a scene with several teams, 1 for each game that was won, 0 for each that was
            lost, and 0.5 for a draw or a timeout. The episodes of a group are one game.
    """

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    outcomes: list[float] = field(default_factory=list)

    @classmethod
    def join(cls, parts: Iterable["Scores"]) -> Self:
        """Return the episodes of several records as one."""
        joined = cls()
        for part in parts:
            joined.returns.extend(part.returns)
            joined.lengths.extend(part.lengths)
            joined.outcomes.extend(part.outcomes)
        return joined

    @property
    def mean_return(self) -> float:
        """The mean of `returns`, or NaN if there are none."""
        return statistics.fmean(self.returns) if self.returns else math.nan

    @property
    def interval(self) -> Interval | None:
        """The 95% confidence interval of `mean_return`, or None with fewer than two episodes."""
        return interval_of_mean(self.returns)

    @property
    def std_return(self) -> float:
        """The standard deviation of `returns`, or NaN if there are none."""
        return statistics.pstdev(self.returns) if self.returns else math.nan

    @property
    def mean_length(self) -> float:
        """The mean of `lengths`, or NaN if there are none."""
        return statistics.fmean(self.lengths) if self.lengths else math.nan

    @property
    def win_rate(self) -> float | None:
        """The share of `outcomes` that are wins, or None if there are none."""
        return self.outcomes.count(1) / len(self.outcomes) if self.outcomes else None

    @property
    def points(self) -> float | None:
        """The mean of `outcomes`, in which a draw is half a win, or None if there are none."""
        return statistics.fmean(self.outcomes) if self.outcomes else None


@dataclass
class _Agent:
    claimed: int = 0  # how many of its episodes count, the present one included
    counts: bool = False  # whether the present one does
    total: float = 0
    length: int = 0  # 0 between episodes
    last_seen: int = 0


class ScoreKeeper:
    """Counts a number of episodes, shared evenly among a behavior's agents.

    Whether an episode counts is settled when it begins, since taking whichever end first would
    favour short ones. An agent that appears late gets its share of those not begun yet, and one
    that has been away for 500 steps gives up the rest of its own.

    Attributes:
        scores: The counted episodes that have ended.
    """

    def __init__(self, episodes: int) -> None:
        self.scores = Scores()
        self._episodes = episodes
        self._agents: list[_Agent] = []
        self._steps = 0

    @property
    def is_complete(self) -> bool:
        """Whether all the episodes have ended."""
        return len(self.scores.returns) >= self._episodes

    def counts(self, row: int) -> bool:
        """Tell whether the episode that an agent is playing is one of those counted."""
        return self._agents[row].counts

    def playing(self) -> list[bool]:
        """Return, for each agent that is in an episode, whether that is one of those counted."""
        return [agent.counts for agent in self._agents if agent.length]

    def add(self, rewards: Array, ended: Array, active: Array) -> None:
        """Take in a step of an env with autoreset. Each array has one row an agent."""
        self._steps += 1
        self._agents += [_Agent(last_seen=self._steps) for _ in active[len(self._agents) :]]
        for row in np.flatnonzero(ended | active).tolist():
            agent = self._agents[row]
            agent.total += float(rewards[row])
            agent.last_seen = self._steps
            if ended[row]:
                self._end(agent)
            if active[row]:
                if not agent.length:
                    agent.counts = self._may_claim(agent)
                    agent.claimed += agent.counts
                agent.length += 1

    def _end(self, agent: _Agent) -> None:
        if agent.counts:
            self.scores.returns.append(agent.total)
            self.scores.lengths.append(agent.length)
        agent.counts = False
        agent.total = 0
        agent.length = 0

    def _may_claim(self, agent: _Agent) -> bool:
        unclaimed = self._episodes - sum(each.claimed for each in self._agents)
        if unclaimed <= 0:
            return False
        since = self._steps - _STEPS_OF_ABSENCE
        present = [each for each in self._agents if each.length or each.last_seen > since]
        share, remainder = divmod(unclaimed + sum(each.claimed for each in present), len(present))
        gets_one_more = any(each is agent for each in present[:remainder])
        return agent.claimed < share + gets_one_more
