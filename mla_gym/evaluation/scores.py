"""The returns of a fair sample of one behavior's episodes."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from mla_gym.evaluation.sampling import Episode

RECENT_EPISODES = 100
"""So many of the latest episodes make a recent return."""

FEWEST_SCORED = 10
"""The mean of fewer returns is mostly luck."""


Interval = tuple[float, float]


def interval_of_mean(values: Sequence[float], clusters: Sequence[int] = ()) -> Interval | None:
    """Return Student's 95% confidence interval of the mean, if there are two independent values.

    Args:
        values: The sample.
        clusters: A number for each value. Values with the same number may depend on each other,
            and the standard error is then the cluster-robust one.
    """
    from scipy.special import stdtrit  # slow to import

    count = len(set(clusters)) or len(values)
    if count < 2:
        return None
    mean = statistics.fmean(values)
    margin = float(stdtrit(count - 1, 0.975)) * _standard_error(values, clusters)
    return mean - margin, mean + margin


def _standard_error(values: Sequence[float], clusters: Sequence[int]) -> float:
    """Return that of the mean of some values. With only one cluster, it is infinite."""
    mean = statistics.fmean(values)
    residuals = defaultdict[int, float](float)
    for cluster, value in zip(clusters or range(len(values)), values, strict=True):
        residuals[cluster] += value - mean
    count = len(residuals)
    if count < 2:
        return math.inf
    return math.sqrt(count / (count - 1)) * math.hypot(*residuals.values()) / len(values)


@dataclass(frozen=True)
class Scores:
    """The counted episodes of one behavior, in the order in which they ended.

    Attributes:
        returns: Each episode's total reward.
        lengths: Each episode's number of decisions.
        outcomes: In a scene with several teams, 1 for each game that was won, 0 for each that was
            lost, and 0.5 for a draw or a timeout. The episodes of a group are one game.
        games: If agents play in groups, a number for each episode, which teammates share.
    """

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    outcomes: list[float] = field(default_factory=list)
    games: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, episodes: Sequence[Episode], judged: Sequence[Episode] = ()) -> Self:
        """Return the record of some episodes, and of `judged` games whose rewards are outcomes."""
        return cls(
            returns=[episode.total_reward for episode in episodes],
            lengths=[episode.length for episode in episodes],
            outcomes=[game.total_reward for game in judged],
            games=_numbered([episode.game for episode in episodes]),
        )

    @classmethod
    def join(cls, parts: Iterable["Scores"]) -> Self:
        """Return the episodes of several records as one."""
        joined = cls()
        games: list[Hashable | None] = []
        for number, part in enumerate(parts):
            joined.returns.extend(part.returns)
            joined.lengths.extend(part.lengths)
            joined.outcomes.extend(part.outcomes)
            games += [(number, game) for game in part.games] or [None] * len(part.returns)
        joined.games.extend(_numbered(games))
        return joined

    @property
    def mean_return(self) -> float:
        """The mean of `returns`, or NaN if there are none."""
        return statistics.fmean(self.returns) if self.returns else math.nan

    @property
    def interval(self) -> Interval | None:
        """The 95% confidence interval of `mean_return`, or None with fewer than two games."""
        return interval_of_mean(self.returns, self.games)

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


def differ_clearly(first: Scores, second: Scores) -> bool:
    """Tell whether two mean returns differ by more than the 95% margin of their difference."""
    if not (first.interval and second.interval):
        return False
    margins = [(high - low) / 2 for low, high in (first.interval, second.interval)]
    is_rounding = math.isclose(first.mean_return, second.mean_return, rel_tol=1e-6)
    return abs(first.mean_return - second.mean_return) > math.hypot(*margins) and not is_rounding


def lead_of(first: Scores, second: Scores) -> float:
    """Return by how many standard errors the first mean return is above the second."""
    if math.isclose(first.mean_return, second.mean_return, rel_tol=1e-6):
        return 0
    error = math.hypot(*(_standard_error(own.returns, own.games) for own in (first, second)))
    difference = first.mean_return - second.mean_return
    return difference / error if error else math.copysign(math.inf, difference)


def _numbered(games: Sequence[Hashable | None]) -> list[int]:
    """Return `Scores.games` for some labels. An episode without a label is a game of its own."""
    first_places: dict[Hashable, int] = {}
    numbers = [
        place if game is None else first_places.setdefault(game, place)
        for place, game in enumerate(games)
    ]
    return numbers if first_places else []
