"""`until_return`: ending a run once its behaviors play well enough."""

import logging

from mla_gym.errors import Mention, UsageError
from mla_gym.evaluation.scores import FEWEST_SCORED, RECENT_EPISODES, interval_of_mean
from mla_gym.training.reports.recent_returns import RecentReturns
from mla_gym.training.state import RunState

logger = logging.getLogger(__name__)


class TargetReturn:
    """The mean return that each behavior is to reach, if there is one.

    It is judged by the recent returns, which do not favour short episodes, and which begin anew
    with each lesson.
    """

    def __init__(self, target: float | None, state: RunState) -> None:
        if target is not None and state.rivals:
            raise UsageError(
                Mention.of("until_return"),
                " cannot judge teams that learn against each other, since an opponent improves "
                "too. Limit this run by its steps or its time.",
            )
        self._target = target
        self._state = state
        self._reached: set[str] = set()  # at the last look, after which a few more episodes end

    def is_reached(self) -> bool:
        """Tell whether each behavior that still learns has reached it, in the last lessons."""
        self._reached = {name for name in self._state.learners if self._is_reached_by(name)}
        return self._reached >= self._state.unfinished.keys()

    def tell_the_outcome(self) -> None:
        """Say whether a run that has ended has reached it."""
        if self._target is None:
            return
        for name in self._state.learners:
            verb = "has" if name in self._reached or self._is_reached_by(name) else "has not"
            logger.info("%s %s reached a mean return of %g.", name, verb, self._target)

    def _is_reached_by(self, name: str) -> bool:
        if self._target is None or not self._state.curriculum.is_complete:
            return False
        return _reaches(self._state.reports[name].recent, self._target)


def _reaches(recent: RecentReturns, target: float) -> bool:
    """Judge a full set of returns by its mean. Fewer may be luck, so their interval counts."""
    if recent.mean is None or recent.mean < target or len(recent.returns) < 2 * FEWEST_SCORED:
        return False
    if len(recent.returns) == RECENT_EPISODES:
        return True
    interval = interval_of_mean(recent.returns)
    return interval is not None and interval[0] >= target
