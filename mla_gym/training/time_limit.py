"""How a run's time is shared between training and the final scoring."""

import math
import time
from dataclasses import dataclass
from typing import Self

from mla_gym.training.config.run_settings import RunSettings

_SHARE_FOR_SCORING = 1 / 5  # of the time of training
_LEAST_SECONDS_TO_SCORE = 10
_RESERVED_SHARE = 1 / 10  # of a time limit
_MOST_RESERVED_SECONDS = 300


@dataclass(frozen=True)
class TimeLimit:
    """The times of `time.monotonic` by which training and the whole run are to end.

    Attributes:
        scores_in_proportion: Whether the user has left the number of scored episodes open.
    """

    end_of_training: float = math.inf
    deadline: float = math.inf
    scores_in_proportion: bool = True

    @classmethod
    def from_now(cls, settings: RunSettings) -> Self:
        """Return the limits of a run that now makes its first step."""
        seconds = math.inf if settings.minutes is None else 60 * settings.minutes
        reserve = min(_RESERVED_SHARE * seconds, _MOST_RESERVED_SECONDS)
        if settings.eval_episodes == 0:
            reserve = 0
        deadline = time.monotonic() + seconds
        return cls(deadline - reserve, deadline, settings.eval_episodes is None)

    def seconds_to_score(self, seconds_trained: float) -> float:
        """Return how long the final scoring may take, if it begins now."""
        seconds = self.deadline - time.monotonic()
        if self.scores_in_proportion:
            seconds = min(seconds, _SHARE_FOR_SCORING * seconds_trained)
        return max(seconds, _LEAST_SECONDS_TO_SCORE)
