"""The one order in which checkpoints, models, runs and trials are ranked."""

import functools
import math
import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from mla_gym.evaluation.scores import Scores


@functools.total_ordering
@dataclass(frozen=True, kw_only=True, eq=False)
class Score:
    """How good something is. The first attribute that differs decides, and None is the lowest.

    A score that has neither points, a rating nor a return is below every score that has one.

    Attributes:
        points: In a game of teams, its mean outcome against the others that are ranked.
        lesson: How many lessons it has completed, or None if there is no curriculum.
        is_reliable: Whether it rests on enough episodes to be more than luck.
        elo: Its rating in self-play.
        mean_return: Its mean return.
    """

    points: float | None = None
    lesson: int | None = None
    is_reliable: bool = True
    elo: float | None = None
    mean_return: float | None = None

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Return the score of some episodes, by their mean return."""
        return cls(mean_return=scores.mean_return if scores.returns else None)

    @classmethod
    def mean_of(cls, scores: Collection[Self], points: float | None = None) -> Self:
        """Return one score for several behaviors or seeds, in the lesson that all have reached."""
        lessons = [score.lesson for score in scores if score.lesson is not None]
        mean_return = _mean(score.mean_return for score in scores)
        return cls(points=points, lesson=min(lessons, default=None), mean_return=mean_return)

    @property
    def is_known(self) -> bool:
        """Whether it has any figure to be judged by."""
        return any(figure is not None for figure in (self.points, self.elo, self.mean_return))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Score) and self._order() == other._order()

    def __lt__(self, other: Self) -> bool:
        return self._order() < other._order()

    def __hash__(self) -> int:
        return hash(self._order())

    def _order(self) -> tuple[float, ...]:
        figures = (
            self.is_known,
            self.points,
            self.lesson,
            self.is_reliable,
            self.elo,
            self.mean_return,
        )
        return tuple(-math.inf if figure is None else figure for figure in figures)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
