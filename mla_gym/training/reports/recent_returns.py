"""The returns of a behavior's latest episodes in training, without a bias towards short ones."""

import collections
import heapq
import math
import statistics
from collections.abc import Iterable

from mla_gym.evaluation.scores import RECENT_EPISODES
from mla_gym.trajectories.records import EpisodeResult

# An episode is waited for until each agent has ended about so many others. One that lasts longer
# is too rare to move the mean by more than a hundredth.
_EPISODES_OF_PATIENCE = 100


class RecentReturns:
    """Counts episodes in the order in which they began.

    After a start, the episodes that have ended are the quick ones, such as early wins. So an
    episode counts only once all that began with it or before it have ended too.

    Args:
        since: The time before which an episode must not have begun.

    Attributes:
        returns: Those of the latest episodes that count.
        in_groups: Whether any agent has had a group.
    """

    def __init__(self, since: int = 0) -> None:
        self.returns = collections.deque[float](maxlen=RECENT_EPISODES)
        self.in_groups = False
        self._since = since
        self._awaited_since = since
        self._waiting: list[tuple[int, int, float]] = []  # a heap of (start, agent, return)

    @property
    def mean(self) -> float | None:
        """The mean of `returns`, if there are any."""
        return statistics.fmean(self.returns) if self.returns else None

    def add(self, ended: Iterable[EpisodeResult], open_starts: Iterable[int]) -> None:
        """Take in the episodes that a round has ended, and the starts of all that are open."""
        for episode in ended:
            self.in_groups |= episode.in_group
            if episode.start >= self._since:
                heapq.heappush(self._waiting, (episode.start, episode.agent_id, episode.total))
        starts = list(open_starts)
        oldest = min((start for start in starts if start >= self._awaited_since), default=math.inf)
        while self._waiting and self._waiting[0][0] < oldest:
            self.returns.append(heapq.heappop(self._waiting)[2])
        if len(self._waiting) > _EPISODES_OF_PATIENCE * len(starts):
            self._awaited_since = int(oldest) + 1
