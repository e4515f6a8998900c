"""How a run's time is shared between training and the final scoring."""

import math
import time
from collections.abc import Callable

from mla_gym.training.config.run_settings import RunSettings

Clock = Callable[[], float]
"""Tells the time in seconds, from any origin."""

_SHARE_FOR_SCORING = 1 / 5  # of the time of training
_LEAST_SECONDS_TO_SCORE = 10
_RESERVED_SHARE = 1 / 10  # of a time limit
_MOST_RESERVED_SECONDS = 300


class TimeLimit:
    """The times by which a run that now makes its first step is to end.

    Attributes:
        clock: The run's only source of time for what it decides.
        deadline: When the whole run is to end, or infinity.
        end_of_training: When training is to end, which leaves time for the scoring.
    """

    def __init__(self, settings: RunSettings, clock: Clock = time.monotonic) -> None:
        seconds = math.inf if settings.minutes is None else 60 * settings.minutes
        reserve = min(_RESERVED_SHARE * seconds, _MOST_RESERVED_SECONDS)
        if settings.eval_episodes == 0:
            reserve = 0
        self.clock = clock
        self.deadline = clock() + seconds
        self.end_of_training = self.deadline - reserve
        self._scores_in_proportion = settings.eval_episodes is None

    @property
    def seconds_left(self) -> float | None:
        """What remains until the deadline, if there is one."""
        return None if self.deadline == math.inf else max(0, self.deadline - self.clock())

    def seconds_to_score(self, seconds_trained: float) -> float:
        """Return how long the final scoring may take, if it begins now."""
        seconds = self.deadline - self.clock()
        if self._scores_in_proportion:
            seconds = min(seconds, _SHARE_FOR_SCORING * seconds_trained)
        return max(seconds, _LEAST_SECONDS_TO_SCORE)
